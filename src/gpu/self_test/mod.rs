//! Running a kernel on a GPU, for `gpurun check`. Each vendor has its own form of one kernel.

mod child;
mod measure;
mod task;

pub use child::{answer, role, run};
pub use measure::{BLOCKS, COPY_WORDS, Source, THREADS, TestDevice, VALUES, measure, timed};
pub use task::{Measured, SelfTestError, Task};
