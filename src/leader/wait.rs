//! `--wait-for-gpu`: a job's time in line, and what the user hears of it.

use std::time::{Duration, Instant, SystemTime};

use super::applicant::{Applicant, Contest, Sight};
use super::notice::{Notice, Notify};
use crate::broker::{PlaceInLine, Store, WaitTicket, Wakening};
use crate::fault::Fault;
use crate::gpu::monitor::LoadWatch;
use crate::node::GpuKey;
use crate::options::Settings;
use crate::site::Job;
use crate::sys::process::{Activity, ProcessId};
use crate::sys::{self, interrupt, reason};
use crate::units::rough_time;

/// News is told no sooner than this after the last.
const NOTE_INTERVAL: Duration = Duration::from_secs(5);

/// The first waiter looks at the GPUs so often that this share of its time goes on it, within these bounds.
const WATCH_SHARE: f64 = 0.02;
const WATCH_INTERVAL: (Duration, Duration) =
    (Duration::from_millis(200), Duration::from_millis(600));

/// The upper bound if each look is a new scan.
const LONGEST_SCAN_INTERVAL: Duration = Duration::from_secs(5);

/// Any other waiter checks on the one ahead after this long for each place in line, up to the second time.
const CHECK_INTERVAL: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(10));

/// It looks at the GPUs unbidden after this long for each place in line.
const LOOK_INTERVAL: Duration = Duration::from_secs(30);

/// One job's wait.
pub struct Wait {
    /// When the job asked.
    pub arrived: SystemTime,
    /// The GPUs that it had collected when it last looked.
    pub collected: Vec<GpuKey>,
    start: Instant,
    /// The processes that a user would stop or kill to do so to the job, besides its ranks.
    launchers: Vec<ProcessId>,
    /// `None` for a job that does not wait.
    limit: Option<Duration>,
    /// `None` until the job has had to wait, and if the claims folder takes no ticket.
    place: Option<PlaceInLine>,
    /// Its number in line when it last looked, counted from 1.
    number: usize,
    /// Whether it is the one to watch the GPUs.
    is_on_watch: bool,
    /// Its line to the driver meanwhile.
    watch: Option<Box<dyn LoadWatch>>,
    /// The last thing that the user was told, and when that was last found to be true.
    last_note: Option<(String, Instant)>,
}

impl Wait {
    pub fn new(job: &Job, settings: &Settings) -> Result<Wait, Fault> {
        let is_real = !job.preview && settings.topology.is_none();
        let limit = if is_real { settings.wait_for_gpu } else { None };
        if limit.is_some() && job.identity.size > job.identity.local_size {
            return Err(Fault::usage(
                "--wait-for-gpu is for jobs on one node, as the others would hold their GPUs meanwhile; drop it",
            ));
        }
        Ok(Wait {
            arrived: SystemTime::now(),
            collected: Vec::new(),
            start: Instant::now(),
            launchers: if limit.is_some() { job.identity.launcher_processes() } else { Vec::new() },
            limit,
            place: None,
            number: 1,
            is_on_watch: false,
            watch: None,
            last_note: None,
        })
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.limit?.checked_sub(self.start.elapsed())
    }

    /// Whether the job has waited all the time that it was given.
    pub fn has_run_out(&self) -> bool {
        self.limit.is_some() && self.time_left().is_none()
    }

    /// Joins the line, unless the job is in it. The caller holds the lock, so no later job misses the ticket.
    pub fn join(&mut self, applicant: &Applicant, contest: &Contest, notify: Notify) {
        if self.place.is_some() {
            return;
        }
        let ticket = WaitTicket::new(applicant.node(), contest.demand.clone());
        match PlaceInLine::join(&applicant.job.env, self.arrived, ticket) {
            Ok(place) => self.place = Some(place),
            Err(error) if self.last_note.is_none() => notify(Notice::Warning(&format!(
                "the claims folder takes no ticket ({}), so later jobs may start first; \
                 GPURUN_STATE_DIR names another",
                reason(&error)
            ))),
            Err(_) => {}
        }
    }

    /// Leaves the line.
    pub fn leave(&mut self) {
        self.place = None;
    }

    /// Returns when it is worth trying again, or the time is up.
    pub fn until_turn(
        &mut self,
        mut applicant: Applicant,
        contest: &Contest,
        notify: Notify,
    ) -> Result<(), Fault> {
        self.keep_choice(&mut applicant, contest);
        self.report(&applicant, contest, notify);
        if self.is_watcher() {
            return self.watch_gpus(&mut applicant, notify);
        }
        (self.is_on_watch, self.watch) = (false, None);
        let number = u32::try_from(self.number).unwrap_or(u32::MAX);
        let interval = CHECK_INTERVAL.0.saturating_mul(number).min(CHECK_INTERVAL.1);
        let since = Instant::now();
        while self.sleep(interval)? == Wakening::Otherwise
            && self.time_left().is_some()
            && since.elapsed() < LOOK_INTERVAL.saturating_mul(number)
            && !self.is_watcher()
        {}
        Ok(())
    }

