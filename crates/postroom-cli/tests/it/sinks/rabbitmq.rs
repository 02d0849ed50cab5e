//! What is particular to RabbitMQ.

use anyhow::Result;
use postroom_engine::cli::Severity::{Failure, Warning};
use serde_json::json;
use testkit::{RabbitMq, Row, USER, insert_sql};

use super::{
    check, commit_with_headers, drain, drain_over_tls, is_turned_away, ledger_of, run,
    wait_for_holdup, waiting_events, with_wrong_password,
};
use crate::fixture::{Outbox, Source};

async fn with_queue(outbox: &Outbox) -> Result<&'static RabbitMq> {
    let server = RabbitMq::shared().await?;
    server.create_queue(&outbox.topic()).await.map(|()| server)
}

#[tokio::test]
async fn a_message_is_persistent_and_its_headers_route_it_nowhere_else() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let (server, row) = (with_queue(&outbox).await?, outbox.row("1"));
    let headers = json!({"CC": "other", "BCC": "other", "content-type": "text/csv"});
    commit_with_headers(&mut outbox, row.clone(), headers).await?;
    drain(&outbox, &server.url(), &[]).await?;

    let [message] = &server.take_messages(&outbox.topic()).await?[..] else {
        panic!("expected one")
    };
    let properties = &message.properties;
    assert_eq!(*properties.delivery_mode(), Some(2));
    let texts = [properties.message_id(), properties.kind(), properties.content_type()];
    let texts = texts.map(|text| text.as_ref().map(|text| text.as_str()));
    assert_eq!(texts, [&row.id, "order.paid", "text/csv"].map(Some));
    assert!(properties.headers().as_ref().is_some_and(|headers| headers.contains_key("%43%43")));
    Ok(())
}

/// The two kinds alternate, so that a return which was put down to its neighbour would show.
#[tokio::test]
async fn an_unroutable_event_is_not_sent_until_a_queue_is_bound() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let (server, topic) = (with_queue(&outbox).await?, outbox.topic());
    let unbound = format!("{}-unbound", outbox.database.name());
    let pairs: Vec<_> = (0..100)
        .map(|n| [outbox.row(&n.to_string()), Row::new(&unbound, &n.to_string())])
        .collect();
    outbox.commit(pairs.as_flattened()).await?;

    let relay = run(&outbox, &server.url(), &[]).spawn()?;
    relay.wait_for_log("no queue is bound").await?;
    let marked = format!("outbox WHERE aggregate_type = '{unbound}' AND published_at IS NOT NULL");
    let rejected = outbox.database.count("postroom_parked WHERE reason IS NOT NULL").await?;
    assert_eq!((outbox.database.count(&marked).await?, rejected), (0, 0));

    let unbound = format!("{topic}-unbound");
    server.create_queue(&unbound).await?;
    outbox.finish(relay).await?;
    outbox
        .ledger
        .check_exactly_once(&[server.take(&topic).await?, server.take(&unbound).await?].concat())
}

