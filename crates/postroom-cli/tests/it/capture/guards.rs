//! The slot as a capture's lock and memory, and what stops a capture.

use anyhow::Result;
use testkit::{Kafka, Postgres, PostgresOptions};

use super::shop::{Shop, drain, outline, seen};
use crate::fixture::postroom;

#[tokio::test]
async fn a_second_relay_waits_for_the_slot_and_then_takes_over() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 1).await?;
    let first = shop.capture("orders").start().await?;
    shop.wait_until_confirmed(&first).await?;
    let second = shop.capture("orders").spawn()?;
    second.wait_for_log("is in use by server process").await?;
    first.terminate().await?;
    shop.execute("DELETE FROM orders").await?;
    second.wait_for_records(1).await?;
    assert_eq!(outline(&seen(&second.terminate().await?.records()?)?), "delete orders 1");
    Ok(())
}

#[tokio::test]
async fn an_idle_slot_follows_other_tables() -> Result<()> {
    let shop = Shop::new().await?;
    let relay = shop.capture("orders").start().await?;
    shop.wait_until_confirmed(&relay).await?;
    shop.fill("items", 1000).await?;
    shop.wait_until_confirmed(&relay).await?;
    assert_eq!(relay.terminate().await?.text(), "");
    Ok(())
}

#[tokio::test]
async fn a_slot_that_goes_or_breaks_is_a_gap() -> Result<()> {
    let settings = &["max_slot_wal_keep_size = 1MB"];
    let cluster = Postgres::with(PostgresOptions { settings, ..Default::default() }).await?;
    let (shop, proxy) = (Shop::on(&cluster).await?, testkit::Proxy::start(cluster.port()).await?);
    let url = shop.url.replace(&format!(":{}/", cluster.port()), &format!(":{}/", proxy.port()));
    let relay = postroom("run --capture orders --to stdout").flag("--from", url).start().await?;
    shop.wait_until_confirmed(&relay).await?;
    proxy.cut();
    shop.drop_slots().await?;
    proxy.heal();
    let refused = relay.exits(1).await?;
    refused.explains(&["is gone", "may be missing"])?;

    let gap = refused.stderr.split("--accept-gap ").nth(1).and_then(|rest| rest.split(';').next());
    drain(&shop.capture("orders").flag("--accept-gap", gap.unwrap_or_default())).await?;
    for _ in 0..3 {
        shop.execute("CREATE TABLE t (); DROP TABLE t; SELECT pg_switch_wal()").await?;
    }
    shop.execute("CHECKPOINT").await?;
    shop.capture("orders").exits(1).await?.explains(&["removed WAL", "--accept-gap"])
}

#[tokio::test]
async fn a_rejected_change_stops_the_route_unless_it_is_tolerated() -> Result<()> {
    let (shop, kafka) = (Shop::new().await?, Kafka::shared().await?);
    let topic = format!("{}.public.orders", shop.database.name());
    kafka.create_topic(&topic, 1).await?;
    let strict = shop.connector_to(&[], &kafka.url())?.arg("--once");
    strict.succeeds().await?;
    shop.execute("INSERT INTO orders VALUES (1, 0, repeat('x', 2000000))").await?;
    shop.execute("UPDATE orders SET body = 'small'").await?;
    for _ in 0..2 {
        strict.exits(1).await?.explains(&["was rejected", "too large"])?;
    }
    assert_eq!(kafka.read(&topic).await?, []);

    let tolerant = shop.connector_to(&[("errors.tolerance", "all")], &kafka.url())?;
    assert!(tolerant.arg("--once").succeeds().await?.stderr.contains("dropped a record"));
    assert_eq!(outline(&seen(&kafka.read(&topic).await?)?), "update orders 1");
    Ok(())
}

#[tokio::test]
async fn a_value_over_the_limit_stays_unsent_until_that_is_raised() -> Result<()> {
    let shop = Shop::new().await?;
    drain(&shop.capture("orders")).await?;
    shop.fill("orders", 1).await?;
    let exit = shop.capture("orders").args("--max-event-size 50B").exits(1).await?;
    exit.explains(&["\"body\"", "too large", "--max-event-size"])?;
    assert_eq!(outline(&drain(&shop.capture("orders")).await?), "insert orders 1");
    Ok(())
}

#[tokio::test]
async fn mistakes_are_refused_before_anything_is_created() -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute("CREATE UNLOGGED TABLE cache (id integer PRIMARY KEY)").await?;
    let orders = || shop.capture("orders");
    for (run, code, words) in [
        (shop.capture("ordres"), 1, "did you mean \"public.orders\"?"),
        (shop.capture("cache"), 1, "SET LOGGED"),
        (shop.capture("orders,"), 2, "bad `capture`"),
        (orders().args("--snapshot items"), 1, "isn't captured"),
        (orders().args("--topic {event_type}"), 2, "{schema}"),
        (orders().args("--on-sent delete"), 2, "--on-sent"),
        (orders().arg("--shadow"), 1, "forbids creating it"),
        (shop.capture_to("orders", &shop.url).arg("--shadow"), 2, "no effects"),
        (postroom("run --from sqlite://x --capture a --to stdout"), 2, "only the tables of"),
        (postroom("run --from sqlite://x --shadow --to stdout"), 2, "--shadow is only for"),
    ] {
        let exit = run.exits(code).await?;
        assert!(exit.stderr.contains(words), "{}", exit.stderr);
    }
    assert_eq!((shop.database.count("pg_publication").await?, shop.slots().await?.len()), (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_bounded_run_does_not_wait_for_ever_for_the_slot() -> Result<()> {
    let shop = Shop::new().await?;
    let first = shop.capture("orders").start().await?;
    shop.wait_until_confirmed(&first).await?;
    shop.capture("orders").arg("--once").exits(1).await?.explains(&["is in use", "stop it"])
}

#[tokio::test]
async fn a_flag_replaces_the_tables_of_a_file() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 1).await?;
    shop.fill("items", 1).await?;
    let file = shop.files.write("routes.toml", "[routes.shop]\ncapture = ['items', 'orders']")?;
    assert_eq!(outline(&drain(&shop.capture("orders").arg(file)).await?), "snapshot orders 1");
    Ok(())
}
