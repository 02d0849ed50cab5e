//! The console in Chromium.

use std::fmt::Write;

use anyhow::Result;
use testkit::{Postgres, Reply, Sandbox, Webhook};

use super::{LISTEN, address_of, browse, browser, get};
use crate::capture::shop::{ROWS, Shop};
use crate::consuming::Kitchen;
use crate::fixture::{Outbox, SMALL_LIMIT, Source, ledger_of, postroom};

with_sources!(parked_events_are_paged_by_key_and_handled_by_keyboard: postgres Poll, mysql MySql);

/// The scene drops the last follower and all of `second`, retries `first`, and finds that too late
/// to drop, since no relay is running.
async fn parked_events_are_paged_by_key_and_handled_by_keyboard(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let large = |key: &str| outbox.row(key).with_size(200_000);
    let mut rows = vec![large("first")];
    rows.extend((0..120).map(|_| outbox.row("first")));
    rows.extend([large("second"), outbox.row("second")]);
    rows.extend((0..10).map(|n| large(&format!("顧客-{n}"))));
    outbox.commit(&rows).await?;
    outbox.once().args(SMALL_LIMIT).exits(3).await?;

    let console = outbox.command("console").args(LISTEN).spawn()?;
    browse("paging", &address_of(&console).await?, &[&rows[0].id, &rows[120].id]).await?;
    console.terminate().await?;
    ledger_of(&rows[..120]).check_exactly_once(&outbox.once().exits(3).await?.records()?)
}

#[tokio::test]
async fn among_many_routes_trouble_comes_first_and_an_event_is_followed_to_its_inbox() -> Result<()>
{
    let (mut outbox, kitchen) =
        (Outbox::new(Source::Poll).await?, Kitchen::new(Source::Sqlite).await?);
    let (kafka, files) = (outbox.kafka().await?.url(), Sandbox::new("routes")?);
    let (from, inbox, topic, group) =
        (&outbox.url, kitchen.database.url(), outbox.topic(), outbox.database.name());
    let mut config = format!(
        "[routes.orders]\nfrom = '{from}'\nto = '{kafka}'\n\
         [routes.kitchen]\nfrom = '{kafka}'\nto = '{inbox}'\nsubscribe = '{topic}'\ngroup = '{group}'\n"
    );
    let relay = postroom("run").arg(files.write("relays.toml", &config)?).start().await?;
    for n in 0..200 {
        writeln!(
            config,
            "[routes.tenant{n}]\nfrom = '{kafka}'\nto = 'stdout'\nsubscribe = 'a'\ngroup = 'g{n}'"
        )?;
    }
    writeln!(config, "[routes.lost]\nfrom = '{from}'\ntable = 'missing'")?;
    let console = postroom("console").arg(files.write("all.toml", config)?).args(LISTEN).spawn()?;
    let rows = [outbox.row("8812"), outbox.row("8812")];
    outbox.commit(&rows).await?;
    let page = browser("journey", &address_of(&console).await?, &[&rows[0].id]).spawn()?;
    page.wait_for_log("the events are stored").await?;
    let failure = "attempts = 3, retry_at = '2100-01-01 00:00:00', last_error = 'out of soup'";
    kitchen
        .database
        .execute(&format!("UPDATE inbox SET {failure} WHERE event_id = '{}'", rows[0].id))
        .await?;
    page.exits(0).await?;
    console.terminate().await?;
    relay.terminate().await.map(drop)
}

#[tokio::test]
async fn a_snapshots_progress_is_on_the_page_and_in_the_metrics() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 10 * ROWS).await?;
    shop.execute("ANALYZE orders").await?;
    let command = |words| postroom(words).flag("--from", &shop.url);
    command("run --capture orders --to stdout --start now --once").succeeds().await?;
    command("snapshot start").succeeds().await?;
    let (relay, mut pipe) =
        command("run --capture orders --to stdout").args(LISTEN).spawn_piped()?;
    pipe.read(ROWS).await?;

    let address = address_of(&relay).await?;
    browse("says", &address, &["Snapshots", "of about 10,000 rows", "left"]).await?;
    let metrics = get(&format!("{address}metrics")).await?.1;
    for line in [
        "postroom_snapshots_pending{route=\"capture\"} 1.0\n",
        "postroom_snapshot_estimated_rows{route=\"capture\"} 10000.0\n",
        "postroom_snapshot_seconds_left{route=\"capture\"} ",
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
    relay.kill().await.map(drop)
}

#[tokio::test]
async fn a_stuck_event_is_named_parked_and_dropped_on_mysql() -> Result<()> {
    let (mut outbox, hook) = (Outbox::new(Source::MySql).await?, Webhook::new().await?);
    let rows = [outbox.row("sick"), outbox.row("sick"), outbox.row("well")];
    let failing = rows[0].payload.clone().into_bytes();
    hook.answer(move |request| Reply::Status(if request.body == failing { 500 } else { 204 }));
    let relay = outbox.run_to(&hook.url()).args(LISTEN).start().await?;
    outbox.commit(&rows).await?;
    let is_set_aside = async || {
        outbox.write(1).await?;
        Ok(outbox.parked().await? == 2)
    };
    relay.wait_until("the key is set aside", is_set_aside).await?;
    browse("stuck", &address_of(&relay).await?, &[&rows[0].id, &rows[1].id]).await?;
    relay.terminate().await?;
    let of_key = hook.read()?.into_iter().filter(|record| record.key.as_deref() == Some(b"sick"));
    ledger_of(&rows[1..2]).check_exactly_once(&Vec::from_iter(of_key))
}

#[tokio::test]
async fn the_console_works_on_through_a_failover() -> Result<()> {
    let (primary, hook) = (Postgres::private().await?, Webhook::new().await?);
    let mut outbox = Outbox::on(&primary, Source::Poll).await?;
    let standby = primary.standby(&outbox.database).await?;
    outbox.url = outbox.url.replace('@', &format!("@127.0.0.1:{},", standby.port()));
    let rows = [outbox.row("fine"), outbox.row("rejected")];
    let rejected = rows[1].payload.clone().into_bytes();
    hook.answer(move |request| Reply::Status(if request.body == rejected { 422 } else { 204 }));
    let relay = outbox.run_to(&hook.url()).args(LISTEN).start().await?;
    outbox.commit(&rows).await?;
    let page = browser("failover", &address_of(&relay).await?, &[&rows[1].id]).spawn()?;
    page.wait_for_log("the event is listed").await?;

    standby.wait_until_level_with(&primary).await?;
    primary.crash().await?;
    hook.answer(|_| Reply::Status(204));
    page.wait_for_log("the outage is shown").await?;
    standby.promote().await?;
    page.exits(0).await?;
    relay.terminate().await?;
    outbox.ledger.check(&hook.read()?).map(drop)
}
