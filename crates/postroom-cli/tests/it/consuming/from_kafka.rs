//! From Kafka into an inbox: ids, offsets, and what is read.

use anyhow::Result;
use testkit::Record;

use super::{Kitchen, Orders};
use crate::fixture::{Outbox, Source, postroom};

on_every_database!(
    each_event_is_stored_once_and_in_key_order,
    each_event_is_applied_once_and_in_key_order,
    any_bytes_are_stored_as_they_came,
);

/// Places orders, and repeats each at once and again after all the others.
async fn orders_with_repeats() -> Result<Orders> {
    let mut orders = Orders::new().await?;
    let records = orders.records(400);
    let doubled: Vec<_> = records.iter().flat_map(|r| [r.clone(), r.clone()]).collect();
    orders.kafka.feed(&[doubled, records.clone()].concat()).await?;
    orders.ledger.commit(&records);
    Ok(orders)
}

async fn each_event_is_stored_once_and_in_key_order(source: Source) -> Result<()> {
    let (orders, kitchen) = (orders_with_repeats().await?, Kitchen::new(source).await?);
    orders.stored_by(&kitchen).arg("--once").succeeds().await?;
    assert_eq!(orders.committed_by(&kitchen).await?, 1200);
    let waiting = "inbox WHERE processed_at IS NULL AND event_type = 'order.paid'";
    assert_eq!(kitchen.database.count(waiting).await?, 400);
    orders.ledger.check_exactly_once(&kitchen.stored().await?)
}

