//! A snapshot of the documented Rust API. If this file stops compiling, a program written against a
//! release does too. Add to it; do not change what is here.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::RangeInclusive;
use std::time::Duration;

use gpurun::{Attach, CpuSet, Fault, FaultKind, GpuInfo, Placement};
use serde::Serialize;
use serde::de::DeserializeOwned;

const _: fn() -> Result<Placement, Fault> = gpurun::attach;
const _: fn() -> Result<Vec<GpuInfo>, Fault> = gpurun::gpus;
const _: fn() -> Result<(), Fault> = gpurun::ensure_cuda;

const _: fn() -> Attach = Attach::new;
const _: fn(Attach, &str, u8) -> Attach = |attach, name, value| attach.option(name, value);
const _: fn(Attach, u8) -> Attach = Attach::gpu_ids;
const _: fn(Attach, &str) -> Attach = Attach::gpu_mem;
const _: fn(Attach, usize) -> Attach = Attach::cores;
const _: fn(Attach, Duration) -> Attach = Attach::wait_for_gpu;
const _: fn(Attach, bool) -> Attach = Attach::cpu_fallback;
const _: fn(Attach, &str) -> Attach = Attach::ignore_config;
const _: fn(&Attach) -> Result<Placement, Fault> = Attach::attach;
#[cfg(feature = "mpi")]
const _: fn(&Attach, &mpi::topology::SimpleCommunicator) -> Result<Placement, Fault> =
    Attach::attach_over;

const _: fn(Attach, usize) -> Attach = Attach::gpus;
const _: [fn(Attach, bool) -> Attach; 2] = [Attach::exclusive_gpu, Attach::honor_claims];
const _: fn(Attach, usize) -> Attach = Attach::jobs_per_gpu;
const _: fn(Attach, u32) -> Attach = Attach::max_busy;
const _: unsafe fn(Attach, bool) -> Attach = Attach::set_mask;
const _: fn(Placement) -> Result<Vec<String>, Fault> = Placement::release;

const _: fn(Placement) = |placement| {
    let _: (i32, Vec<i32>) = (placement.device, placement.devices);
    let _: (Option<usize>, Option<u64>) = (placement.gpu, placement.free_mib);
    let _: [Option<String>; 2] = [placement.uuid, placement.nic];
    let _: (CpuSet, Option<u32>, Vec<String>) =
        (placement.cpus, placement.numa, placement.warnings);
    let _: [usize; 4] =
        [placement.sharers, placement.rank, placement.local_rank, placement.local_size];
};
const _: fn(GpuInfo) = |gpu| {
    let _: (usize, Option<i32>) = (gpu.index, gpu.device);
    let _: [Option<String>; 2] = [gpu.uuid, gpu.name];
    let _: [Option<u64>; 2] = [gpu.free_mib, gpu.total_mib];
};
const _: fn(Fault) -> (FaultKind, String) = |fault| (fault.kind, fault.message);

fn is_plain<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
fn is_data<T: PartialEq + Serialize + DeserializeOwned>() {}
fn is_error<T: std::error::Error>() {}
fn is_key<T: Default + Ord + Hash + Display + Into<String> + TryFrom<String>>() {}

const _: fn() = || {
    let _ = [is_plain::<Attach>, is_plain::<Placement>, is_plain::<GpuInfo>, is_plain::<CpuSet>];
    let _ = [is_plain::<Fault>, is_plain::<FaultKind>, is_error::<Fault>, is_key::<CpuSet>];
    let _ = [is_data::<Fault>, is_data::<FaultKind>, is_data::<CpuSet>];
    let _ = (Attach::default, <Placement as PartialEq>::eq, <GpuInfo as PartialEq>::eq);
};

#[test]
fn fault_kinds_are_exit_statuses() {
    let kinds =
        [FaultKind::Usage, FaultKind::Failed, FaultKind::NotExecutable, FaultKind::NotFound];
    assert_eq!(kinds.map(|kind| kind as u8), [2, 125, 126, 127]);
}

#[test]
fn cpu_sets_keep_their_methods() {
    let (a, b): (CpuSet, CpuSet) = ("0-2,8".parse().unwrap(), [2u32, 3].into_iter().collect());
    assert_eq!(CpuSet::from_words(&[0b1100]), CpuSet::from_iter([2usize, 3]));
    assert_eq!(CpuSet::union([&a, &b]).to_string(), "0-3,8");
    assert_eq!(a.intersection(&b).iter().collect::<Vec<u32>>(), [2]);
    assert_eq!(a.ranges().collect::<Vec<RangeInclusive<u32>>>(), [0..=2, 8..=8]);
    assert_eq!((a.first(), a.len(), a.is_empty()), (Some(0u32), 4usize, false));
    assert!(a.contains(8) && a.intersects(&b) && !b.is_subset(&a));
    assert_eq!(serde_json::to_string(&a).unwrap(), r#""0-2,8""#);
}
