//! `postroom demo`.

use anyhow::{Context, Result};
use serde_json::Value;
use testkit::Database;

use crate::fixture::postroom;

#[tokio::test]
async fn each_design_shows_its_own_flaw_and_no_other() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    // A shell that is set up for a real route must not draw the demo into it.
    let demo = postroom("demo --json").env("POSTROOM_TO", "stdout").env("TMPDIR", scratch.path());
    let report: Value = serde_json::from_slice(&demo.succeeds().await?.stdout)?;
    let found = report["designs"].as_array().context("no designs")?.iter().map(|design| {
        assert!(design["kills"].as_u64() > Some(0) && design["orders"].as_u64() > Some(0));
        let harms = ["orders_lost", "meals_with_no_order", "meals_cooked_twice"];
        (design["design"].as_str().unwrap(), harms.map(|harm| design[harm].as_u64().unwrap() > 0))
    });
    let expected = [
        ("save then publish", [true, false, false]),
        ("publish then save", [false, true, false]),
        ("outbox alone", [false, false, true]),
        ("outbox with inbox", [false, false, false]),
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected, "{report:#}");
    assert_eq!(scratch.path().read_dir()?.count(), 0, "it left files behind");
    Ok(())
}

#[tokio::test]
async fn the_commands_that_it_suggests_work() -> Result<()> {
    let text = postroom("demo").succeeds().await?.text();
    let (_, suggested) = text.split_once("Try it").context("no suggestions")?;
    let (orders, kitchen) = (Database::sqlite()?, Database::sqlite()?);
    let mut stored = Vec::new();
    for command in suggested.replace("\n   ", " ").lines().filter_map(|l| l.strip_prefix("  ")) {
        match (command.split_once(' ').context("no arguments")?, command.split('"').nth(1)) {
            (("sqlite3", rest), Some(sql)) => {
                let database = if rest.starts_with("orders.db") { &orders } else { &kitchen };
                stored = database.rows(sql).await?;
            }
            ((_, arguments), _) => {
                let arguments = arguments.replace("sqlite://orders.db", orders.url());
                postroom(&arguments.replace("sqlite://kitchen.db", kitchen.url()))
                    .succeeds()
                    .await?;
            }
        }
    }
    assert_eq!(stored, [["8812", "order.paid", r#"{"total":240}"#]]);
    Ok(())
}
