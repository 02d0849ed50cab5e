//! What its state gives a capture: lasting gaps, parking, and a status of its own.

use anyhow::{Context, Result};
use testkit::{Kafka, Postgres, PostgresOptions, Record, Reply, Webhook};

use super::dump::state_tables;
use super::origin::{
    ADVANCE_SLOTS, DROP_SLOTS, Kind, Origin, add_orders, connector, empty_database, harm_slots,
    read_only_shop, topic_of,
};
use super::route::{Route, output};
use super::stories::{self, fails_without_an_outboxes_advice, park_one_of_three};
use crate::capture::shop::{Shop, outline, seen};
use crate::fixture::Source;

with_kinds!(a_dropped_slot_is_a_gap_until_it_is_accepted: capture Capture, connector Connector);
with_kinds!(a_slot_that_another_advanced_is_a_gap: capture Capture, connector Connector);
with_kinds!(a_role_with_nowhere_to_keep_state_must_say_where_to_start:
    capture Capture, connector Connector);
// The outbox shows what the others are held to.
with_kinds!(a_rejected_record_is_parked_until_it_is_retried: outbox Tail, capture Capture);
with_kinds!(status_follows_the_relay_and_its_sink: outbox Tail, capture Capture);

fn outline_of(records: &[Record]) -> Result<String> {
    Ok(outline(&seen(records)?))
}

/// A connector skips truncates by default.
fn truncate_of(kind: Kind) -> &'static str {
    if kind == Kind::Connector { "" } else { "truncate orders 0, " }
}

/// Adds a row, and harms the slot before the row is read.
async fn miss_a_change(origin: &mut Origin, harm: &str) -> Result<()> {
    origin.write(1).await?;
    harm_slots(origin.database().context("a capture has a database")?, harm).await
}

/// At stdout a connector has no state, so the publication's comment has to show the gap.
async fn a_dropped_slot_is_a_gap_until_it_is_accepted(kind: Kind) -> Result<()> {
    let mut origin = Origin::new(kind).await?;
    let route = origin.to("stdout")?;
    origin.write(1).await?;
    route.drain().await?;
    miss_a_change(&mut origin, DROP_SLOTS).await?;

    let accepting = route.clone().args(&route.stops_at_a_gap().await?);
    let expected = format!("{}snapshot orders 1, snapshot orders 2", truncate_of(kind));
    assert_eq!(outline_of(&accepting.drain().await?)?, expected);
    origin.write(1).await?;
    assert_eq!(outline_of(&route.drain().await?)?, "insert orders 3");

    // Left in a unit file, the flag accepts no later gap.
    assert_eq!(accepting.drain().await?, []);
    miss_a_change(&mut origin, DROP_SLOTS).await?;
    accepting.stops_at_a_gap().await.map(drop)
}

async fn a_slot_that_another_advanced_is_a_gap(kind: Kind) -> Result<()> {
    let (mut origin, store) = (Origin::new(kind).await?, empty_database(Source::Sqlite).await?);
    let route = origin.to("stdout")?;
    let route = if kind == Kind::Connector { route.flag("--state", store.url()) } else { route };
    origin.write(1).await?;
    route.drain().await?;
    miss_a_change(&mut origin, ADVANCE_SLOTS).await?;
    origin.write(1).await?;

    let accepting = route.clone().args(&route.stops_at_a_gap().await?);
    let rows = "truncate orders 0, snapshot orders 1, snapshot orders 2, snapshot orders 3";
    let outline = outline_of(&accepting.drain().await?)?;
    match kind {
        Kind::Connector => assert_eq!(outline, "insert orders 3"),
        _ => assert_eq!(outline, format!("insert orders 3, {rows}")),
    }
    assert_eq!(route.drain().await?, []);
    Ok(())
}

#[tokio::test]
async fn a_slot_past_the_wal_cap_is_a_gap() -> Result<()> {
    let settings = &["max_slot_wal_keep_size = 1MB"];
    let cluster = Postgres::with(PostgresOptions { settings, tls: None }).await?;
    let mut origin = Origin::Capture(Shop::on(&cluster).await?);
    let route = origin.to("stdout")?;
    route.drain().await?;
    origin.write(2).await?;
    let server = cluster.database("postgres");
    while server.count("pg_replication_slots WHERE wal_status = 'lost'").await? == 0 {
        server.execute("SELECT txid_current(), pg_switch_wal()").await?;
        server.execute("CHECKPOINT").await?;
    }

    let flag = route.stops_at_a_gap().await?;
    fails_without_an_outboxes_advice(&route).await?;
    let outline = outline_of(&route.args(&flag).drain().await?)?;
    assert_eq!(outline, "truncate orders 0, snapshot orders 1, snapshot orders 2");
    Ok(())
}

