//! The test itself, on a device of any vendor.

use std::time::Instant;

use super::task::{Measured, SelfTestError, Task};
use crate::sys::socket::Listener;
use crate::sys::{self, command};

/// The threads of each block of the kernel.
pub const THREADS: u32 = 128;
/// Its blocks.
pub const BLOCKS: u32 = 128;
/// The words of its output.
pub const VALUES: usize = (THREADS * BLOCKS) as usize;
/// The words of its input: 16 MiB, which is enough for a PCIe link to reach its speed.
pub const COPY_WORDS: usize = 4 << 20;

/// One of the kernel's two buffers on the device.
#[derive(Clone, Copy)]
pub enum Source {
    /// Of [`COPY_WORDS`].
    Input,
    /// Of [`VALUES`].
    Output,
}

/// A device with the kernel and its buffers. Each step ends before it returns its milliseconds.
pub trait TestDevice {
    /// [`COPY_WORDS`] of pinned host memory.
    fn pinned(&mut self) -> &mut [u32];

    /// Copies them to the kernel's input.
    fn upload(&mut self) -> Result<f64, SelfTestError>;

    /// Runs the kernel.
    fn compute(&mut self) -> Result<f64, SelfTestError>;

    /// Copies a buffer to the start of the pinned memory.
    fn download(&mut self, source: Source) -> Result<f64, SelfTestError>;
}

/// The milliseconds that `work` takes, by the host's clock.
pub fn timed<E: Into<SelfTestError>>(
    work: impl FnOnce() -> Result<(), E>,
) -> Result<f64, SelfTestError> {
    let start = Instant::now();
    work().map_err(Into::into)?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

/// What the kernel must make of one value.
fn scramble(index: usize, value: u32) -> u32 {
    (0..32).fold(value, |value, _| value.wrapping_mul(1_664_525).wrapping_add(index as u32))
}

/// Checks and times the kernel and two copies.
pub fn measure(device: &mut dyn TestDevice, task: &Task) -> Result<Measured, SelfTestError> {
    let seeded: Vec<u32> = (0..VALUES)
        .map(|i| scramble(i, task.seed.wrapping_add(1).wrapping_mul(0x9e37_79b9)))
        .collect();
    device.pinned().chunks_mut(VALUES).for_each(|chunk| chunk.copy_from_slice(&seeded));
    // The first copy and the first launch pay for set-up.
    device.upload()?;
    device.compute()?;

    // Ranks take turns on a GPU, or each would measure the others. The name is freed however we end.
    let name = format!("gpurun/{}/measuring/{}", sys::uid(), task.gpu);
    let turn = command::poll(task.limit / 2, || Listener::bind(&name).transpose());
    let gbs = |milliseconds: f64| (COPY_WORDS * 4) as f64 / milliseconds / 1e6;
    let to_device_gbs = gbs(device.upload()?);
    let kernel_ms = device.compute()?;
    device.pinned().fill(0);
    let to_host_gbs = gbs(device.download(Source::Input)?);
    drop(turn);

    if device.pinned().chunks(VALUES).any(|chunk| chunk != seeded) {
        return Err(SelfTestError::ChangedData);
    }
    device.download(Source::Output)?;
    let pinned = device.pinned();
    let wrong: Vec<usize> = (0..VALUES).filter(|&i| pinned[i] != scramble(i, seeded[i])).collect();
    match wrong.first() {
        None => Ok(Measured { kernel_ms, to_device_gbs, to_host_gbs }),
        Some(&index) => Err(SelfTestError::WrongValues {
            count: wrong.len(),
            total: VALUES,
            index,
            found: pinned[index],
            expected: scramble(index, seeded[index]),
        }),
    }
}
