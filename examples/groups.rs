//! A coupled model in which only some ranks need a GPU. Rank 0 only writes output. The other ranks
//! form a communicator of their own, and gpurun divides the GPUs among them.
//!
//!     mpirun -n 5 groups

#![allow(clippy::print_stdout)]

use mpi::topology::Color;
use mpi::traits::Communicator;

fn main() -> Result<(), gpurun::Fault> {
    let universe = mpi::initialize().expect("MPI is initialised once");
    let world = universe.world();
    let color = if world.rank() == 0 { Color::undefined() } else { Color::with_value(1) };
    if let Some(workers) = world.split_by_color(color) {
        let place = gpurun::Attach::new().attach_over(&workers)?;
        let uuid = place.uuid.unwrap_or_default();
        println!(
            "rank {}: {uuid} is device {}, shared by {}",
            world.rank(),
            place.device,
            place.sharers
        );
    }
    Ok(())
}