async fn a_rejected_record_is_parked_until_it_is_retried(kind: Kind) -> Result<()> {
    let (mut origin, hook) = (Origin::new(kind).await?, Webhook::new().await?);
    let route = origin.to(&hook.url())?;
    // First from the snapshot, and then from the WAL.
    for _ in 0..2 {
        stories::parks_and_retries(&mut origin, &route, &hook).await?;
    }
    Ok(())
}

#[tokio::test]
async fn dropping_a_parked_change_releases_the_later_ones_of_its_row() -> Result<()> {
    let (mut origin, hook) = (Origin::new(Kind::Capture).await?, Webhook::new().await?);
    let route = origin.to(&hook.url())?;
    route.drain().await?;
    park_one_of_three(&mut origin, &route, &hook).await?;
    let shop = origin.database().context("a capture has a database")?;
    shop.execute("UPDATE orders SET version = 1").await?;
    route.once().exits(3).await?;
    assert_eq!((route.parked().await?, hook.read()?.len()), (2, 4));

    route.command("parked drop --all").succeeds().await?;
    route.drain().await?;
    let delivered = outline_of(&hook.read()?)?;
    let counts = ["insert", "update"].map(|op| delivered.matches(op).count());
    assert_eq!((counts, route.parked().await?), ([2, 3], 0), "{delivered}");
    Ok(())
}

#[tokio::test]
async fn on_reject_stop_wins_over_a_connectors_tolerance() -> Result<()> {
    let (shop, hook) = (Shop::new().await?, Webhook::new().await?);
    let store = empty_database(Source::Sqlite).await?;
    let tolerant = connector(&shop, &[("errors.tolerance", "all")], &hook.url())?;
    let stateless = tolerant.args("--on-reject stop");
    let stops_then_delivers = async |route: Route| {
        route.drain().await?;
        hook.answer(|_| Reply::Status(422));
        add_orders(&shop, 1).await?;
        route.is_refused(&["was rejected"]).await?;
        hook.answer(|_| Reply::Status(204));
        route.drain().await
    };
    stops_then_delivers(stateless.clone()).await?;
    stops_then_delivers(stateless.flag("--state", store.url())).await?;
    assert_eq!(outline_of(&hook.read()?)?, "insert orders 1, insert orders 2");
    Ok(())
}

async fn status_follows_the_relay_and_its_sink(kind: Kind) -> Result<()> {
    let (mut origin, hook) = (Origin::new(kind).await?, Webhook::new().await?);
    let route = origin.to(&hook.url())?;
    stories::status_follows_relay_and_sink(&mut origin, &route, &hook).await
}

