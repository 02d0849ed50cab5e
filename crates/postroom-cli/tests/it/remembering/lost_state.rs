//! State tables that are dropped, as by a generated migration. No event that has a row is lost.

use anyhow::Result;
use testkit::{Record, Sandbox, insert_sql};

use super::dump::{drop_state_tables, state_tables};
use super::origin::{Kind, Origin, route_of};
use super::route::mentions;
use crate::consuming::Kitchen;
use crate::fixture::{Outbox, SMALL_LIMIT, Source, ledger_of, postroom};

on_every_database!(every_command_names_a_missing_table_and_init_makes_it_again);

from_every_source!(
    a_parked_events_row_stays_unsent_but_is_no_backlog,
    parked_events_outlive_all_the_state_tables,
    parked_events_outlive_their_own_table,
    a_dropped_event_does_not_come_back_with_new_state_tables,
    start_now_is_a_risk_once_the_state_is_gone,
);

with_kinds!(state_that_was_there_and_is_gone_is_a_risk:
    capture Capture, connector Router, consumer Consumer);
with_kinds!(a_risk_that_does_not_arise_may_be_named: tail Tail, capture Capture, consumer Consumer);

const ON_SENT: [&str; 2] = ["--on-sent mark", "--on-sent delete"];

/// An outbox that has parked an event and its follower, and the one event that it has delivered.
async fn with_parked_events(source: Source, on_sent: &str) -> Result<(Outbox, Vec<Record>)> {
    let mut outbox = Outbox::new(source).await?;
    // A tailing route is to meet them in the WAL, where it can't find them again.
    outbox.once().args(on_sent).succeeds().await?;
    outbox.commit_a_poison_event().await?;
    let records = outbox.once().args(SMALL_LIMIT).exits(3).await?.records()?;
    Ok((outbox, records))
}

async fn every_command_names_a_missing_table_and_init_makes_it_again(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let route = route_of(&outbox, "stdout");
    let mut records = route.drain().await?;
    let tables = state_tables(&outbox.database).await?;
    for table in ["parked", "dropped", "leases", "relays", "positions", "routes"] {
        let table = format!("postroom_{table}");
        outbox.database.execute(&format!("DROP TABLE {table}")).await?;
        outbox.write(1).await?;
        for command in ["parked list", "status --allow-down", "check", "run --once"] {
            mentions(&route.command(command).exits(1).await?, &[&table, "postroom init"])?;
        }
        outbox.init().succeeds().await?;
        assert_eq!(state_tables(&outbox.database).await?, tables);
        records.extend(route.drain().await?);
    }
    outbox.ledger.check_exactly_once(&records)
}

async fn a_parked_events_row_stays_unsent_but_is_no_backlog(source: Source) -> Result<()> {
    for on_sent in ON_SENT {
        let (mut outbox, mut records) = with_parked_events(source, on_sent).await?;
        assert_eq!((outbox.parked().await?, outbox.unsent().await?), (2, 2), "with {on_sent}");
        let waiting = [outbox.row("other")];
        outbox.commit(&waiting).await?;
        let route = route_of(&outbox, "stdout");
        assert_eq!(route.status().await?["backlog"]["events"], 1);
        ledger_of(&waiting).check_exactly_once(&outbox.peek().succeeds().await?.records()?)?;

        // A restart neither sends them nor parks them a second time.
        records.extend(route.once().exits(3).await?.records()?);
        assert_eq!((outbox.parked().await?, records.len()), (2, 2));
        route.command("parked retry --all").succeeds().await?;
        records.extend(route.drain().await?);
        assert_eq!(outbox.unsent().await?, 0);
        outbox.ledger.check_exactly_once(&records)?;
    }
    Ok(())
}

/// After the first `loss` the events are parked again, and after the second they are sent.
async fn parked_events_outlive(
    source: Source,
    loss: impl AsyncFn(&Outbox) -> Result<()>,
) -> Result<()> {
    for on_sent in ON_SENT {
        let (mut outbox, mut records) = with_parked_events(source, on_sent).await?;
        let once = outbox.once().args(on_sent);
        loss(&outbox).await?;
        records.extend(once.clone().args(SMALL_LIMIT).exits(3).await?.records()?);
        assert_eq!(outbox.parked().await?, 2, "with {on_sent}");

        loss(&outbox).await?;
        outbox.commit(&[outbox.row("stuck")]).await?;
        records.extend(once.succeeds().await?.records()?);
        assert_eq!(outbox.unsent().await?, 0);
        outbox.ledger.check(&records)?;
        if source == Source::Tail {
            assert_eq!(outbox.slots().await?.len(), 1, "a forgotten slot would pin the WAL");
        }
    }
    Ok(())
}

