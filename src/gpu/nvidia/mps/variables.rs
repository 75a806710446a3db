//! The variables that MPS reads.

/// Leads CUDA to a daemon.
pub const PIPE_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
/// A value for it at which no daemon can ever listen.
pub const NO_MPS: &str = "/dev/null";
/// Where a daemon writes its logs.
pub const LOG_VARIABLE: &str = "CUDA_MPS_LOG_DIRECTORY";
/// Caps a client's share of the GPU's threads. For a daemon it caps every client's.
pub const THREADS_VARIABLE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
/// The same for memory.
pub const MEMORY_VARIABLE: &str = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT";
/// Chooses the third protocol, which has other commands.
pub const PROTOCOL_VARIABLE: &str = "CUDA_MPS_PROTOCOL_VERSION";
