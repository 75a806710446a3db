//! `set_mask`: hiding the other GPUs from a running program, and showing them again.

use crate::fault::Fault;
use crate::gpu::mask;
use crate::gpu::nvidia::cuda;
use crate::programs::Mentions;
use crate::protocol::RankPlacement;
use crate::rank::DEVICE_VARIABLE;
use crate::sys::Env;
use crate::sys::command::Variable;

/// The variables that `set_mask` has changed, with their earlier values.
pub struct SavedVariables(Vec<Variable>);

fn too_late() -> Fault {
    Fault::failed(format!(
        "set_mask comes too late: CUDA has started in this process, and reads {} only once; make \
         the call before anything uses CUDA, even torch.cuda.is_available() (in a notebook, restart \
         the kernel), or drop set_mask and pass the device to CUDA",
        mask::VARIABLE
    ))
}

/// Fails if no placement with this many GPUs could set the mask, so that nobody waits for one.
pub fn check_in_time(gpus: usize) -> Result<(), Fault> {
    match cuda::started_with_devices() {
        Some(shown) if shown > gpus => Err(too_late()),
        _ => Ok(()),
    }
}

/// Leaves this process only the GPUs of `placement`, and renumbers them there.
///
/// # Safety
/// No other thread may use the environment meanwhile.
pub unsafe fn set(env: &Env, placement: &mut RankPlacement) -> Result<SavedVariables, Fault> {
    if cuda::started_with_devices().is_some() && !placement.exposure.shows_only_own() {
        return Err(too_late());
    }
    let uuids: Vec<_> = placement.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
    placement.exposure = placement.exposure.narrowed(&uuids);
    let exposure = &placement.exposure;

    // Device numbers that an outer gpurun or the user has set counted within the old mask.
    let mut changes = Mentions::default().device_variables(&exposure.devices, exposure.shown.len());
    changes.push((DEVICE_VARIABLE.into(), Some(placement.device().to_string().into())));
    changes.retain(|(name, _)| env.has(name));
    changes.extend(exposure.variables());

    let saved = changes.iter().map(|(name, _)| (name.clone(), env.raw(name).map(Into::into)));
    let saved = SavedVariables(saved.collect());
    // SAFETY: as the caller vouches.
    unsafe { env.clone().apply(&changes) };
    Ok(saved)
}

impl SavedVariables {
    /// Puts them back, unless CUDA has read the mask: the variable must stay what CUDA goes by.
    ///
    /// # Safety
    /// As for [`set`].
    pub unsafe fn restore(&self, env: &Env) -> Result<(), Fault> {
        if cuda::started_with_devices().is_some() {
            return Err(Fault::failed(format!(
                "CUDA has started, so {} stays, and this process can use no other GPU; for \
                 another, start a new process (in a notebook, restart the kernel)",
                mask::VARIABLE
            )));
        }
        // SAFETY: as the caller vouches.
        unsafe { env.clone().apply(&self.0) };
        Ok(())
    }
}
