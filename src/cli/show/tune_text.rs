//! A sweep's progress, and its results as a table with a conclusion.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::text::{columns, known, titles};
use crate::fault::visible;
use crate::sys::IdSet;
use crate::sys::command::{quote, quote_all};
use crate::tune::{
    Candidate, Cut, Metric, Ranked, Ranking, Standing, Summary, Sweep, UsedGpus, log_in,
};
use crate::units::{counted, elapsed, percent};

/// The file that holds the best setting.
pub const BEST: &str = "best.toml";

/// `ranks-per-gpu=4 BATCH=32`.
fn label(sweep: &Sweep, candidate: &Candidate) -> String {
    let values = sweep.axes.iter().zip(&candidate.setting.values);
    let mut words: Vec<String> = values
        .filter_map(|(axis, value)| Some(format!("{}={}", axis.name, value.as_ref()?)))
        .collect();
    if candidate.setting.on_cpu {
        words.push("without a GPU".into());
    } else if words.is_empty() {
        words.push("with a GPU".into());
    }
    visible(&words.join(" "))
}

/// The command that runs a setting.
pub fn command(sweep: &Sweep, candidate: &Candidate) -> String {
    let flags: String =
        candidate.setting.flags.iter().map(|flag| quote(flag.word()) + " ").collect();
    format!("gpurun {flags}-- {}", quote_all(&sweep.program))
}

/// A value, to the precision that shows four digits of `like`.
fn figure(metric: &Metric, value: f64, like: f64) -> String {
    let size = like.abs();
    let number = if size == 0.0 {
        value.to_string()
    } else if (1e-3..1e9).contains(&size) {
        let decimals = [1e3, 1e2, 10.0, 1.0, 0.1, 0.01].iter().filter(|&&power| size < power);
        format!("{value:.*}", decimals.count())
    } else {
        format!("{value:.3e}")
    };
    if matches!(metric, Metric::WallTime) { number + " s" } else { number }
}

/// What follows the numbers in the progress bar.
pub fn beside_bar(sweep: &Sweep, candidate: &Candidate, running: Duration) -> String {
    format!("runs, {} into {}", elapsed(running.as_secs_f64()), label(sweep, candidate))
}

/// A line on a setting's latest run.
pub fn progress(sweep: &Sweep, candidate: &Candidate) -> String {
    let outcome = candidate.trials.last().map_or(String::new(), |trial| match trial.value {
        Some(value) if trial.warm_up => figure(&sweep.metric, value, value) + " (warm-up)",
        Some(value) => figure(&sweep.metric, value, value),
        None => known(trial.failure.as_ref()),
    });
    let (done, all) = (sweep.runs_done(), sweep.runs_planned());
    format!("[{done}/{all}] {}: {outcome}", label(sweep, candidate))
}

/// The table of settings, and what follows from it.
pub fn results(sweep: &Sweep) -> String {
    let ranking = sweep.ranking();
    let mut lines: Vec<String> =
        sweep.entries.iter().filter_map(|candidate| failure(sweep, candidate)).collect();
    lines.extend(early_end(sweep));
    lines.extend(caveats(sweep));
    match ranking.best() {
        Some(best) => {
            lines.extend(worth_of_gpu(&sweep.metric, &ranking));
            lines.extend(advice(sweep, &ranking, best));
        }
        None => lines.push("No setting has a result.".into()),
    }
    format!("{}\n{}\n", table(sweep, &ranking), lines.join("\n"))
}

/// How far `own` is behind `best`: `12% slower`, `3.4 times as slow`.
fn gap(metric: &Metric, own: &Summary, best: &Summary) -> String {
    let worse = match metric {
        Metric::WallTime => "slower",
        Metric::Highest(_) => "lower",
        Metric::Lowest(_) => "higher",
    };
    let ratio = own.median / best.median;
    if !ratio.is_finite() || best.median < 0.0 || own.median < 0.0 {
        return worse.into();
    }
    match metric {
        Metric::WallTime if ratio >= 2.0 => format!("{ratio:.1} times as slow"),
        Metric::Lowest(_) if ratio >= 2.0 => format!("{ratio:.1} times as high"),
        _ => format!("{} {worse}", percent((ratio - 1.0).abs())),
    }
}

