//! A route that validates payloads, and `postroom schema check`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use testkit::{Row, insert_sql};

use super::{Kitchen, Orders};
use crate::fixture::{Outbox, Source, postroom};

fn write_schema(folder: &Path, version: u32, schema: &Value) -> Result<()> {
    fs::create_dir_all(folder.join("order.paid"))?;
    Ok(fs::write(folder.join(format!("order.paid/{version}.json")), schema.to_string())?)
}

fn with_event(rules: Value) -> Value {
    json!({"type": "object", "required": ["event"], "properties": {"event": rules}})
}

#[tokio::test]
async fn a_relay_parks_a_bad_payload_until_its_schema_allows_it() -> Result<()> {
    let (mut outbox, folder) = (Outbox::new(Source::Sqlite).await?, tempfile::tempdir()?);
    write_schema(folder.path(), 1, &with_event(json!({"type": "string"})))?;
    let numbered = Row { payload: r#"{"event": 7}"#.to_owned(), ..outbox.row("bad") };
    outbox.commit(&[numbered]).await?;
    outbox.write(5).await?;

    let once = outbox.once().flag("--schemas", folder.path());
    let mut records = once.exits(3).await?.records()?;
    let reason = outbox.database.value("SELECT reason FROM postroom_parked").await?;
    assert!(records.len() == 5 && reason.contains("$.event"), "{reason}");

    let retry = "UPDATE postroom_parked SET reason = NULL";
    outbox.database.execute(retry).await?;
    assert!(once.exits(3).await?.stdout.is_empty(), "a retry is validated again");
    write_schema(folder.path(), 1, &with_event(json!(true)))?;
    outbox.database.execute(retry).await?;
    records.extend(once.succeeds().await?.records()?);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn an_event_is_held_to_the_version_in_its_row() -> Result<()> {
    let (outbox, folder) = (Outbox::new(Source::Sqlite).await?, tempfile::tempdir()?);
    write_schema(folder.path(), 1, &with_event(json!({"type": "string"})))?;
    write_schema(folder.path(), 2, &with_event(json!({"type": "string", "maxLength": 3})))?;
    let rows = ["1", "2", "3"].map(|version| outbox.row(version));
    outbox.database.execute(&insert_sql("outbox", &rows)).await?;
    outbox.database.execute("UPDATE outbox SET schema_version = aggregate_id").await?;

    let records = outbox.once().flag("--schemas", folder.path()).exits(3).await?.records()?;
    assert!(matches!(&records[..], [only] if only.header("schema-version") == Some("1")));
    assert_eq!(outbox.parked().await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_consumer_parks_a_bad_payload_before_any_effect() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let folder = tempfile::tempdir()?;
    write_schema(folder.path(), 1, &with_event(json!({"type": "string"})))?;
    let mut bad = orders.records(1);
    (bad[0].key, bad[0].value) = (Some("bad".into()), Some("{}".into()));
    orders.kafka.feed(&bad).await?;
    orders.place(5).await?;

    orders.cooked_by(&kitchen).arg("--once").flag("--schemas", folder.path()).exits(3).await?;
    assert!(kitchen.database.value("SELECT reason FROM postroom_parked").await?.contains("event"));
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn schema_check_passes_only_what_is_shown_to_be_compatible() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let schemas = folder.path().join("schemas");
    write_schema(&schemas, 1, &with_event(json!({"type": "string", "pattern": "^a"})))?;
    let config = "[routes.orders]\nfrom = 'sqlite://orders.db'\nschemas = 'schemas'";
    fs::write(folder.path().join("postroom.toml"), config)?;
    for (rules, code, verdict) in [
        (json!({"type": "string", "pattern": "^a", "maxLength": 9}), 0, "compatible"),
        (json!({"type": ["string", "null"], "pattern": "^a"}), 1, "breaking at $.event"),
        (json!({"type": "string", "pattern": "^b"}), 1, "can't tell"),
    ] {
        write_schema(&schemas, 2, &with_event(rules))?;
        for place in ["schemas", "--schemas schemas", "postroom.toml"] {
            let check = postroom("schema check").args(place).in_folder(folder.path());
            let report = check.exits(code).await?.text();
            assert!(report.contains(verdict), "{report}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_folder_that_cannot_be_read_is_named() -> Result<()> {
    let folder = tempfile::tempdir()?;
    postroom("schema check").exits(2).await?.explains(&["DIR"])?;
    postroom("schema check absent").exits(2).await?.explains(&["absent"])?;
    write_schema(folder.path(), 1, &json!({"type": "text"}))?;
    postroom("schema check").arg(folder.path()).exits(2).await?.explains(&["1.json"])?;
    let run = postroom("run --from sqlite://orders.db --to stdout --schemas").arg(folder.path());
    assert!(run.exits(2).await?.stderr.contains("1.json"));
    Ok(())
}