async fn each_event_is_applied_once_and_in_key_order(source: Source) -> Result<()> {
    let (mut orders, kitchen) = (orders_with_repeats().await?, Kitchen::new(source).await?);
    let once = orders.cooked_by(&kitchen).arg("--once");
    once.succeeds().await?;
    orders.place(5).await?;
    assert!(once.succeeds().await?.stderr.contains("events delivered: 5"));
    assert_eq!(kitchen.database.count("inbox WHERE processed_at IS NULL").await?, 0);
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

async fn any_bytes_are_stored_as_they_came(source: Source) -> Result<()> {
    let (orders, kitchen) = (Orders::new().await?, Kitchen::new(source).await?);
    let text = "it's \"a\"\n\\ :id ? $1 📦'); DROP TABLE inbox; --";
    let mut records = orders.records(3);
    (records[0].key, records[0].value) = (Some(text.into()), Some(text.into()));
    (records[1].key, records[1].value) = (Some(b"\xff\0".into()), Some(b"\0\xff\\".into()));
    records[1].headers.push(("trace".into(), Some(b"\0".into())));
    (records[2].key, records[2].value) = (None, None);
    orders.kafka.feed(&records).await?;
    orders.stored_by(&kitchen).arg("--once").succeeds().await?;

    let hex = match source {
        Source::Poll => "upper(encode(payload_bytes, 'hex'))",
        _ => "nullif(hex(payload_bytes), '')",
    };
    let expected = [[text, text, "NULL"], ["\\xff00", "NULL", "00FF5C"], ["NULL"; 3]];
    for (record, expected) in records.iter().zip(expected) {
        let id = record.header("id").unwrap();
        let query = format!(r#"SELECT "key", payload, {hex} FROM inbox WHERE event_id = '{id}'"#);
        assert_eq!(kitchen.database.rows(&query).await?, [expected]);
    }
    let headers = kitchen.database.column("SELECT headers FROM inbox").await?;
    assert_eq!(headers.iter().filter(|json| json.contains(r#""AA==""#)).count(), 1);
    Ok(())
}

#[tokio::test]
async fn an_id_comes_from_a_header_a_field_or_the_offset() -> Result<()> {
    let orders = Orders::new().await?;
    let foreign = |id: &str| Record {
        value: Some(format!(r#"{{"meta": {{"n": {id}}}}}"#).into()),
        headers: vec![("ce_id".to_owned(), Some(format!("ce{id}").into()))],
        ..orders.records(1).remove(0)
    };
    orders.kafka.feed(&["7", "7", "8"].map(foreign)).await?;
    let partition = orders.kafka.read(&orders.topic()).await?[0].partition.unwrap();
    let by_offset = [0, 1, 2].map(|offset| format!("{}-{partition}-{offset}", orders.topic()));

    for (place, ids) in [
        ("header:ce_id", &["ce7", "ce8"][..]),
        ("field:meta.n", &["7", "8"]),
        ("offset", &by_offset.each_ref().map(String::as_str)),
    ] {
        let kitchen = Kitchen::new(Source::Sqlite).await?;
        orders.cooked_by(&kitchen).args("--once --id-from").arg(place).succeeds().await?;
        assert_eq!(kitchen.database.column("SELECT event FROM meals ORDER BY n").await?, ids);
    }
    Ok(())
}

#[tokio::test]
async fn an_event_with_no_id_is_parked_and_not_given_one() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let nameless =
        Record { key: Some("other".into()), headers: Vec::new(), ..orders.records(1).remove(0) };
    orders.kafka.feed(&[nameless]).await?;
    orders.place(20).await?;
    orders.cooked_by(&kitchen).arg("--once").exits(3).await?;
    let reasons = kitchen.database.column("SELECT reason FROM postroom_parked").await?;
    assert!(matches!(&reasons[..], [reason] if reason.contains("--id-from")), "{reasons:?}");
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn equal_numbers_from_two_outboxes_are_two_events() -> Result<()> {
    let (orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let same = orders.records(1).remove(0);
    let first_of = |outbox: &str| Record {
        headers: vec![("id".into(), Some("1".into())), ("source".into(), Some(outbox.into()))],
        ..same.clone()
    };
    orders.kafka.feed(&["north.outbox", "south.outbox", "north.outbox"].map(first_of)).await?;
    orders.stored_by(&kitchen).arg("--once").succeeds().await?;
    let claims = kitchen.database.column("SELECT event_id FROM inbox ORDER BY seq").await?;
    assert_eq!(claims, ["north.outbox:1", "south.outbox:1"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn aborted_records_have_no_effect_and_do_not_hold_up_once() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    orders.kafka.feed_and_abort(&orders.records(20)).await?;
    orders.place(20).await?;
    orders.kafka.feed_and_abort(&orders.records(20)).await?;
    for _ in 0..2 {
        orders.cooked_by(&kitchen).arg("--once").succeeds().await?;
    }
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn records_that_expired_unread_stop_the_route_until_the_gap_is_accepted() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let once = orders.cooked_by(&kitchen).arg("--once");
    orders.place(20).await?;
    once.succeeds().await?;
    orders.kafka.feed(&orders.records(20)).await?;
    orders.kafka.expire(&orders.topic()).await?;
    orders.place(20).await?;

    once.exits(1).await?.explains(&["never read", "--accept-gap"])?;
    once.clone().args("--from-option auto.offset.reset=earliest").succeeds().await?;
    once.succeeds().await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn a_topic_that_is_missing_is_waited_for_and_not_created() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    orders.name += "-late";
    let consumer = orders.cooked_by(&kitchen).spawn()?;
    consumer.wait_for_log("does not exist").await?;
    orders.kafka.create_topic(&orders.topic(), 2).await?;
    orders.place(5).await?;
    kitchen.wait_for_meals(&consumer, 5).await?;
    consumer.terminate().await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused() -> Result<()> {
    let from = format!("--from kafka://127.0.0.1:{}", testkit::free_port()?);
    let group = "--to sqlite://k.db --subscribe t --group g";
    for (flags, named) in [
        ("--to sqlite://k.db --subscribe t", "--group"),
        ("--to stdout --subscribe t --group g --apply SELECT", "--apply"),
        (&format!("{group} --mode tail"), "--mode"),
        (&format!("{group} --id-from payload"), "field:"),
        (&format!("{group} --workers 0"), "workers"),
        (&format!("{group} --from-option enable.auto.commit=true"), "enable.auto.commit"),
        (&format!("{group} --from-option isolation.level=read_uncommitted"), "isolation.level"),
    ] {
        postroom("run").args(&from).args(flags).exits(2).await?.explains(&[named])?;
    }
    Ok(())
}

#[tokio::test]
async fn a_transactions_marker_that_has_expired_is_no_gap() -> Result<()> {
    let (mut outbox, kitchen) =
        (Outbox::new(Source::Sqlite).await?, Kitchen::new(Source::Sqlite).await?);
    let (kafka, topic) = (outbox.kafka().await?, outbox.topic());
    let send = outbox.run_to(&kafka.url()).args("--exactly-once --once");
    outbox.commit(&[outbox.row("key")]).await?;
    send.succeeds().await?;
    let consumer = kitchen.cook_from(kafka, &topic).start().await?;
    let has_passed_it = async || Ok(kafka.committed(kitchen.group(), &topic).await? == 2);
    consumer.wait_until("it has committed the marker", has_passed_it).await?;
    consumer.terminate().await?;

    kafka.expire(&topic).await?;
    outbox.commit(&[outbox.row("key")]).await?;
    send.succeeds().await?;
    kitchen.cook_from(kafka, &topic).arg("--once").succeeds().await?;
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn a_relay_of_the_same_name_leaves_a_consumers_parked_events_alone() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Poll).await?);
    orders.place(1).await?;
    let failing = orders.stored_by(&kitchen).args("--once --attempts 2");
    failing.flag("--apply", "SELECT 1 / (length(:id) * 0)").exits(3).await?;
    kitchen.database.execute("UPDATE postroom_parked SET reason = NULL").await?;

    let url = kitchen.database.url();
    crate::fixture::postroom("init").arg(url).succeeds().await?;
    let relay = crate::fixture::postroom("run --once --to stdout").flag("--from", url);
    assert_eq!(relay.flag("--name", kitchen.group()).succeeds().await?.text(), "");
    orders.cooked_by(&kitchen).arg("--once").succeeds().await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn the_newer_group_protocol_reads_each_event_once() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    for placed in [30, 60] {
        orders.place(30).await?;
        orders
            .cooked_by(&kitchen)
            .args("--once --from-option group.protocol=consumer")
            .succeeds()
            .await?;
        assert_eq!(orders.committed_by(&kitchen).await?, placed);
    }
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}
