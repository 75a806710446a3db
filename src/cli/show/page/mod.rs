//! A report as one HTML page, with no script and nothing to fetch.
//!
//! It leads with the verdict, a few figures and the charts that prove the verdict. The rest is
//! folded away. Each part has a limit, so the page of 8,000 nodes is no larger than that of 200.

mod chart;
mod heat;
mod nodes;
mod proof;
mod scale;
mod tables;
mod tiles;
mod timelines;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::report_text::command;
use super::text::clip;
use crate::finding::{Finding, Severity};
use crate::report::{RunFigures, RunReport};
use crate::units::{counted, rough_time};
use proof::{Proof, Prover};
use timelines::WholeRecordings;

/// A longer command would push the verdict off the screen.
const MAX_COMMAND: usize = 200;
/// No more wrong clocks than this are named.
const MAX_CLOCKS: usize = 8;

pub fn html(report: &RunReport) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta name="color-scheme" content="light dark";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { "gpurun report: " (clip(&command(&report.figures), 60)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { (body(report)) }
        }
        "\n"
    };
    page.into_string()
}

fn body(report: &RunReport) -> Markup {
    let (run, whole) = (&report.figures, WholeRecordings::of(report.run));
    let prover = Prover { run, whole: &whole };
    let proofs: Vec<Option<Proof>> = report.findings.iter().map(|it| prover.prove(it.id)).collect();
    let mut hosts: Vec<&str> = proofs.iter().flatten().map(|proof| proof.host).collect();
    hosts.extend(run.failure().map(|rank| rank.host));
    hosts.extend(hosts_named(report));
    html! {
        (masthead(run))
        section.card.finding.(class(report.verdict())) {
            h1 { (report.verdict().title) }
            (evidence_and_fix(report.verdict()))
        }
        (tiles::row(run))
        @if let Some(proof) = &proofs[0] { section.card.proof { (proof.draw()) } }
        (heat::map(run, &whole))
        @if report.findings.len() > 1 { h2 { "Also found" } }
        @for (finding, proof) in report.findings.iter().zip(&proofs).skip(1) {
            section.card.finding.(class(finding)) {
                h3 { (finding.title) }
                (evidence_and_fix(finding))
                @if let Some(proof) = proof { details { summary { "Charts" } (proof.draw()) } }
            }
        }
        @if !report.gaps.is_empty() {
            h2 { "Missing from this report" }
            section.card { (list(&report.gaps)) }
        }
        h2 { "Details" }
        @if !run.gpus.is_empty() {
            details.card {
                summary { h3 { "GPUs" } span.quiet { (models(run)) } }
                (tables::gpus(run))
            }
        }
        (nodes::sections(run, &whole, &hosts))
        (about(report))
    }
}

/// The nodes that the findings mention.
fn hosts_named<'a>(report: &'a RunReport) -> impl Iterator<Item = &'a str> {
    let lines = report.findings.iter().flat_map(|finding| &finding.evidence);
    let words: HashSet<&str> = lines.flat_map(|line| line.split([' ', ',', ':', ';'])).collect();
    let hosts = report.run.recordings().map(|recording| recording.host.as_str());
    hosts.filter(move |host| words.contains(host))
}

fn masthead(run: &RunFigures) -> Markup {
    html! {
        header {
            p.quiet {
                b { "gpurun report" }
                @if let Some(id) = &run.job.id { span { "Job " (id) } }
                span { (hosts(run)) }
                @if let Some(date) = scale::date(run.started) { span { (date) } }
            }
            p { code { (clip(&command(run), MAX_COMMAND)) } }
        }
    }
}

/// `n1`, or `n1 and 63 other nodes`.
fn hosts(run: &RunFigures) -> String {
    let first = &run.recordings[0].host;
    let hosts = run.recordings.iter().map(|recording| &recording.host);
    match hosts.collect::<HashSet<_>>().len() - 1 {
        0 => first.clone(),
        others => format!("{first} and {}", counted(others, "other node")),
    }
}

/// `256 × NVIDIA A100`.
fn models(run: &RunFigures) -> String {
    let mut counts = BTreeMap::new();
    for gpu in &run.gpus {
        *counts.entry(gpu.record.name.as_deref().unwrap_or("GPU")).or_insert(0) += 1;
    }
    let models = counts.iter().map(|(name, count)| format!("{count} × {name}"));
    clip(&Vec::from_iter(models).join(", "), MAX_COMMAND)
}

/// What somebody needs who is sent the page.
fn about(report: &RunReport) -> Markup {
    html! {
        details.card {
            summary { h3 { "About this report" } }
            p { "Command: " code { (command(&report.figures)) } }
            p {
                "Made by gpurun " (env!("CARGO_PKG_VERSION")) " from "
                (counted(report.run.saved.len(), "recording")) ". "
                "A GPU is busy while any kernel runs on it, however small. "
                "Figures are means over the whole run, unless they are called peaks. "
                "Each node's timelines begin when its recording began."
            }
            @for clock in report.run.wrong_clocks.iter().take(MAX_CLOCKS) {
                p {
                    "The clock of " (clock.host) " seems to be "
                    (rough_time(Duration::from_secs(clock.seconds.abs().min(1e12) as u64)))
                    (if clock.seconds > 0.0 { " ahead of" } else { " behind" }) " the others."
                }
            }
        }
    }
}

fn class(finding: &Finding) -> &'static str {
    match (finding.severity, finding.id) {
        (Severity::Note, "healthy") => "healthy",
        (Severity::Note, _) => "note",
        _ => "warning",
    }
}

fn list(lines: &[String]) -> Markup {
    html! { @if !lines.is_empty() { ul { @for line in lines { li { (line) } } } } }
}

fn evidence_and_fix(finding: &Finding) -> Markup {
    html! {
        (list(&finding.evidence))
        @if let Some(fix) = &finding.fix { p.fix { b { "What to do:" } (with_whole_options(fix)) } }
    }
}

/// A browser would break a line after any hyphen of `--wait-for-gpu`.
fn with_whole_options(text: &str) -> Markup {
    html! {
        @for word in text.split(' ') {
            " " @if word.starts_with('-') { span.option { (word) } } @else { (word) }
        }
    }
}
