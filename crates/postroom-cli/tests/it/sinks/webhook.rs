//! What is particular to webhooks.

use std::collections::HashSet;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use postroom_engine::cli::Severity::Warning;
use serde_json::json;
use sha2::Sha256;
use testkit::{PASSWORD, Reply, Webhook};

use super::{
    check, commit_with_headers, drain, drain_over_tls, ledger_of, run, wait_for_holdup,
    waiting_events,
};
use crate::fixture::{Outbox, Source};

async fn outbox_and_webhook() -> Result<(Outbox, Webhook)> {
    Ok((Outbox::new(Source::Poll).await?, Webhook::new().await?))
}

#[tokio::test]
async fn a_request_is_signed_and_a_row_cannot_change_its_headers() -> Result<()> {
    let (mut outbox, webhook) = outbox_and_webhook().await?;
    let row = outbox.row("1");
    let headers = json!({
        "webhook-id": "forged", "Authorization": "forged", "Host": "forged", "Content-Length": "1",
        "traceparent": "00-1-2-01",
    });
    commit_with_headers(&mut outbox, row.clone(), headers).await?;
    let keys = [[1; 32], [2; 32]];
    let secrets = keys.map(|key| format!("whsec_{}", BASE64_STANDARD.encode(key))).join(",");
    let options = [format!("secret={secrets}"), format!("header.Authorization=Bearer {PASSWORD}")];
    drain(&outbox, &format!("{}?a=b", webhook.url()), &[&options[0], &options[1]]).await?;

    let [request] = &webhook.requests()[..] else { panic!("expected one request") };
    assert_eq!((request.method.as_str(), &*request.target), ("POST", "/events?a=b"));
    assert_eq!(request.body, row.payload.as_bytes());
    let timestamp = request.header("webhook-timestamp");
    let arrived = request.arrived.duration_since(UNIX_EPOCH)?.as_secs();
    assert!(arrived.abs_diff(timestamp.parse()?) < 300, "outside a receiver's usual tolerance");
    let signatures = keys.map(|key| {
        let mac = Hmac::<Sha256>::new_from_slice(&key).expect("any length is fine");
        let mac = mac.chain_update(format!("{}.{timestamp}.{}", row.id, row.payload));
        format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
    });
    for (name, value) in [
        ("webhook-id", &*row.id),
        ("idempotency-key", &row.id),
        ("webhook-signature", &signatures.join(" ")),
        ("authorization", &format!("Bearer {PASSWORD}")),
        ("host", &format!("127.0.0.1:{}", webhook.port())),
        ("content-type", "application/json"),
        ("traceparent", "00-1-2-01"),
        ("event-authorization", "forged"),
    ] {
        assert_eq!(request.headers.get_all(name).iter().collect::<Vec<_>>(), [value], "{name}");
    }
    Ok(())
}

/// Each key is the status that its event is answered with at first.
#[tokio::test]
async fn only_four_statuses_reject_an_event_and_no_redirect_is_followed() -> Result<()> {
    let (mut outbox, webhook) = outbox_and_webhook().await?;
    let rows =
        |statuses: &[u16]| Vec::from_iter(statuses.iter().map(|s| outbox.row(&s.to_string())));
    let (taken, rejected) = (rows(&[200, 202, 299]), rows(&[400, 413, 415, 422, 431]));
    let retried = rows(&[301, 302, 303, 307, 308, 401, 403, 404, 408, 409, 410, 429, 500, 503]);
    outbox.commit(&[&taken[..], &rejected, &retried].concat()).await?;
    let mut answered = HashSet::new();
    webhook.answer(move |request| {
        let status = request.header("postroom-key").parse().unwrap_or(200);
        match (status, answered.insert(status)) {
            (200..=299 | 400 | 413 | 415 | 422 | 431, _) => Reply::Status(status),
            (_, true) => Reply::WithHeader(status, "location", "/elsewhere".to_owned()),
            (_, false) => Reply::Status(200),
        }
    });
    run(&outbox, &webhook.url(), &[]).arg("--once").exits(3).await?;

    let reasons =
        outbox.database.column("SELECT reason FROM postroom_parked ORDER BY reason").await?;
    assert_eq!(reasons.len(), rejected.len());
    for (reason, row) in reasons.iter().zip(&rejected) {
        assert!(reason.contains(&row.key) && reason.contains("the receiver's words"), "{reason}");
    }
    assert!(webhook.requests().iter().all(|request| request.target == "/events"));
    ledger_of(taken.iter().chain(&retried)).check_exactly_once(&webhook.read()?)
}