#[tokio::test]
async fn a_lost_slot_gets_no_advice_that_is_for_outboxes() -> Result<()> {
    for kind in [Kind::Capture, Kind::Connector] {
        let mut origin = Origin::new(kind).await?;
        let route = origin.to("stdout")?;
        route.drain().await?;
        miss_a_change(&mut origin, DROP_SLOTS).await?;
        fails_without_an_outboxes_advice(&route).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_capture_is_not_told_to_poll_for_want_of_a_logical_wal() -> Result<()> {
    let settings = &["wal_level = replica"];
    let cluster = Postgres::with(PostgresOptions { settings, tls: None }).await?;
    let origin = Origin::Capture(Shop::on(&cluster).await?);
    for command in ["check", "run --once"] {
        let output = output(&origin.to("stdout")?.command(command).exits(1).await?);
        assert!(output.contains("wal_level") && !output.contains("--mode poll"), "{output}");
    }
    Ok(())
}

#[tokio::test]
async fn the_delay_metric_counts_a_captures_records() -> Result<()> {
    let mut origin = Origin::new(Kind::Capture).await?;
    let route = origin.to("stdout")?;
    route.drain().await?;
    let relay = route.command("run --listen 127.0.0.1:0").start().await?;
    relay.wait_for_log("listening on ").await?;
    let log = relay.log();
    let address = log.split("listening on ").nth(1).and_then(|rest| rest.split(' ').next());
    let url = format!("{}metrics", address.context("no address")?);
    let client = reqwest::Client::builder().no_proxy().build()?;

    origin.write(3).await?;
    for metric in ["postroom_events_delivered_total", "postroom_delivery_seconds_count"] {
        let series = format!("{metric}{{route=\"capture\"}} ");
        let is_three = async || {
            let text = client.get(&url).send().await?.text().await?;
            let value = text.lines().find_map(|line| line.strip_prefix(&series));
            Ok(matches!(value, Some("3" | "3.0")))
        };
        relay.wait_until(&format!("{metric} is 3"), is_three).await?;
    }
    origin.check(&relay.terminate().await?.records()?).await
}

#[tokio::test]
async fn a_role_that_only_reads_keeps_a_connectors_state_in_kafka() -> Result<()> {
    let (shop, kafka) = (read_only_shop().await?, Kafka::shared().await?);
    kafka.create_topic(&topic_of(&shop), 1).await?;
    let route = connector(&shop, &[], &kafka.url())?;
    let objects = shop.database.count("pg_class").await?;
    for _ in 0..2 {
        add_orders(&shop, 1).await?;
        route.drain().await?;
    }
    let delivered = async || outline_of(&kafka.read(&topic_of(&shop)).await?);
    assert_eq!(delivered().await?, "snapshot orders 1, insert orders 2");
    assert_ne!(kafka.read(&format!("postroom.state.{}", shop.database.name())).await?, []);

    for harm in [ADVANCE_SLOTS, DROP_SLOTS] {
        add_orders(&shop, 1).await?;
        harm_slots(&shop.database, harm).await?;
        route.clone().args(&route.stops_at_a_gap().await?).drain().await?;
    }
    shop.check_fold(&["orders"], &seen(&kafka.read(&topic_of(&shop)).await?)?).await?;
    assert_eq!(shop.database.count("pg_class").await?, objects);
    Ok(())
}

#[tokio::test]
async fn a_connector_creates_no_table_in_the_source_unless_it_is_told_to() -> Result<()> {
    for is_told in [false, true] {
        let shop = Shop::new().await?;
        let route = connector(&shop, &[], "stdout")?;
        let route = if is_told { route.flag("--state", &shop.url) } else { route };
        add_orders(&shop, 1).await?;
        let records = [route.drain().await?, route.drain().await?].concat();
        assert_eq!(outline_of(&records)?, "snapshot orders 1");
        assert_eq!(state_tables(&shop.database).await?.is_empty(), !is_told);
    }
    Ok(())
}

/// It can't tell a first start from a slot that was dropped.
async fn a_role_with_nowhere_to_keep_state_must_say_where_to_start(kind: Kind) -> Result<()> {
    let origin = if kind == Kind::Capture { Origin::Capture } else { Origin::Connector };
    let mut origin = origin(read_only_shop().await?);
    let route = origin.to("stdout")?;
    origin.write(1).await?;
    route.is_refused(&["--start all", "--start now"]).await?;
    assert_eq!(outline_of(&route.clone().args("--start all").drain().await?)?, "snapshot orders 1");
    origin.write(1).await?;
    assert_eq!(outline_of(&route.drain().await?)?, "insert orders 2");

    miss_a_change(&mut origin, DROP_SLOTS).await?;
    route.is_refused(&["--start all", "--start now"]).await?;
    assert_eq!(route.clone().args("--start now").drain().await?, []);
    origin.write(1).await?;
    assert_eq!(outline_of(&route.drain().await?)?, "insert orders 4");
    Ok(())
}

#[tokio::test]
async fn a_publication_that_was_made_anew_is_a_gap() -> Result<()> {
    let mut origin = Origin::new(Kind::Capture).await?;
    let route = origin.to("stdout")?;
    route.drain().await?;
    let database = origin.database().context("a capture has a database")?.clone();
    database.execute("DROP PUBLICATION postroom_capture").await?;
    origin.write(1).await?;
    database.execute("CREATE PUBLICATION postroom_capture FOR TABLE orders").await?;
    let accepting = route.clone().args(&route.stops_at_a_gap().await?);
    assert_eq!(outline_of(&accepting.drain().await?)?, "truncate orders 0, snapshot orders 1");
    Ok(())
}

#[tokio::test]
async fn a_record_in_a_kafka_topic_moves_to_the_database_that_is_named() -> Result<()> {
    let (mut origin, store) =
        (Origin::new(Kind::Connector).await?, empty_database(Source::Sqlite).await?);
    let kafka = origin.kafka().await?;
    let route = origin.to(&kafka.url())?;
    for route in [route.clone(), route.clone().flag("--state", store.url())] {
        origin.write(2).await?;
        route.drain().await?;
    }
    assert_eq!(store.count("postroom_routes").await?, 1);
    route.is_refused(&["--accept-risk lost-state"]).await?;
    origin.check(&kafka.read(&origin.topic()).await?).await
}
