//! `postroom init` on a table that an application is already writing to.

use anyhow::Result;
use testkit::{Postgres, Workload, insert_sql};

use crate::fixture::{BARE_COLUMNS, Outbox, Source};

in_both_modes!(adoption_breaks_no_insert_and_rewrites_nothing);

from_every_source!(old_rows_go_before_new_ones, adoption_keeps_the_tables_own_marker);

async fn adoption_breaks_no_insert_and_rewrites_nothing(source: Source) -> Result<()> {
    // The clock is all that orders the rows from before the adoption.
    let columns = format!("{BARE_COLUMNS}, created_at timestamptz DEFAULT clock_timestamp()");
    let outbox = Outbox::existing(source, &columns).await?;
    let app = Postgres::shared().await?.create_role("app").await?;
    outbox.database.execute(&format!("GRANT INSERT ON outbox TO {app}")).await?;
    let file = "SELECT pg_relation_filenode('outbox')";
    let file_before = outbox.database.value(file).await?;

    // `init` is not told of the role, which must be able to use the new sequence all the same.
    let workload = Workload { role: Some(app), ..Workload::default() };
    let mut writers = workload.start(&outbox.database).await?;
    for _ in 0..2 {
        writers.wait_for_more(200).await?;
        outbox.init().succeeds().await?;
    }
    let ledger = writers.finish().await?;

    assert_eq!(outbox.database.value(file).await?, file_before);
    assert_eq!(outbox.database.count("outbox WHERE seq IS NULL").await?, 0);
    ledger.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn printed_adoption_marks_the_steps_that_need_to_be_outside_a_transaction() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Poll, BARE_COLUMNS).await?;
    outbox.write(10).await?;
    let script = outbox.init().arg("--print").succeeds().await?.text();
    assert!(outbox.unsent().await.is_err(), "printing added a column");

    let concurrent: Vec<_> =
        script.split("\n\n").filter(|step| step.contains("CONCURRENTLY")).collect();
    assert!(!concurrent.is_empty(), "an index built otherwise would block inserts");
    assert!(concurrent.iter().all(|step| step.contains("outside a transaction")), "{script}");

    Postgres::shared().await?.psql(&outbox.database, &script).await?;
    outbox.write(10).await?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

async fn old_rows_go_before_new_ones(source: Source) -> Result<()> {
    // MySQL keeps no trace of the order of inserts, unless the table numbers its rows.
    let sequence = if source == Source::MySql { "seq serial," } else { "" };
    let mut outbox = Outbox::existing(source, &format!("{sequence} {BARE_COLUMNS}")).await?;
    outbox.write(30).await?;
    outbox.init().succeeds().await?;
    outbox.write(30).await?;
    let exit = outbox.once().succeeds().await?;
    assert!(!exit.stderr.contains("best effort"));
    assert_eq!(outbox.unsent().await?, 0);
    outbox.ledger.check_exactly_once(&exit.records()?)
}

async fn adoption_keeps_the_tables_own_marker(source: Source) -> Result<()> {
    let sequence = if source == Source::MySql { "seq serial," } else { "" };
    let columns = format!("{sequence} {BARE_COLUMNS}, published boolean DEFAULT false");
    let mut outbox = Outbox::existing(source, &columns).await?;
    outbox.database.execute(&insert_sql("outbox", &outbox.rows(5))).await?;
    outbox.database.execute("UPDATE outbox SET published = true").await?;
    outbox.write(5).await?;

    outbox.init().succeeds().await?;
    assert!(outbox.unsent().await.is_err(), "a second marker was added");
    let records = outbox.drain().await?;
    assert_eq!(outbox.database.count("outbox WHERE published").await?, 10);
    outbox.ledger.check_exactly_once(&records)
}
