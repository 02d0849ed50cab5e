//! `postroom schema check`: would a new version of a schema break readers of an earlier one?

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use postroom::schemas::{self, Verdict};

use crate::args::SchemaArgs;
use crate::config_file;
use crate::failure::Failure;

/// What can't be shown to be safe fails too: a CI job has nobody to ask.
pub(crate) fn check(args: SchemaArgs) -> Result<ExitCode, Failure> {
    let mut is_compatible = true;
    for folder in folders(args)? {
        let report = schemas::check(&folder)
            .map_err(|error| Failure::usage(error, "give each schema a file TYPE/VERSION.json"))?;
        writeln!(std::io::stdout(), "{}", report.to_string().trim_end())?;
        is_compatible &= report.verdict() == Verdict::Compatible;
    }
    Ok(if is_compatible { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn folders(args: SchemaArgs) -> Result<BTreeSet<PathBuf>, Failure> {
    let folders: BTreeSet<PathBuf> = match (args.path, args.schemas) {
        (Some(config), None) if config.is_file() => {
            config_file::read(&config)?.iter().filter_map(|r| r.schemas().map(Into::into)).collect()
        }
        (path, flag) => path.filter(|path| !path.is_file()).or(flag).into_iter().collect(),
    };
    if folders.is_empty() {
        return Err(Failure::usage(
            "no folder of schemas was given",
            "run `postroom schema check DIR`",
        ));
    }
    Ok(folders)
}
