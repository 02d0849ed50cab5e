//! What is particular to Redis Streams.

use anyhow::Result;
use postroom_engine::cli::Severity::{Failure, Warning};
use testkit::{PASSWORD, Redis, Row, USER};

use super::{
    check, drain, drain_over_tls, is_turned_away, run, wait_for_holdup, waiting_events,
    with_wrong_password,
};
use crate::fixture::{Outbox, Source};

#[tokio::test]
async fn a_stream_is_trimmed_only_if_asked() -> Result<()> {
    let (mut outbox, redis) = (Outbox::new(Source::Poll).await?, Redis::new().await?);
    let length = format!("XLEN {}", outbox.topic());
    outbox.write(500).await?;
    drain(&outbox, &redis.url(), &[]).await?;
    assert_eq!(redis.run::<usize>(&length).await?, 500);

    outbox.write(10).await?;
    drain(&outbox, &redis.url(), &["maxlen=50"]).await?;
    // Redis trims whole nodes, of up to 100 entries.
    assert!((50..150).contains(&redis.run::<usize>(&length).await?));
    Ok(())
}

#[tokio::test]
async fn the_url_picks_the_database_and_any_topic_is_one_key() -> Result<()> {
    let (mut outbox, redis) = (Outbox::new(Source::Poll).await?, Redis::new().await?);
    outbox.commit(&[Row::new("a\r\nPING *", "1")]).await?;
    drain(&outbox, &format!("{}/3", redis.url()), &[]).await?;
    redis.run::<()>("SWAPDB 0 3").await?;
    assert_eq!(redis.run::<Vec<String>>("KEYS *").await?, ["outbox.event.a\r\nPING *"]);
    Ok(())
}

#[tokio::test]
async fn events_wait_for_memory_and_for_a_key_of_another_type_to_go() -> Result<()> {
    let (outbox, redis) = (waiting_events().await?, Redis::new().await?);
    let topic = outbox.topic();
    redis.run::<()>(&format!("SET {topic} taken")).await?;
    is_turned_away(&outbox, &redis.url(), &[], "stream").await?;
    redis.run::<()>(&format!("DEL {topic}")).await?;

    redis.run::<()>("CONFIG SET maxmemory 1").await?;
    let relay = run(&outbox, &redis.url(), &[]).spawn()?;
    wait_for_holdup(&outbox, &relay, "maxmemory", 10).await?;
    redis.run::<()>("CONFIG SET maxmemory 0").await?;
    outbox.finish(relay).await?;
    outbox.ledger.check_exactly_once(&redis.read(&topic).await?)
}

#[tokio::test]
async fn bad_credentials_and_a_forbidden_stream_park_nothing() -> Result<()> {
    let (mut outbox, redis) = (waiting_events().await?, Redis::new().await?);
    let url = redis.url();
    is_turned_away(&outbox, &with_wrong_password(&url), &[], "WRONGPASS").await?;
    is_turned_away(&outbox, &url.replace(&format!("{USER}:{PASSWORD}@"), ""), &[], "NOAUTH")
        .await?;

    outbox.commit(&[Row::new("allowed", "1")]).await?;
    let relay = run(&outbox, &url.replace(USER, "limited"), &[]).spawn()?;
    wait_for_holdup(&outbox, &relay, "let this user run XADD", 11).await?;
    let allowed = async || redis.read("outbox.event.allowed").await;
    relay.wait_until("the other stream flows", async || Ok(allowed().await?.len() == 1)).await?;
    redis.run::<()>("ACL SETUSER limited ~*").await?;
    outbox.finish(relay).await?;
    outbox
        .ledger
        .check_exactly_once(&[allowed().await?, redis.read(&outbox.topic()).await?].concat())
}

#[tokio::test]
async fn both_ends_of_tls_are_verified() -> Result<()> {
    let (outbox, redis) = (waiting_events().await?, Redis::new().await?);
    drain_over_tls(&outbox, &redis.secure_url(), &redis.tls).await?;
    outbox.ledger.check_exactly_once(&redis.read(&outbox.topic()).await?)
}

#[tokio::test]
async fn a_check_says_what_the_servers_settings_put_at_risk() -> Result<()> {
    let redis = Redis::new().await?;
    let url = redis.url();
    check(&url, &[], "a").await?.are(&[])?;
    assert_eq!(redis.run::<usize>("DBSIZE").await?, 0);
    let limited = check(&url.replace(USER, "limited"), &[], "a").await?;
    limited.are(&[(Warning, "may not look"), (Warning, "cannot read")])?;

    redis.run::<()>("CONFIG SET appendfsync everysec maxmemory-policy allkeys-lru").await?;
    check(&url, &[], "a").await?.are(&[(Warning, "power cut"), (Warning, "evict")])?;
    redis.run::<()>("CONFIG SET appendonly no maxmemory-policy noeviction").await?;
    redis.run::<()>("SADD a member").await?;
    check(&url, &[], "a").await?.are(&[(Failure, "is a set"), (Warning, "no log")])
}
