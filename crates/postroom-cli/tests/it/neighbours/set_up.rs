//! What `init` and a first start do to a table that is in use.

use anyhow::Result;
use testkit::{Postgres, insert_sql};

use super::application::Application;
use crate::fixture::{BARE_COLUMNS, Outbox, Source};

from_every_source!(start_now_passes_over_many_rows_in_batches);

async fn start_now_passes_over_many_rows_in_batches(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.database.execute(&insert_sql("outbox", &outbox.rows(2500))).await?;
    assert!(outbox.once().args("--start now").succeeds().await?.records()?.is_empty());
    // Rows of one statement have one time.
    assert_eq!(outbox.database.count("(SELECT DISTINCT published_at FROM outbox) times").await?, 3);
    outbox.write(3).await?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn init_numbers_old_rows_in_batches_and_in_order() -> Result<()> {
    let columns = format!("{BARE_COLUMNS}, created_at timestamptz DEFAULT clock_timestamp()");
    let mut outbox = Outbox::existing(Source::Poll, &columns).await?;
    outbox.write(2500).await?;
    outbox.init().succeeds().await?;
    assert_eq!(outbox.database.count("(SELECT DISTINCT xmin::text FROM outbox) writers").await?, 3);
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn a_pager_that_holds_up_peek_holds_up_no_migration() -> Result<()> {
    let outbox = Outbox::new(Source::Poll).await?;
    let rows = "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                SELECT 'a', n, 'b', to_jsonb(repeat('x', 60000)) FROM generate_series(1, 300) n";
    outbox.database.execute(rows).await?;
    let (peek, mut pipe) = outbox.peek().args("--limit 300").spawn_piped()?;
    pipe.read(1).await?;
    Application::new(Source::Poll, &outbox.database).work("outbox", || "SELECT".into()).await?;
    assert_eq!(pipe.read_to_end().await?.len(), 299);
    peek.exits(0).await.map(drop)
}

#[tokio::test]
async fn the_application_may_read_its_new_rows_back() -> Result<()> {
    let (outbox, cluster) = (Outbox::absent(Source::Poll).await?, Postgres::shared().await?);
    let app = cluster.create_role("app").await?;
    outbox.init().flag("--app-role", &app).succeeds().await?;
    let insert = insert_sql("outbox", &outbox.rows(1));
    outbox.database.execute(&format!("SET ROLE {app}; {insert} RETURNING *")).await
}

/// There the administrator is no superuser, and a role stands for the attribute.
#[tokio::test]
async fn on_rds_the_relay_is_granted_the_replication_role() -> Result<()> {
    let (mut outbox, cluster) = (Outbox::absent(Source::Tail).await?, Postgres::shared().await?);
    let (admin, relay) = (cluster.create_role("admin").await?, cluster.create_role("relay").await?);
    let database = &outbox.database;
    let rds = format!(
        "CREATE ROLE rds_replication; GRANT rds_replication TO {admin} WITH ADMIN OPTION;
         ALTER DATABASE {} OWNER TO {admin}; GRANT ALL ON SCHEMA public TO {admin}",
        database.name()
    );
    database.execute(&rds).await?;
    outbox.url = cluster.url_as(&admin, database);
    outbox.init().flag("--relay-role", &relay).succeeds().await?;
    let is_member = format!("SELECT pg_has_role('{relay}', 'rds_replication', 'MEMBER')");
    assert_eq!(database.value(&is_member).await?, "t");
    Ok(())
}
