//! A route keeps to its destination, and knows it under another spelling.

use anyhow::Result;
use testkit::{Kafka, Nats, Proxy};

use super::origin::{Kind, Origin, route_of};
use crate::consuming::Kitchen;
use crate::fixture::{Outbox, Source};

with_kinds!(a_look_at_stdout_takes_nothing_from_an_inbox:
    capture Capture, connector Router, consumer Consumer);
with_kinds!(take_over_moves_a_route_for_good:
    capture Capture, connector Router, consumer Consumer);
with_kinds!(a_route_that_delivered_nothing_may_go_elsewhere: poll Poll, tail Tail, capture Capture);
with_kinds!(a_further_bootstrap_broker_is_no_new_destination:
    poll Poll, tail Tail, capture Capture, connector Connector);
with_kinds!(another_address_of_the_cluster_is_no_new_destination:
    poll Poll, capture Capture, connector Connector);

async fn a_look_at_stdout_takes_nothing_from_an_inbox(kind: Kind) -> Result<()> {
    let (mut origin, kitchen) = (Origin::new(kind).await?, Kitchen::new(Source::Poll).await?);
    let route = origin.to(kitchen.database.url())?;
    origin.write(3).await?;
    route.drain().await?;

    origin.write(3).await?;
    origin.to("stdout")?.is_refused(&[kitchen.database.name(), "--take-over"]).await?;
    route.drain().await?;
    origin.check(&kitchen.stored().await?).await
}

/// At stdout a connector or a consumer has no state tables, so only the source can remember.
async fn take_over_moves_a_route_for_good(kind: Kind) -> Result<()> {
    let (mut origin, kitchen) = (Origin::new(kind).await?, Kitchen::new(Source::Sqlite).await?);
    let (old, new) = (origin.to("stdout")?, origin.to(kitchen.database.url())?);
    origin.write(3).await?;
    let mut records = old.drain().await?;

    origin.write(3).await?;
    new.is_refused(&["stdout", "--take-over"]).await?;
    new.once().arg("--take-over").succeeds().await?;
    origin.write(3).await?;
    old.is_refused(&[kitchen.database.name(), "--take-over"]).await?;
    new.drain().await?;
    records.extend(kitchen.stored().await?);
    origin.check(&records).await
}

async fn a_route_that_delivered_nothing_may_go_elsewhere(kind: Kind) -> Result<()> {
    let (mut origin, kitchen) = (Origin::new(kind).await?, Kitchen::new(Source::Sqlite).await?);
    origin.to("stdout")?.drain().await?;
    origin.write(3).await?;
    origin.to(kitchen.database.url())?.drain().await?;
    origin.check(&kitchen.stored().await?).await
}

/// Delivers through each list of brokers in turn. `A` and `B` are two addresses of one broker.
async fn delivers_through(kind: Kind, lists: &[&str]) -> Result<()> {
    let mut origin = Origin::new(kind).await?;
    let kafka = origin.kafka().await?;
    let proxy = Proxy::start(kafka.port()).await?;
    let [a, b] = [kafka.port(), proxy.port()].map(|port| format!("127.0.0.1:{port}"));
    for list in lists {
        origin.write(2).await?;
        origin.to(&format!("kafka://{}", list.replace('A', &a).replace('B', &b)))?.drain().await?;
    }
    origin.check(&kafka.read(&origin.topic()).await?).await
}

async fn a_further_bootstrap_broker_is_no_new_destination(kind: Kind) -> Result<()> {
    delivers_through(kind, &["A", "A,B", "B,A", "A"]).await
}

async fn another_address_of_the_cluster_is_no_new_destination(kind: Kind) -> Result<()> {
    delivers_through(kind, &["A", "B"]).await
}

#[tokio::test]
async fn another_cluster_is_another_destination() -> Result<()> {
    let other = Kafka::private().await?;
    for kind in [Kind::Poll, Kind::Capture, Kind::Connector] {
        let mut origin = Origin::new(kind).await?;
        let kafka = origin.kafka().await?;
        origin.write(2).await?;
        origin.to(&kafka.url())?.drain().await?;

        origin.write(2).await?;
        let moved = origin.to(&other.url())?.args("--create-topics 1");
        moved.is_refused(&[&kafka.url(), "--take-over"]).await?;
        assert_eq!(other.topics().await?, [""; 0]);
        origin.to(&kafka.url())?.drain().await?;
        origin.check(&kafka.read(&origin.topic()).await?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn ids_that_sqlite_reuses_are_refused_wherever_repeats_are_dropped() -> Result<()> {
    let (plain, secure) = (Nats::plain().await?, Nats::secure().await?);
    plain.set_stream(|_| ()).await?;
    secure.set_stream(|_| ()).await?;
    let kitchen = Kitchen::new(Source::Sqlite).await?;
    let columns = "id integer PRIMARY KEY, aggregate_type text, payload text";
    let outbox = Outbox::existing(Source::Sqlite, columns).await?;
    outbox.database.execute("INSERT INTO outbox VALUES (NULL, 'order', '{}')").await?;

    let [certificate, key] = secure.tls.identity();
    let over_tls = route_of(&outbox, &secure.url().replace("nats://", "tls://"))
        .flag("--to-option", secure.tls.trust())
        .flag("--to-option", certificate)
        .flag("--to-option", key);
    let to_inbox = route_of(&outbox, kitchen.database.url());
    for route in [route_of(&outbox, &plain.url()), to_inbox, over_tls] {
        route.args("--on-sent delete").is_refused(&["AUTOINCREMENT"]).await?;
    }
    assert_eq!(outbox.row_count().await?, 1);
    Ok(())
}
