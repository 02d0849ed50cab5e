//! Reading a folder of schemas.
//!
//! A JSON file that is out of place is an error, since skipping it would quietly turn validation off.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use jsonschema::Validator;
use serde_json::Value;

const LAYOUT: &str = "schemas are named TYPE/VERSION.json, such as order.paid/1.json";

/// Schemas by event type and version. No type is without a version.
pub(super) type Types = BTreeMap<String, BTreeMap<u32, Schema>>;

#[derive(Debug)]
pub(super) struct Schema {
    pub(super) file: PathBuf,
    pub(super) json: Value,
    pub(super) validator: Validator,
}

/// Why a folder of schemas can't be used.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct LoadError {
    path: PathBuf,
    problem: String,
}

impl LoadError {
    pub(super) fn new(path: &Path, problem: impl Display) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }

    /// The file or folder at fault.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

pub(super) fn read(folder: &Path) -> Result<Types, LoadError> {
    let mut types = Types::new();
    for (event_type, path) in entries(folder)? {
        if !path.is_dir() {
            if is_json(&path) {
                return Err(LoadError::new(&path, LAYOUT));
            }
            continue;
        }
        for (name, file) in entries(&path)?.into_iter().filter(|(_, file)| is_json(file)) {
            let version = version_of(&name).ok_or_else(|| LoadError::new(&file, LAYOUT))?;
            types.entry(event_type.clone()).or_default().insert(version, read_schema(file)?);
        }
    }
    if types.is_empty() {
        return Err(LoadError::new(folder, format!("no schema is here; {LAYOUT}")));
    }
    Ok(types)
}

/// Sorted, and without hidden entries, which editors and Kubernetes volumes leave about.
fn entries(folder: &Path) -> Result<BTreeMap<String, PathBuf>, LoadError> {
    let unreadable = |error| LoadError::new(folder, format!("can't read this folder: {error}"));
    let mut entries = BTreeMap::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') {
            entries.insert(name, entry.path());
        }
    }
    Ok(entries)
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// A version has one spelling, so that two files can't both be it.
fn version_of(name: &str) -> Option<u32> {
    let version = name.strip_suffix(".json")?.parse().ok()?;
    (name == format!("{version}.json")).then_some(version)
}

fn read_schema(file: PathBuf) -> Result<Schema, LoadError> {
    let bytes = fs::read(&file)
        .map_err(|error| LoadError::new(&file, format!("can't read this file: {error}")))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let json = serde_json::from_slice(text)
        .map_err(|error| LoadError::new(&file, format!("not JSON in UTF-8: {error}")))?;
    // Another crate of the application may have turned on jsonschema's fetching.
    let validator = jsonschema::options().offline().build(&json).map_err(|error| {
        let place = error.instance_path();
        LoadError::new(&file, format!("not a self-contained JSON Schema, at #{place}: {error}"))
    })?;
    Ok(Schema { file, json, validator })
}
