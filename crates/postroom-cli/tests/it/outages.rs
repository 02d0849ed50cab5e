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
    behind_proxy_of(Postgres::shared().await?, outbox).await
}

async fn behind_proxy_of(cluster: &Postgres, outbox: &mut Outbox) -> Result<Proxy> {
    let port = cluster.port();
    let proxy = Proxy::start(port).await?;
    outbox.url = outbox.url.replace(&format!(":{port}/"), &format!(":{}/", proxy.port()));
    Ok(proxy)
}

async fn wait_for_attempts(relay: &Relay, proxy: &Proxy, attempts: usize) -> Result<()> {
    let target = proxy.connections() + attempts;
    relay.wait_until("it has tried again", async || Ok(proxy.connections() >= target)).await
}

#[tokio::test]
async fn a_database_whose_copy_is_taking_its_name_is_waited_for() -> Result<()> {
    let cluster = Postgres::private().await?;
    let mut outbox = Outbox::on(&cluster, Source::Poll).await?;
    outbox.write(3).await?;
    let (server, name) = (cluster.database("postgres"), outbox.database.name());
    server.execute(&format!("CREATE DATABASE restored TEMPLATE {name}")).await?;
    let mut swap = server.session().await?;
    swap.execute(&format!(
        "BEGIN; ALTER DATABASE {name} RENAME TO old; ALTER DATABASE restored RENAME TO {name}"
    ))
    .await?;

    let relay = outbox.run().spawn()?;
    let is_connecting = async || Ok(server.count("pg_locks WHERE NOT granted").await? > 0);
    relay.wait_until("it is connecting", is_connecting).await?;
    swap.execute("COMMIT").await?;
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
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

#[tokio::test]
async fn a_first_drain_whose_connection_goes_silent_is_begun_again() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    let proxy = behind_proxy(&mut outbox).await?;
    // More than the relay and the sockets hold together.
    let rows: Vec<_> = outbox.rows(250).into_iter().map(|row| row.with_size(100_000)).collect();
    outbox.commit(&rows).await?;
    let (relay, mut stdout) = outbox.run().spawn_piped()?;
    let first = stdout.read(1).await?;
    proxy.withhold_replication();
    proxy.heal();
    let finish = async {
        // The drain reads ahead of the sink, so the silence may come just after its end.
        relay.wait_for_log("retrying: ").await?;
        outbox.finish(relay).await
    };
    let (rest, _) = tokio::try_join!(stdout.read_to_end(), finish)?;
    outbox.ledger.check(&[first, rest].concat()).map(drop)
}

#[tokio::test]
async fn a_new_slot_is_waited_for_as_long_as_the_server_works_on_it() -> Result<()> {
    let cluster = Postgres::private().await?;
    let mut outbox = Outbox::on(&cluster, Source::Tail).await?;
    let proxy = behind_proxy_of(&cluster, &mut outbox).await?;
    let mut writer = outbox.database.session().await?;
    writer.execute("BEGIN; SELECT pg_current_xact_id()").await?;
    let relay = outbox.run().spawn()?;
    let patient = "pg_stat_activity WHERE backend_type = 'walsender' AND wait_event_type = 'Lock'
                   AND backend_start < now() - interval '26 s'";
    let has_waited = async || Ok(outbox.database.count(patient).await? == 1);
    relay.wait_until("its silence is long", has_waited).await?;
    assert!(!relay.log().contains("gone silent"));

    proxy.withhold_replication();
    proxy.heal();
    writer.execute("COMMIT").await?;
    relay.wait_for_log("gone silent").await?;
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
