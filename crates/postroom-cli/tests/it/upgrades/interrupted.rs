//! A migration that ends early is completed by the next run.

use anyhow::{Context, Result, ensure};

use super::contents::{FORMAT_1_TABLES, Fresh};
use super::frozen::statements;
use super::released::Released;
use crate::fixture::Source;

on_every_database!(a_migration_may_end_after_any_statement);
// SQLite doesn't show who waits for its lock.
with_sources!(a_relay_may_be_killed_while_its_migration_waits: postgres Poll, mysql MySql);

async fn a_migration_may_end_after_any_statement(source: Source) -> Result<()> {
    let fresh = Fresh::new(source).await?;
    for count in 1.. {
        let released = Released::new(source).await?;
        let database = &released.outbox.database;
        let script = statements(&released.outbox.init().arg("--print").succeeds().await?.text())?;
        let mut session = database.session().await?;
        for statement in &script[..count] {
            session.execute(statement).await?;
        }
        drop(session);

        let completed = async {
            released.check_first_run().await?;
            fresh.check_migrated(database).await
        };
        completed.await.with_context(|| format!("after {}", script[count - 1]))?;
        if count == script.len() {
            break;
        }
    }
    Ok(())
}

async fn a_relay_may_be_killed_while_its_migration_waits(source: Source) -> Result<()> {
    let released = Released::new(source).await?;
    let database = &released.outbox.database;
    // A transaction that has read a table keeps anyone from altering it.
    let mut reader = database.session().await?;
    reader.execute("BEGIN").await?;
    for table in FORMAT_1_TABLES {
        reader.execute(&format!("SELECT count(*) FROM {table}")).await?;
    }
    let waiters = if database.is_mysql() {
        "information_schema.processlist WHERE db = database() AND state LIKE '%metadata lock'"
    } else {
        "pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
    };

    let relay = released.command("run --to stdout").spawn()?;
    let is_waiting = async || {
        ensure!(!relay.log().contains("relaying"), "the relay began without altering a table");
        Ok(database.count(waiters).await? > 0)
    };
    relay.wait_until("the migration waits for a lock", is_waiting).await?;
    assert!(relay.kill().await?.stdout.is_empty());
    reader.execute("ROLLBACK").await?;

    released.check_first_run().await?;
    Fresh::new(source).await?.check_migrated(database).await?;
    released.check_retry().await
}
