//! `gpurun status`.
