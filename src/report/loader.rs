//! Findings on PyTorch's DataLoader: whether an idle GPU waited for data, and what for in turn.

use super::figures::{RankFigures, RunFigures, level};
use super::phrases::{cores, names_of};
use crate::finding::Finding;
use crate::finding::Severity::Warning;
use crate::sample::LoaderRecord;
use crate::units::{listed, percent};

/// A worker that is ready to run for this share of the time has no rest.
const SATURATED: f64 = 0.7;
/// More workers than this per rank seldom help at first.
const FIRST_TRY: f64 = 8.0;

/// A rank whose loader had workers for long enough to be judged. Counts are means over that time.
struct LoaderFigures<'a> {
    rank: &'a RankFigures<'a>,
    record: &'a LoaderRecord,
    workers: f64,
    cores: f64,
    queued: f64,
    starved: f64,
}

/// What kept a loader from delivering.
#[derive(Clone, Copy, PartialEq)]
enum LoaderLimit {
    Restarts,
    Cores,
    Workers,
    Waiting,
}

impl<'a> LoaderFigures<'a> {
    fn of(rank: &'a RankFigures) -> Option<LoaderFigures<'a>> {
        let record = rank.record.loader.as_deref()?;
        if record.starved.measured_s() < (rank.record.seconds / 5.0).max(1.0) {
            return None;
        }
        Some(LoaderFigures {
            rank,
            record,
            workers: record.workers.mean()?,
            cores: level(&record.cores),
            queued: level(&record.queued),
            starved: level(&record.starved),
        })
    }

    /// The value of `num_workers`, as far as it shows.
    fn num_workers(&self) -> f64 {
        let in_use = self.record.workers.peak().unwrap_or(0.0);
        // At the start, the workers of a loader that is not in use have yet to fall idle.
        let count = if self.generations() > 1 { in_use } else { self.workers };
        (count / f64::from(self.record.trainers.max(1))).round().max(1.0)
    }

    /// Whether there were workers for much of the time.
    fn is_in_use(&self) -> bool {
        self.record.workers.measured_s() >= self.record.starved.measured_s() * 0.4
    }

    /// How many times its workers were started.
    fn generations(&self) -> u32 {
        self.record.started / self.record.most_workers.max(1)
    }

    /// The share of the time in which a worker ran or was ready to.
    fn demand(&self) -> f64 {
        ((self.cores + self.queued) / self.workers.max(0.01)).min(1.0)
    }

    fn is_short_of_cores(&self) -> bool {
        self.queued >= 0.3 && self.queued >= 0.3 * (self.queued + self.cores)
    }

    /// `None` if it kept up with its trainer.
    fn limit(&self, run: &RunFigures) -> Option<LoaderLimit> {
        let lifetime = self.record.starved.measured_s() / f64::from(self.generations().max(1));
        let waits_for_start =
            self.generations() >= 2 && level(&self.record.starting) >= self.rank.enough() / 2.0;
        // Forking is the trainer's own work. If it only waits, the workers are slow once they run.
        let keeps_forking = self.generations() >= 4 && lifetime <= 0.6 && self.starved < 0.75;
        if waits_for_start || keeps_forking {
            return Some(LoaderLimit::Restarts);
        }
        if !self.is_in_use() {
            return None;
        }
        // Workers that are ahead of their trainer rest, so those that never do are behind it.
        let is_saturated = self.demand() >= SATURATED;
        let is_held_back = self.is_short_of_cores() && (is_saturated || self.starved >= 0.3);
        if is_held_back || (is_saturated && free_cores(run, self.rank) < 0.5) {
            Some(LoaderLimit::Cores)
        } else if is_saturated {
            Some(LoaderLimit::Workers)
        } else {
            (self.starved >= self.rank.enough()).then_some(LoaderLimit::Waiting)
        }
    }

    /// The workers of all the rank's trainers.
    fn count(&self) -> u32 {
        self.num_workers() as u32 * self.record.trainers.max(1)
    }

    /// Whether there were idle workers too, as of a loader for validation. They blur the count.
    fn has_other_loaders(&self) -> bool {
        self.record.most_workers > self.count()
    }

    /// `the 4 loader workers of rank 0`.
    fn subject(&self) -> String {
        let workers = match self.count() {
            _ if self.has_other_loaders() => "active loader workers".into(),
            1 => "loader worker".into(),
            count => format!("{count} loader workers"),
        };
        format!("the {workers} of rank {}", self.rank.record.rank)
    }

    /// `raise num_workers from 2 to 4`.
    fn raise_to(&self, advised: f64) -> String {
        if self.has_other_loaders() {
            format!("raise the training loader's num_workers to {advised}")
        } else {
            format!("raise num_workers from {} to {advised}", self.num_workers())
        }
    }

    /// How many workers would keep the trainer fed, if each were as fast as now.
    fn workers_needed(&self) -> f64 {
        (self.num_workers() / (1.0 - self.starved).max(0.25)).ceil()
    }
}

/// The ranks of a rank's host that may run on some of its CPUs, itself included.
fn neighbours<'a>(
    run: &'a RunFigures,
    rank: &'a RankFigures,
) -> impl Iterator<Item = &'a RankFigures<'a>> {
    run.ranks
        .iter()
        .filter(|other| other.host == rank.host && other.record.cpus.intersects(&rank.record.cpus))
}

