//! A sweep's results as a table with a conclusion, and as JSON.

use std::time::Duration;

use serde_json::{Value, json};

use super::text::{clip, columns, known};
use crate::fault::visible;
use crate::sys::command::{quote, quote_all};
use crate::tune::{Cut, Entry, Flag, Metric, Standing, Summary, Sweep, log_in};
use crate::units::{counted, elapsed, percent};

/// The file that holds the best setting.
pub const BEST: &str = "best.toml";

/// `ranks-per-gpu=4 BATCH=32`.
pub fn label(sweep: &Sweep, entry: &Entry) -> String {
    let values = sweep.axes.iter().zip(&entry.setting.values);
    let mut words: Vec<String> = values
        .filter_map(|(axis, value)| Some(format!("{}={}", axis.name, value.as_ref()?)))
        .collect();
    if entry.setting.on_cpu || words.is_empty() {
        words.push(if entry.setting.on_cpu { "without a GPU" } else { "with a GPU" }.into());
    }
    visible(&words.join(" "))
}

/// The command that runs a setting.
pub fn command(sweep: &Sweep, entry: &Entry) -> String {
    let flags: String = entry.setting.flags.iter().map(|flag| quote(flag.word()) + " ").collect();
    format!("gpurun {flags}-- {}", quote_all(&sweep.program))
}

/// A value, to the precision that shows four digits of `like`.
fn figure(sweep: &Sweep, value: f64, like: f64) -> String {
    let number = match like.abs() {
        0.0 => value.to_string(),
        size if !(1e-3..1e9).contains(&size) => format!("{value:.3e}"),
        size => format!(
            "{value:.*}",
            [1e3, 1e2, 10.0, 1.0, 0.1, 0.01].iter().filter(|&&power| size < power).count()
        ),
    };
    if matches!(sweep.metric, Metric::WallTime) { number + " s" } else { number }
}

/// The progress bar, in under 80 columns.
pub fn bar(sweep: &Sweep, entry: &Entry, running: Duration) -> String {
    const WIDTH: usize = 20;
    let (done, all) = sweep.progress();
    let filled = "=".repeat(WIDTH * done / all.max(1));
    let time = elapsed(running.as_secs_f64());
    clip(&format!("[{filled:WIDTH$}] {done}/{all} runs, {time} into {}", label(sweep, entry)), 79)
}

/// A line on a setting's latest run.
pub fn progress(sweep: &Sweep, entry: &Entry) -> String {
    let (done, all) = sweep.progress();
    let outcome = entry.trials.last().map_or(String::new(), |trial| match trial.value {
        Some(value) => figure(sweep, value, value) + if trial.warm_up { " (warm-up)" } else { "" },
        None => known(trial.failure.as_ref()),
    });
    format!("[{done}/{all}] {}: {outcome}", label(sweep, entry))
}

/// How far `own` is behind `best`: `12% slower`, `3.4 times as slow`.
fn gap(sweep: &Sweep, own: &Summary, best: &Summary) -> String {
    let (by, times) = match sweep.metric {
        Metric::WallTime => ("slower", "as slow"),
        Metric::Highest(_) => ("lower", ""),
        Metric::Lowest(_) => ("higher", "as high"),
    };
    match own.median / best.median {
        ratio if !ratio.is_finite() || best.median < 0.0 || own.median < 0.0 => by.into(),
        ratio if ratio >= 2.0 => format!("{ratio:.1} times {times}"),
        ratio => format!("{} {by}", percent((ratio - 1.0).abs())),
    }
}

fn table(sweep: &Sweep, ranking: &[(&Entry, Standing)]) -> String {
    let has_cpu = sweep.entries.iter().any(|entry| entry.setting.on_cpu);
    let is_tie = ranking.iter().any(|(_, standing)| *standing == Standing::Tie);
    let best = ranking.first().and_then(|(entry, _)| entry.summary());
    let names = sweep.axes.iter().map(|axis| axis.name.as_str()).chain(has_cpu.then_some("On"));
    let mut rows = vec![
        names.chain(["Median", "Spread", "GPU busy", "Runs", "Result"]).map(String::from).collect(),
    ];
    for (entry, standing) in ranking {
        let summary = entry.summary();
        let mut row: Vec<String> = entry
            .setting
            .values
            .iter()
            .map(|value| value.as_deref().map_or("-".into(), visible))
            .collect();
        row.extend(has_cpu.then(|| if entry.setting.on_cpu { "CPU" } else { "GPU" }.into()));
        row.extend([
            known(summary.map(|summary| figure(sweep, summary.median, summary.median))),
            known(
                summary
                    .filter(|summary| summary.count > 1)
                    .map(|summary| figure(sweep, summary.max - summary.min, summary.median)),
            ),
            known(entry.busy().map(|busy| percent(busy / 100.0))),
            summary.map_or(0, |summary| summary.count).to_string(),
            match (standing, summary.zip(best)) {
                (Standing::Best, _) if !is_tie => "best".into(),
                (Standing::Best | Standing::Tie, _) => "tie".into(),
                (Standing::Worse, Some((own, best))) => gap(sweep, &own, &best),
                (Standing::Failed, _) => "failed".into(),
                _ => "not run".into(),
            },
        ]);
        rows.push(row);
    }
    columns(&rows)
}

