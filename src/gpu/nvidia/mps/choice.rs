//! Whether a job uses MPS, and whose daemon.

use super::control::CONTROL;
use super::kind::{GpuKind, client_limit};
use crate::fault::Fault;
use crate::gpu::DeviceView;
use crate::gpu::inventory::MpsCaveat;
use crate::node::{ComputeMode, Gpu, GpuIndex, Node, Vendor};
use crate::options::{MpsChoice, Settings};
use crate::plan::Plan;
use crate::sys::{Env, IdSet};
use crate::units::listed;

/// Where a job's MPS comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MpsSource {
    /// There is none.
    Nowhere,
    /// A daemon that was running already.
    Existing,
    /// One that the job starts.
    Own,
}

/// The MPS that the job may have. A saved node is taken to have it installed.
pub fn available(env: &Env, view: DeviceView, settings: &Settings) -> Result<MpsSource, Fault> {
    if !view.vendor.is_nvidia() {
        return refuse_for(view.vendor, settings);
    }
    let in_shim =
        || view.shim().is_some_and(|shim| shim.folder().join("bin").join(CONTROL).exists());
    let installed = || view.is_saved() || in_shim() || env.find_program(CONTROL).is_some();
    if view.inventory().is_some_and(|inventory| inventory.served.is_some()) {
        return Ok(MpsSource::Existing);
    }
    match settings.mps {
        MpsChoice::Off if settings.mps_threads.is_some() || settings.mps_mem.is_some() => {
            Err(Fault::usage("--mps-threads and --mps-mem limit MPS clients; add --mps"))
        }
        MpsChoice::Off => Ok(MpsSource::Nowhere),
        _ if installed() => Ok(MpsSource::Own),
        MpsChoice::Auto => Ok(MpsSource::Nowhere),
        MpsChoice::On => Err(Fault::failed(format!(
            "--mps: {CONTROL} is not on PATH; it comes with the NVIDIA driver, and --mps=auto runs without it"
        ))),
    }
}

/// Refuses the options that need MPS, for a vendor other than NVIDIA. `--mps=auto` asks for MPS only
/// where there is any.
pub fn refuse_for(vendor: Vendor, settings: &Settings) -> Result<MpsSource, Fault> {
    let option = match settings.mps {
        MpsChoice::On => "--mps",
        MpsChoice::Off if settings.mps_threads.is_some() => "--mps-threads",
        MpsChoice::Off if settings.mps_mem.is_some() => "--mps-mem",
        MpsChoice::Off | MpsChoice::Auto => return Ok(MpsSource::Nowhere),
    };
    Err(Fault::failed(format!(
        "{option}: MPS is only for NVIDIA GPUs, and these are {vendor}'s, which ranks share without it; drop the option"
    )))
}

/// A warning if the job does not simply join a daemon that is running already.
pub fn about_running_daemon(view: DeviceView, in_program: bool) -> Option<String> {
    match view.mps_caveat()? {
        MpsCaveat::Unasked(why) => Some(format!("{why}, so it is taken to serve every GPU")),
        MpsCaveat::Unusable(_) if in_program => None,
        MpsCaveat::Unusable(why) => Some(format!("{why}, so the job does not use it")),
    }
}

/// Whether so many ranks can share a GPU only through MPS.
pub fn is_required(gpu: &Gpu, ranks: usize) -> bool {
    gpu.mode == ComputeMode::Exclusive && ranks > 1
}

/// The MPS that a plan is to use.
pub fn needed(
    source: MpsSource,
    view: DeviceView,
    settings: &Settings,
    plan: &Plan,
    warnings: &mut Vec<String>,
) -> Result<MpsSource, Fault> {
    let is_optional = source == MpsSource::Own && settings.mps == MpsChoice::Auto;
    let most = plan.most_on_one_gpu();
    if source == MpsSource::Nowhere || most == 0 || (is_optional && most == 1) {
        return Ok(MpsSource::Nowhere);
    }
    let node = view.node;
    let Some(Misfit { cause, fix }) = misfit(source, node, view.driver(), plan) else {
        return Ok(source);
    };
    let needs_mps = |gpu| is_required(node.gpu(gpu), plan.load(gpu));
    if is_optional && !node.gpu_indices().any(needs_mps) {
        warnings.push(format!("{cause}, so the job runs without it; {fix}"));
        return Ok(MpsSource::Nowhere);
    }
    Err(Fault::failed(format!("{cause}; {fix}")))
}

/// Why MPS cannot serve a plan.
struct Misfit {
    cause: String,
    fix: &'static str,
}

fn misfit(source: MpsSource, node: &Node, driver: Option<&str>, plan: &Plan) -> Option<Misfit> {
    for gpu in node.gpu_indices() {
        let (load, limit) = (plan.load(gpu), client_limit(node.gpu(gpu), driver));
        if load > limit {
            let is_uneven = node.gpu_indices().any(|other| (1..limit).contains(&plan.load(other)));
            return Some(Misfit {
                cause: format!(
                    "GPU {gpu} would have {load} ranks, and MPS takes {limit} clients per GPU here"
                ),
                fix: if is_uneven {
                    "the split follows free memory, so give --gpu-mem or --ranks-per-gpu"
                } else {
                    "use fewer ranks or more GPUs"
                },
            });
        }
    }
    if source != MpsSource::Own {
        return None;
    }
    let is_mixed = |gpus: &&Vec<GpuIndex>| {
        gpus.iter().any(|&gpu| GpuKind::of(node, gpu) != GpuKind::of(node, gpus[0]))
    };
    let mixed = plan.assignments.iter().map(|assignment| &assignment.gpus).find(is_mixed)?;
    let limit = if mixed.iter().any(|&gpu| node.gpu(gpu).slice.is_some()) {
        "an MPS daemon serves one MIG slice and nothing else"
    } else {
        "an MPS daemon cannot serve GPUs older than Volta together with newer ones"
    };
    let gpus: IdSet = mixed.iter().map(|gpu| gpu.0).collect();
    Some(Misfit {
        cause: format!("a rank would have {}, and {limit}", listed("GPU", &gpus)),
        fix: "give each rank one GPU, or choose GPUs with --gpu-ids",
    })
}