/// A rank's part of the CPUs that it may run on.
fn own_cpus(run: &RunFigures, rank: &RankFigures) -> f64 {
    rank.record.cpus.len() as f64 / neighbours(run, rank).count().max(1) as f64
}

/// Its part of those that the job left unused while the loaders ran.
fn free_cores(run: &RunFigures, rank: &RankFigures) -> f64 {
    let used = |rank: &RankFigures| {
        let by_workers = rank.record.loader.as_ref().map_or(0.0, |loader| level(&loader.cores));
        level(&rank.record.cores).max(by_workers)
    };
    let (count, all_used) = neighbours(run, rank)
        .fold((0.0, 0.0), |(count, sum), other| (count + 1.0, sum + used(other)));
    (rank.record.cpus.len() as f64 - all_used) / f64::max(count, 1.0)
}

/// The finding on the loader that starved its trainer most. In a job whose ranks wait for each
/// other, the other GPUs may look busy meanwhile.
pub fn too_slow(run: &RunFigures) -> Option<Finding> {
    let idle = run.ranks.iter().filter(|rank| rank.has_idle_gpu());
    let mut loaders: Vec<LoaderFigures> = idle.filter_map(LoaderFigures::of).collect();
    loaders.sort_by(|a, b| b.starved.total_cmp(&a.starved));
    let (worst, limit) = loaders.iter().find_map(|loader| Some((loader, loader.limit(run)?)))?;
    let mut finding = match limit {
        LoaderLimit::Restarts => restarts(worst),
        LoaderLimit::Cores => short_of_cores(run, worst),
        LoaderLimit::Workers => too_few(run, worst),
        LoaderLimit::Waiting => waiting(worst),
    };
    let waited = format!(
        "rank {} waited for data {} of the time",
        worst.rank.record.rank,
        percent(worst.starved)
    );
    finding.evidence.insert(0, waited);
    if limit != LoaderLimit::Restarts && worst.generations() >= 3 {
        finding = finding.seen(format!("the workers were started {} times", worst.generations()));
        finding.fix.iter_mut().for_each(|fix| *fix += "; also set persistent_workers=True");
    }
    // To judge a loader is to look at all ranks, so in a large job this goes by how they waited.
    let alike = loaders.iter().filter(|loader| loader.starved >= worst.starved * 0.7);
    let mut others: Vec<&RankFigures> = alike.map(|loader| loader.rank).collect();
    others.retain(|rank| rank.record.rank != worst.rank.record.rank);
    if !others.is_empty() {
        finding = finding.seen(format!("{} waited for data about as much", names_of(&others)));
    }
    Some(finding)
}

