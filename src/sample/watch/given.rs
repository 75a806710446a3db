//! Which GPUs a watched job was given. No plan says so, unless gpurun started the job.

use std::collections::BTreeSet;

use crate::gpu::nvidia::mps::Running;
use crate::gpu::{DeviceView, Mask, stack};
use crate::node::GpuIndex;
use crate::protocol::{OuterPlacement, PlacedGpu};
use crate::sample::recording::{GpuUser, Owner, Recording};
use crate::sys::{CpuSet, Env};
use crate::units::Mib;

/// What a rank's variables let it use.
#[derive(Clone, Default)]
pub struct RankAccess {
    /// `None` if it has no mask.
    gpus: Option<BTreeSet<GpuIndex>>,
    /// Whether gpurun has placed it, so that any other GPU is a wrong one.
    is_placed: bool,
    planned_cpus: CpuSet,
    gpu_mem: Option<Mib>,
    has_mps: bool,
}

/// The GPUs that a mask leaves, if there is one.
pub fn masked_gpus(env: &Env, view: DeviceView) -> Option<BTreeSet<GpuIndex>> {
    let (stack, mask) = (stack(view.vendor), Mask::of(env));
    let has_mask = stack.masks().iter().any(|name| mask.get(name).is_some());
    has_mask.then(|| stack.visible(view, &mask).into_iter().collect())
}

impl RankAccess {
    pub fn of(env: &Env, view: DeviceView) -> RankAccess {
        let has_mps = view.vendor.is_nvidia() && Running::find(env).is_some();
        let Some(OuterPlacement { placement, .. }) = OuterPlacement::read(env) else {
            return RankAccess { gpus: masked_gpus(env, view), has_mps, ..RankAccess::default() };
        };
        // Its indices are those of another device view.
        let index = |gpu: &PlacedGpu| {
            view.openable().into_iter().find(|&index| view.node.gpu(index).key() == gpu.key())
        };
        RankAccess {
            gpus: Some(placement.gpus.iter().filter_map(index).collect()),
            is_placed: true,
            planned_cpus: if placement.bind { placement.cpus } else { CpuSet::default() },
            gpu_mem: placement.gpu_mem,
            has_mps,
        }
    }
}

/// Fills in each rank's GPUs, and marks those that the job has and no rank uses. `access` is in the
/// order of the ranks, and `granted` is what a scheduler has given the job on this node.
pub fn assign(recording: &mut Recording, access: &[&RankAccess], granted: &BTreeSet<GpuIndex>) {
    let mut of_job = granted.clone();
    let mut own = Vec::new();
    for (rank, access) in recording.ranks.iter().zip(access) {
        let is_on =
            |users: &[GpuUser]| users.iter().any(|user| user.owner.rank() == Some(rank.rank));
        let opened: BTreeSet<GpuIndex> =
            recording.gpus.iter().filter(|gpu| is_on(&gpu.users)).map(|gpu| gpu.index).collect();
        // A program may have changed its mask since it started, and a cgroup changes its meaning.
        let allowed = access.gpus.clone().filter(|gpus| access.is_placed || opened.is_subset(gpus));
        of_job.extend(allowed.iter().flatten());
        let used = allowed.as_ref().map_or(opened.clone(), |gpus| gpus & &opened);
        own.push(if used.is_empty() { allowed } else { Some(used) });
    }
    let in_use: BTreeSet<GpuIndex> = own.iter().flatten().flatten().copied().collect();
    let all = recording.gpus.iter().map(|gpu| gpu.index).collect();
    // A rank with no mask, and on no GPU that the driver shows, could use any of the job's.
    let choices = [&of_job - &in_use, in_use, all];
    let any = choices.into_iter().find(|gpus| !gpus.is_empty()).unwrap_or_default();
    for ((rank, own), access) in recording.ranks.iter_mut().zip(own).zip(access) {
        rank.gpus = own.unwrap_or_else(|| any.clone()).into_iter().collect();
        rank.planned_cpus = access.planned_cpus.clone();
        rank.gpu_mem_mib = access.gpu_mem;
    }
    for gpu in &mut recording.gpus {
        let is_given = recording.ranks.iter().any(|rank| rank.gpus.contains(&gpu.index));
        gpu.is_spare = of_job.contains(&gpu.index) && !is_given;
    }
    let mut users = recording.gpus.iter().flat_map(|gpu| &gpu.users);
    recording.mps = access.iter().any(|access| access.has_mps)
        || users.any(|user| user.owner == Owner::MpsServer);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::recording::{GpuRecord, RankRecord};

    /// Each rank has a mask and the GPUs that it opened, of four. Returns each rank's GPUs, and the spare ones.
    fn assigned(
        ranks: &[(Option<&[usize]>, &[usize])],
        granted: &[usize],
    ) -> (Vec<Vec<usize>>, Vec<usize>) {
        let set = |gpus: &[usize]| gpus.iter().map(|&gpu| GpuIndex(gpu)).collect();
        let mut recording = Recording::default();
        recording
            .gpus
            .extend((0..4).map(|gpu| GpuRecord { index: GpuIndex(gpu), ..GpuRecord::default() }));
        let mut access = Vec::new();
        for (rank, &(mask, opened)) in ranks.iter().enumerate() {
            recording.ranks.push(RankRecord { rank, ..RankRecord::default() });
            access.push(RankAccess { gpus: mask.map(set), ..RankAccess::default() });
            let user = GpuUser {
                owner: Owner::Rank { rank },
                pid: 1,
                graphics: false,
                seconds: 1.0,
                peak_mib: None,
            };
            opened.iter().for_each(|&gpu| recording.gpus[gpu].users.push(user.clone()));
        }
        assign(&mut recording, &Vec::from_iter(&access), &set(granted));
        let own = recording.ranks.iter().map(|rank| rank.gpus.iter().map(|gpu| gpu.0).collect());
        (
            own.collect(),
            recording.gpus.iter().filter(|gpu| gpu.is_spare).map(|gpu| gpu.index.0).collect(),
        )
    }

    #[test]
    fn a_gpu_is_spare_only_if_a_mask_or_a_scheduler_gave_it() {
        assert_eq!(assigned(&[(None, &[2])], &[]), (vec![vec![2]], vec![]));
        assert_eq!(
            assigned(&[(Some(&[0, 1]), &[0]), (Some(&[0, 1]), &[0])], &[]),
            (vec![vec![0], vec![0]], vec![1])
        );
        assert_eq!(assigned(&[(None, &[0])], &[0, 3]), (vec![vec![0]], vec![3]));
    }

    #[test]
    fn the_driver_counts_for_more_than_a_mask() {
        assert_eq!(assigned(&[(Some(&[0]), &[3])], &[]), (vec![vec![3]], vec![]));
        assert_eq!(assigned(&[(Some(&[1]), &[])], &[]), (vec![vec![1]], vec![]));
        assert_eq!(assigned(&[(None, &[])], &[]), (vec![vec![0, 1, 2, 3]], vec![]));
    }
}
