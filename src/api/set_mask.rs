//! `set_mask`: hiding the other GPUs from a running program, and showing them again.

use crate::fault::Fault;
use crate::gpu::nvidia::cuda;
use crate::gpu::stack;
use crate::node::Vendor;
use crate::programs::Mentions;
use crate::protocol::{PlacedGpu, RankPlacement};
use crate::rank::DEVICE_VARIABLE;
use crate::sys::Env;
use crate::sys::command::Variable;

/// The variables that `set_mask` has changed, with their earlier values.
pub struct SavedVariables {
    vendor: Vendor,
    variables: Vec<Variable>,
}

fn too_late(vendor: Vendor) -> Fault {
    let (runtime, variable) = (vendor.runtime(), vendor.mask_variable());
    let module = if vendor == Vendor::Intel { "xpu" } else { "cuda" };
    Fault::failed(format!(
        "set_mask comes too late: {runtime} has started in this process, and reads {variable} only once; make \
         the call before anything uses {runtime}, even torch.{module}.is_available() (in a notebook, restart \
         the kernel), or drop set_mask and pass the device to {runtime}"
    ))
}

/// Fails if no placement with this many GPUs could set the mask, so that nobody waits for one.
pub fn check_in_time(gpus: usize) -> Result<(), Fault> {
    match cuda::started_with_devices() {
        Some(shown) if shown > gpus => Err(too_late(Vendor::Nvidia)),
        _ => Ok(()),
    }
}

/// Leaves this process only the GPUs of `placement`, and renumbers them there.
///
/// # Safety
/// No other thread may use the environment meanwhile.
pub unsafe fn set(env: &Env, placement: &mut RankPlacement) -> Result<SavedVariables, Fault> {
    let vendor = placement.exposure.vendor;
    if stack(vendor).has_started() && !placement.exposure.shows_only_own() {
        return Err(too_late(vendor));
    }
    let own: Vec<_> = placement.gpus.iter().map(PlacedGpu::own).collect();
    placement.exposure = placement.exposure.narrowed(&own);
    let exposure = &placement.exposure;

    // Device numbers that an outer gpurun or the user has set counted within the old mask.
    let mut changes = Mentions::default().device_variables(&exposure.devices, exposure.shown.len());
    changes.push((DEVICE_VARIABLE.into(), Some(placement.device().to_string().into())));
    changes.retain(|(name, _)| env.has(name));
    changes.extend(exposure.variables());

    let saved = changes.iter().map(|(name, _)| (name.clone(), env.raw(name).map(Into::into)));
    let saved = SavedVariables { vendor, variables: saved.collect() };
    // SAFETY: as the caller vouches.
    unsafe { env.clone().apply(&changes) };
    Ok(saved)
}

impl SavedVariables {
    /// Puts them back, unless the runtime has read the mask: the variable must stay what that goes by.
    ///
    /// # Safety
    /// As for [`set`].
    pub unsafe fn restore(&self, env: &Env) -> Result<(), Fault> {
        if stack(self.vendor).has_started() {
            return Err(Fault::failed(format!(
                "{} has started, so {} stays, and this process can use no other GPU; for \
                 another, start a new process (in a notebook, restart the kernel)",
                self.vendor.runtime(),
                self.vendor.mask_variable()
            )));
        }
        // SAFETY: as the caller vouches.
        unsafe { env.clone().apply(&self.variables) };
        Ok(())
    }
}
