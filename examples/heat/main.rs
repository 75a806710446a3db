//! One implicit time step of the heat equation on a square plate, solved by Jacobi sweeps with
//! halo exchange. Each rank reports where it runs, and the result is checked against the exact one.
//!
//!     gpurun -n 40 heat [CELLS_PER_SIDE]

#![allow(clippy::print_stdout, clippy::print_stderr)]

mod strip;

use std::f64::consts::PI;
use std::process::ExitCode;

use mpi::collective::SystemOperation;
use mpi::point_to_point::send_receive_into;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

use strip::{Equations, OnCpu, OnGpu, Result, Strip};

/// Diffusivity times the time step, over the square of the cell size. Each sweep halves the error.
const RATIO: f64 = 0.25;
const SWEEPS: usize = 36;
const TOLERANCE: f64 = 1e-9;

fn main() -> ExitCode {
    let universe = mpi::initialize().expect("MPI is initialised once");
    let world = universe.world();
    match solve(&world) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("heat: rank {}: {error}", world.rank());
            world.abort(1)
        }
    }
}

fn solve(world: &SimpleCommunicator) -> Result<bool> {
    let (rank, size) = (world.rank() as usize, world.size() as usize);
    let cells = std::env::args().nth(1).map_or(Ok(size.max(64)), |text| text.parse::<usize>());
    let cells = cells
        .ok()
        .filter(|cells| (size..=20_000).contains(cells))
        .ok_or("give from one cell per rank to 20000 cells per side")?;
    let (first, width) = (rank * cells / size, cells + 2);
    let rows = (rank + 1) * cells / size - first;

    // The plate starts in its slowest mode. A time step only scales that mode, by a known factor.
    let angle = PI / (cells + 1) as f64;
    let start =
        |i: usize| (angle * (first + i / width) as f64).sin() * (angle * (i % width) as f64).sin();
    let decay = 1.0 / (1.0 + 4.0 * RATIO * (1.0 - angle.cos()));
    let scale =
        |i: usize| if (1..=cells).contains(&(i % width)) { 1.0 / (1.0 + 4.0 * RATIO) } else { 0.0 };
    let all = 0..(rows + 2) * width;
    let source = all.clone().map(|i| start(i) * scale(i)).collect();
    let equations = Equations { width, source, weight: all.map(|i| RATIO * scale(i)).collect() };

    let variable = |name| std::env::var(name).unwrap_or("?".into());
    let gpu = variable("GPURUN_DEVICE")
        .parse()
        .map_or(Ok(None), |device| OnGpu::new(device, &equations))?;
    let engine = gpu.as_ref().map_or("the CPU".into(), |gpu| gpu.name.clone());
    let mut strip: Box<dyn Strip> =
        gpu.map_or_else(|| Box::new(OnCpu::new(&equations)) as _, |gpu| Box::new(gpu) as _);
    let host = mpi::environment::processor_name()?;
    report(
        world,
        format!(
            "rank {rank:3} on {host}: GPU {}, CPUs {}, computing on {engine}",
            variable("GPURUN_GPU"),
            variable("GPURUN_CPUS")
        ),
    );

    for _ in 0..SWEEPS {
        strip.sweep()?;
        exchange_halos(world, strip.as_mut(), rows, width)?;
    }

    let now = strip.read(0, rows + 2)?;
    let next = equations.sweep(&now);
    let worst = |error: &dyn Fn(usize) -> f64| {
        let own = (width..(rows + 1) * width)
            .map(|i| error(i).abs())
            .max_by(f64::total_cmp)
            .unwrap_or(0.0);
        let mut all = 0.0;
        world.all_reduce_into(
            &if own.is_nan() { f64::INFINITY } else { own },
            &mut all,
            SystemOperation::max(),
        );
        all
    };
    let (residual, error) = (worst(&|i| next[i] - now[i]), worst(&|i| now[i] - decay * start(i)));
    let passed = residual < TOLERANCE && error < TOLERANCE;
    if rank == 0 {
        let verdict = if passed { "correct" } else { "WRONG" };
        println!(
            "{size} ranks, {cells} x {cells} cells: residual {residual:.1e}, error {error:.1e}: {verdict}"
        );
    }
    Ok(passed)
}

/// The ranks form a ring. The first and the last rank ignore what they receive from each other,
/// because their outer halo rows are the plate's cold walls.
fn exchange_halos(
    world: &SimpleCommunicator,
    strip: &mut dyn Strip,
    rows: usize,
    width: usize,
) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    for (step, sent, filled) in [(1, rows, 0), (-1, 1, rows + 1)] {
        let [to, from] =
            [rank + step, rank - step].map(|peer| world.process_at_rank(peer.rem_euclid(size)));
        let mut halo = vec![0.0; width];
        send_receive_into(&strip.read(sent, 1)?[..], &to, &mut halo[..], &from);
        if (0..size).contains(&(rank - step)) {
            strip.write_row(filled, &halo)?;
        }
    }
    Ok(())
}

/// Prints every rank's line, in order.
fn report(world: &SimpleCommunicator, line: String) {
    if world.rank() > 0 {
        return world.process_at_rank(0).send(line.as_bytes());
    }
    println!("{line}");
    for rank in 1..world.size() {
        println!("{}", String::from_utf8_lossy(&world.process_at_rank(rank).receive_vec().0));
    }
}
