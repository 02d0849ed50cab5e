//! One route's flags, which any command can be given.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testkit::{Exit, Postroom, Record, Relay};

use crate::fixture::postroom;

#[derive(Clone, Default)]
pub(super) struct Route(Vec<String>);

impl Route {
    pub(super) fn arg(mut self, argument: impl Into<String>) -> Self {
        self.0.push(argument.into());
        self
    }

    /// Adds several arguments, separated by spaces.
    pub(super) fn args(self, arguments: &str) -> Self {
        arguments.split_whitespace().fold(self, Self::arg)
    }

    pub(super) fn flag(self, name: &str, value: impl Into<String>) -> Self {
        self.arg(name).arg(value)
    }

    pub(super) fn command(&self, command: &str) -> Postroom {
        self.0.iter().fold(postroom(command), Postroom::arg)
    }

    pub(super) fn once(&self) -> Postroom {
        self.command("run --once")
    }

    /// What `--once` prints.
    pub(super) async fn drain(&self) -> Result<Vec<Record>> {
        self.once().succeeds().await?.records()
    }

    /// The one route of `status --json`, whatever its state.
    pub(super) async fn status(&self) -> Result<Value> {
        let exit = self.command("status --json").spawn()?.end().await?;
        let mut status: Value = serde_json::from_slice(&exit.stdout)?;
        Ok(status["routes"][0].take())
    }

    pub(super) async fn wait_for_state(&self, relay: &Relay, state: &str) -> Result<()> {
        let what = format!("the route's state is {state}");
        relay.wait_until(&what, async || Ok(self.status().await?["state"] == state)).await
    }

    /// How many events `parked list` shows.
    pub(super) async fn parked(&self) -> Result<usize> {
        Ok(self.command("parked list --json").succeeds().await?.text().lines().count())
    }

    /// Expects a start to be refused with `words`, and a restart too. Returns the last refusal.
    pub(super) async fn is_refused(&self, words: &[&str]) -> Result<Exit> {
        let refusal = async || {
            let exit = self.once().exits(1).await?;
            exit.explains(words)?;
            ensure!(exit.stdout.is_empty(), "a refused route printed {}", exit.text());
            Ok(exit)
        };
        refusal().await?;
        refusal().await.context("at the restart")
    }

    /// Expects the route to stop at a gap, lastingly, and returns the flag that accepts it.
    pub(super) async fn stops_at_a_gap(&self) -> Result<String> {
        let exit = self.is_refused(&["may be missing"]).await?;
        let rest = exit.stderr.split_once("--accept-gap ").context("no flag is given")?.1;
        let position = rest.split_once(';').context("no semicolon ends the flag")?.0;
        Ok(format!("--accept-gap {position}"))
    }
}

/// Stdout and stderr: `check` and `status` report on the first, and other commands on the second.
pub(super) fn output(exit: &Exit) -> String {
    exit.text() + &exit.stderr
}

pub(super) fn mentions(exit: &Exit, words: &[&str]) -> Result<()> {
    let output = output(exit);
    for word in words {
        ensure!(output.contains(word), "expected {word:?} in:\n{output}");
    }
    Ok(())
}
