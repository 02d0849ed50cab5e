//! What is particular to NATS JetStream.

use anyhow::Result;
use async_nats::jetstream::stream::{DiscardPolicy, RetentionPolicy, StorageType};
use postroom_engine::cli::Severity::{Failure, Warning};
use serde_json::json;
use testkit::{Nats, PASSWORD, Row, USER, insert_sql};

use super::{
    check, commit_with_headers, drain, drain_over_tls, is_turned_away, run, wait_for_holdup,
    waiting_events, with_wrong_password,
};
use crate::fixture::{Outbox, Source};

async fn with_stream() -> Result<Nats> {
    let nats = Nats::plain().await?;
    nats.set_stream(|_| ()).await.map(|()| nats)
}

async fn message_ids(nats: &Nats) -> Result<Vec<String>> {
    let messages = nats.messages().await?;
    let ids = messages.iter().filter_map(|message| message.headers.as_ref()?.get("Nats-Msg-Id"));
    Ok(ids.map(ToString::to_string).collect())
}

#[tokio::test]
async fn the_stream_drops_a_repeat_by_the_events_id() -> Result<()> {
    let (mut outbox, nats) = (Outbox::new(Source::Poll).await?, with_stream().await?);
    let rows = [outbox.row("1"), outbox.row("1")];
    outbox.commit(&rows).await?;
    for _ in 0..2 {
        outbox.database.execute("UPDATE outbox SET published_at = NULL").await?;
        drain(&outbox, &nats.url(), &[]).await?;
        assert_eq!(outbox.unsent().await?, 0);
    }
    assert_eq!(message_ids(&nats).await?, rows.map(|row| row.id));
    Ok(())
}

#[tokio::test]
async fn another_event_under_an_old_id_is_no_repeat() -> Result<()> {
    let (mut outbox, nats) = (Outbox::new(Source::Sqlite).await?, with_stream().await?);
    let row = outbox.row("1");
    outbox.commit(std::slice::from_ref(&row)).await?;
    for dish in ["dal", "rice", "dal", "rice", "naan"] {
        let sql = format!("UPDATE outbox SET published_at = NULL, payload = '{dish}'");
        outbox.database.execute(&sql).await?;
        drain(&outbox, &nats.url(), &[]).await?;
    }
    let dishes: Vec<_> = nats.read().await?.into_iter().filter_map(|record| record.value).collect();
    assert_eq!(dishes, ["dal", "rice", "naan"].map(str::as_bytes));
    let ids = message_ids(&nats).await?;
    assert!(ids[0] == row.id && ids[1].starts_with(&format!("{}#", row.id)), "{ids:?}");
    Ok(())
}

#[tokio::test]
async fn an_event_is_sent_again_if_the_stream_no_longer_shows_its_ids_message() -> Result<()> {
    let (mut outbox, nats) = (Outbox::new(Source::Sqlite).await?, Nats::plain().await?);
    nats.set_stream(|stream| stream.max_messages = 1).await?;
    outbox.commit(&[outbox.row("1"), outbox.row("1")]).await?;
    drain(&outbox, &nats.url(), &[]).await?;
    let reuse = "UPDATE outbox SET published_at = NULL, payload = 'rice' WHERE seq = 1";
    outbox.database.execute(reuse).await?;
    drain(&outbox, &nats.url(), &[]).await?;
    assert_eq!(nats.read().await?[0].value, Some("rice".into()));
    check(&nats.url(), &[], "outbox.event.a").await?.are(&[(Warning, "discards its oldest")])
}

#[tokio::test]
async fn the_same_number_from_two_outboxes_is_no_repeat() -> Result<()> {
    let (nats, mut expected) = (with_stream().await?, Vec::new());
    let columns = "id serial PRIMARY KEY, aggregate_type text, aggregate_id text, event_type text, \
                   payload text, published_at timestamptz";
    for _ in 0..2 {
        let outbox = Outbox::existing(Source::Poll, columns).await?;
        outbox
            .database
            .execute("INSERT INTO outbox VALUES (17, 'order', '1', 'paid', '{}')")
            .await?;
        drain(&outbox, &nats.url(), &[]).await?;
        expected.push(format!("{}.public.outbox:17", outbox.database.name()));
    }
    assert_eq!(message_ids(&nats).await?, expected);
    Ok(())
}

