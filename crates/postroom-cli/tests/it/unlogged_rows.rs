//! Rows that reach a tailed outbox with no insert in its slot.

use anyhow::Result;
use testkit::insert_sql;

use crate::fixture::{BARE_COLUMNS, Outbox, Source};

async fn partitioned() -> Result<Outbox> {
    let outbox = Outbox::absent(Source::Tail).await?;
    let sql = format!(
        "CREATE TABLE outbox (seq bigserial, {}, tenant int DEFAULT 0, published_at timestamptz) PARTITION BY LIST (tenant);
         CREATE TABLE outbox_0 PARTITION OF outbox FOR VALUES IN (0); CREATE INDEX ON outbox (seq)",
        BARE_COLUMNS.replace(" PRIMARY KEY", "")
    );
    outbox.database.execute(&sql).await.map(|()| outbox)
}

async fn attach(outbox: &mut Outbox, tenant: usize, count: usize) -> Result<()> {
    let (rows, table) = (outbox.rows(count), format!("outbox_{tenant}"));
    let sql = format!(
        "CREATE TABLE {table} (LIKE outbox INCLUDING ALL); ALTER TABLE {table} ALTER tenant SET DEFAULT {tenant};
         {}; ALTER TABLE outbox ATTACH PARTITION {table} FOR VALUES IN ({tenant})",
        insert_sql(&table, &rows)
    );
    outbox.ledger.commit(&rows);
    outbox.database.execute(&sql).await
}

#[tokio::test]
async fn an_attached_partition_is_sent_once_whatever_becomes_of_sent_rows() -> Result<()> {
    for on_sent in ["mark", "delete", "keep"] {
        let mut outbox = partitioned().await?;
        let run = outbox.run().flag("--on-sent", on_sent);
        let relay = run.start().await?;
        outbox.write(5).await?;
        relay.wait_for_records(5).await?;
        attach(&mut outbox, 1, 20).await?;
        relay.wait_for_records(25).await?;
        let mut records = relay.terminate().await?.records()?;

        // More than one look at the table finds.
        attach(&mut outbox, 2, 6000).await?;
        for _ in 0..2 {
            records.extend(run.clone().arg("--once").succeeds().await?.records()?);
        }
        outbox.ledger.check_exactly_once(&records)?;
    }
    Ok(())
}

#[tokio::test]
async fn rows_of_a_partition_that_was_unlogged_for_a_while_are_sent() -> Result<()> {
    let mut outbox = partitioned().await?;
    outbox.drain().await?;
    outbox.database.execute("ALTER TABLE outbox_0 SET UNLOGGED").await?;
    outbox.write(10).await?;
    outbox.database.execute("ALTER TABLE outbox_0 SET LOGGED").await?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn a_row_is_sent_when_an_update_makes_it_unsent_and_not_before() -> Result<()> {
    let outbox = Outbox::existing(
        Source::Tail,
        "id bigserial PRIMARY KEY, payload text, status text DEFAULT 'PENDING'",
    )
    .await?;
    let relay = outbox.run().start().await?;
    let insert = "INSERT INTO outbox (payload, status) VALUES ('held', 'DRAFT'), ('never', 'CANCELLED'), ('first', DEFAULT)";
    outbox.database.execute(insert).await?;
    relay.wait_for_records(1).await?;
    outbox.database.execute("UPDATE outbox SET status = 'PENDING' WHERE status = 'DRAFT'").await?;
    relay.wait_for_records(2).await?;
    assert_eq!(crate::fixture::values(&relay.terminate().await?.records()?), ["first", "held"]);
    Ok(())
}
