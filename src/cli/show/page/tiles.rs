//! The few large figures under the verdict.

use std::collections::HashSet;

use maud::{Markup, html};

use super::chart::css_share;
use crate::cli::show::report_text::ending;
use crate::report::{RunFigures, RunState};
use crate::sample::ProgramExit;
use crate::units::{counted, elapsed, percent};

#[derive(Default)]
struct FigureTile {
    name: &'static str,
    /// `None` if it is not known.
    value: Option<String>,
    remark: String,
    /// How full a meter under it is, from 0 to 1.
    meter: Option<f64>,
    is_alarming: bool,
}

pub fn row(run: &RunFigures) -> Markup {
    let mut tiles = Vec::new();
    if !run.gpus.is_empty() {
        tiles.extend([busy(run), memory(run)]);
    }
    tiles.extend([length(run), exit(run)]);
    html! {
        section.tiles {
            @for tile in tiles {
                div.card.alarming[tile.is_alarming] {
                    span { (tile.name) }
                    @match tile.value {
                        Some(value) => b { (value) },
                        None => b.quiet { "Not known" },
                    }
                    @if let Some(share) = tile.meter {
                        div.meter { i.c0 style={ "width:" (css_share(share)) } {} }
                    }
                    small { (tile.remark) }
                }
            }
        }
    }
}

fn busy(run: &RunFigures) -> FigureTile {
    let share = run.busy().map(|busy| busy / 100.0);
    let shares = || run.loads().map(|load| load.busy / 100.0);
    let (least, most) = (shares().fold(f64::MAX, f64::min), shares().fold(0.0, f64::max));
    let remark = match shares().count() {
        0 => "the driver does not tell".into(),
        1 => "of the time".into(),
        count if percent(least) == percent(most) => format!("on each of {count} GPUs"),
        count => format!("{} to {} over {count} GPUs", percent(least), percent(most)),
    };
    let value = share.map(percent);
    FigureTile { name: "GPU busy", value, remark, meter: share, ..FigureTile::default() }
}

/// The job's own peak, or else that of the whole card.
fn memory(run: &RunFigures) -> FigureTile {
    let is_own = run.job_peak().is_some();
    let peaks = run
        .gpus
        .iter()
        .filter_map(|gpu| Some((if is_own { gpu.job_peak() } else { gpu.record.peak_mib }?, gpu)));
    let name = "Peak GPU memory";
    let Some((peak, gpu)) = peaks.max_by_key(|(peak, _)| *peak) else {
        return FigureTile { name, ..FigureTile::default() };
    };
    let remarks = [
        gpu.record.total_mib.map(|total| format!("of {total}")),
        gpu.asked.map(|asked| format!("asked for {asked}")),
        (!is_own).then(|| "in use by anyone".into()),
    ];
    FigureTile {
        name,
        value: Some(peak.to_string()),
        remark: Vec::from_iter(remarks.into_iter().flatten()).join(", "),
        meter: gpu.record.total_mib.map(|total| peak.0 as f64 / total.0 as f64),
        is_alarming: false,
    }
}

fn length(run: &RunFigures) -> FigureTile {
    let nodes: HashSet<&String> = run.recordings.iter().map(|recording| &recording.host).collect();
    let counts = [(run.ranks.len(), "rank"), (run.gpus.len(), "GPU"), (nodes.len(), "node")];
    FigureTile {
        name: match run.state() {
            _ if run.is_watch() => "Time watched",
            RunState::Ended => "Run time",
            _ => "Time recorded",
        },
        value: Some(elapsed(run.seconds)),
        remark: counts.map(|(count, noun)| counted(count, noun)).join(", "),
        ..FigureTile::default()
    }
}

fn exit(run: &RunFigures) -> FigureTile {
    let known = run.ranks.iter().filter(|rank| rank.record.exit.is_some()).count();
    let (value, remark) = match (run.state(), run.exit()) {
        (RunState::Running, _) => (Some("Running".into()), "the job has not ended".into()),
        (RunState::Watched, _) => (Some("Running".into()), "it went on after the watch".into()),
        (_, Some(ProgramExit::Status(0))) => (Some("0".into()), "success".into()),
        (_, Some(exit)) => (Some(exit.shell_status().to_string()), ending(run).unwrap_or_default()),
        (RunState::CutShort, None) if run.lasted() > run.seconds => {
            (None, ending(run).unwrap_or_default())
        }
        (RunState::CutShort, None) => (Some("Cut short".into()), "the recording has no end".into()),
        // gpurun is the parent of only one rank on each node.
        (RunState::Ended, None) if known > 0 => (
            Some("0".into()),
            format!("in {known} of {} ranks; not known of the rest", run.job.ranks),
        ),
        (RunState::Ended, None) => (None, ending(run).unwrap_or("it was not recorded".into())),
    };
    let is_alarming = run.failure().is_some();
    FigureTile { name: "Exit status", value, remark, meter: None, is_alarming }
}
