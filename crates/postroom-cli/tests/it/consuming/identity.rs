//! An id that comes again with another event takes effect, and a true repeat doesn't.

use anyhow::Result;
use testkit::Record;

use super::{Kitchen, Orders};
use crate::fixture::Source;

on_every_database!(
    another_event_under_an_old_id_is_applied,
    another_event_under_an_old_id_is_stored,
    an_existing_inbox_tells_events_apart,
    trusted_ids_drop_a_repeat_whose_bytes_differ,
    a_consumers_column_can_be_named,
    an_inbox_that_would_merge_claims_is_refused,
);

const UUID: &str = "0198c5a2-7b3e-7d10-8f4a-2b9c6e1d0a55";

/// Feeds events of one key, each an id and a dish.
async fn feed(orders: &Orders, events: &[(&str, &str)]) -> Result<()> {
    let record = |(id, dish): &(&str, &str)| Record {
        value: Some((*dish).into()),
        headers: vec![("id".into(), Some((*id).into())), ("source".into(), Some("shop".into()))],
        ..orders.records(1).remove(0)
    };
    orders.kafka.feed(&Vec::from_iter(events.iter().map(record))).await
}

async fn dishes(kitchen: &Kitchen) -> Result<String> {
    Ok(kitchen.database.column("SELECT dish FROM meals ORDER BY n").await?.concat())
}

const FIRST: [(&str, &str); 7] =
    [("1", "a"), (UUID, "b"), ("1", "c"), ("1", "a"), (UUID, "d"), (UUID, "b"), (UUID, "d")];
const LATER: [(&str, &str); 6] =
    [("1", "c"), (UUID, "d"), ("1", "e"), (UUID, "f"), ("1", "a"), (UUID, "b")];

async fn another_event_under_an_old_id_is_applied(source: Source) -> Result<()> {
    let (orders, kitchen) = (Orders::new().await?, Kitchen::new(source).await?);
    for events in [&FIRST[..], &LATER] {
        feed(&orders, events).await?;
        orders.cooked_by(&kitchen).arg("--once").succeeds().await?;
    }
    assert_eq!(dishes(&kitchen).await?, "abcdef");
    Ok(())
}

async fn another_event_under_an_old_id_is_stored(source: Source) -> Result<()> {
    let (orders, kitchen) = (Orders::new().await?, Kitchen::new(source).await?);
    for events in [&FIRST[..], &LATER] {
        feed(&orders, events).await?;
        orders.stored_by(&kitchen).arg("--once").succeeds().await?;
    }
    let stored = kitchen.database.column("SELECT payload FROM inbox ORDER BY seq").await?;
    assert_eq!(stored.concat(), "abcdef");
    assert_eq!(kitchen.database.count("inbox WHERE event_id LIKE '%#%'").await?, 4);
    Ok(())
}

async fn an_existing_inbox_tells_events_apart(source: Source) -> Result<()> {
    let kitchen = Kitchen::without_inbox(source.database().await?).await?;
    kitchen.database.create_table("inbox", "message_id text PRIMARY KEY").await?;
    kitchen.database.execute("INSERT INTO inbox VALUES ('shop:old')").await?;
    let orders = Orders::new().await?;
    for _ in 0..2 {
        let events = [("old", "x"), ("evt_aB3x", "a"), ("evt_Ab3X", "a"), ("evt_aB3x", "b")];
        feed(&orders, &events).await?;
        orders.cooked_by(&kitchen).arg("--once").succeeds().await?;
    }
    assert_eq!(dishes(&kitchen).await?, "aab");
    Ok(())
}

async fn trusted_ids_drop_a_repeat_whose_bytes_differ(source: Source) -> Result<()> {
    let (orders, kitchen) = (Orders::new().await?, Kitchen::new(source).await?);
    feed(&orders, &FIRST).await?;
    orders.cooked_by(&kitchen).args("--once --trust-ids").succeeds().await?;
    assert_eq!(dishes(&kitchen).await?, "ab");

    let archive = Kitchen::new(source).await?;
    orders.stored_by(&archive).args("--once --trust-ids").succeeds().await?;
    assert_eq!(
        archive.database.column("SELECT payload FROM inbox ORDER BY seq").await?,
        ["a", "b"]
    );
    Ok(())
}

async fn a_consumers_column_can_be_named(source: Source) -> Result<()> {
    let kitchen = Kitchen::without_inbox(source.database().await?).await?;
    let columns = "consumer_id text, message_id text, PRIMARY KEY (consumer_id, message_id)";
    kitchen.database.create_table("inbox", columns).await?;
    let others = format!("INSERT INTO inbox VALUES ('billing', '{UUID}')");
    kitchen.database.execute(&others).await?;
    let orders = Orders::new().await?;
    feed(&orders, &[(UUID, "a"), (UUID, "a")]).await?;

    let once = orders.cooked_by(&kitchen).args("--once --consumer kitchen");
    once.exits(1).await?.explains(&["--column consumer=consumer_id"])?;
    once.clone().args("--column consumer=absent").exits(1).await?.explains(&["absent"])?;
    once.clone().args("--column consumer=consumer_id").succeeds().await?;
    // The route has recorded it.
    feed(&orders, &[(UUID, "a"), ("1", "b")]).await?;
    once.succeeds().await?;
    assert_eq!(dishes(&kitchen).await?, "ab");
    assert_eq!(kitchen.database.count("inbox WHERE consumer_id = 'kitchen'").await?, 2);
    Ok(())
}

async fn an_inbox_that_would_merge_claims_is_refused(source: Source) -> Result<()> {
    let kitchen = Kitchen::without_inbox(source.database().await?).await?;
    let orders = Orders::new().await?;
    feed(&orders, &FIRST).await?;
    let mut tables = vec![
        ("TABLE inbox (message_id bigint PRIMARY KEY)", "two ids apart"),
        ("TABLE inbox (message_id char(99) PRIMARY KEY, n integer DEFAULT 0 UNIQUE)", "clash"),
    ];
    let short = ("TABLE inbox (message_id varchar(20) PRIMARY KEY)", "36 characters");
    tables.extend(match source {
        Source::MySql | Source::Binlog => {
            vec![short, ("TABLE inbox (message_id text, UNIQUE (message_id(8)))", "prefix")]
        }
        Source::Sqlite => Vec::new(),
        _ => vec![short, ("UNLOGGED TABLE inbox (message_id text PRIMARY KEY)", "UNLOGGED")],
    });
    for (table, named) in tables {
        kitchen.database.execute(&format!("DROP TABLE IF EXISTS inbox; CREATE {table}")).await?;
        orders.cooked_by(&kitchen).arg("--once").exits(1).await?.explains(&[named])?;
    }
    assert_eq!(kitchen.cooked().await?, 0);
    Ok(())
}

#[tokio::test]
async fn dropped_repeats_are_counted() -> Result<()> {
    let (orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    feed(&orders, &FIRST).await?;
    let port = testkit::free_port()?;
    let consumer = orders.cooked_by(&kitchen).args(&format!("--listen 127.0.0.1:{port}"));
    let (consumer, client) =
        (consumer.start().await?, reqwest::Client::builder().no_proxy().build()?);
    let line = format!("postroom_repeats_dropped_total{{route=\"{}\"}} 3", kitchen.group());
    let are_counted = async || {
        let answer = client.get(format!("http://127.0.0.1:{port}/metrics")).send().await?;
        Ok(answer.text().await?.contains(&line))
    };
    consumer.wait_until("three repeats are counted", are_counted).await
}