fn table(sweep: &Sweep, ranking: &Ranking) -> String {
    let has_cpu_run = sweep.entries.iter().any(|candidate| candidate.setting.on_cpu);
    let mut head: Vec<String> = sweep.axes.iter().map(|axis| axis.name.clone()).collect();
    if has_cpu_run {
        head.push("On".into());
    }
    let sets: BTreeSet<&UsedGpus> = sweep.entries.iter().flat_map(Candidate::gpu_sets).collect();
    let shows_gpus = sets.iter().filter(|set| !set.is_empty()).count() > 1;
    let hosts: BTreeSet<&String> = sets.iter().copied().flatten().map(|gpu| &gpu.host).collect();
    if shows_gpus {
        head.push("GPUs".into());
    }
    head.extend(titles(["Median", "Spread", "GPU busy", "Peak memory", "Runs", "Result"]));
    let mut rows = vec![head];
    for place in &ranking.places {
        let setting = &place.candidate.setting;
        let value = |value: &Option<String>| value.as_deref().map_or("-".into(), visible);
        let mut row: Vec<String> = setting.values.iter().map(value).collect();
        if has_cpu_run {
            row.push(if setting.on_cpu { "CPU" } else { "GPU" }.into());
        }
        if shows_gpus {
            row.push(gpus_of(place.candidate, hosts.len() > 1));
        }
        row.extend(figures(&sweep.metric, place.candidate));
        row.push(result(&sweep.metric, ranking, place));
        rows.push(row);
    }
    columns(&rows)
}

/// `0-1`, `n1:0 n2:0` or `64 on 16 nodes`. If its runs differ in that, `0 or 1`.
fn gpus_of(candidate: &Candidate, names_hosts: bool) -> String {
    const MAX_NAMED: usize = 3;
    let describe = |gpus: &UsedGpus| {
        let mut by_host: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
        for gpu in gpus {
            by_host.entry(&gpu.host).or_default().push(gpu.index.0 as u32);
        }
        let of_host = |(host, indices): (&&str, &Vec<u32>)| {
            let indices = IdSet::from_iter(indices.iter().copied());
            if names_hosts { format!("{}:{indices}", visible(host)) } else { indices.to_string() }
        };
        match by_host.len() {
            0 => "-".into(),
            1..=MAX_NAMED => by_host.iter().map(of_host).collect::<Vec<_>>().join(" "),
            nodes => format!("{} on {nodes} nodes", gpus.len()),
        }
    };
    let sets: Vec<String> = candidate.gpu_sets().into_iter().map(describe).collect();
    match sets.len() {
        0 => "N/A".into(),
        1..=MAX_NAMED => sets.join(" or "),
        count => format!("{count} different sets"),
    }
}

/// A setting's median, spread, utilisation, memory and number of runs.
fn figures(metric: &Metric, candidate: &Candidate) -> [String; 5] {
    let summary = candidate.summary();
    let repeated = summary.filter(|summary| summary.count > 1);
    let bound = || candidate.peak_used().map(|used| format!("at most {used}"));
    [
        known(summary.map(|summary| figure(metric, summary.median, summary.median))),
        known(repeated.map(|summary| figure(metric, summary.max - summary.min, summary.median))),
        known(candidate.busy().map(|busy| percent(busy / 100.0))),
        known(candidate.peak_memory().map(|peak| peak.to_string()).or_else(bound)),
        summary.map_or(0, |summary| summary.count).to_string(),
    ]
}

fn result(metric: &Metric, ranking: &Ranking, place: &Ranked) -> String {
    let best = ranking.best().and_then(Candidate::summary);
    match (place.standing, place.candidate.summary().zip(best)) {
        (Standing::Best, _) if ranking.ties() == 0 => "best".into(),
        (Standing::Best | Standing::Tie, _) => "tie".into(),
        (Standing::Worse, Some((own, best))) => gap(metric, &own, &best),
        (Standing::Failed, _) => "failed".into(),
        _ => "not run".into(),
    }
}

