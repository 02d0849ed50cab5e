//! Whether a new version of an event would break the readers of an earlier one.
//!
//! A version is compatible if every payload that it allows is allowed by the earlier one too. That
//! is proved rule by rule: each rule of the old schema must follow from the new. A rule that plainly
//! doesn't is *breaking*. Where the proof would have to understand a keyword that it doesn't, the
//! answer is *undecided*, never compatible.
//!
//! Each version is compared with every earlier one, since readers can be several versions behind.

mod bounds;
mod document;
mod keywords;
mod proof;
mod report;
mod shape;

use std::path::Path;

use document::Document;
pub use report::{Finding, Report, Verdict};

use super::{LoadError, folder};

/// Compares every version of every event type in `folder` with all its earlier versions.
///
/// ```no_run
/// use postroom::schemas::{self, Verdict};
///
/// let report = schemas::check("schemas")?;
/// assert_eq!(report.verdict(), Verdict::Compatible, "{report}");
/// # Ok::<(), schemas::LoadError>(())
/// ```
pub fn check(folder: impl AsRef<Path>) -> Result<Report, LoadError> {
    let types = folder::read(folder.as_ref())?;
    let mut report = Report { findings: Vec::new(), types: types.len(), pairs: 0 };
    for (event_type, versions) in &types {
        let mut earlier = Vec::new();
        for (&new_version, schema) in versions {
            let new = Document::new(schema)?;
            for (old_version, old) in &earlier {
                report.pairs += 1;
                report.findings.extend(proof::gaps(&new, old).into_iter().map(|gap| Finding {
                    event_type: event_type.clone(),
                    new_version,
                    old_version: *old_version,
                    verdict: gap.verdict,
                    path: gap.path,
                    reason: gap.reason,
                }));
            }
            earlier.push((new_version, new));
        }
    }
    Ok(report)
}
