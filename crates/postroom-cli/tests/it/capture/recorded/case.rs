//! A case's folder: what to run, and what must come of it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::differences::{self, Expected};
use super::record::Record;

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/debezium");

/// Any other file is refused, since it would look as if it were checked.
const FILES: [&str; 7] = [
    "setup.sql",
    "connector.json",
    "changes.sql",
    "expected.jsonl",
    "expected.error",
    "postroom.diff",
    "postroom.error",
];

pub(super) struct Case {
    pub(super) name: String,
    pub(super) setup: String,
    pub(super) connector: Value,
    pub(super) changes: String,
    pub(super) expected: Expected,
    /// What postroom's error must say. Empty if postroom must not stop.
    pub(super) error_words: Vec<String>,
    pub(super) agreement: Agreement,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Agreement {
    Matches,
    /// Both stop after the same records, each with an error of its own.
    StopsAlike,
    Differs,
}

impl Case {
    pub(super) fn all() -> Result<Vec<Self>> {
        let read = |name: String| Self::read(&name).context(name);
        names_in(Path::new(CASES))?.into_iter().map(read).collect()
    }

    fn read(name: &str) -> Result<Self> {
        let folder = Path::new(CASES).join(name);
        let files = names_in(&folder)?;
        for file in &files {
            ensure!(FILES.contains(&file.as_str()), "no test reads {file}");
        }
        let has = |file: &str| files.iter().any(|present| present == file);
        let read = |file: &'static str| fs::read_to_string(folder.join(file)).context(file);

        let records = debezium_records(name)?;
        let (expected, agreement) = if has("postroom.diff") {
            let expected = differences::apply(&read("postroom.diff")?, &records, &debezium_records);
            (expected.context("postroom.diff")?, Agreement::Differs)
        } else {
            let stops = has("expected.error");
            ensure!(stops == has("postroom.error"), "only one stops, and no postroom.diff says so");
            let agreement = if stops { Agreement::StopsAlike } else { Agreement::Matches };
            (Expected { records, rejects_after: None }, agreement)
        };

        let mut error_words = Vec::new();
        if has("postroom.error") {
            error_words.extend(read("postroom.error")?.lines().map(str::to_owned));
            let has_words = error_words.iter().any(|words| !words.trim().is_empty());
            ensure!(has_words, "postroom.error has no words");
        }
        let stops = !error_words.is_empty();
        ensure!(stops || !expected.records.is_empty(), "it expects no record and no error");
        ensure!(stops || expected.rejects_after.is_none(), "a rejection needs a postroom.error");
        Ok(Self {
            name: name.to_owned(),
            setup: read("setup.sql")?,
            connector: serde_json::from_str(&read("connector.json")?)?,
            changes: read("changes.sql")?,
            expected,
            error_words,
            agreement,
        })
    }
}

fn debezium_records(case: &str) -> Result<Vec<Record>> {
    let path = Path::new(CASES).join(case).join("expected.jsonl");
    Record::parse_lines(&fs::read_to_string(&path).with_context(|| path.display().to_string())?)
}

/// In order, and without hidden files, which editors and file managers leave behind.
fn names_in(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}
