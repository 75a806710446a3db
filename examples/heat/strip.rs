//! One rank's rows of the grid, between two halo rows, on its GPU or on the CPU.

use std::error::Error;
use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A sweep computes `source + weight * (sum of the four neighbours)`. On the walls, `source` and
/// `weight` are 0.
#[derive(Clone)]
pub struct Equations {
    pub width: usize,
    pub source: Vec<f64>,
    pub weight: Vec<f64>,
}

pub trait Strip {
    fn read(&self, first_row: usize, rows: usize) -> Result<Vec<f64>>;
    fn write_row(&mut self, row: usize, values: &[f64]) -> Result<()>;
    fn sweep(&mut self) -> Result<()>;
}

impl Equations {
    /// The values after one sweep of `now`. Halo rows stay as they are.
    pub fn sweep(&self, now: &[f64]) -> Vec<f64> {
        let mut next = now.to_vec();
        for i in self.width..now.len() - self.width {
            next[i] = self.source[i]
                + self.weight[i]
                    * (now[i - self.width] + now[i + self.width] + now[i - 1] + now[i + 1]);
        }
        next
    }
}

pub struct OnCpu {
    equations: Equations,
    now: Vec<f64>,
}

impl OnCpu {
    pub fn new(equations: &Equations) -> OnCpu {
        OnCpu { now: vec![0.0; equations.source.len()], equations: equations.clone() }
    }
}

impl Strip for OnCpu {
    fn read(&self, first_row: usize, rows: usize) -> Result<Vec<f64>> {
        Ok(self.now[first_row * self.equations.width..][..rows * self.equations.width].to_vec())
    }

    fn write_row(&mut self, row: usize, values: &[f64]) -> Result<()> {
        self.now[row * values.len()..][..values.len()].copy_from_slice(values);
        Ok(())
    }

    fn sweep(&mut self) -> Result<()> {
        self.now = self.equations.sweep(&self.now);
        Ok(())
    }
}

pub struct OnGpu {
    pub name: String,
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    width: usize,
    now: CudaSlice<f64>,
    next: CudaSlice<f64>,
    source: CudaSlice<f64>,
    weight: CudaSlice<f64>,
}

impl OnGpu {
    /// `None` on a machine without the CUDA driver, as in a rehearsal.
    pub fn new(device: usize, equations: &Equations) -> Result<Option<OnGpu>> {
        // SAFETY: this only tries to load the driver library.
        if !unsafe { cudarc::driver::sys::is_culib_present() } {
            return Ok(None);
        }
        let context = CudaContext::new(device)?;
        let stream = context.default_stream();
        let zeros = vec![0.0; equations.source.len()];
        Ok(Some(OnGpu {
            name: context.name()?,
            kernel: context
                .load_module(Ptx::from_src(include_str!("jacobi.ptx")))?
                .load_function("jacobi")?,
            width: equations.width,
            now: stream.clone_htod(&zeros)?,
            next: stream.clone_htod(&zeros)?,
            source: stream.clone_htod(&equations.source)?,
            weight: stream.clone_htod(&equations.weight)?,
            stream,
        }))
    }
}

impl Strip for OnGpu {
    fn read(&self, first_row: usize, rows: usize) -> Result<Vec<f64>> {
        Ok(self
            .stream
            .clone_dtoh(&self.now.slice(first_row * self.width..(first_row + rows) * self.width))?)
    }

    fn write_row(&mut self, row: usize, values: &[f64]) -> Result<()> {
        Ok(self.stream.memcpy_htod(
            values,
            &mut self.now.slice_mut(row * self.width..(row + 1) * self.width),
        )?)
    }

    fn sweep(&mut self) -> Result<()> {
        const BLOCK: u32 = 64;
        let (width, count) = (self.width as u32, (self.now.len() - 2 * self.width) as u32);
        let mut launch = self.stream.launch_builder(&self.kernel);
        launch
            .arg(&mut self.next)
            .arg(&self.now)
            .arg(&self.source)
            .arg(&self.weight)
            .arg(&width)
            .arg(&count);
        let shape = LaunchConfig {
            grid_dim: (count.div_ceil(BLOCK), 1, 1),
            block_dim: (BLOCK, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the arguments match the kernel's, which stays one row inside the arrays.
        unsafe { launch.launch(shape) }?;
        std::mem::swap(&mut self.now, &mut self.next);
        Ok(())
    }
}