/// Keeps the GPUs that can share a daemon with a rank's own, and gives a warning if that hides one.
pub fn keep_servable(node: &Node, own: &[GpuIndex], allowed: &mut Vec<GpuIndex>) -> Option<String> {
    let own_kind = GpuKind::of(node, *own.first()?);
    let is_whole = |kind| !matches!(kind, GpuKind::Slice(_));
    let before = allowed.len();
    // Slices are hidden from each other with or without MPS.
    allowed.retain(|&gpu| {
        GpuKind::of(node, gpu) == own_kind
            || !is_whole(GpuKind::of(node, gpu))
            || !is_whole(own_kind)
    });
    if allowed.len() == before {
        return None;
    }
    Some("GPUs from before and after Volta need separate MPS daemons, so a rank sees only those of its own kind".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::test_node::{THREE_GPUS, TestNode, indices, uuids};
    use crate::plan::{Neighbours, Policy, RankResources};

    fn with(mps: MpsChoice) -> Settings {
        Settings { mps, ..Settings::default() }
    }

    /// What `needed` makes of so many ranks, when the job could start a daemon.
    fn choose(
        node: &TestNode,
        mps: MpsChoice,
        ranks: usize,
        warnings: &mut Vec<String>,
    ) -> Result<MpsSource, Fault> {
        let ranks = vec![RankResources::anywhere(&node.node); ranks];
        let policy = Policy { mps: true, ..Policy::default() };
        let plan = crate::plan::plan(&node.node, &ranks, &policy, &Neighbours::default()).unwrap();
        needed(MpsSource::Own, node.view(), &with(mps), &plan, warnings)
    }

    #[test]
    fn without_the_control_program_only_a_running_daemon_is_available() {
        let (env, mut node) = (Env::of(&[("PATH", "/absent")]), TestNode::new(THREE_GPUS));
        let source = |node: &TestNode, mps| available(&env, node.view(), &with(mps));
        assert_eq!(source(&node, MpsChoice::Auto).unwrap(), MpsSource::Nowhere);
        assert_eq!(
            source(&node, MpsChoice::On).unwrap_err().message,
            "--mps: nvidia-cuda-mps-control is not on PATH; it comes with the NVIDIA driver, and --mps=auto runs without it"
        );
        node.inventory().served = Some(uuids(&["GPU-aa"]));
        assert_eq!(source(&node, MpsChoice::Off).unwrap(), MpsSource::Existing);
        let saved = DeviceView { scan: None, ..node.view() };
        assert_eq!(available(&env, saved, &with(MpsChoice::On)).unwrap(), MpsSource::Own);
    }

    #[test]
    fn auto_starts_a_daemon_only_for_ranks_that_share() {
        let (node, warnings) = (TestNode::new(THREE_GPUS), &mut Vec::new());
        assert_eq!(choose(&node, MpsChoice::Auto, 3, warnings).unwrap(), MpsSource::Nowhere);
        assert_eq!(choose(&node, MpsChoice::Auto, 4, warnings).unwrap(), MpsSource::Own);
        assert_eq!(choose(&node, MpsChoice::On, 3, warnings).unwrap(), MpsSource::Own);
        assert!(warnings.is_empty());
    }

    #[test]
    fn auto_gives_up_on_too_many_clients_unless_the_gpu_is_exclusive() {
        let (mut node, warnings) =
            (TestNode::new(r#"gpu = [{ uuid = "GPU-aa" }]"#), &mut Vec::new());
        let cause = "GPU 0 would have 49 ranks, and MPS takes 48 clients per GPU here";
        let fix = "use fewer ranks or more GPUs";
        assert_eq!(choose(&node, MpsChoice::Auto, 49, warnings).unwrap(), MpsSource::Nowhere);
        assert_eq!(*warnings, [format!("{cause}, so the job runs without it; {fix}")]);
        node.node.gpus[0].mode = ComputeMode::Exclusive;
        let refusal = choose(&node, MpsChoice::Auto, 49, warnings).unwrap_err();
        assert_eq!(refusal.message, format!("{cause}; {fix}"));
        node.inventory().driver = Some("590.44".into());
        assert_eq!(choose(&node, MpsChoice::Auto, 49, warnings).unwrap(), MpsSource::Own);
    }

    #[test]
    fn a_client_sees_only_the_gpus_on_its_side_of_volta() {
        let (mut node, mut allowed) = (TestNode::new(THREE_GPUS).node, indices(&[0, 1, 2]));
        assert_eq!(keep_servable(&node, &indices(&[0]), &mut allowed), None);
        node.gpus[1].capability = Some((6, 1));
        assert!(keep_servable(&node, &indices(&[0]), &mut allowed).is_some());
        assert_eq!(allowed, indices(&[0, 2]));
    }
}