fn restarts(loader: &LoaderFigures) -> Finding {
    Warning
        .of(
            "loader-restarts",
            "the DataLoader starts new workers for each epoch, and the GPU waits for them",
        )
        .seen(format!("{} had to start at least {} times", loader.subject(), loader.generations()))
        .fix("set persistent_workers=True in the DataLoader, and make that only once")
}

fn short_of_cores(run: &RunFigures, loader: &LoaderFigures) -> Finding {
    let (cpus, needed) = (&loader.rank.record.cpus, loader.cores + loader.queued);
    let sharing = match neighbours(run, loader.rank).count() {
        0 | 1 => String::new(),
        count => format!(", which {count} ranks share"),
    };
    let finding =
        Warning.of("loader-crowded", "the DataLoader's workers are short of cores").seen(format!(
            "{} needed {} and got {:.1}; the rank is bound to {} ({}){sharing}",
            loader.subject(),
            cores(needed),
            loader.cores,
            cpus.len(),
            listed("CPU", cpus),
        ));
    let own = own_cpus(run, loader.rank);
    if needed < own * 1.1 && free_cores(run, loader.rank) >= 0.5 {
        return finding.fix(
            "other work runs on those CPUs, or a cgroup's CPU quota holds the job back; \
             find that with top, and give the job its own cores with -c",
        );
    }
    let advised =
        (loader.num_workers() * f64::from(loader.record.trainers.max(1))).max(own.ceil()) + 1.0;
    finding.fix(format!(
        "give each rank at least {advised} cores (-c {advised}, or --cpus-per-task={advised} in Slurm), \
         or do less work per sample; a higher num_workers alone will not help"
    ))
}

fn too_few(run: &RunFigures, loader: &LoaderFigures) -> Finding {
    let (now, free) = (loader.num_workers(), free_cores(run, loader.rank));
    let room = free / f64::from(loader.record.trainers.max(1));
    let advised = loader.workers_needed().min(now + room.round()).max(now + 1.0);
    Warning
        .of("loader-few", "the DataLoader has too few workers")
        .seen(format!(
            "{} worked {} of the time, and the rank left {} unused",
            loader.subject(),
            percent(loader.demand()),
            cores(free)
        ))
        .fix(format!(
            "{}, or do less work per sample, for example by preparing the data beforehand",
            loader.raise_to(advised)
        ))
}

fn waiting(loader: &LoaderFigures) -> Finding {
    let on_storage = (level(&loader.record.blocked) / loader.workers).min(1.0);
    let (now, worked) = (loader.num_workers(), percent(loader.demand()));
    let more = format!(
        "{}, since waiting needs no core",
        loader.raise_to(loader.workers_needed().max(now * 2.0))
    );
    if on_storage >= 0.2 {
        Warning
            .of("loader-waits", "the DataLoader's workers wait for storage")
            .seen(format!(
                "{} worked {worked} of the time, and waited for storage {}",
                loader.subject(),
                percent(on_storage)
            ))
            .fix(format!(
                "copy the data to a local disk, pack small files into large ones, or {more}"
            ))
    } else {
        Warning
            .of("loader-waits", "the DataLoader's workers are slow, and wait instead of working")
            .seen(format!("{} worked {worked} of the time, and slept for the rest, as on a network, a lock or a timer", loader.subject()))
            .fix(format!("{more}; or find what the dataset waits for, and keep its data on a local disk"))
    }
}

