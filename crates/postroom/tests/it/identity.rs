//! Telling a repeat from another event under the same id, in every kind of table.

use anyhow::Result;
use futures_util::future::try_join_all;
use postroom::{ClaimId, Dialect, Error, Inbox, Received, Uuid, ddl};

use crate::claiming::{commit_claims, ids};
use crate::database::{Db, Kind};

on_every_database!(
    another_event_under_an_old_id_is_new,
    rivals_share_out_the_events_of_one_id,
    claims_outlast_the_adding_of_fingerprints,
    existing_tables_tell_events_apart,
    a_consumers_column_can_have_any_name,
    a_numeric_column_is_an_error,
    a_clash_on_another_index_is_an_error,
);

pub(crate) fn event(id: &str, payload: &str) -> ClaimId {
    Received::new(id, "shop").with_payload(payload.to_owned()).claim_id()
}

fn adopted(table: &str) -> Result<Inbox> {
    let inbox = Inbox::new("kitchen").table(table.parse()?).id_column("message_id");
    Ok(inbox.without_consumer_column().without_processed_at())
}

async fn refusal<DB: Kind>(db: &Db<DB>, inbox: &Inbox, id: &ClaimId) -> Result<String> {
    let mut tx = db.begin().await?;
    let error = inbox.claim(&mut tx, id).await.unwrap_err();
    tx.rollback().await?;
    assert!(matches!(error, Error::Table(_)), "{error}");
    Ok(error.to_string())
}

async fn another_event_under_an_old_id_is_new<DB: Kind>(db: Db<DB>) -> Result<()> {
    let inbox = Inbox::new("kitchen");
    for id in ["17".to_owned(), Uuid::now_v7().to_string(), "é".repeat(200)] {
        let [a, b, c] = ["a", "b", "c"].map(|payload| event(&id, payload));
        let batch = [a.clone(), b.clone(), a.clone()];
        assert_eq!(commit_claims(&db, &inbox, &batch).await?, [true, true, false]);
        assert_eq!(commit_claims(&db, &inbox, &[b, c, a]).await?, [false, true, false]);
        assert_eq!(commit_claims(&db, &inbox, &ids([id])).await?, [false]);
    }
    // A claim with no fingerprint stands for any event.
    assert_eq!(commit_claims(&db, &inbox, &ids([18])).await?, [true]);
    assert_eq!(commit_claims(&db, &inbox, &[event("18", "a")]).await?, [false]);
    assert_eq!(db.count("inbox WHERE processed_at IS NOT NULL").await?, 4);
    Ok(())
}

async fn rivals_share_out_the_events_of_one_id<DB: Kind>(db: Db<DB>) -> Result<()> {
    let (inbox, id) = (Inbox::new("kitchen"), Uuid::now_v7().to_string());
    let claims: Vec<_> = (0..12).map(|n| [event(&id, &(n % 3).to_string())]).collect();
    let answers =
        try_join_all(claims.iter().map(|claim| commit_claims(&db, &inbox, claim))).await?;
    assert_eq!(answers.concat().iter().filter(|is_new| **is_new).count(), 3);
    Ok(())
}

async fn claims_outlast_the_adding_of_fingerprints<DB: Kind>(db: Db<DB>) -> Result<()> {
    let (inbox, uuid, long) = (Inbox::new("kitchen"), Uuid::now_v7().to_string(), "x".repeat(245));
    db.execute("ALTER TABLE inbox DROP COLUMN fingerprint").await?;
    db.execute("INSERT INTO inbox (consumer, event_id) VALUES ('kitchen', 'shop:1')").await?;
    let old = [("1", "a"), ("2", "a"), ("2", "b"), (&uuid, "a"), (&long, "a")];
    let old = old.map(|(id, payload)| event(id, payload));
    assert_eq!(commit_claims(&db, &inbox, &old).await?, [false, true, true, true, true]);
    assert_eq!(commit_claims(&db, &inbox, &old).await?, [false; 5]);

    db.execute(&ddl::inbox_fingerprints(DB::DIALECT, &"inbox".parse()?)).await?;
    for _ in 0..2 {
        assert_eq!(commit_claims(&db, &inbox, &old).await?, [false; 5]);
    }
    let uuid = Uuid::now_v7().to_string();
    let new = [event("2", "c"), event(&uuid, "a"), event(&uuid, "b")];
    assert_eq!(commit_claims(&db, &inbox, &new).await?, [true; 3]);
    Ok(())
}