    /// Also keeps the ticket fresh.
    fn is_watcher(&mut self) -> bool {
        if self.place.as_mut().is_some_and(|place| place.keep().is_err()) {
            self.place = None;
        }
        self.place.as_ref().is_none_or(PlaceInLine::is_watcher)
    }

    /// Looks at the GPUs and claims for the whole line. It takes no lock, which a job that is stopped would keep.
    fn watch_gpus(&mut self, applicant: &mut Applicant, notify: Notify) -> Result<(), Fault> {
        if !std::mem::replace(&mut self.is_on_watch, true) {
            self.place.iter().for_each(PlaceInLine::wake_deputy);
        }
        if self.watch.is_none() {
            self.watch = applicant.node_view.watch_load(applicant.own.settings.driver_timeout());
        }
        let mut interval = WATCH_INTERVAL.0;
        loop {
            let start = Instant::now();
            let users = applicant.users();
            let mut store = Store::open(&applicant.job.env);
            let contest = applicant.contest(&users, &mut store, Sight::WholeLine);
            if !applicant.should_wait(&contest) {
                return Ok(());
            }
            self.keep_choice(applicant, &contest);
            self.report(applicant, &contest, notify);
            let cost = start.elapsed().div_f64(WATCH_SHARE);
            interval = ((interval + cost) / 2).clamp(WATCH_INTERVAL.0, WATCH_INTERVAL.1);
            if self.watch.is_none() {
                // Each look is a new scan, which may start the driver, so a long wait looks less often.
                interval = (self.start.elapsed() / 20).clamp(interval, LONGEST_SCAN_INTERVAL);
            }

            self.sleep(interval)?;
            let Some(watch) = self.watch.take() else { return Ok(()) };
            if applicant.update_gpus(|gpus| watch.update(gpus)).is_err() {
                return Ok(());
            }
            self.watch = Some(watch);
            if self.time_left().is_none() || !self.is_watcher() {
                return Ok(());
            }
        }
    }

    fn sleep(&mut self, time: Duration) -> Result<Wakening, Fault> {
        let time = time.min(self.time_left().unwrap_or_default());
        let slept = match &mut self.place {
            Some(place) => place.sleep(time),
            None => interrupt::sleep(time).map(|()| Wakening::Otherwise),
        };
        let wakening = slept.map_err(Fault::failed)?;
        Ok(if self.pause_with_launcher()? { Wakening::Rung } else { wakening })
    }

    /// Stays out of the line while the launcher is stopped, and tells whether it was. Not every
    /// launcher stops its ranks with it, or takes them along when it is killed.
    fn pause_with_launcher(&mut self) -> Result<bool, Fault> {
        let mut has_paused = false;
        loop {
            let activities: Vec<Activity> =
                self.launchers.iter().map(|process| process.activity_as(sys::uid())).collect();
            if activities.contains(&Activity::Ended) {
                return Err(Fault::failed("the job's launcher has ended, so it waits no longer"));
            }
            if !activities.contains(&Activity::Stopped) || self.time_left().is_none() {
                return Ok(has_paused);
            }
            (self.place, self.watch, has_paused) = (None, None, true);
            interrupt::sleep(WATCH_INTERVAL.0).map_err(Fault::failed)?;
        }
    }

    /// Notes which GPUs the job has collected, so that it keeps them when others are only as good.
    fn keep_choice(&mut self, applicant: &mut Applicant, contest: &Contest) {
        let node = applicant.node();
        let gpus = node.gpu_indices().filter(|&gpu| contest.headway.collects(gpu));
        let collected: Vec<GpuKey> = gpus.filter_map(|gpu| node.gpu(gpu).key()).collect();
        if collected == self.collected {
            return;
        }
        if let Some(place) = &mut self.place {
            // An old ticket only makes the others break a tie in another way.
            let _ = place.set_collected(&collected);
        }
        applicant.collected.clone_from(&collected);
        self.collected = collected;
    }

    /// Tells the user how the job stands, if that is news.
    fn report(&mut self, applicant: &Applicant, contest: &Contest, notify: Notify) {
        let store = Store::open(&applicant.job.env);
        let earlier = store.waiters().take_while(|other| other.arrived < self.arrived);
        self.number =
            1 + earlier.filter(|other| contest.demand.queues_behind(&other.ticket.demand)).count();
        if self.last_note.as_ref().is_some_and(|(_, time)| time.elapsed() < NOTE_INTERVAL) {
            return;
        }
        let headway = contest.headway.describe(self.number);
        if self.last_note.as_ref().is_none_or(|(told, _)| *told != headway) {
            let time = rough_time(self.time_left().unwrap_or_default());
            notify(Notice::Note(&format!("waiting up to {time} for a GPU: {headway}")));
        }
        self.last_note = Some((headway, Instant::now()));
    }
}
