//! Watching GPUs through NVML, on a thread of its own because a driver can hang.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, PcieUtilCounter};
use nvml_wrapper::error::NvmlError;

use super::family::{Kin, RankFamily};
use super::pace::Pace;
use super::series::Span;
use super::{GpuRecord, GpuUser, Owner, RankRecord, Recording, TICK};
use crate::gpu::nvidia::nvml::{self, Nvml};
use crate::node::GpuIndex;
use crate::sys::process::{self, Process, ProcessId};

/// Past this many kinds of other processes on one GPU, more are not listed.
const MAX_OTHERS: usize = 32;
/// The driver counts a GPU's PCIe traffic for 20 ms in each direction, so GPUs take turns.
const TRAFFIC_READINGS_PER_LOOK: usize = 2;
/// A driver that takes longer than this over one call has hung.
const SILENCE: Duration = Duration::from_secs(3);

const THROTTLES: [(ThrottleReasons, &str); 5] = [
    (ThrottleReasons::SW_POWER_CAP, "its power limit"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, "heat"),
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, "heat"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "the power supply"),
    (ThrottleReasons::HW_SLOWDOWN, "a hardware slowdown"),
];

pub struct GpuWatch(Arc<Mutex<Shared>>);

struct Shared {
    records: Vec<GpuRecord>,
    /// The GPUs of our ranks.
    given: HashSet<GpuIndex>,
    fault: Option<String>,
    /// When the call began that the thread is in.
    asking: Option<Instant>,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl GpuWatch {
    pub fn start(recording: &Recording, family: RankFamily, start: Instant) -> GpuWatch {
        let records = recording.gpus.clone();
        let given = recording.ranks.iter().flat_map(|rank| rank.gpus.clone()).collect();
        let shared = Arc::new(Mutex::new(Shared { records, given, fault: None, asking: None }));
        let watcher = Watcher { shared: shared.clone(), family, owners: HashMap::new() };
        if !recording.gpus.is_empty()
            && let Err(error) = std::thread::Builder::new().spawn(move || watcher.run(start))
        {
            lock(&shared).fault = Some(format!("no thread could be started to ask it: {error}"));
        }
        GpuWatch(shared)
    }

    /// Counts the GPUs of ranks that have come late as ours.
    pub fn add(&self, late: &[RankRecord]) {
        lock(&self.0).given.extend(late.iter().flat_map(|rank| &rank.gpus));
    }

    /// The records, and why they are not whole.
    pub fn so_far(&self) -> (Vec<GpuRecord>, Option<String>) {
        let shared = lock(&self.0);
        let silence = shared.asking.map(|since| since.elapsed()).filter(|&time| time > SILENCE);
        let hang =
            silence.map(|time| format!("it gave no answer for the last {} s", time.as_secs()));
        (shared.records.clone(), hang.or(shared.fault.clone()))
    }
}

struct Watcher {
    shared: Arc<Mutex<Shared>>,
    family: RankFamily,
    /// The owner of each pid that is on a GPU now; `None` for one that is to be left out.
    owners: HashMap<u32, Option<Owner>>,
}

impl Watcher {
    fn run(mut self, start: Instant) {
        lock(&self.shared).asking = Some(Instant::now());
        let nvml = match Nvml::open(None) {
            Ok(nvml) => nvml,
            Err(error) => {
                let mut shared = lock(&self.shared);
                (shared.fault, shared.asking) = (Some(error.to_string()), None);
                return;
            }
        };
        let mut records = lock(&self.shared).records.clone();
        let open = |record: &mut GpuRecord| {
            nvml.device_by_uuid(record.uuid.to_string())
                .ok()
                .inspect(|device| read_limits(device, record))
        };
        let devices: Vec<Option<Device>> = records.iter_mut().map(open).collect();
        let mut traffic_read_until = vec![0.0; records.len()];
        let mut pace = Pace::new(0.003, start);
        loop {
            pace.turn(TICK, |span| {
                let mut earlier = std::mem::take(&mut self.owners);
                for (device, record) in devices.iter().zip(&mut records) {
                    lock(&self.shared).asking = Some(Instant::now());
                    device.iter().for_each(|device| self.look(span, device, record, &mut earlier));
                }
                self.read_traffic(span.to, &devices, &mut records, &mut traffic_read_until);
                let mut shared = lock(&self.shared);
                shared.records.clone_from(&records);
                shared.asking = None;
            });
            std::thread::sleep(pace.time_left());
        }
    }

    fn look(
        &mut self,
        span: Span,
        device: &Device,
        record: &mut GpuRecord,
        earlier: &mut HashMap<u32, Option<Owner>>,
    ) {
        if let Some(computing) = nvml::compute_processes(device) {
            record.listed_s += span.seconds();
            let drawing = nvml::graphics_processes(device).unwrap_or_default();
            let mut counted = Vec::new();
            for (graphics, holders) in [(false, computing), (true, drawing)] {
                for crate::node::GpuProcess { pid, used } in holders {
                    let trace =
                        || earlier.remove(&pid).unwrap_or_else(|| owner_of(pid, &self.family));
                    let Some(owner) = self.owners.entry(pid).or_insert_with(trace).clone() else {
                        continue;
                    };
                    let is_first = !counted.contains(&(owner.clone(), graphics));
                    counted.push((owner.clone(), graphics));
                    let seconds = if is_first { span.seconds() } else { 0.0 };
                    note_user(
                        &mut record.users,
                        GpuUser { owner, pid, graphics, seconds, peak_mib: used },
                    );
                }
            }
        }
        // Of other GPUs it is enough to know that no rank is on them.
        if self.is_ours(record)
            && let Err(NvmlError::GpuLost) = read_load(span, device, record)
        {
            let lost = format!("GPU {} fell off the bus after {:.0} s", record.index, span.from);
            lock(&self.shared).fault.get_or_insert(lost);
        }
    }

