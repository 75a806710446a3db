//! `gpurun doctor`: findings, worst first.

use serde::Serialize;

use super::document::{Document, FORMAT};
use crate::finding::{Finding, Severity};

/// What the doctor found on one node.
#[derive(Serialize)]
pub struct DoctorDocument {
    format: u32,
    /// The node's host name.
    host: String,
    /// Whether no finding is a fault.
    pub ok: bool,
    /// The worst comes first.
    findings: Vec<Finding>,
    /// The least severity that the text shows. The JSON has every finding.
    #[serde(skip)]
    least_shown: Severity,
}

impl DoctorDocument {
    pub fn new(host: String, findings: Vec<Finding>, least_shown: Severity) -> DoctorDocument {
        let ok = findings.iter().all(|finding| finding.severity != Severity::Fault);
        DoctorDocument { format: FORMAT, host, ok, findings, least_shown }
    }
}

impl Document for DoctorDocument {
    fn text(&self) -> String {
        let mut text = String::new();
        for finding in self.findings.iter().filter(|found| found.severity <= self.least_shown) {
            let label = match finding.severity {
                Severity::Fault => "fault:",
                Severity::Warning => "warning:",
                Severity::Note => "note:",
            };
            text += &format!("{label:8} {}\n", finding.title);
            text.extend(finding.evidence.iter().map(|line| format!("         seen: {line}\n")));
            text.extend(finding.fix.iter().map(|fix| format!("          fix: {fix}\n")));
        }
        if self.ok {
            text += "No fault found.\n";
        }
        text
    }
}
