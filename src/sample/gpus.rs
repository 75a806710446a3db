//! Watching GPUs through their driver, on a thread of its own because that can hang.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::family::{Kin, RankFamily};
use super::pace::{Pace, TICK};
use super::series::Span;
use super::{GpuRecord, GpuUser, OtherOwner, Owner, RankRecord, Recording};
use crate::gpu::monitor::{GpuProcesses, LoadReading, MonitoredGpu};
use crate::gpu::nvidia::monitor::MPS_SERVER_NAME;
use crate::gpu::{DeviceView, stack};
use crate::node::{GpuIndex, GpuKey, GpuProcess, Vendor};
use crate::sys::process::{self, Process, ProcessId};
use crate::units::Mib;

/// Past this many kinds of other processes on one GPU, more are not listed.
const MAX_OTHERS: usize = 32;
/// The driver counts a GPU's PCIe traffic for 20 ms in each direction, so GPUs take turns.
const TRAFFIC_READINGS_PER_LOOK: usize = 2;
/// A driver that takes longer than this over one call has hung.
const SILENCE: Duration = Duration::from_secs(3);

pub struct GpuWatch(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    records: Vec<GpuRecord>,
    /// The GPUs of our ranks.
    given: HashSet<GpuIndex>,
    /// The GPUs that each pid was on at the last look.
    by_pid: HashMap<u32, Vec<GpuIndex>>,
    /// Whether ranks have been added, so that processes may have other owners than they had.
    has_new_ranks: bool,
    fault: Option<String>,
    /// When the call began that the thread is in.
    asking: Option<Instant>,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A record for each GPU of a device view, with nothing measured yet.
pub fn blank_gpus(view: DeviceView) -> Vec<GpuRecord> {
    let gpu = |index| {
        let gpu = view.node.gpu(index);
        let (uuid, name) = (gpu.uuid.clone().unwrap_or_default(), gpu.name.clone());
        let address = if gpu.vendor.is_nvidia() { None } else { gpu.key() };
        let shares_load = gpu.vendor == Vendor::Amd && gpu.part.is_some();
        GpuRecord {
            index,
            uuid,
            address,
            shares_load,
            name,
            total_mib: gpu.total,
            ..GpuRecord::default()
        }
    };
    view.openable().into_iter().map(gpu).collect()
}

impl GpuWatch {
    pub fn start(recording: &Recording, family: RankFamily, start: Instant) -> GpuWatch {
        let records = recording.gpus.clone();
        let given = if recording.watch.is_some() {
            // Which of them are the job's is known only at the end.
            records.iter().map(|gpu| gpu.index).collect()
        } else {
            recording.ranks.iter().flat_map(|rank| rank.gpus.clone()).collect()
        };
        let shared = Arc::new(Mutex::new(Shared { records, given, ..Shared::default() }));
        let vendor = recording.vendor;
        let watcher = Watcher {
            shared: shared.clone(),
            family,
            owners: HashMap::new(),
            by_pid: HashMap::new(),
        };
        if !recording.gpus.is_empty()
            && let Err(error) =
                std::thread::Builder::new().spawn(move || watcher.run(vendor, start))
        {
            lock(&shared).fault = Some(format!("no thread could be started to ask it: {error}"));
        }
        GpuWatch(shared)
    }

    /// Counts the GPUs of ranks that have come late as ours.
    pub fn add(&self, late: &[RankRecord]) {
        let mut shared = lock(&self.0);
        shared.given.extend(late.iter().flat_map(|rank| &rank.gpus));
        shared.has_new_ranks = true;
    }

    /// The GPUs that each pid computed on at the last look.
    pub fn by_pid(&self) -> HashMap<u32, Vec<GpuIndex>> {
        lock(&self.0).by_pid.clone()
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

/// The owner of each pid that is on a GPU; `None` for one that is to be left out.
type Owners = HashMap<u32, Option<Owner>>;

struct Watcher {
    shared: Arc<Mutex<Shared>>,
    family: RankFamily,
    owners: Owners,
    by_pid: HashMap<u32, Vec<GpuIndex>>,
}

impl Watcher {
    fn run(mut self, vendor: Vendor, start: Instant) {
        lock(&self.shared).asking = Some(Instant::now());
        let monitor = match stack(vendor).monitor() {
            Ok(monitor) => monitor,
            Err(error) => {
                let mut shared = lock(&self.shared);
                (shared.fault, shared.asking) = (Some(error.to_string()), None);
                return;
            }
        };
        let mut records = lock(&self.shared).records.clone();
        let open = |record: &mut GpuRecord| {
            let device =
                monitor.gpu(&record.address.clone().unwrap_or(GpuKey::from(&record.uuid)))?;
            let limits = device.limits();
            record.link_mbs = limits.link_mbs;
            record.power_limit_w = limits.power_w;
            record.max_clock_mhz = limits.clock_mhz;
            Some(device)
        };
        let devices: Vec<_> = records.iter_mut().map(open).collect();
        let mut traffic_read_until = vec![0.0; records.len()];
        let mut pace = Pace::new(0.003, start);
        loop {
            pace.turn(TICK, |span| {
                let mut earlier = std::mem::take(&mut self.owners);
                if std::mem::take(&mut lock(&self.shared).has_new_ranks) {
                    earlier.clear();
                }
                for (device, record) in devices.iter().zip(&mut records) {
                    lock(&self.shared).asking = Some(Instant::now());
                    if let Some(device) = device {
                        self.look(span, device.as_ref(), record, &mut earlier);
                    }
                }
                self.read_traffic(span.to, &devices, &mut records, &mut traffic_read_until);
                let mut shared = lock(&self.shared);
                shared.records.clone_from(&records);
                shared.by_pid = std::mem::take(&mut self.by_pid);
                shared.asking = None;
            });
            std::thread::sleep(pace.time_left());
        }
    }

    fn look(
        &mut self,
        span: Span,
        device: &dyn MonitoredGpu,
        record: &mut GpuRecord,
        earlier: &mut Owners,
    ) {
        if let Some(processes) = device.processes() {
            self.note_processes(span, processes, record, earlier);
        }
        // Of other GPUs it is enough to know that no rank is on them.
        if !self.is_ours(record) {
            return;
        }
        let load = device.load();
        if load.is_lost {
            let lost = format!("GPU {} fell off the bus after {:.0} s", record.index, span.from);
            lock(&self.shared).fault.get_or_insert(lost);
        }
        note_load(span, load, record);
    }

    fn note_processes(
        &mut self,
        span: Span,
        processes: GpuProcesses,
        record: &mut GpuRecord,
        earlier: &mut Owners,
    ) {
        record.listed_s += span.seconds();
        for process in &processes.computing {
            self.by_pid.entry(process.pid).or_default().push(record.index);
        }
        let mut present: Vec<GpuUser> = Vec::new();
        // A process that both computes and draws is in both lists, with the same memory.
        let mut of_job = HashMap::new();
        for (list, graphics) in [(processes.computing, false), (processes.drawing, true)] {
            for GpuProcess { pid, used } in list {
                let trace = || earlier.remove(&pid).unwrap_or_else(|| owner_of(pid, &self.family));
                let Some(owner) = self.owners.entry(pid).or_insert_with(trace).clone() else {
                    continue;
                };
                if let (Owner::Rank { .. }, Some(used)) = (&owner, used) {
                    of_job.insert(pid, used);
                }
                // An owner's time counts once, however many processes it has.
                match present
                    .iter_mut()
                    .find(|user| (&user.owner, user.graphics) == (&owner, graphics))
                {
                    Some(user) => {
                        (user.pid, user.peak_mib) =
                            (pid, Mib::sum(user.peak_mib.into_iter().chain(used)));
                    }
                    None => {
                        let seconds = span.seconds();
                        present.push(GpuUser { owner, pid, graphics, seconds, peak_mib: used });
                    }
                }
            }
        }
        record.job_peak_mib = record.job_peak_mib.max(Mib::sum(of_job.into_values()));
        present.into_iter().for_each(|user| note_user(&mut record.users, user));
    }

    fn is_ours(&self, record: &GpuRecord) -> bool {
        lock(&self.shared).given.contains(&record.index)
            || record.users.iter().any(|user| user.owner.rank().is_some())
    }

    /// Reads the PCIe traffic of those of our GPUs that have waited longest.
    fn read_traffic(
        &self,
        now: f64,
        devices: &[Option<Box<dyn MonitoredGpu + '_>>],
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
                let traffic = device.traffic();
                records[i].to_gpu_mbs.add(span, traffic.to_gpu_mbs);
                records[i].from_gpu_mbs.add(span, traffic.from_gpu_mbs);
            }
        }
    }
}

fn owner_of(pid: u32, family: &RankFamily) -> Option<Owner> {
    let Some(process) = Process::read(pid) else {
        if !process::in_first_namespace() {
            return Some(Owner::Unknown);
        }
        let is_hidden = ProcessId { pid, start: 0 }.is_alive();
        return is_hidden.then(|| Owner::Other(Box::default()));
    };
    if process.name == MPS_SERVER_NAME {
        return Some(Owner::MpsServer);
    }
    match family.kin(process.clone()) {
        Kin::Rank(rank) => Some(Owner::Rank { rank }),
        Kin::Helper => None,
        Kin::Stranger => {
            let other = OtherOwner { user: process.user(), program: Some(process.name) };
            Some(Owner::Other(Box::new(other)))
        }
    }
}

fn note_user(users: &mut Vec<GpuUser>, seen: GpuUser) {
    let is_other = |user: &GpuUser| matches!(user.owner, Owner::Other(_));
    if let Some(user) =
        users.iter_mut().find(|user| (&user.owner, user.graphics) == (&seen.owner, seen.graphics))
    {
        (user.pid, user.peak_mib) = (seen.pid, user.peak_mib.max(seen.peak_mib));
        user.seconds += seen.seconds;
    } else if !is_other(&seen) || users.iter().filter(|user| is_other(user)).count() < MAX_OTHERS {
        users.push(seen);
    }
}

fn note_load(span: Span, load: LoadReading, record: &mut GpuRecord) {
    record.peak_mib = record.peak_mib.max(load.used_memory);
    record.memory_mib.add(span, load.used_memory.map(|used| used.0 as f64));
    record.power_w.add(span, load.power_w);
    record.clock_mhz.add(span, load.clock_mhz);
    record.busy.add(span, load.busy);
    if let Some(causes) = load.throttled_by {
        record.throttled.add(span, if causes.is_empty() { 0.0 } else { 1.0 });
        record.throttled_by.extend(causes.into_iter().map(String::from));
    }
}
