//! Going on from what an earlier release stored. `tests/format-1` holds that, and says how it was
//! recorded.

mod captures;
mod consumers;
mod contents;
mod exactly_once;
pub(crate) mod frozen;
mod interrupted;
mod migrating;
mod old_leader;
mod outboxes;
mod released;
mod stored_texts;

use anyhow::{Context, Result};
use serde_json::Value;
use testkit::Postroom;

/// The statement with which the frozen consumers ran.
const COOK: &str =
    "INSERT INTO meals (event, topic, customer, dish) VALUES (:id, :topic, :key, :payload)";

/// The id of the fixtures' event with this number.
fn event_id(number: usize) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

/// Runs a `parked list --json`, and gives such as `2 rejected, 3 waiting` for numbered events.
async fn parked(list: &Postroom) -> Result<String> {
    let describe = |line: &str| {
        let event: Value = serde_json::from_str(line)?;
        let id = event["id"].as_str().context("a parked event has no id")?;
        let number = (0..100).find(|number| event_id(*number) == id);
        let name = number.map_or("another".to_owned(), |number| number.to_string());
        Ok(format!("{name} {}", if event["reason"].is_string() { "rejected" } else { "waiting" }))
    };
    let listed = list.succeeds().await?.text();
    Ok(listed.lines().map(describe).collect::<Result<Vec<_>>>()?.join(", "))
}