async fn existing_tables_tell_events_apart<DB: Kind>(db: Db<DB>) -> Result<()> {
    let loose = DB::DIALECT.pick("citext", "varchar(255)", "text COLLATE NOCASE");
    if DB::DIALECT == Dialect::Postgres {
        db.execute("CREATE EXTENSION citext").await?;
    }
    let uuid = DB::DIALECT.pick("uuid", "char(36)", "uuid");
    for (table, type_name) in [("a", loose), ("b", uuid), ("c", "varchar(40)"), ("d", "char(80)")] {
        let columns = format!("message_id {type_name} PRIMARY KEY, fingerprint integer");
        db.execute(&format!("CREATE TABLE {table} ({columns})")).await?;
        if type_name != uuid {
            db.execute(&format!("INSERT INTO {table} VALUES ('shop:old', NULL)")).await?;
            let claims = [event("old", "a"), event("OLD", "a")];
            assert_eq!(commit_claims(&db, &adopted(table)?, &claims).await?, [false, true]);
        }
        let long = "x".repeat(100);
        let claims = [("evt_aB3x", "a"), ("evt_Ab3X", "a"), ("evt_aB3x", "b"), (&long, "a")];
        let claims = [&claims.map(|(id, payload)| event(id, payload))[..], &ids(["k", "K", "k "])];
        for is_new in [true, false] {
            let answers = commit_claims(&db, &adopted(table)?, &claims.concat()).await?;
            assert_eq!(answers, [is_new; 7], "{type_name}");
        }
        assert_eq!(commit_claims(&db, &adopted(table)?, &[event("k", "a")]).await?, [false]);
        assert_eq!(db.count(&format!("{table} WHERE fingerprint IS NOT NULL")).await?, 0);
    }
    Ok(())
}

async fn a_consumers_column_can_have_any_name<DB: Kind>(db: Db<DB>) -> Result<()> {
    let columns = "who varchar(9), message_id varchar(99), PRIMARY KEY (who, message_id)";
    db.execute(&format!("CREATE TABLE seen ({columns})")).await?;
    let inbox = |consumer: &str| {
        let inbox = Inbox::new(consumer).id_column("message_id").consumer_column("who");
        anyhow::Ok(inbox.table("seen".parse()?).without_processed_at())
    };
    for (consumer, is_new) in [("kitchen", true), ("billing", true), ("kitchen", false)] {
        assert_eq!(commit_claims(&db, &inbox(consumer)?, &[event("1", "a")]).await?, [is_new]);
    }
    Ok(())
}

async fn a_numeric_column_is_an_error<DB: Kind>(db: Db<DB>) -> Result<()> {
    db.execute("CREATE TABLE seen (message_id bigint PRIMARY KEY)").await?;
    assert!(refusal(&db, &adopted("seen")?, &event("1", "a")).await?.contains("two ids apart"));
    Ok(())
}

async fn a_clash_on_another_index_is_an_error<DB: Kind>(db: Db<DB>) -> Result<()> {
    db.execute(
        "CREATE TABLE seen (message_id varchar(99) PRIMARY KEY, n integer DEFAULT 0 UNIQUE)",
    )
    .await?;
    let inbox = adopted("seen")?;
    for id in [Uuid::now_v7().to_string(), "1".to_owned()] {
        assert_eq!(commit_claims(&db, &inbox, &[event(&id, "a")]).await?, [true]);
        assert_eq!(commit_claims(&db, &inbox, &[event(&id, "a")]).await?, [false]);
        for other in [Uuid::now_v7().to_string(), "2".to_owned()] {
            let mut tx = db.begin().await?;
            assert!(inbox.claim(&mut tx, &event(&other, "a")).await.is_err());
            tx.rollback().await?;
        }
        db.execute("DELETE FROM seen").await?;
    }
    Ok(())
}

#[tokio::test]
async fn mysql_tables_that_would_merge_claims_are_errors() -> Result<()> {
    let db = Db::<sqlx::MySql>::new().await?;
    for (definition, named) in [
        ("(message_id varchar(35) PRIMARY KEY)", "36 characters"),
        ("(message_id text, UNIQUE (message_id(40)))", "prefix"),
        ("(message_id varchar(99), KEY (message_id))", "no unique index"),
        ("(message_id varchar(99) PRIMARY KEY) ENGINE = MyISAM", "InnoDB"),
    ] {
        db.execute(&format!("DROP TABLE IF EXISTS seen; CREATE TABLE seen {definition}")).await?;
        assert!(refusal(&db, &adopted("seen")?, &event("1", "a")).await?.contains(named));
    }
    Ok(())
}

#[tokio::test]
async fn an_unlogged_table_is_an_error() -> Result<()> {
    let db = Db::<sqlx::Postgres>::new().await?;
    db.execute("ALTER TABLE inbox SET UNLOGGED").await?;
    assert!(refusal(&db, &Inbox::new("kitchen"), &event("1", "a")).await?.contains("UNLOGGED"));
    Ok(())
}

#[tokio::test]
async fn a_claim_makes_its_commit_durable_and_weakens_none() -> Result<()> {
    let db = Db::<sqlx::Postgres>::new().await?;
    for (before, after) in [("off", "on"), ("local", "local"), ("remote_apply", "remote_apply")] {
        let mut tx = db.begin().await?;
        sqlx::Postgres::rows(&mut tx, &format!("SET LOCAL synchronous_commit = {before}")).await?;
        assert!(Inbox::new("kitchen").claim(&mut tx, &event(before, "a")).await?);
        assert_eq!(sqlx::Postgres::rows(&mut tx, "SHOW synchronous_commit").await?, [after]);
    }
    Ok(())
}