fn failure(sweep: &Sweep, candidate: &Candidate) -> Option<String> {
    let trial = candidate.failure()?;
    let (label, cause) = (label(sweep, candidate), trial.failure.as_ref()?);
    let log = quote(log_in(&sweep.folder.join(&trial.folder)));
    let mut text = format!("Failed: {label}: {cause}; see {log}");
    // A message of gpurun's own is part of the cause.
    if let Some(line) = &trial.last_line
        && !line
            .strip_prefix("gpurun: ")
            .is_some_and(|message| cause.contains(message.trim_end_matches('…')))
    {
        text += &format!("\n  Its last line: {line}");
    }
    Some(text)
}

/// What makes the comparison unfair.
fn caveats(sweep: &Sweep) -> Vec<String> {
    let mut lines = Vec::new();
    let varies_choice = sweep.axes.iter().any(|axis| !axis.is_variable && axis.name == "prefer");
    let fix = if varies_choice { "" } else { " To rule that out, name the GPUs with --gpu-ids." };
    match sweep.has_same_gpus() {
        Some(true) => {}
        Some(false) => lines.push(format!(
            "The runs were on different GPUs, so a difference may come from the GPU and not from the setting.{fix}"
        )),
        None => lines.push(format!("Some runs have no report, so they may have been on different GPUs.{fix}")),
    }
    if let Some(change) = &sweep.change {
        lines.push(format!(
            "{} changed after {}, so the results are of different programs.",
            change.file,
            counted(change.after_runs, "run")
        ));
    }
    lines
}

fn early_end(sweep: &Sweep) -> Option<String> {
    let runs = format!("{} of {}", sweep.runs_done(), counted(sweep.runs_planned(), "run"));
    Some(match sweep.cut.as_ref()? {
        Cut::Budget => {
            let budget = elapsed(sweep.budget.unwrap_or_default().as_secs_f64());
            format!("The budget of {budget} allowed {runs}.")
        }
        Cut::Signal(_) | Cut::Trouble(_) => format!("Interrupted after {runs}."),
    })
}

/// Compares the best run with a GPU and the one without, if both have a result.
fn worth_of_gpu(metric: &Metric, ranking: &Ranking) -> Option<String> {
    let with_result = || ranking.places.iter().filter(|place| place.standing <= Standing::Worse);
    let on_gpu = with_result().find(|place| !place.candidate.setting.on_cpu)?;
    let on_cpu = with_result().find(|place| place.candidate.setting.on_cpu)?;
    let (gpu, cpu) = (on_gpu.candidate.summary()?, on_cpu.candidate.summary()?);
    let subject = if matches!(metric, Metric::WallTime) { "run" } else { "figure" };
    Some(if ranking.noise.hides(&gpu, &cpu) {
        "The GPU makes no difference that shows above the noise.".into()
    } else if on_gpu.standing == Standing::Best {
        format!("The GPU helps: without it the {subject} is {}.", gap(metric, &cpu, &gpu))
    } else {
        let gap = gap(metric, &gpu, &cpu);
        format!("The GPU does not help: with it the best {subject} is {gap}.")
    })
}

/// Which setting to use, and two ways to run it.
fn advice(sweep: &Sweep, ranking: &Ranking, best: &Candidate) -> [String; 3] {
    let noise = match ranking.noise.share {
        Some(share) => format!("runs of one setting vary by about {}", percent(share)),
        None => "no setting ran twice, so the noise is not known".into(),
    };
    let choice = match ranking.ties() {
        0 => format!("Best: {} ({noise}). Run it", label(sweep, best)),
        others => format!("A tie between {} settings ({noise}). Run the first", others + 1),
    };
    let (file, program) = (quote(sweep.folder.join(BEST)), quote_all(&sweep.program));
    [
        format!("{choice} with either command:"),
        format!("  {}", command(sweep, best)),
        format!("  gpurun --config {file} -- {program}"),
    ]
}
