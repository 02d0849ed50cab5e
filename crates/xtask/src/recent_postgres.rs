//! A PostgreSQL that has failover slots, from conda-forge if the system's is too old.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::prerequisites::{has_program, is_root, postgres_versions};
use crate::{run, workspace};

const FIRST_WITH_FAILOVER_SLOTS: u32 = 17;

/// The folder of its programs, unless there is no way to get one.
pub(crate) fn programs() -> Result<Option<PathBuf>> {
    if let Some(version) = postgres_versions().max().filter(|v| *v >= FIRST_WITH_FAILOVER_SLOTS) {
        return Ok(Some(format!("/usr/lib/postgresql/{version}/bin").into()));
    }
    // Under root the server runs as `nobody`, who may not be able to enter the checkout.
    let prefix = match is_root() {
        true => PathBuf::from("/opt/postroom-tests/postgres"),
        false => workspace().join("target/postgres"),
    };
    let programs = prefix.join("bin");
    if !programs.join("initdb").exists() {
        if !has_program("micromamba") {
            return Ok(None);
        }
        eprintln!("installing PostgreSQL 18 in {}", prefix.display());
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]);
        run(micromamba.arg(prefix).arg("postgresql=18"))?;
    }
    Ok(Some(programs))
}
