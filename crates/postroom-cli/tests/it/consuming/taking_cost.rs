//! How much the workers' calls read, as the database counts it, with many events behind a failing key.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};
use testkit::Database;

use super::Kitchen;
use super::workers::{CALLS, documented};
use crate::fixture::Source;

on_every_database!(a_failing_key_costs_the_calls_nothing_whatever_the_statistics);

/// Any walk along the backlog would count at least ten times this.
const MOST_BUFFERS_ROWS_OR_STEPS: u64 = 400;

async fn a_failing_key_costs_the_calls_nothing_whatever_the_statistics(
    source: Source,
) -> Result<()> {
    let database = &Kitchen::new(source).await?.database;
    let analyse = if source == Source::MySql { "ANALYZE TABLE inbox" } else { "ANALYZE inbox" };
    if source == Source::Poll {
        database.execute("ALTER TABLE inbox SET (autovacuum_enabled = off)").await?;
        database.execute("VACUUM inbox").await?;
    }
    database.execute(analyse).await?;
    // PostgreSQL counts pages, and the others count rows or less.
    let (side, later) = (if source == Source::Poll { 448 } else { 100 }, "'2100-01-01 00:00:00'");
    let store = |count: usize, id: &str, key: &str, retry_at: &str| {
        format!(
            r#"INSERT INTO inbox (consumer, event_id, topic, "key", retry_at)
               WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {count})
               SELECT 'kitchen', concat('{id}', a.i, '-', b.i), 't', {key}, {retry_at} FROM n a, n b;"#
        )
    };
    let none = if source == Source::Poll { "NULL::timestamptz" } else { "NULL" };
    let own_key = "concat(a.i, '-', b.i)";
    let mut load = [store(1, "failing", "'a'", later), store(side, "behind", "'a'", none)].concat();
    // SQLite passes over each failing key.
    if source != Source::Sqlite {
        load += &store(60, "failing too", own_key, later);
    }
    database.execute(&(load + &store(10, "fresh", "concat('k', a.i, b.i)", none))).await?;

    for _ in 0..2 {
        for step in ["Finish", "Fail"] {
            let (id, cost) = cost_of(database, source, step).await?;
            assert!(id.starts_with("fresh"), "it took {id}");
            assert!((1..MOST_BUFFERS_ROWS_OR_STEPS).contains(&cost), "Take and {step} cost {cost}");
        }
        database.execute(analyse).await?;
    }
    Ok(())
}

/// Takes an event, and does `step` to it.
async fn cost_of(database: &Database, source: Source, step: &str) -> Result<(String, u64)> {
    let take = documented(CALLS, "Take", source)?;
    let then = documented(CALLS, step, source)?.replace("COMMIT;", "").replace(":error", "'burnt'");
    let then = |id: &str| then.replace(":event_id", &format!("'{id}'"));
    let count = match source {
        Source::Sqlite => return sqlite_steps(database, take, then).await,
        // A condition that InnoDB tests by itself would hide the rows that fail it.
        Source::MySql | Source::Binlog => {
            "SET optimizer_switch = 'index_condition_pushdown=off';
                          SHOW SESSION STATUS LIKE 'Handler_read%'"
        }
        _ => {
            "SELECT '', pg_stat_get_xact_blocks_fetched(oid) FROM pg_class WHERE relname LIKE 'inbox%'"
        }
    };
    let sum = |rows: Vec<Vec<String>>| {
        rows.iter().map(|row| row[1].parse::<u64>()).sum::<Result<u64, _>>()
    };
    let mut session = database.session().await?;
    let before = sum(session.rows(count).await?)?;
    let id = session.rows(take).await?.remove(0).remove(0);
    session.execute(&then(&id)).await?;
    let cost = sum(session.rows(count).await?)? - before;
    session.execute("COMMIT").await?;
    Ok((id, cost))
}

async fn sqlite_steps(
    database: &Database,
    take: &'static str,
    then: impl Fn(&str) -> String,
) -> Result<(String, u64)> {
    let mut connection = SqliteConnection::connect(database.url()).await?;
    // The schema is read first.
    sqlx::raw_sql("SELECT 1 FROM inbox LIMIT 1").execute(&mut connection).await?;
    let steps = Arc::new(AtomicU64::new(0));
    let counter = steps.clone();
    connection
        .lock_handle()
        .await?
        .set_progress_handler(10, move || counter.fetch_add(1, Relaxed) < u64::MAX);
    let id: String = sqlx::Row::get(&sqlx::raw_sql(take).fetch_all(&mut connection).await?[0], 0);
    sqlx::raw_sql(AssertSqlSafe(then(&id) + "COMMIT")).execute(&mut connection).await?;
    Ok((id, steps.load(Relaxed)))
}
