//! What a check of versions found.

use std::fmt;

/// Whether readers of earlier versions can read the later ones, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verdict {
    /// Proved: whatever a version allows, every earlier one allows too.
    Compatible,
    /// A change involves keywords that the check doesn't reason about.
    Undecided,
    /// A version allows a payload that an earlier one refuses.
    Breaking,
}

/// One place where a version is not shown to be compatible with an earlier one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The event type.
    pub event_type: String,
    /// The version that is written.
    pub new_version: u32,
    /// The version that its readers know.
    pub old_version: u32,
    /// [`Verdict::Breaking`] or [`Verdict::Undecided`].
    pub verdict: Verdict,
    /// The place in the payload, such as `$.items[*].price`.
    pub path: String,
    /// What changed there.
    pub reason: String,
}

/// The result of [`check`](super::check). It displays as a line for each finding, and a summary.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    pub(super) findings: Vec<Finding>,
    pub(super) types: usize,
    pub(super) pairs: usize,
}

impl Report {
    /// The worst verdict of any finding.
    pub fn verdict(&self) -> Verdict {
        self.findings.iter().map(|finding| finding.verdict).max().unwrap_or(Verdict::Compatible)
    }

    /// Every finding, by event type and version.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Compatible => "compatible",
            Self::Undecided => "can't tell",
            Self::Breaking => "breaking",
        })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { event_type, new_version, old_version, verdict, path, reason } = self;
        write!(
            f,
            "{event_type} version {new_version}, for readers of {old_version}: \
             {verdict} at {path}: {reason}"
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            writeln!(f, "{finding}")?;
        }
        let plural = |count| if count == 1 { "" } else { "s" };
        let (types, pairs) = (self.types, self.pairs);
        write!(f, "{types} event type{}, ", plural(types))?;
        write!(f, "{pairs} pair{} of versions: {}", plural(pairs), self.verdict())
    }
}
