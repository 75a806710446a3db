//! What `gpurun doctor` and a report have to say: each a claim, its evidence and its fix.

use serde::Serialize;

/// How much a finding matters. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something does not work.
    Fault,
    /// Something works badly, or only in some cases.
    Warning,
    /// A fact.
    Note,
}

/// One thing that was found.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// A name for its kind, for scripts.
    pub id: &'static str,
    /// What it is, in one line.
    pub title: String,
    /// What was observed.
    pub evidence: Vec<String>,
    /// What to run or change. Its name in JSON is `cure`.
    #[serde(rename = "cure")]
    pub fix: Option<String>,
}

impl Severity {
    /// A finding of this severity.
    pub fn of(self, id: &'static str, title: impl ToString) -> Finding {
        Finding { severity: self, id, title: title.to_string(), evidence: Vec::new(), fix: None }
    }
}

impl Finding {
    /// Adds evidence.
    pub fn seen(mut self, evidence: impl ToString) -> Finding {
        self.evidence.push(evidence.to_string());
        self
    }

    /// Sets the fix.
    pub fn fix(self, fix: impl ToString) -> Finding {
        Finding { fix: Some(fix.to_string()), ..self }
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let fix = self.fix.as_deref().unwrap_or_default();
        write!(f, "{} ({}); {fix}", self.title, self.evidence.join("; "))
    }
}
