//! The status as three tables: GPUs, jobs and waiters.

use super::document::{GpuStatus, JobStatus, StatusDocument, WaiterStatus};
use super::look::Look;
use crate::cli::show::Document;
use crate::cli::show::text::{brief, columns, known, titles, visible_width, wrap};
use crate::sys::IdSet;
use crate::units::{counted, elapsed, ordinal};

/// The bounds on a bar's width. With less room than the first, there is none.
const BAR_WIDTH: (usize, usize) = (6, 40);
/// The space between two columns.
const GAP: usize = 2;
/// The columns of the GPUs' table that the bars stand before.
const MEMORY_COLUMN: usize = 2;
const LOAD_COLUMN: usize = 6;

impl Document for StatusDocument {
    fn text(&self) -> String {
        self.tables(Look::default())
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl StatusDocument {
    /// The tables that have any rows.
    pub fn tables(&self, look: Look) -> String {
        let mut tables = vec![self.gpu_table(look)];
        if !self.jobs.is_empty() {
            tables.push(job_table(&self.jobs, &self.gpus, look));
        }
        if !self.waiters.is_empty() {
            tables.push(waiter_table(&self.waiters, look));
        }
        tables.join("\n")
    }

    /// `box: 3 jobs, 2 waiting`.
    pub fn summary(&self) -> String {
        let node = self.node.as_ref().map_or(String::new(), |name| format!("{name}: "));
        format!("{node}{}, {} waiting", counted(self.jobs.len(), "job"), self.waiters.len())
    }

    fn gpu_table(&self, look: Look) -> String {
        let mut rows = vec![titles(["GPU", "Name", "Free", "Unclaimed", "Total", "Busy", "Jobs"])];
        for gpu in &self.gpus {
            let jobs = self.jobs.iter().filter(|job| job.gpus.contains(&gpu.index)).count();
            let name = gpu.name.as_deref();
            rows.push(vec![
                gpu.index.to_string(),
                known(name.map(|name| name.strip_prefix("NVIDIA ").unwrap_or(name))),
                known(gpu.free_mib),
                known(gpu.unclaimed_mib),
                known(gpu.total_mib),
                known(gpu.utilization_percent.map(|percent| format!("{percent}%"))),
                jobs.to_string(),
            ]);
        }
        add_bars(&mut rows, &self.gpus, look);
        with_bold_titles(&columns(&rows), look)
    }
}

/// Fills the room that the terminal has left: first with a bar for the memory, then with one for the load.
fn add_bars(rows: &mut [Vec<String>], gpus: &[GpuStatus], look: Look) {
    let needed = columns(rows).lines().map(visible_width).max().unwrap_or(0);
    let spare = look.width.unwrap_or(0).saturating_sub(needed);
    let load_width = (spare / 3).saturating_sub(GAP).min(BAR_WIDTH.1 / 2);
    let has_load_bar = load_width >= BAR_WIDTH.0;
    let left = if has_load_bar { spare - load_width - GAP } else { spare };
    let memory_width = left.saturating_sub(GAP).min(BAR_WIDTH.1);

    let mut insert = |column: usize, title: &str, bar: &dyn Fn(&GpuStatus) -> Option<String>| {
        rows[0].insert(column, title.into());
        for (row, gpu) in rows[1..].iter_mut().zip(gpus) {
            row.insert(column, bar(gpu).unwrap_or_default());
        }
    };
    if has_load_bar {
        insert(LOAD_COLUMN, "", &|gpu| Some(look.load_bar(load_width, gpu.utilization_percent?)));
    }
    if memory_width >= BAR_WIDTH.0 {
        insert(MEMORY_COLUMN, "Memory", &|gpu| {
            Some(look.memory_bar(memory_width, gpu.total_mib?, gpu.free_mib?, gpu.unclaimed_mib?))
        });
    }
}

fn job_table(jobs: &[JobStatus], gpus: &[GpuStatus], look: Look) -> String {
    let mut rows =
        vec![titles(["GPUs", "PID", "User", "Age", "Used", "Claimed", "CPUs", "Command"])];
    for job in jobs {
        let mut own_gpus = gpus.iter().filter(|gpu| job.gpus.contains(&gpu.index));
        let is_listed = own_gpus.all(|gpu| gpu.processes.is_some());
        let used = match job.used_mib {
            None if job.has_claim && is_listed => look.dim("not yet"),
            used => known(used),
        };
        let ranks = if job.ranks > 1 { format!("[{} ranks] ", job.ranks) } else { String::new() };
        rows.push(vec![
            job.gpus.iter().map(|gpu| gpu.0).collect::<IdSet>().to_string(),
            job.pid.to_string(),
            known(job.user.as_ref()),
            known(job.age_seconds.map(age)),
            used,
            claimed(job, look),
            known(job.cpus.as_ref().map(brief)),
            format!("{}{ranks}{}", inside(job.inside_pid), known(job.command.as_ref())),
        ]);
    }
    if !look.cpus {
        rows.iter_mut().for_each(|row| _ = row.remove(row.len() - 2));
    }
    with_bold_titles(&columns(&rows), look)
}

fn inside(pid: Option<u32>) -> String {
    pid.map_or(String::new(), |pid| format!("[inside {pid}] "))
}

fn claimed(job: &JobStatus, look: Look) -> String {
    let size = job.claimed_mib.map(|size| size.to_string());
    let terms: Vec<String> = size.into_iter().chain(job.jobs_per_gpu.map(company)).collect();
    if !job.has_claim {
        look.dim("no claim")
    } else if terms.is_empty() {
        "shared".into()
    } else {
        look.marked(&terms.join(", "))
    }
}

fn company(jobs_per_gpu: usize) -> String {
    if jobs_per_gpu == 1 { "exclusive".into() } else { format!("max {jobs_per_gpu} jobs") }
}

/// A waiter that has begun to collect GPUs gets a second line, which says how far it is.
fn waiter_table(waiters: &[WaiterStatus], look: Look) -> String {
    let mut rows = vec![titles(["In line", "PID", "User", "Waited", "Wants", "Command"])];
    for waiter in waiters {
        let mut wants = vec![counted(waiter.gpu_count, "GPU")];
        wants.extend(waiter.need_mib.map(|size| size.to_string()));
        wants.extend(waiter.jobs_per_gpu.map(company));
        wants.extend(waiter.max_busy_percent.map(|percent| format!("max {percent}% busy")));
        rows.push(vec![
            ordinal(waiter.place),
            waiter.pid.to_string(),
            waiter.user.clone(),
            age(waiter.waited_seconds),
            wants.join(", "),
            inside(waiter.inside_pid) + &known(waiter.command.as_ref()),
        ]);
    }
    let table = with_bold_titles(&columns(&rows), look);
    let mut lines = table.split_inclusive('\n');
    let mut text = String::from_iter(lines.next());
    for (line, waiter) in lines.zip(waiters) {
        text += line;
        if !(waiter.collected_gpus.is_empty() && waiter.awaited_gpus.is_empty()) {
            let width = look.width.map_or(usize::MAX, |width| width.saturating_sub(GAP));
            for part in wrap(&waiter.progress, width) {
                text += &format!("  {}\n", look.dim(&part));
            }
        }
    }
    text
}

fn with_bold_titles(table: &str, look: Look) -> String {
    let (titles, rest) = table.split_once('\n').unwrap_or((table, ""));
    format!("{}\n{rest}", look.bold(titles))
}

/// `42 s`, `17 min`, `3 h 5 min`, `12 d 4 h`.
fn age(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..3600 => format!("{} min", seconds / 60),
        3600..86400 => elapsed(seconds as f64),
        _ => format!("{} d {} h", seconds / 86400, seconds / 3600 % 24),
    }
}