#[tokio::test]
async fn a_full_queue_delays_events_and_keeps_their_order() -> Result<()> {
    let (mut outbox, server) = (Outbox::new(Source::Poll).await?, RabbitMq::shared().await?);
    server.create_short_queue(&outbox.topic(), 5).await?;
    outbox.write(40).await?;
    let relay = run(&outbox, &server.url(), &[]).spawn()?;
    wait_for_holdup(&outbox, &relay, "did not take a record", 40).await?;

    let mut records = Vec::new();
    let has_all = async || {
        records.extend(server.take(&outbox.topic()).await?);
        Ok(records.len() >= 40)
    };
    relay.wait_until("the consumer has every event", has_all).await?;
    outbox.finish(relay).await?;
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn events_wait_out_an_alarm_on_the_same_connection() -> Result<()> {
    let (mut outbox, server) = (waiting_events().await?, RabbitMq::private().await?);
    server.create_queue(&outbox.topic()).await?;
    server.rabbitmqctl(&["set_vm_memory_high_watermark", "0"]).await?;
    let relay = run(&outbox, &server.url(), &["timeout=3s"]).spawn()?;
    wait_for_holdup(&outbox, &relay, "blocked its publishers", 10).await?;
    server.rabbitmqctl(&["set_vm_memory_high_watermark", "0.9"]).await?;
    outbox.write(10).await?;
    outbox.finish(relay).await?;
    outbox.ledger.check_exactly_once(&server.take(&outbox.topic()).await?)
}

#[tokio::test]
async fn what_amqp_has_no_room_for_is_parked() -> Result<()> {
    let mut outbox = waiting_events().await?;
    let (server, sendable) = (with_queue(&outbox).await?, outbox.ledger.clone());
    outbox.commit(&[Row::new(&"a".repeat(255), "1")]).await?;
    for (key, headers) in
        [("2", json!({"a".repeat(256): ""})), ("3", json!({"a": "a".repeat(200_000)}))]
    {
        let row = outbox.row(key);
        commit_with_headers(&mut outbox, row, headers).await?;
    }
    run(&outbox, &server.url(), &[]).arg("--once").exits(3).await?;
    assert_eq!(outbox.parked().await?, 3);
    sendable.check_exactly_once(&server.take(&outbox.topic()).await?)
}

#[tokio::test]
async fn a_wrong_password_host_or_exchange_parks_nothing() -> Result<()> {
    let outbox = waiting_events().await?;
    let server = with_queue(&outbox).await?;
    let url = server.url();
    is_turned_away(&outbox, &with_wrong_password(&url), &[], "ACCESS_REFUSED").await?;
    // Each of these is another destination.
    is_turned_away(&waiting_events().await?, &format!("{url}/absent"), &[], "vhost absent").await?;
    is_turned_away(&waiting_events().await?, &url, &["exchange=absent"], "no exchange 'absent'")
        .await?;
    drain(&outbox, &url, &[]).await?;
    outbox.ledger.check_exactly_once(&server.take(&outbox.topic()).await?)
}

#[tokio::test]
async fn a_forbidden_routing_key_holds_up_no_other() -> Result<()> {
    let outbox = Outbox::new(Source::Poll).await?;
    let (server, rows) = (with_queue(&outbox).await?, outbox.rows(20));
    outbox
        .database
        .execute(&insert_sql("outbox", &[&[Row::new("forbidden", "1")], &rows[..]].concat()))
        .await?;
    let relay = run(&outbox, &server.url().replace(USER, "limited"), &[]).spawn()?;
    wait_for_holdup(&outbox, &relay, "access to topic", 21).await?;

    let (ledger, mut records) = (ledger_of(&rows), Vec::new());
    let has_all = async || {
        records.extend(server.take(&outbox.topic()).await?);
        Ok(ledger.compare(&records).lost.is_empty())
    };
    relay.wait_until("the others arrive", has_all).await?;
    relay.terminate().await?;
    ledger.check(&records).map(drop)
}

#[tokio::test]
async fn the_nameless_exchange_leads_to_the_queue_of_the_topics_name() -> Result<()> {
    let outbox = waiting_events().await?;
    let server = with_queue(&outbox).await?;
    let unseen = (Warning, "whether a queue discards its oldest");
    check(&server.url(), &["exchange="], &outbox.topic()).await?.are(&[unseen])?;
    let findings = check(&server.url(), &[], &"a".repeat(256)).await?;
    findings.are(&[(Failure, "illegal routing key"), unseen])?;
    drain(&outbox, &server.url(), &["exchange="]).await?;
    outbox.ledger.check_exactly_once(&server.take(&outbox.topic()).await?)
}

#[tokio::test]
async fn both_ends_of_tls_are_verified() -> Result<()> {
    let outbox = waiting_events().await?;
    let server = with_queue(&outbox).await?;
    drain_over_tls(&outbox, &server.secure_url(), &server.tls).await?;
    outbox.ledger.check_exactly_once(&server.take(&outbox.topic()).await?)
}

#[tokio::test]
async fn check_names_the_queues_that_discard_events() -> Result<()> {
    let (server, api) = RabbitMq::with_management().await?;
    server.create_queue("a_plain").await?;
    server.create_short_queue("b_refusing", 5).await?;
    server.create_queue_with("c_short", "x-max-length", 5).await?;
    server.create_queue_with("d_hasty", "x-message-ttl", 1000).await?;
    server.create_queue("e_ruled").await?;
    server.rabbitmqctl(&["set_policy", "small", "^e_", r#"{"max-length-bytes": 1000}"#]).await?;

    let (url, option) = (server.url(), format!("management={api}"));
    let expected = [
        (Warning, "c_short discards its oldest"),
        (Warning, "d_hasty lets events expire"),
        (Warning, "e_ruled discards its oldest"),
    ];
    // The API learns of a policy with its next statistics.
    let are_named = async || Ok(check(&url, &[&option], "any").await?.are(&expected).is_ok());
    testkit::wait_until("check names the three queues", are_named).await?;
    check(&url, &[&option, "exchange="], "c_short").await?.are(&expected[..1])?;
    check(&url, &[&option, "exchange=amq.direct"], "any").await?.are(&[])?;
    check(&url, &[&format!("{option}/absent")], "any").await?.are(&[(Failure, "management API")])
}