    fn is_ours(&self, record: &GpuRecord) -> bool {
        lock(&self.shared).given.contains(&record.index)
            || record.users.iter().any(|user| user.owner.rank().is_some())
    }

    /// Reads the PCIe traffic of those of our GPUs that have waited longest.
    fn read_traffic(
        &self,
        now: f64,
        devices: &[Option<Device>],
        records: &mut [GpuRecord],
        read_until: &mut [f64],
    ) {
        let mut due: Vec<usize> =
            (0..records.len()).filter(|&i| self.is_ours(&records[i])).collect();
        due.sort_by(|&a, &b| read_until[a].total_cmp(&read_until[b]));
        for i in due.into_iter().take(TRAFFIC_READINGS_PER_LOOK) {
            let span = Span { from: read_until[i], to: now };
            read_until[i] = now;
            if let Some(device) = &devices[i] {
                let mbs = |direction| thousandths(device.pcie_throughput(direction));
                records[i].to_gpu_mbs.add(span, mbs(PcieUtilCounter::Receive));
                records[i].from_gpu_mbs.add(span, mbs(PcieUtilCounter::Send));
            }
        }
    }
}

fn owner_of(pid: u32, family: &RankFamily) -> Option<Owner> {
    let Some(process) = Process::read(pid) else {
        let is_hidden = ProcessId { pid, start: 0 }.is_alive();
        return match process::in_first_namespace() {
            true => is_hidden.then_some(Owner::Other { user: None, program: None }),
            false => Some(Owner::Unknown),
        };
    };
    // The kernel cuts the name of nvidia-cuda-mps-server short.
    if process.name == "nvidia-cuda-mps" {
        return Some(Owner::MpsServer);
    }
    match family.kin(process.clone()) {
        Kin::Rank(rank) => Some(Owner::Rank { rank }),
        Kin::Helper => None,
        Kin::Stranger => Some(Owner::Other { user: process.user(), program: Some(process.name) }),
    }
}

fn note_user(users: &mut Vec<GpuUser>, seen: GpuUser) {
    let is_other = |user: &GpuUser| matches!(user.owner, Owner::Other { .. });
    if let Some(user) =
        users.iter_mut().find(|user| (&user.owner, user.graphics) == (&seen.owner, seen.graphics))
    {
        (user.pid, user.peak_mib) = (seen.pid, user.peak_mib.max(seen.peak_mib));
        user.seconds += seen.seconds;
    } else if !is_other(&seen) || users.iter().filter(|user| is_other(user)).count() < MAX_OTHERS {
        users.push(seen);
    }
}

fn read_limits(device: &Device, record: &mut GpuRecord) {
    /// What one lane carries in each generation, in MB/s.
    const LANE: [f64; 7] = [250.0, 500.0, 985.0, 1969.0, 3938.0, 7563.0, 15125.0];
    let lane = device
        .max_pcie_link_gen()
        .ok()
        .and_then(|generation| LANE.get((generation as usize).checked_sub(1)?));
    record.link_mbs = lane
        .zip(device.current_pcie_link_width().ok())
        .map(|(lane, lanes)| lane * f64::from(lanes));
    record.power_limit_w =
        device.enforced_power_limit().ok().map(|milliwatts| f64::from(milliwatts) / 1e3);
    record.max_clock_mhz = device.max_clock_info(Clock::SM).ok().map(f64::from);
}

fn thousandths(reading: Result<u32, NvmlError>) -> Option<f64> {
    reading.ok().map(|value| f64::from(value) / 1e3)
}

/// The error is that of the utilisation, which tells of a lost GPU as well as any.
fn read_load(span: Span, device: &Device, record: &mut GpuRecord) -> Result<(), NvmlError> {
    let used = nvml::memory(device).map(|memory| memory.used);
    record.peak_mib = record.peak_mib.max(used);
    record.memory_mib.add(span, used.map(|used| used.0 as f64));
    record.power_w.add(span, thousandths(device.power_usage()));
    record.clock_mhz.add(span, device.clock_info(Clock::SM).ok().map(f64::from));
    if let Ok(reasons) = device.current_throttle_reasons() {
        let causes: Vec<_> = THROTTLES.iter().filter(|(bit, _)| reasons.contains(*bit)).collect();
        record.throttled.add(span, f64::from(u8::from(!causes.is_empty())));
        record.throttled_by.extend(causes.into_iter().map(|(_, cause)| cause.to_string()));
    }
    record.busy.add(span, f64::from(device.utilization_rates()?.gpu));
    Ok(())
}
