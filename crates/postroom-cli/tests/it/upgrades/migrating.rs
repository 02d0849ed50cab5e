//! Bringing format 1's state tables up to date: who does it, and what comes of it.

use anyhow::Result;
use testkit::{PASSWORD, Postgres, USER, unique_name};

use super::contents::{FORMAT_1_TABLES, Fresh, everything};
use super::frozen::Frozen;
use super::released::{PARKED_AT_FIRST, Released};
use crate::fixture::{Source, postroom};

from_every_source!(
    run_migrates_the_tables_that_check_plans_to,
    events_that_were_parked_and_marked_outlive_the_state_tables,
);
on_every_database!(init_makes_old_tables_like_new_ones, init_migrates_the_tables_beside_an_inbox);
with_sources!(a_role_that_may_not_migrate_waits_for_the_owner: poll Poll, tail Tail, mysql MySql);
in_both_modes!(init_moves_the_tables_to_a_schema_with_their_parked_events);

async fn run_migrates_the_tables_that_check_plans_to(source: Source) -> Result<()> {
    let released = Released::new(source).await?;
    let planned = released.command("check --to stdout").succeeds().await?.text();
    released.check_first_run().await?;
    Fresh::new(source).await?.check_migrated(&released.outbox.database).await?;
    assert!(planned.lines().any(|line| line.starts_with("  plan  ")), "{planned}");
    Ok(())
}

async fn init_makes_old_tables_like_new_ones(source: Source) -> Result<()> {
    let (released, fresh) = (Released::new(source).await?, Fresh::new(source).await?);
    for _ in 0..2 {
        released.outbox.init().succeeds().await?;
        fresh.check_migrated(&released.outbox.database).await?;
    }
    assert_eq!(released.parked().await?, PARKED_AT_FIRST);
    released.check_first_run().await?;
    released.check_retry().await
}

async fn init_migrates_the_tables_beside_an_inbox(source: Source) -> Result<()> {
    let kitchen = source.database().await?;
    Frozen::of(&kitchen).load(&["state-tables", "inbox-table", "consumers"]).await?;
    let kept = "SELECT route, event_id, reason, record_value FROM postroom_parked ORDER BY n";
    let before = kitchen.rows(kept).await?;
    postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
    assert_eq!(kitchen.rows(kept).await?, before);
    assert_eq!(
        kitchen.count("inbox WHERE fingerprint IS NULL").await?,
        kitchen.count("inbox").await?
    );
    assert_eq!(
        kitchen.value("SELECT version FROM postroom_formats WHERE table_name = 'inbox'").await?,
        "2"
    );
    Fresh::new(source).await?.check_migrated(&kitchen).await
}

/// Creates a role with what format 1's `--relay-role` granted. Returns its name and its URL.
async fn relay_role(released: &Released) -> Result<(String, String)> {
    let database = &released.outbox.database;
    let (role, url) = if database.is_mysql() {
        let role = unique_name("relay");
        database.execute(&format!("CREATE USER {role} IDENTIFIED BY '{PASSWORD}'")).await?;
        let url = database.url().replace(USER, &role);
        (role, url)
    } else {
        let cluster = Postgres::shared().await?;
        let role = cluster.create_role("relay").await?;
        let url = cluster.url_as(&role, database);
        (role, url)
    };
    Frozen::of(database).with("role", &role).load(&["relay-role"]).await?;
    Ok((role, url))
}

async fn a_role_that_may_not_migrate_waits_for_the_owner(source: Source) -> Result<()> {
    let mut released = Released::new(source).await?;
    let (role, url) = relay_role(&released).await?;
    let (database, print) = (released.outbox.database.clone(), released.outbox.init());
    released.outbox.url = url;

    let before = everything(&database).await?;
    assert_eq!(released.parked().await?, PARKED_AT_FIRST);
    let refused = released.once().exits(1).await?;
    refused.explains(&["postroom init"])?;
    assert!(refused.stdout.is_empty());
    let checked = released.command("check --to stdout").exits(1).await?.text();
    assert!(checked.contains("postroom init"), "{checked}");

    // Only PostgreSQL's script can copy the old tables' grants to a new one.
    let print = if database.is_mysql() { print.flag("--relay-role", role) } else { print };
    let script = print.arg("--print").succeeds().await?.text();
    assert_eq!(everything(&database).await?, before);
    match database.is_mysql() {
        true => database.execute(&script).await?,
        false => testkit::Postgres::shared().await?.psql(&database, &script).await?,
    }
    Fresh::new(source).await?.check_migrated(&database).await?;
    released.check_first_run().await?;
    released.check_retry().await
}

/// Format 1 marked a parked event's row, so that `postroom_parked` alone knew it to be undelivered.
async fn events_that_were_parked_and_marked_outlive_the_state_tables(source: Source) -> Result<()> {
    let released = Released::new(source).await?;
    released.check_first_run().await?;
    let added = [
        "postroom_positions",
        "postroom_writers",
        "postroom_park_requests",
        "postroom_changes",
        "postroom_documents",
    ];
    for table in FORMAT_1_TABLES.iter().chain(&added) {
        released.outbox.database.execute(&format!("DROP TABLE IF EXISTS {table}")).await?;
    }
    let records = released.once().flag("--mode", source.mode()).succeeds().await?.records()?;
    released.ledger(&[2, 3, 4, 5, 10]).check_exactly_once(&records)
}

async fn init_moves_the_tables_to_a_schema_with_their_parked_events(source: Source) -> Result<()> {
    let released = Released::new(source).await?;
    let database = &released.outbox.database;
    released.outbox.init().args("--state-schema postroom").succeeds().await?;
    assert_eq!(database.count("postroom.postroom_parked").await?, 5);

    // No later command is told where the tables are.
    assert_eq!(released.parked().await?, PARKED_AT_FIRST);
    released.check_bound_to("stdout").await?;
    released.check_first_run().await?;
    released.check_retry().await?;
    assert_eq!(database.count("postroom.postroom_parked").await?, 0);
    let replayed = released.command("replay --all --to stdout").succeeds().await?.records()?;
    released.ledger(&[1, 2, 3, 4, 5, 7, 8, 9, 10]).check_exactly_once(&replayed)
}