#[tokio::test]
async fn nothing_is_sent_before_retry_after_has_passed() -> Result<()> {
    let (mut outbox, webhook) = outbox_and_webhook().await?;
    outbox.write(3).await?;
    let mut refusal = Some(Reply::WithHeader(429, "retry-after", "2".to_owned()));
    webhook.answer(move |_| refusal.take().unwrap_or(Reply::Status(200)));
    drain(&outbox, &webhook.url(), &["concurrency=1"]).await?;
    let requests = webhook.requests();
    assert!(requests[1].arrived.duration_since(requests[0].arrived)? >= Duration::from_secs(2));
    outbox.ledger.check_exactly_once(&webhook.read()?)
}

#[tokio::test]
async fn keys_stay_in_order_when_requests_fail_at_random() -> Result<()> {
    let (mut outbox, webhook) = outbox_and_webhook().await?;
    let mut random = fastrand::Rng::with_seed(7);
    webhook.answer(move |_| Reply::Status(if random.u8(..5) == 0 { 500 } else { 200 }));
    outbox.write(300).await?;
    drain(&outbox, &webhook.url(), &[]).await?;
    outbox.ledger.check_exactly_once(&webhook.read()?)
}

#[tokio::test]
async fn keys_that_hang_or_always_fail_hold_up_no_other() -> Result<()> {
    let (mut outbox, webhook) = outbox_and_webhook().await?;
    webhook.answer(|request| match request.header("postroom-key") {
        "hangs" => Reply::Never,
        key if key.starts_with("fails") => Reply::Status(500),
        _ => Reply::Status(200),
    });
    let failing = Vec::from_iter((0..100).map(|n| outbox.row(&format!("fails{n}"))));
    let (hanging, others) = ([outbox.row("hangs"), outbox.row("hangs")], outbox.rows(20));
    outbox.commit(&[&hanging[..], &failing, &others].concat()).await?;
    let relay = run(&outbox, &webhook.url(), &["timeout=1h"]).spawn()?;
    relay
        .wait_until("the others arrive", async || Ok(webhook.read()?.len() >= others.len()))
        .await?;
    relay.kill().await?;
    let requests = webhook.requests();
    assert_eq!(
        requests.iter().filter(|request| request.header("postroom-key") == "hangs").count(),
        1
    );
    ledger_of(&others).check_exactly_once(&webhook.read()?)
}

#[tokio::test]
async fn bad_credentials_park_nothing_and_no_part_of_the_url_is_shown() -> Result<()> {
    let (outbox, webhook) = (waiting_events().await?, Webhook::new().await?);
    let url = |user| {
        format!("http://{user}:{PASSWORD}@127.0.0.1:{}/{PASSWORD}?{PASSWORD}", webhook.port())
    };
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("right:{PASSWORD}")));
    webhook.answer(move |request| {
        Reply::Status(if request.header("authorization") == basic { 200 } else { 401 })
    });
    let relay = run(&outbox, &url("wrong"), &[]).spawn()?;
    wait_for_holdup(&outbox, &relay, "401 Unauthorized", 10).await?;
    relay.terminate().await?;

    webhook.crash();
    let relay = run(&outbox, &url("right"), &[]).spawn()?;
    wait_for_holdup(&outbox, &relay, "cannot reach", 10).await?;
    webhook.start();
    outbox.finish(relay).await?;
    outbox.ledger.check_exactly_once(&webhook.read()?)
}

#[tokio::test]
async fn both_ends_of_tls_are_verified() -> Result<()> {
    let (outbox, webhook) = (waiting_events().await?, Webhook::new().await?);
    drain_over_tls(&outbox, &webhook.secure_url(), &webhook.tls).await?;
    outbox.ledger.check_exactly_once(&webhook.read()?)
}

#[tokio::test]
async fn a_check_posts_nothing_and_warns_of_a_redirect() -> Result<()> {
    let webhook = Webhook::new().await?;
    webhook.answer(|_| Reply::Status(405));
    check(&webhook.url(), &[], "a").await?.are(&[])?;
    webhook.answer(|_| Reply::WithHeader(308, "location", "/elsewhere".to_owned()));
    check(&webhook.url(), &[], "a").await?.are(&[(Warning, "308")])?;
    assert!(webhook.requests().iter().map(|request| request.method.as_str()).eq(["HEAD"; 2]));
    Ok(())
}
