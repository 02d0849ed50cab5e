//! The release archive.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::process::Command;

use anyhow::Result;

use crate::{cargo, run, target_folder, workspace};

const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "postroom.bash"), ("fish", "postroom.fish"), ("zsh", "_postroom")];
const COPIED: [&str; 6] =
    ["README.md", "CHANGELOG.md", "LICENSE-APACHE", "LICENSE-MIT", "deploy", "docs"];

pub(crate) fn archive() -> Result<()> {
    // By itself, so that it has none of the features that only testkit asks of its dependencies.
    run(cargo().args(["build", "--profile", "dist", "--locked", "--package", "postroom-cli"]))?;
    let dist = target_folder("dist")?;
    let postroom = dist.join("postroom");
    let name = format!("postroom-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let folder = dist.join(&name);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(folder.join("completions"))?;
    for (shell, file) in COMPLETIONS {
        let script = File::create(folder.join("completions").join(file))?;
        run(Command::new(&postroom).args(["completions", shell]).stdout(script))?;
    }
    run(Command::new(&postroom).arg("man").arg(folder.join("man")))?;
    let mut copy = Command::new("cp");
    run(copy.current_dir(workspace()).arg("-R").args(COPIED).arg(&postroom).arg(&folder))?;

    let archive = format!("{name}.tar.gz");
    run(Command::new("tar").current_dir(&dist).args(["-czf", &archive, &name]))?;
    println!("{}", dist.join(archive).display());
    Ok(())
}
