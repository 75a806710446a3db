//! `gpurun farm`.
