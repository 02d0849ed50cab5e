//! A capture goes on from its slots and its publication's comment, which were all of its state.

use anyhow::{Context, Result};
use serde_json::Value;
use testkit::{Database, Postgres, Postroom, Sandbox};

use super::frozen::Frozen;
use super::{COOK, parked};
use crate::fixture::{Source, postroom};

on_every_database!(a_capture_into_an_inbox_keeps_its_claims_and_parked_changes);

/// What most fixtures' slots hold.
const UNREAD: &str = "insert orders 3, delete orders 1";

async fn load(fixture: &str) -> Result<Database> {
    let database = Source::Tail.database().await?;
    Frozen::of(&database).load(&[fixture]).await?;
    Ok(database)
}

fn once(url: &str, tables: &str) -> Postroom {
    postroom("run --once --to stdout").flag("--from", url).flag("--capture", tables)
}

/// Such as `insert orders 3`, of a change in postroom's format or in Debezium's.
fn describe(topic: &str, key: &[u8], value: &[u8]) -> Result<String> {
    let (key, value): (Value, Value) =
        (serde_json::from_slice(key)?, serde_json::from_slice(value)?);
    let (op, table) = (value["op"].as_str().context("no op")?, topic.rsplit('.').next());
    Ok(format!("{op} {} {}", table.unwrap_or_default(), key["id"]))
}

/// What a run prints, without tombstones.
async fn changes(run: &Postroom) -> Result<String> {
    let records = run.succeeds().await?.records()?;
    let changes = records.iter().filter_map(|record| {
        Some(describe(&record.topic, record.key.as_deref()?, record.value.as_deref()?))
    });
    Ok(changes.collect::<Result<Vec<_>>>()?.join(", "))
}

/// The logical slots, with `DB` for the database's name.
async fn slots(database: &Database) -> Result<Vec<String>> {
    let sql = "SELECT replace(slot_name, database, 'DB') FROM pg_replication_slots
               WHERE database = current_database()";
    database.column(sql).await
}

#[tokio::test]
async fn the_slots_changes_arrive_with_no_new_snapshot() -> Result<()> {
    let shop = load("capture").await?;
    let run = once(shop.url(), "orders");
    assert_eq!(changes(&run).await?, UNREAD);
    assert_eq!(changes(&run).await?, "");
    assert_eq!(slots(&shop).await?, ["postroom_DB_capture"]);
    Ok(())
}

/// A slot with no line in the comment would be adopted with every published table.
#[tokio::test]
async fn the_comment_still_tells_which_tables_have_had_a_snapshot() -> Result<()> {
    let shop = load("capture").await?;
    let add = "CREATE TABLE items (id integer PRIMARY KEY); INSERT INTO items VALUES (1);
               ALTER PUBLICATION postroom_capture ADD TABLE items";
    shop.execute(add).await?;
    let run = once(shop.url(), "orders,items");
    assert_eq!(changes(&run).await?, format!("{UNREAD}, snapshot items 1"));
    Ok(())
}

/// Table `late` passed the same filters from its creation, so the stream has all of its rows.
#[tokio::test]
async fn a_connector_knows_its_filters_again() -> Result<()> {
    let (shop, files) = (load("connector").await?, Sandbox::new("files")?);
    let config = Frozen::of(&shop).text("postgres/connector.json").await?;
    let run = postroom("run --once --to stdout").arg(files.write("connector.json", config)?);
    let run = run.flag("--from", shop.url());
    assert_eq!(changes(&run).await?, "c orders 3, d orders 1, c late 1");
    assert_eq!(changes(&run).await?, "");
    Ok(())
}

/// Row 1 was sent before it was deleted, and only the old slot knows of that.
#[tokio::test]
async fn an_unfinished_first_snapshot_is_taken_again_after_the_slots_changes() -> Result<()> {
    let shop = load("capture-unfinished").await?;
    let run = once(shop.url(), "orders");
    assert_eq!(changes(&run).await?, format!("{UNREAD}, snapshot orders 2, snapshot orders 3"));
    assert_eq!(changes(&run).await?, "");
    assert_eq!(slots(&shop).await?, ["postroom_DB_capture"]);
    Ok(())
}

#[tokio::test]
async fn a_snapshot_that_a_slot_marks_as_pending_is_taken() -> Result<()> {
    let cluster = Postgres::shared().await?;
    let (shop, role) = (cluster.create_database().await?, cluster.create_role("reader").await?);
    let frozen = Frozen::of(&shop).with("role", &role);
    frozen.load(&["capture-owed"]).await?;
    let run = once(&cluster.url_as(&role, &shop), "orders,items");
    assert_eq!(changes(&run).await?, format!("{UNREAD}, snapshot items 1, snapshot items 2"));
    assert_eq!(changes(&run).await?, "");
    Ok(())
}

async fn a_capture_into_an_inbox_keeps_its_claims_and_parked_changes(inbox: Source) -> Result<()> {
    let (shop, kitchen) = (load("capture-to-inbox").await?, inbox.database().await?);
    let files = ["state-tables", "inbox-table", "capture-inbox"];
    Frozen::of(&shop).load_into(&kitchen, &files).await?;
    let command = |arguments| {
        let command = postroom(arguments).args("--capture orders");
        command.flag("--from", shop.url()).flag("--to", kitchen.url())
    };
    let list = command("parked list --json");
    let once = command("run --once --workers 1").flag("--apply", COOK);
    assert_eq!(parked(&list).await?, "another rejected, another waiting");

    once.exits(3).await?;
    assert_eq!(parked(&list).await?, "another rejected, another waiting, another waiting");
    command("parked retry --all").succeeds().await?;
    once.succeeds().await?;
    // Rows 1 and 2 are as the first snapshot saw them, so their claims drop them.
    once.args("--snapshot orders").succeeds().await?;

    let meals = kitchen.rows("SELECT topic, customer, dish FROM meals ORDER BY n").await?;
    let meal = |row: &Vec<String>| describe(&row[0], row[1].as_bytes(), row[2].as_bytes());
    assert_eq!(
        meals.iter().map(meal).collect::<Result<Vec<_>>>()?.join(", "),
        "snapshot orders 1, snapshot orders 2, insert orders 3, \
         insert orders 7, update orders 7, update orders 7, snapshot orders 3, snapshot orders 7"
    );
    assert!(meals[4][2].contains("saved") && meals[5][2].contains("served"), "{meals:?}");
    Ok(())
}

#[tokio::test]
async fn a_dropped_slot_is_refused_until_the_gap_is_accepted() -> Result<()> {
    let shop = load("capture").await?;
    let drop = format!("SELECT pg_drop_replication_slot('postroom_{}_capture')", shop.name());
    shop.execute(&drop).await?;

    let (run, mut help) = (once(shop.url(), "orders"), String::new());
    for _ in 0..2 {
        let refused = run.exits(1).await?;
        refused.explains(&["may be missing", "--accept-gap "])?;
        assert!(refused.stdout.is_empty() && slots(&shop).await?.is_empty());
        help = refused.stderr;
    }
    let position = help.rsplit("--accept-gap ").next().and_then(|rest| rest.split_once(';'));
    let accepted = run.clone().flag("--accept-gap", position.context("no position is named")?.0);
    assert_eq!(changes(&accepted).await?, "snapshot orders 2, snapshot orders 3");
    assert_eq!(changes(&run).await?, "");
    Ok(())
}
