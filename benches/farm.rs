//! Trivial tasks under `gpurun farm` and under GNU parallel.

fn main() {}
