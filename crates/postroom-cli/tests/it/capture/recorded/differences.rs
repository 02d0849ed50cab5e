//! A case's `postroom.diff`: how to get postroom's records from Debezium's. See `docs/testing.md`.
//!
//! Even a record that Debezium never sent starts from one that it did send. So each byte that the
//! file doesn't name is compared with Debezium's, and none with postroom's own earlier output.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use super::record::{Record, compare};

/// Gives Debezium's records of the case of this name.
type OtherCases<'a> = &'a dyn Fn(&str) -> Result<Vec<Record>>;

#[derive(Debug)]
pub(super) struct Expected {
    pub(super) records: Vec<Record>,
    /// How many of the records come before an event that postroom rejects, if there is one.
    pub(super) rejects_after: Option<usize>,
}

/// A line that isn't indented, with the indented ones below it.
struct Entry<'a> {
    line: &'a str,
    edits: Vec<&'a str>,
}

pub(super) fn apply(diff: &str, debezium: &[Record], others: OtherCases<'_>) -> Result<Expected> {
    let mut kept: Vec<Option<Record>> = debezium.iter().cloned().map(Some).collect();
    let (mut added, mut listed) = (Vec::new(), HashSet::new());
    let (mut count, mut rejects_after) = (None, None);
    for Entry { line, edits } in entries(diff)? {
        let mut read = || {
            match (&line.split(' ').collect::<Vec<_>>()[..], edits.is_empty()) {
                (["records", number], true) => count = Some(number.parse::<usize>()?),
                (["rejects", "after", number], true) => rejects_after = Some(number.parse()?),
                (["omit", number], true) | (["change", number], false) => {
                    let index = index_of(number, debezium)?;
                    ensure!(listed.insert(index), "the record is listed twice");
                    let changed = (!edits.is_empty()).then(|| edited(&debezium[index], &edits));
                    kept[index] = changed.transpose()?;
                }
                (["add", "like", number], _) => {
                    added.push(edited(&debezium[index_of(number, debezium)?], &edits)?);
                }
                (["add", "like", case, number], _) => {
                    let records = others(case)?;
                    added.push(edited(&records[index_of(number, &records)?], &edits)?);
                }
                _ => {
                    bail!("no such entry; `change` needs fields below it, and `add` may have them")
                }
            }
            Ok(())
        };
        read().with_context(|| format!("at `{line}`"))?;
    }
    for (omitted, _) in debezium.iter().zip(&kept).filter(|(_, kept)| kept.is_none()) {
        for record in &added {
            ensure!(record.masked()? != omitted.masked()?, "an omitted record is added again");
        }
    }
    ensure!(!listed.is_empty() || !added.is_empty(), "it lists no difference");
    let records: Vec<_> = kept.into_iter().flatten().chain(added).collect();
    ensure!(count == Some(records.len()), "its entries make `records {}`", records.len());
    ensure!(rejects_after.is_none_or(|sent| sent <= records.len()), "it rejects after the end");
    Ok(Expected { records, rejects_after })
}

fn entries(diff: &str) -> Result<Vec<Entry<'_>>> {
    let mut entries: Vec<Entry<'_>> = Vec::new();
    for line in diff.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.strip_prefix("  ") {
            Some(edit) => entries.last_mut().context("a field comes first")?.edits.push(edit),
            None => entries.push(Entry { line, edits: Vec::new() }),
        }
    }
    Ok(entries)
}

/// Records are numbered as the lines of `expected.jsonl` are.
fn index_of(number: &str, records: &[Record]) -> Result<usize> {
    let index = number.parse::<usize>()?.checked_sub(1).filter(|index| *index < records.len());
    index.context("Debezium sent no such record")
}

fn edited(original: &Record, edits: &[&str]) -> Result<Record> {
    let mut record = original.clone();
    let mut paths: Vec<String> = Vec::new();
    for edit in edits {
        let (path, text) = match (edit.split_once(" = "), edit.strip_prefix("no ")) {
            (Some((path, text)), _) => (path, Some(text)),
            (None, Some(path)) => (path, None),
            (None, None) => bail!("`{edit}` is neither `PATH = BYTES` nor `no PATH`"),
        };
        // Otherwise one edit could undo another.
        let this = format!("{path}/");
        let overlaps = |other: &String| this.starts_with(other) || other.starts_with(&this);
        ensure!(!paths.iter().any(overlaps), "{path} overlaps an earlier path");
        paths.push(this);

        let before = record.masked()?;
        record.set(path, text).with_context(|| path.to_owned())?;
        ensure!(record.masked()? != before, "{path} is no difference");
    }
    Ok(record)
}

const TWO_RECORDS: &str = r#"{"topic":"t","key":"{\"id\":0}","value":"{\"z\":1.0E7,\"a\":[1,2],\"lsn\":5}","headers":[["h","x"]],"timestamp":null}
{"topic":"t","key":"{\"id\":0}","value":null,"headers":[],"timestamp":null}"#;

fn apply_to_two_records(diff: &str) -> Result<Expected> {
    apply(diff, &Record::parse_lines(TWO_RECORDS)?, &|_| Record::parse_lines(TWO_RECORDS))
}

#[test]
fn only_what_is_listed_changes() -> Result<()> {
    let diff = "records 2\nchange 1\n  value/a/1 = 3\n  no key\n  no headers/h\nomit 2\n\
                add like other 2\n  topic = u\n  timestamp = 7";
    let expected = Record::parse_lines(
        r#"{"topic":"t","key":null,"value":"{\"z\":1.0E7,\"a\":[1,3],\"lsn\":5}","headers":[],"timestamp":null}
{"topic":"u","key":"{\"id\":0}","value":null,"headers":[],"timestamp":7}"#,
    )?;
    compare(&apply_to_two_records(diff)?.records, &expected)
}

#[test]
fn a_listed_difference_must_be_one() {
    let refused = [
        ("records 2", "lists no difference"),
        ("records 2\nchange 1", "no such entry"),
        ("records 2\nchange 1\n  key/id = 0", "key/id is no difference"),
        ("records 2\nchange 1\n  value/lsn = 6", "value/lsn is no difference"),
        ("records 2\nchange 2\n  no value", "value is no difference"),
        ("records 3\nadd like 1\n  topic = t", "topic is no difference"),
        ("records 2\nchange 1\n  key/id = 1\n  key = {\"id\":0}", "overlaps"),
        ("records 2\nomit 2\nadd like 2", "added again"),
        ("records 2\nchange 1\n  value/b = 1", "has no \"b\""),
        ("records 2\nchange 2\n  no headers/h", "no such header"),
        ("records 1\nomit 3", "no such record"),
        ("records 1\nomit 2\nomit 2", "listed twice"),
        ("records 2\nomit 2", "`records 1`"),
        ("omit 2", "`records 1`"),
    ];
    for (diff, words) in refused {
        let error = format!("{:#}", apply_to_two_records(diff).expect_err(diff));
        assert!(error.contains(words), "{diff:?} gave {error}");
    }
}

#[test]
fn too_few_records_fail_and_so_do_too_many() -> Result<()> {
    let records = Record::parse_lines(TWO_RECORDS)?;
    assert_eq!(compare(&[], &records).unwrap_err().to_string(), "0 records, not 2");
    assert_eq!(compare(&records, &records[..1]).unwrap_err().to_string(), "2 records, not 1");
    Ok(())
}
