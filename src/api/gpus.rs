//! Questions about the node's GPUs, which place nothing.

use super::files::driver_settings;
use super::wording::reword;
use crate::discover::NodeView;
use crate::doctor::{self, Question};
use crate::fault::Fault;
use crate::finding::Severity;
use crate::gpu::helper::Helper;
use crate::gpu::nvidia::shim::require_nvidia;
use crate::gpu::{Exposure, Mask, Purpose};
use crate::site::Identity;
use crate::sys::Env;

/// One GPU of the node.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// Its index in `gpurun topo`.
    pub index: usize,
    /// Its number in this process's runtime, unless the mask hides it.
    pub device: Option<i32>,
    /// Its UUID.
    pub uuid: Option<String>,
    /// Its model.
    pub name: Option<String>,
    /// Its free memory in MiB.
    pub free_mib: Option<u64>,
    /// All its memory in MiB.
    pub total_mib: Option<u64>,
}

/// Lists the node's GPUs, with their free memory now.
///
/// ```no_run
/// for gpu in gpurun::gpus()? {
///     println!("GPU {} has {:?} MiB free", gpu.index, gpu.free_mib);
/// }
/// # Ok::<(), gpurun::Fault>(())
/// ```
pub fn gpus() -> Result<Vec<GpuInfo>, Fault> {
    let env = &Env::capture();
    let settings = &driver_settings(env);
    let mask = Mask { is_fixed: true, ..Mask::of(env) };
    let mut node_view = NodeView::read(env, settings, &mask, Purpose::Look)?;
    if node_view.own().has_guessed_ordinals() {
        node_view = NodeView::read(env, settings, &mask, Purpose::Launch)?;
    }
    if let Some(error) = node_view.own().error() {
        return Err(Fault::failed(reword(&format!("no GPU: {error}"))));
    }
    let describe = |index| {
        let exposure = Exposure::unchanged(node_view.own(), &mask, &[index]);
        let gpu = node_view.node.gpu(index);
        GpuInfo {
            index: index.0,
            device: exposure.devices.first().map(|ordinal| ordinal.0 as i32),
            uuid: gpu.uuid.as_ref().map(ToString::to_string),
            name: gpu.name.clone(),
            free_mib: gpu.free.map(|size| size.0),
            total_mib: gpu.total.map(|size| size.0),
        }
    };
    Ok(node_view.node.gpu_indices().map(describe).collect())
}

/// Makes sure that CUDA can work in this process, repairing a driver mismatch if need be. The
/// error is the doctor's finding. It places nothing.
pub fn ensure_cuda() -> Result<(), Fault> {
    let env = &Env::capture();
    let (identity, settings) = (Identity::detect(env), driver_settings(env));
    let mask = Mask { is_fixed: true, ..Mask::of(env) };
    let node_view = NodeView::read(env, &settings, &mask, Purpose::Launch)?;
    require_nvidia("ensure_cuda", node_view.own().vendor)?;
    let shim = node_view.own().shim();
    let cause = if node_view.own().visible(&mask).is_empty() {
        "there is no GPU".to_owned()
    } else if let Err(error) = Helper::new(env, &settings).cuda_devices(shim) {
        error.to_string()
    } else {
        return shim.map_or(Ok(()), |shim| shim.load().map_err(Fault::failed));
    };
    let (findings, _) = doctor::examine_machine(&Question {
        env,
        identity: &identity,
        settings,
        program: None,
        cuda: None,
        ranks: None,
    });
    let worst = findings.iter().find(|finding| finding.severity == Severity::Fault);
    Err(Fault::failed(reword(&worst.map_or(cause, ToString::to_string))))
}