fn gpus_worth(sweep: &Sweep, ranking: &[(&Entry, Standing)]) -> Option<String> {
    let first = |on_cpu: bool| {
        ranking.iter().find(|(entry, standing)| {
            entry.setting.on_cpu == on_cpu && *standing <= Standing::Worse
        })
    };
    let ((gpu, standing), (cpu, _)) = first(false).zip(first(true))?;
    let (gpu, cpu) = gpu.summary().zip(cpu.summary())?;
    Some(match standing {
        _ if sweep.is_tie(&gpu, &cpu) => {
            "The GPU makes no difference that shows above the noise.".into()
        }
        Standing::Best => {
            format!("The GPU helps: without it the run is {}.", gap(sweep, &cpu, &gpu))
        }
        _ => format!("The GPU does not help: with it the best run is {}.", gap(sweep, &gpu, &cpu)),
    })
}

pub fn text(sweep: &Sweep) -> String {
    let ranking = sweep.ranking();
    let mut lines = Vec::new();
    for (entry, trial) in sweep.entries.iter().filter_map(|entry| Some((entry, entry.failure()?))) {
        let log = quote(log_in(&sweep.folder.join(&trial.folder)));
        lines.push(format!(
            "Failed: {}: {}; see {log}",
            label(sweep, entry),
            known(trial.failure.as_ref())
        ));
    }
    let (done, all) = sweep.progress();
    lines.extend(sweep.cut.as_ref().map(|cut| match cut {
        Cut::Budget => format!(
            "The budget of {} allowed {done} of {all} runs.",
            elapsed(sweep.budget.unwrap_or_default().as_secs_f64())
        ),
        _ => format!("Interrupted after {done} of {all} runs."),
    }));
    let Some((best, Standing::Best)) = ranking.first() else {
        lines.push("No setting has a result.".into());
        return format!("{}\n{}\n", table(sweep, &ranking), lines.join("\n"));
    };
    let ties = ranking.iter().filter(|(_, standing)| *standing <= Standing::Tie).count();
    let noise =
        sweep.scatter().map_or("no setting ran twice, so the noise is not known".into(), |share| {
            format!("runs of one setting vary by about {}", percent(share))
        });
    lines.extend(gpus_worth(sweep, &ranking));
    lines.push(match ties {
        1 => format!("Best: {} ({noise}). Run it with either of:", label(sweep, best)),
        _ => format!(
            "A tie between {} ({noise}). Run the first of them with either of:",
            counted(ties, "setting")
        ),
    });
    lines.push(format!("  {}", command(sweep, best)));
    lines.push(format!(
        "  gpurun --config {} -- {}",
        quote(sweep.folder.join(BEST)),
        quote_all(&sweep.program)
    ));
    format!("{}\n{}\n", table(sweep, &ranking), lines.join("\n"))
}

pub fn json(sweep: &Sweep) -> Value {
    let ranking = sweep.ranking();
    let setting = |(entry, standing): &(&Entry, Standing)| {
        let values = sweep.axes.iter().zip(&entry.setting.values);
        let values: serde_json::Map<_, _> =
            values.map(|(axis, value)| (axis.name.clone(), json!(value))).collect();
        let summary = entry.summary();
        json!({
            "values": values, "on_cpu": entry.setting.on_cpu, "result": standing,
            "median": summary.map(|s| s.median), "min": summary.map(|s| s.min), "max": summary.map(|s| s.max),
            "utilization_percent": entry.busy(), "options": entry.setting.flags.iter().map(Flag::word).collect::<Vec<_>>(),
            "command": command(sweep, entry), "runs": entry.trials,
        })
    };
    let (done, all) = sweep.progress();
    json!({
        "format": 1,
        "program": sweep.program.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
        "pattern": sweep.metric.pattern().map(|pattern| pattern.as_str()),
        "higher_is_better": sweep.metric.higher_is_better(),
        "complete": done == all,
        "tie": ranking.iter().any(|(_, standing)| *standing == Standing::Tie),
        "noise_share": sweep.scatter(),
        "folder": sweep.folder.to_string_lossy(),
        "settings": ranking.iter().map(setting).collect::<Vec<_>>(),
    })
}
