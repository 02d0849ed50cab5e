//! Servers that stay up but can't be reached, and sinks that hang.

use anyhow::Result;
use testkit::{Postgres, Proxy, Relay, Sandbox, wait_until};

use crate::fixture::{Outbox, Source, postroom};

in_both_modes!(
    a_broker_outage_parks_and_drops_nothing,
    a_database_that_is_down_at_start_is_waited_for,
    cut_database_connections_are_made_again,
    a_black_holed_database_connection_is_replaced,
    sigterm_stops_a_relay_whose_sink_hangs,
    a_hung_route_does_not_hold_up_another,
);

/// Puts a fault proxy between the outbox's relays and the shared cluster.
pub(crate) async fn behind_proxy(outbox: &mut Outbox) -> Result<Proxy> {
    let port = Postgres::shared().await?.port();
    let proxy = Proxy::start(port).await?;
    outbox.url = outbox.url.replace(&format!(":{port}/"), &format!(":{}/", proxy.port()));
    Ok(proxy)
}

async fn wait_for_attempts(relay: &Relay, proxy: &Proxy, attempts: usize) -> Result<()> {
    let target = proxy.connections() + attempts;
    relay.wait_until("it has tried again", async || Ok(proxy.connections() >= target)).await
}

async fn a_broker_outage_parks_and_drops_nothing(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let kafka = outbox.kafka().await?;
    let link = kafka.behind_proxy().await?;
    // Twenty pauses between attempts outlast these timeouts.
    let impatient = "--to-option request.timeout.ms=500 --to-option socket.timeout.ms=1000 \
                     --to-option reconnect.backoff.ms=100 --to-option reconnect.backoff.max.ms=200";
    let relay = outbox.run_to(&link.url()).args(impatient).start().await?;
    outbox.write(10).await?;
    outbox.wait_until_sent(&relay).await?;

    link.proxy.cut();
    outbox.write(500).await?;
    wait_for_attempts(&relay, &link.proxy, 20).await?;
    assert_eq!((outbox.unsent().await?, outbox.parked().await?), (500, 0));

    link.proxy.heal();
    outbox.finish(relay).await?;
    outbox.ledger.check(&kafka.read(&outbox.topic()).await?).map(drop)
}

async fn a_database_that_is_down_at_start_is_waited_for(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.write(10).await?;
    let proxy = behind_proxy(&mut outbox).await?;
    proxy.cut();
    let relay = outbox.run().spawn()?;
    relay.wait_for_log(&format!("127.0.0.1:{}", proxy.port())).await?;
    wait_for_attempts(&relay, &proxy, 2).await?;
    proxy.heal();
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

async fn cut_database_connections_are_made_again(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let proxy = behind_proxy(&mut outbox).await?;
    let relay = outbox.run().start().await?;
    let mut writers = outbox.start_writers().await?;
    for _ in 0..4 {
        outbox.wait_for_progress(&relay).await?;
        proxy.cut();
        proxy.heal();
        writers.wait_for_more(50).await?;
    }
    let ledger = writers.finish().await?;
    ledger.check(&outbox.finish(relay).await?).map(drop)
}

async fn a_black_holed_database_connection_is_replaced(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let proxy = behind_proxy(&mut outbox).await?;
    let relay = outbox.run().start().await?;
    outbox.write(10).await?;
    outbox.wait_until_sent(&relay).await?;

    proxy.black_hole();
    proxy.heal();
    outbox.write(10).await?;
    outbox.ledger.check(&outbox.finish(relay).await?).map(drop)
}

async fn sigterm_stops_a_relay_whose_sink_hangs(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.commit(&outbox.large_rows(500)).await?;
    let (relay, mut stdout) = outbox.run().spawn_piped()?;
    let mut records = stdout.read(1).await?;
    relay.terminate().await?;
    records.extend(stdout.read_to_end().await?);
    assert!(outbox.sent().await? <= records.len());

    records.extend(outbox.drain().await?);
    outbox.ledger.check(&records).map(drop)
}

async fn a_hung_route_does_not_hold_up_another(source: Source) -> Result<()> {
    let (mut hung, mut flowing) = (Outbox::new(source).await?, Outbox::new(source).await?);
    let kafka = flowing.kafka().await?;
    let mode = source.mode();
    let route = |name, from: &str, to: &str| {
        format!("[routes.{name}]\nfrom = '{from}'\nto = '{to}'\nmode = '{mode}'\n")
    };
    let routes = route("hung", &hung.url, "stdout") + &route("flowing", &flowing.url, &kafka.url());
    let folder = Sandbox::new("config")?;

    hung.commit(&hung.large_rows(500)).await?;
    let (relay, mut stdout) =
        postroom("run").arg(folder.write("routes.toml", routes)?).spawn_piped()?;
    let mut records = stdout.read(1).await?;
    for _ in 0..3 {
        flowing.write(100).await?;
        flowing.wait_until_sent(&relay).await?;
    }
    assert!(hung.unsent().await? > 0);
    flowing.ledger.check_exactly_once(&kafka.read(&flowing.topic()).await?)?;

    records.extend(stdout.read(hung.ledger.len() - 1).await?);
    hung.finish(relay).await?;
    hung.ledger.check_exactly_once(&records)
}

/// The server waits for a connected reader to confirm everything, which this one can't.
#[tokio::test]
async fn postgres_can_shut_down_while_a_tailing_relays_sink_is_down() -> Result<()> {
    let cluster = Postgres::private().await?;
    let mut outbox = Outbox::on(&cluster, Source::Tail).await?;
    let kafka = outbox.kafka().await?;
    let link = kafka.behind_proxy().await?;
    let relay = outbox.run_to(&link.url()).start().await?;
    outbox.write(10).await?;
    outbox.wait_until_sent(&relay).await?;

    link.proxy.cut();
    outbox.write(10).await?;
    let end = outbox.database.value("SELECT pg_current_wal_flush_lsn()").await?;
    let behind = format!("pg_stat_replication WHERE sent_lsn < '{end}'");
    wait_until("the events have left", async || Ok(outbox.database.count(&behind).await? == 0))
        .await?;
    cluster.stop().await?;

    cluster.start().await?;
    link.proxy.heal();
    outbox.finish(relay).await?;
    outbox.ledger.check(&kafka.read(&outbox.topic()).await?).map(drop)
}
