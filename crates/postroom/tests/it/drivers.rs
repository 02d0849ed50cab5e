//! tokio-postgres, a driver with no adapter, and a pooler in between.

use anyhow::Result;
use postroom::{ClaimId, Dialect, Inbox, Outbox, Outgoing, Param, Statement, Uuid, testing};
use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, MySql, Postgres};
use testkit::PgBouncer;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, NoTls};

use crate::claiming::ids;
use crate::database::{AWKWARD, Db, paid};
use crate::handlers::twenty_consumers_run_the_handler_once;
use crate::identity::event;
use crate::key_lock::each_key_is_numbered_in_commit_order;

async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

fn events() -> Result<[Outgoing; 2]> {
    let bytes = paid(AWKWARD).with_bytes([0, 255]).with_header("a", "b").with_schema_version(3);
    Ok([bytes, paid("2").with_json(AWKWARD)?])
}

#[tokio::test]
async fn both_adapters_work_behind_pgbouncer() -> Result<()> {
    let cluster = testkit::Postgres::shared().await?;
    let pooler = PgBouncer::start(cluster).await?;
    let pooled = async || {
        let url = pooler.url(&cluster.create_database().await?);
        // PgBouncer refuses this setting, which sqlx sends by default.
        Db::<Postgres>::with(&url, url.parse::<PgConnectOptions>()?.extra_float_digits(None)).await
    };
    twenty_consumers_run_the_handler_once(pooled().await?).await?;
    each_key_is_numbered_in_commit_order(pooled().await?).await?;
    write_and_claim_with_tokio_postgres(pooled().await?).await
}

#[tokio::test]
async fn tokio_postgres_writes_and_claims() -> Result<()> {
    write_and_claim_with_tokio_postgres(Db::new().await?).await
}

async fn write_and_claim_with_tokio_postgres(db: Db<Postgres>) -> Result<()> {
    let (outbox, inbox, events) = (Outbox::new().lock_keys(), Inbox::new("kitchen"), events()?);
    let mut client = connect(&db.url).await?;
    for commits in [false, true] {
        let mut tx = client.transaction().await?;
        assert_eq!(inbox.claim_all(&mut tx, &ids([2, 1, 2])).await?, [true, true, false]);
        outbox.enqueue_all(&mut tx, &events).await?;
        assert_eq!(testing::enqueued(&mut tx, &outbox).await?, events);
        if commits { tx.commit().await? } else { tx.rollback().await? }
    }
    assert!(!inbox.claim(&mut client.transaction().await?, &ids([1])[0]).await?);
    assert_eq!(db.enqueued().await?, events);
    Ok(())
}

/// Here the server infers the parameters' types, as it does for most drivers.
#[tokio::test]
async fn postgres_statements_need_no_adapter() -> Result<()> {
    let db = Db::<Postgres>::new().await?;
    let mut client = connect(&db.url).await?;
    let tx = client.transaction().await?;
    let run = async |statement: &Statement| {
        let params = statement.params().iter().map(|param| match param {
            Param::Text(text) => text as &(dyn ToSql + Sync),
            Param::Bytes(bytes) => bytes,
            Param::Integer(number) => number,
        });
        tx.execute(statement.sql(), &params.collect::<Vec<_>>()).await
    };
    let events = events()?;
    for statement in Outbox::new().lock_keys().statements(Dialect::Postgres, &events)? {
        run(&statement).await?;
    }
    let claim = Inbox::new("kitchen").claim_statement(Dialect::Postgres, &Uuid::now_v7().into())?;
    assert_eq!((run(&claim).await?, run(&claim).await?), (1, 0));
    for (payload, rows) in [("a", 1), ("b", 1), ("a", 0), ("b", 0)] {
        let claim =
            Inbox::new("kitchen").claim_statement(Dialect::Postgres, &event("1", payload))?;
        assert_eq!(run(&claim).await?, rows);
    }
    tx.commit().await?;
    assert_eq!(db.enqueued().await?, events);
    Ok(())
}

#[tokio::test]
async fn mysql_claim_statements_tell_events_apart() -> Result<()> {
    let (db, inbox) = (Db::<MySql>::new().await?, Inbox::new("kitchen"));
    let mut tx = db.begin().await?;
    assert!(inbox.claim(&mut tx, &ids(["old"])[0]).await?);
    for (id, payload, is_new) in
        [("1", "a", true), ("1", "b", true), ("1", "a", false), ("old", "a", false)]
    {
        let mut changed = 0;
        for statement in inbox.claim_statements(Dialect::MySql, &event(id, payload))? {
            let query = sqlx::query(AssertSqlSafe(statement.sql()));
            let query = statement.params().iter().fold(query, |query, param| {
                let Param::Text(text) = param else { panic!("a claim binds only text") };
                query.bind(text)
            });
            changed = query.execute(&mut *tx).await?.rows_affected();
        }
        assert_eq!(changed == 1, is_new);
        assert!(!inbox.claim(&mut tx, &event(id, payload)).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_mysql_claim_statement_fails_for_a_duplicate() -> Result<()> {
    let db = Db::<MySql>::new().await?;
    let (inbox, id) = (Inbox::new("kitchen"), ClaimId::new("shop", AWKWARD));
    let claim = inbox.claim_statement(Dialect::MySql, &id)?;
    let query = || {
        claim.params().iter().fold(sqlx::query(AssertSqlSafe(claim.sql())), |query, param| {
            let Param::Text(text) = param else { panic!("a claim binds only text") };
            query.bind(text)
        })
    };
    let mut tx = db.begin().await?;
    assert_eq!(query().execute(&mut *tx).await?.rows_affected(), 1);
    let error = query().execute(&mut *tx).await.unwrap_err().into_database_error().unwrap();
    assert_eq!(error.downcast_ref::<MySqlDatabaseError>().number(), 1062);
    assert!(!inbox.claim(&mut tx, &id).await?);
    Ok(())
}