#[tokio::test]
async fn a_rows_headers_give_the_server_no_orders() -> Result<()> {
    let (mut outbox, nats) = (waiting_events().await?, with_stream().await?);
    nats.set_stream(|stream| stream.allow_rollup = true).await?;
    let orders = json!({
        "Nats-Msg-Id": "same", "Nats-Rollup": "all", "nats-expected-stream": "other",
        "note": "Nats-Expected-Last-Sequence: 99",
    });
    for _ in 0..2 {
        let row = outbox.row("order1");
        commit_with_headers(&mut outbox, row, orders.clone()).await?;
    }
    drain(&outbox, &nats.url(), &[]).await?;
    let records = nats.read().await?;
    assert_eq!(records.last().and_then(|record| record.header("Nats-Rollup")), Some("all"));
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn an_event_whose_subject_would_mean_something_else_is_parked() -> Result<()> {
    let (outbox, nats) = (waiting_events().await?, with_stream().await?);
    let illegal = ["a b", "a\r\nPING", "*", "a.>", "a..b"].map(|text| Row::new(text, "1"));
    outbox.database.execute(&insert_sql("outbox", &illegal)).await?;
    run(&outbox, &nats.url(), &[]).arg("--once").exits(3).await?;
    let parked = "postroom_parked WHERE reason LIKE '%illegal NATS subject%'";
    assert_eq!(outbox.database.count(parked).await?, illegal.len());
    outbox.ledger.check_exactly_once(&nats.read().await?)
}

#[tokio::test]
async fn events_wait_for_a_stream_and_for_room_in_it() -> Result<()> {
    let (outbox, nats) = (waiting_events().await?, Nats::plain().await?);
    is_turned_away(&outbox, &nats.url(), &[], "no NATS stream takes subject").await?;

    nats.set_stream(|stream| (stream.max_messages, stream.discard) = (4, DiscardPolicy::New))
        .await?;
    let relay = run(&outbox, &nats.url(), &[]).spawn()?;
    relay.wait_for_log("maximum messages").await?;
    assert!(outbox.sent().await? <= 4);
    nats.set_stream(|_| ()).await?;
    outbox.finish(relay).await?;
    outbox.ledger.check_exactly_once(&nats.read().await?)
}

#[tokio::test]
async fn an_event_over_its_streams_limit_is_parked() -> Result<()> {
    let (outbox, nats) = (waiting_events().await?, Nats::plain().await?);
    nats.set_stream(|stream| stream.max_message_size = 2000).await?;
    outbox.database.execute(&insert_sql("outbox", &[outbox.row("large").with_size(3000)])).await?;
    run(&outbox, &nats.url(), &[]).arg("--once").exits(3).await?;
    assert!(
        outbox.database.value("SELECT reason FROM postroom_parked").await?.contains("too large")
    );
    outbox.ledger.check_exactly_once(&nats.read().await?)
}

#[tokio::test]
async fn bad_credentials_and_a_forbidden_subject_park_nothing() -> Result<()> {
    let (mut outbox, nats) = (waiting_events().await?, with_stream().await?);
    is_turned_away(&outbox, &with_wrong_password(&nats.url()), &[], "authorization").await?;
    drain(&outbox, &nats.url(), &[]).await?;

    outbox.database.execute(&insert_sql("outbox", &[Row::new("forbidden", "1")])).await?;
    let relay = run(&outbox, &nats.url().replace(USER, "limited"), &[]).spawn()?;
    wait_for_holdup(&outbox, &relay, "Permissions Violation", 1).await?;
    outbox.write(10).await?;
    relay.wait_until("other subjects flow", async || Ok(nats.read().await?.len() == 20)).await?;
    relay.terminate().await?;
    outbox.ledger.check_exactly_once(&nats.read().await?)
}

#[tokio::test]
async fn a_token_or_an_nkey_logs_in() -> Result<()> {
    let user = nkeys::KeyPair::new_user();
    for (authorization, credentials, option) in [
        (format!("token: {PASSWORD:?}"), format!("{PASSWORD}@"), None),
        (format!("users: [{{ nkey: {} }}]", user.public_key()), String::new(), Some(user.seed()?)),
    ] {
        let (outbox, mut nats) = (waiting_events().await?, with_stream().await?);
        let option = option.map(|seed| format!("nkey={seed}"));
        let url = format!("nats://{credentials}127.0.0.1:{}", nats.port());
        nats.restart_with_authorization(Some(&authorization)).await?;
        drain(&outbox, &url, option.as_deref().as_slice()).await?;
        nats.restart_with_authorization(None).await?;
        outbox.ledger.check_exactly_once(&nats.read().await?)?;
    }
    Ok(())
}

#[tokio::test]
async fn both_ends_of_tls_are_verified() -> Result<()> {
    let (outbox, nats) = (waiting_events().await?, Nats::secure().await?);
    nats.set_stream(|_| ()).await?;
    drain_over_tls(&outbox, &nats.url(), &nats.tls).await?;
    outbox.ledger.check_exactly_once(&nats.read().await?)
}

#[tokio::test]
async fn a_check_judges_the_subject_and_its_stream() -> Result<()> {
    let (sound, weak) = (with_stream().await?, Nats::plain().await?);
    check(&sound.url(), &[], "outbox.event.a").await?.are(&[])?;
    check(&sound.url(), &[], "outbox.event.*").await?.are(&[(Failure, "illegal")])?;

    weak.set_stream(|stream| {
        (stream.storage, stream.retention) = (StorageType::Memory, RetentionPolicy::Interest);
        stream.max_message_size = 1000;
    })
    .await?;
    let findings = check(&weak.url(), &[], "outbox.event.a").await?;
    findings.are(&[(Warning, "in memory"), (Warning, "consumers"), (Warning, "max_msg_size")])
}