/// For PyTorch without workers, whose main thread is not waiting for the GPU or for other ranks.
/// From outside, loading cannot be told from that thread's other work.
pub fn missing(run: &RunFigures) -> Option<Finding> {
    let is_held_up = |rank: &&RankFigures| {
        let polling = rank.spent().map_or(0.0, |spent| spent.in_mpi + spent.in_cuda);
        let lacks_workers = rank
            .record
            .loader
            .as_ref()
            .is_some_and(|loader| loader.started == 0 && !loader.has_unnamed_copies);
        let is_known_to_matter = rank.gpu_busy.is_some() || rank.working() >= rank.enough();
        lacks_workers
            && rank.has_idle_gpu()
            && is_known_to_matter
            && polling < rank.enough().min(0.5)
    };
    let ranks: Vec<&RankFigures> = run.ranks.iter().filter(is_held_up).collect();
    let top = ranks.iter().max_by(|a, b| a.working().total_cmp(&b.working()))?;
    let own = own_cpus(run, top).floor();
    let advised = (own - 1.0).clamp(2.0, FIRST_TRY);
    let more_cores = if own < 2.0 {
        format!(", with {} cores per rank (-c)", advised + 1.0)
    } else {
        String::new()
    };
    let mut finding = Warning
        .of("loader-none", "PyTorch has no DataLoader workers, so the GPU waits while the main thread loads data or computes")
        .seen(format!("{} ran PyTorch with no worker process, as with num_workers=0", names_of(&ranks)))
        .seen(format!(
            "the busiest thread of rank {} worked {} of the time, and the rank waited for storage {}",
            top.record.rank,
            percent(top.working()),
            percent(level(&top.record.blocked))
        ))
        .fix(format!(
            "set num_workers={advised} in the DataLoader{more_cores}; \
             if the program loads no data, profile its main thread with torch.profiler"
        ));
    if top.working() + level(&top.record.blocked) < top.enough() {
        finding = finding.seen(
            "that thread mostly slept, so loading is the cause only if the dataset waits, as for a network",
        );
    }
    Some(finding)
}

/// Whether a rank has workers. It is asked once [`too_slow`] has found nothing against them.
pub fn keeps_up(rank: &RankFigures) -> bool {
    LoaderFigures::of(rank).is_some_and(|loader| loader.is_in_use())
}

