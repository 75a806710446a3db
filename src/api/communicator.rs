//! Placing the ranks of an MPI communicator.

use mpi::traits::{Communicator, CommunicatorCollectives};

use super::attach::Attach;
use super::call;
use super::placement::Placement;
use super::source::FirstCall;
use crate::fault::Fault;
use crate::site::Identity;
use crate::sys::{self, Env};

/// Every release hashes a name in this way, since ranks compare the results.
fn hash(name: &str) -> u64 {
    sys::stable_hash(&[name.as_bytes(), &[0xff]].concat())
}

impl Attach {
    /// Places the ranks of `communicator`, all of which must call this. It needs no help from the
    /// launcher, and serves a sub-communicator: ranks outside it take no part.
    ///
    /// ```no_run
    /// let universe = mpi::initialize().unwrap();
    /// let device = gpurun::Attach::new().attach_over(&universe.world())?.device;
    /// # Ok::<(), gpurun::Fault>(())
    /// ```
    pub fn attach_over(&self, communicator: &impl Communicator) -> Result<Placement, Fault> {
        let (rank, size) = (communicator.rank() as usize, communicator.size() as usize);
        // Nodes are told apart by name, since some MPIs give every rank a shared-memory group of its own.
        let own = [sys::host_name(), sys::random_name()].map(|name| hash(&name));
        let mut all = vec![0u64; 2 * size];
        communicator.all_gather_into(&own[..], &mut all[..]);
        let here: Vec<usize> = (0..size).filter(|peer| all[2 * peer] == own[0]).collect();
        let env = Env::capture();
        let launch = Identity::detect(&env);
        let identity = Identity {
            rank,
            size,
            size_is_known: true,
            local_rank: here.partition_point(|&peer| peer < rank),
            local_size: here.len(),
            launch: format!("communicator/{:x}", all[1]),
            ..launch.clone()
        };
        let options = &self.options;
        call::attach(&FirstCall { env: &env, launch: &launch, identity: &identity, options })
    }
}
