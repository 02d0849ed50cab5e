//! `check`, `status`, the metrics and the console, as whoever was paged uses them.

mod checks;
mod inbox;
mod incidents;
mod listening;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testkit::{Postroom, Relay};

use crate::fixture::Outbox;

pub(crate) const LISTEN: &str = "--listen 127.0.0.1:0";
const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Where a process that was given [`LISTEN`] serves, with a slash at the end.
pub(crate) async fn address_of(process: &Relay) -> Result<String> {
    process.wait_for_log("listening on").await?;
    let log = process.log();
    let address = log.split("listening on ").nth(1).and_then(|rest| rest.split(' ').next());
    Ok(address.context("no address")?.to_owned())
}

pub(crate) async fn get(url: &str) -> Result<(u16, String)> {
    let answer = reqwest::Client::builder().no_proxy().build()?.get(url).send().await?;
    Ok((answer.status().as_u16(), answer.text().await?))
}

/// Runs a scene of `console/test/drive.js` in Chromium.
async fn browse(scene: &str, address: &str, words: &[&str]) -> Result<()> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/console/test/drive.js");
    let browser = Postroom::new("node").arg(script).arg(scene).arg(address);
    words.iter().fold(browser, Postroom::arg).succeeds().await.map(drop)
}

/// Runs a command that must end with `code`, and print each of `words`.
async fn says(command: Postroom, code: i32, words: &[&str]) -> Result<()> {
    let text = command.exits(code).await?.text();
    for word in words {
        ensure!(text.contains(word), "expected {word:?} in:\n{text}");
    }
    Ok(())
}

/// The one route of `status --json`.
async fn status_of(outbox: &Outbox) -> Result<Value> {
    let exit = outbox.command("status --json").spawn()?.end().await?;
    let mut status: Value = serde_json::from_slice(&exit.stdout)?;
    ensure!(status["ok"] == exit.status.success());
    Ok(status["routes"][0].take())
}

async fn wait_for_state(outbox: &Outbox, relay: &Relay, state: &str) -> Result<()> {
    let what = format!("the route's state is {state}");
    relay.wait_until(&what, async || Ok(status_of(outbox).await?["state"] == state)).await
}