/// A line that clears the loader, where another cause has been found.
pub fn not_to_blame(run: &RunFigures) -> Option<String> {
    let loader = LoaderFigures::of(run.ranks.iter().find(|rank| keeps_up(rank))?)?;
    Some(format!(
        "the DataLoader is not the limit: {} worked {} of the time, and the rank waited for data {}",
        loader.subject(),
        percent(loader.demand()),
        percent(loader.starved)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::test_run::{assert_finds, idle_run, steady};
    use crate::sample::{RankRecord, Recording};

    /// The figures of a rank's workers, and of its trainer.
    #[derive(Default)]
    struct Training {
        workers: u32,
        cores: f64,
        queued: f64,
        blocked: f64,
        starved: f64,
        trainer: f64,
    }

    impl Training {
        fn apply(&self, rank: &mut RankRecord) {
            rank.cores = steady(self.cores + self.trainer);
            rank.busiest = steady(self.trainer.max(self.cores / f64::from(self.workers.max(1))));
            (rank.queued, rank.blocked) = (steady(self.queued), steady(self.blocked.min(1.0)));
            rank.loader = Some(Box::new(match self.workers {
                0 => LoaderRecord::default(),
                workers => LoaderRecord {
                    started: workers,
                    most_workers: workers,
                    trainers: 1,
                    workers: steady(workers.into()),
                    cores: steady(self.cores),
                    queued: steady(self.queued),
                    blocked: steady(self.blocked),
                    starved: steady(self.starved),
                    ..LoaderRecord::default()
                },
            }));
        }

        fn run(&self) -> Recording {
            let mut run = idle_run(1);
            self.apply(&mut run.ranks[0]);
            run
        }
    }

    fn loader_of(run: &mut Recording) -> &mut LoaderRecord {
        run.ranks[0].loader.as_mut().unwrap()
    }

    #[test]
    fn without_workers_the_advice_is_to_have_some_whatever_the_main_thread_waits_for() {
        for (trainer, blocked) in [(1.0, 0.0), (0.1, 0.8), (0.05, 0.0)] {
            let run = Training { trainer, blocked, ..Training::default() }.run();
            assert_finds(run, &["loader-none"], &["set num_workers=7 in"]);
        }
        let mut run = Training { trainer: 1.0, ..Training::default() }.run();
        run.ranks[0].cpus = (0..1_u32).collect();
        assert_finds(run.clone(), &["loader-none"], &["num_workers=2", "3 cores per rank"]);
        loader_of(&mut run).has_unnamed_copies = true;
        assert_finds(run, &["one-thread"], &[]);
    }

    #[test]
    fn busy_workers_need_company_while_there_are_cores_and_cores_after_that() {
        let busy = |workers| Training {
            workers,
            cores: f64::from(workers) * 0.95,
            starved: 0.8,
            trainer: 0.2,
            ..Training::default()
        };
        assert_finds(busy(1).run(), &["loader-few"], &["from 1 to 4"]);
        assert_finds(busy(5).run(), &["loader-few"], &["from 5 to 8"]);
        assert_finds(busy(8).run(), &["loader-crowded"], &["at least 9 cores"]);
        let queued = Training { workers: 16, cores: 7.8, queued: 8.0, ..busy(16) };
        let text = assert_finds(
            queued.run(),
            &["loader-crowded"],
            &["needed 15.8 cores and got 7.8", "-c 17"],
        );
        assert!(!text.contains("fewer ranks"), "{text}");
        let robbed = Training { cores: 1.0, queued: 1.0, ..busy(2) };
        assert_finds(robbed.run(), &["loader-crowded"], &["other work runs on those CPUs"]);
    }

    #[test]
    fn workers_that_rest_are_to_blame_only_if_the_trainer_waits() {
        let resting = Training { workers: 4, cores: 0.2, starved: 0.85, ..Training::default() };
        assert_finds(resting.run(), &["loader-waits"], &["a network", "from 4 to 16"]);
        assert_finds(
            Training { blocked: 3.0, ..resting }.run(),
            &["loader-waits"],
            &["waited for storage 75%"],
        );
        let ahead = Training { starved: 0.02, blocked: 0.5, ..resting };
        assert_finds(ahead.run(), &["small-work"], &["the DataLoader is not the limit"]);
        assert_finds(
            Training { trainer: 0.98, cores: 1.0, ..ahead }.run(),
            &["one-thread"],
            &["is not the limit", "torch.profiler"],
        );
    }

    #[test]
    fn beside_an_idle_loader_no_present_value_of_num_workers_is_claimed() {
        let mut run =
            Training { workers: 2, cores: 0.1, starved: 0.85, ..Training::default() }.run();
        let loader = loader_of(&mut run);
        (loader.started, loader.most_workers) = (4, 4);
        assert_finds(run, &["loader-waits"], &["the training loader's num_workers to 8"]);
    }

    #[test]
    fn workers_that_are_started_again_are_the_verdict_only_if_that_is_what_takes_the_time() {
        let mut run =
            Training { workers: 2, cores: 1.9, starved: 0.8, ..Training::default() }.run();
        loader_of(&mut run).started = 12;
        assert_finds(
            run.clone(),
            &["loader-few"],
            &["started 6 times", "also set persistent_workers=True"],
        );
        loader_of(&mut run).starting = steady(0.5);
        assert_finds(run, &["loader-restarts"], &["persistent_workers=True"]);
    }

    #[test]
    fn one_starved_rank_is_found_though_the_others_gpus_look_busy() {
        let mut run = idle_run(2);
        run.gpus[0].busy = steady(99.0);
        let busy = Training { workers: 2, cores: 2.0, starved: 0.9, ..Training::default() };
        run.ranks.iter_mut().for_each(|rank| busy.apply(rank));
        assert_finds(run.clone(), &["loader-few", "uneven"], &["workers of rank 1"]);
        run.gpus[1].busy = steady(99.0);
        assert_finds(run, &["healthy"], &[]);
    }

    #[test]
    fn ranks_that_share_their_cpus_share_what_is_left_of_them() {
        let mut run = idle_run(2);
        for rank in &mut run.ranks {
            Training { workers: 4, cores: 3.8, starved: 0.8, trainer: 0.2, ..Training::default() }
                .apply(rank);
            rank.cpus = (0..8_u32).collect();
        }
        assert_finds(
            run,
            &["loader-crowded"],
            &["which 2 ranks share", "rank 1 waited for data about as much"],
        );
    }
}
