//! Which servers postroom trusts, compared with the databases' own clients.
//!
//! `ca` is the user's authority. `system` stands for the public ones, and signed `public`.

mod mysql;
mod postgres;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use testkit::{Identity, Postroom, Sandbox};
use tokio::sync::OnceCell;

use crate::fixture::Outbox;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Accepted,
    Refused,
    /// The database's client ignores a setting here, and connects. postroom refuses.
    Ignored,
}

/// The folder of what `certificates.sh` makes.
async fn certificates() -> Result<&'static Path> {
    static FOLDER: OnceCell<Sandbox> = OnceCell::const_new();
    let make = async || {
        let folder = Sandbox::new("certificates")?;
        folder.run(folder.command("sh")?.args(["-c", include_str!("certificates.sh")])).await?;
        anyhow::Ok(folder)
    };
    Ok(FOLDER.get_or_try_init(make).await?.path())
}

async fn read(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(certificates().await?.join(name))?)
}

async fn identity(name: &str) -> Result<Identity> {
    let (certificate, key) = (format!("{name}.crt"), format!("{name}.key"));
    Ok(Identity { certificate: read(&certificate).await?, key: read(&key).await? })
}

/// A client's settings, from words: `name=value` is a parameter, `NAME=value` a variable, and
/// `~/PATH=value` a file at home. A value that begins with `@` is one of the [`certificates`].
struct Client {
    parameters: Vec<(String, String)>,
    variables: Vec<(String, String)>,
    home: Sandbox,
}

impl Client {
    async fn new(words: &str) -> Result<Self> {
        let (folder, home) = (certificates().await?, Sandbox::new("home")?);
        let shown = |path: PathBuf| path.display().to_string();
        let mut parameters = Vec::new();
        let mut variables = vec![
            ("HOME".to_owned(), shown(home.path().into())),
            ("SSL_CERT_FILE".to_owned(), shown(folder.join("system.crt"))),
        ];
        for (name, value) in words.split_whitespace().filter_map(|word| word.split_once('=')) {
            let value = value.strip_prefix('@').map_or(value.into(), |it| shown(folder.join(it)));
            match name.strip_prefix("~/").map(|path| home.path().join(path)) {
                Some(path) => {
                    path.parent().map(std::fs::create_dir_all).transpose()?;
                    std::fs::copy(value, path)?;
                }
                None if name.starts_with("PG") => variables.push((name.to_owned(), value)),
                None => parameters.push((name.to_owned(), value)),
            }
        }
        Ok(Self { parameters, variables, home })
    }

    fn url(&self, base: &str) -> String {
        let pairs: Vec<_> = self.parameters.iter().map(|(k, v)| format!("{k}={v}")).collect();
        format!("{base}?{}", pairs.join("&"))
    }

    fn with_variables(&self, postroom: Postroom) -> Postroom {
        self.variables.iter().fold(postroom, |postroom, (name, value)| postroom.env(name, value))
    }

    fn command(&self, program: impl AsRef<Path>) -> Result<Command> {
        let mut command = self.home.command(program.as_ref())?;
        command.envs(self.variables.iter().cloned());
        Ok(command)
    }

    /// Whether a relay with these settings delivers. If not, it must say why.
    async fn delivers(&self, outbox: &mut Outbox, url: String) -> Result<bool> {
        let usual = std::mem::replace(&mut outbox.url, url);
        let once = self.with_variables(outbox.once());
        outbox.url = usual;
        outbox.write(1).await?;
        let exit = once.spawn()?.end().await?;
        if !exit.status.success() {
            exit.explains(&[])?;
        }
        ensure!(exit.status.success() != exit.records()?.is_empty(), "{}", exit.stderr);
        Ok(exit.status.success())
    }
}

/// The rows of a table that came out wrong.
#[derive(Default)]
struct Mistakes(Vec<String>);

impl Mistakes {
    fn note(&mut self, row: &str, verdict: Verdict, own_client: bool, postroom: &[bool]) {
        let is_right = own_client == (verdict != Verdict::Refused)
            && postroom.iter().all(|accepts| *accepts == (verdict == Verdict::Accepted));
        if !is_right {
            self.0.push(format!(
                "{row}: {verdict:?}, but client {own_client}, postroom {postroom:?}"
            ));
        }
    }

    fn none(self) -> Result<()> {
        ensure!(self.0.is_empty(), "{}", self.0.join("\n"));
        Ok(())
    }
}