async fn parked_events_outlive_all_the_state_tables(source: Source) -> Result<()> {
    parked_events_outlive(source, async |outbox| drop_state_tables(&outbox.database).await).await
}

async fn parked_events_outlive_their_own_table(source: Source) -> Result<()> {
    parked_events_outlive(source, async |outbox| {
        outbox.database.execute("DROP TABLE postroom_parked").await?;
        outbox.init().succeeds().await.map(drop)
    })
    .await
}

async fn a_dropped_event_does_not_come_back_with_new_state_tables(source: Source) -> Result<()> {
    for on_sent in ON_SENT {
        let (outbox, _) = with_parked_events(source, on_sent).await?;
        let route = route_of(&outbox, "stdout").args(on_sent);
        route.command("parked drop --all --with-waiting").succeeds().await?;
        assert_eq!(route.drain().await?, []);
        drop_state_tables(&outbox.database).await?;
        assert_eq!(route.drain().await?, []);
    }
    Ok(())
}

/// Left in a service's command line, the flag would pass over the rows that are waiting.
async fn start_now_is_a_risk_once_the_state_is_gone(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let route = route_of(&outbox, "stdout").args("--start now");
    route.drain().await?;
    outbox.write(2).await?;
    let mut records = route.drain().await?;
    let given_up = [outbox.row("given up")];
    outbox.database.execute(&insert_sql("outbox", &given_up)).await?;
    drop_state_tables(&outbox.database).await?;

    route.is_refused(&["--accept-risk lost-state"]).await?;
    route.clone().args("--accept-risk table-replaced").is_refused(&["lost-state"]).await?;
    assert_eq!(outbox.unsent().await?, 1);
    records.extend(route.clone().args("--accept-risk lost-state").drain().await?);
    outbox.write(2).await?;
    records.extend(route.drain().await?);
    // The WAL may still have it.
    records.retain(|record| record.header("id") != Some(&given_up[0].id));
    outbox.ledger.check(&records).map(drop)
}

/// Its parked events were nowhere else.
async fn state_that_was_there_and_is_gone_is_a_risk(kind: Kind) -> Result<()> {
    let (mut origin, kitchen) = (Origin::new(kind).await?, Kitchen::new(Source::Poll).await?);
    let route = origin.to(kitchen.database.url())?;
    origin.write(3).await?;
    route.drain().await?;
    let store = origin.database().filter(|_| kind == Kind::Capture).unwrap_or(&kitchen.database);
    drop_state_tables(store).await?;

    origin.write(3).await?;
    route.is_refused(&["--accept-risk lost-state"]).await?;
    route.once().args("--accept-risk lost-state").succeeds().await?;
    origin.write(3).await?;
    route.drain().await?;
    origin.check(&kitchen.stored().await?).await
}

async fn a_risk_that_does_not_arise_may_be_named(kind: Kind) -> Result<()> {
    let mut origin = Origin::new(kind).await?;
    let route = origin.to("stdout")?.args("--accept-risk lost-state --accept-risk table-replaced");
    origin.write(3).await?;
    origin.check(&route.drain().await?).await
}

#[tokio::test]
async fn a_file_can_accept_a_risk() -> Result<()> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    outbox.write(1).await?;
    outbox.drain().await?;
    outbox.write(1).await?;
    drop_state_tables(&outbox.database).await?;

    let folder = Sandbox::new("config")?;
    let route = format!("[routes.outbox]\nfrom = '{}'\nto = 'stdout'\nstart = 'now'\n", outbox.url);
    let run = postroom("run --once").arg(folder.write("routes.toml", &route)?);
    run.exits(1).await?.explains(&["lost-state"])?;
    folder.write("routes.toml", route + "accept_risk = ['table-replaced', 'lost-state']")?;
    assert_eq!(run.succeeds().await?.records()?, []);
    assert_eq!(outbox.unsent().await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_route_that_marks_no_rows_reads_them_again_for_its_lost_parked_events() -> Result<()> {
    let (outbox, mut records) = with_parked_events(Source::Tail, "--on-sent keep").await?;
    outbox.database.execute("DROP TABLE postroom_parked").await?;
    outbox.init().succeeds().await?;
    records.extend(outbox.drain().await?);
    outbox.ledger.check(&records).map(drop)
}

#[tokio::test]
async fn a_slot_whose_record_is_gone_is_read_or_torn_down() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    outbox.write_and_delete().await?;
    drop_state_tables(&outbox.database).await?;
    let records = outbox.command("run --once --to stdout").succeeds().await?.records()?;
    outbox.ledger.check_exactly_once(&records)?;
    drop_state_tables(&outbox.database).await?;
    outbox.command("teardown --yes").succeeds().await?;
    assert_eq!(outbox.slots().await?, [""; 0]);
    Ok(())
}
