//! postroom's own tables, and those that were there before it.

use anyhow::Result;
use postroom::{ClaimId, Dialect, Inbox, Outbox, TableName, Uuid, ddl, testing};
use serde_json::json;

use crate::claiming::{commit_claims, ids};
use crate::database::{AWKWARD, Db, Kind, paid};

on_every_database!(
    plain_sql_gets_an_id_and_checked_headers,
    any_name_works_and_scripts_can_run_twice,
    an_existing_outbox_needs_only_the_columns_in_use,
    existing_inboxes_take_claims,
);

fn uuid_type<DB: Kind>() -> &'static str {
    if DB::DIALECT == Dialect::MySql { "char(36)" } else { "uuid" }
}

async fn plain_sql_gets_an_id_and_checked_headers<DB: Kind>(db: Db<DB>) -> Result<()> {
    let insert = async |headers: &str| {
        let row = format!("('order', '8812', 'order.paid', {headers})");
        let columns = "aggregate_type, aggregate_id, event_type, headers";
        db.execute(&format!("INSERT INTO outbox ({columns}) VALUES {row}, {row}")).await
    };
    for headers in ["NULL", "'null'", r#"'{"tries": 1}'"#] {
        insert(headers).await?;
    }
    for headers in ["'[]'", "'{'"] {
        assert!(insert(headers).await.is_err(), "{headers}");
    }
    let events = db.enqueued().await?;
    assert_eq!((events.len(), events[5].header("tries")), (6, Some("1")));
    Ok(())
}

async fn any_name_works_and_scripts_can_run_twice<DB: Kind>(db: Db<DB>) -> Result<()> {
    let schema = match DB::DIALECT {
        Dialect::Postgres => "public".to_owned(),
        Dialect::MySql => db.column("SELECT database()").await?.concat(),
        _ => "main".to_owned(),
    };
    // MySQL's names stop at U+FFFF.
    let name = |prefix| format!("{prefix}{}", AWKWARD.trim_end_matches('🍜'));
    let [out, into] = ["Out", "In"].map(|prefix| TableName::new(Some(&schema), &name(prefix)));
    for _ in 0..2 {
        db.execute(&ddl::outbox(DB::DIALECT, &out)).await?;
        db.execute(&ddl::inbox(DB::DIALECT, &into)).await?;
        if DB::DIALECT == Dialect::MySql {
            db.execute(&ddl::mysql_key_locks(&out)).await?;
        }
    }
    let (outbox, inbox) = (Outbox::new().table(out).lock_keys(), Inbox::new("kitchen").table(into));
    assert_eq!(commit_claims(&db, &inbox, &ids([1])).await?, [true]);
    let mut tx = db.begin().await?;
    outbox.enqueue(&mut tx, paid("1")).await?;
    testing::assert_enqueued(&mut tx, &outbox, [paid("1")]).await;
    Ok(())
}

async fn an_existing_outbox_needs_only_the_columns_in_use<DB: Kind>(db: Db<DB>) -> Result<()> {
    let json = if DB::DIALECT == Dialect::Postgres { "jsonb" } else { "json" };
    for (table, id, payload) in [("a", uuid_type::<DB>(), json), ("plain", "varchar(36)", "text")] {
        db.execute(&format!(
            "CREATE TABLE {table} (id {id} PRIMARY KEY, aggregate_type varchar(99),
                aggregate_id varchar(99), event_type varchar(99), payload {payload},
                created_at timestamp DEFAULT CURRENT_TIMESTAMP, published boolean DEFAULT false)"
        ))
        .await?;
        let outbox = Outbox::new().table(table.parse()?);
        let events = [paid("1").with_json(&json!({"total": 240, "a": "🍜"}))?, paid("2")];
        let mut tx = db.begin().await?;
        outbox.enqueue_all(&mut tx, &events).await?;
        testing::assert_enqueued(&mut tx, &outbox, &events).await;
        // What the table can't hold is not dropped in silence.
        assert!(outbox.enqueue(&mut tx, paid("3").with_header("tenant", "eu")).await.is_err());
        tx.rollback().await?;
    }
    Ok(())
}

async fn existing_inboxes_take_claims<DB: Kind>(db: Db<DB>) -> Result<()> {
    for (table, column, definition) in [
        ("a", "event_id", format!("{} PRIMARY KEY", uuid_type::<DB>())),
        ("b", "message_id", "varchar(255) NOT NULL UNIQUE".to_owned()),
    ] {
        db.execute(&format!("CREATE TABLE {table} ({column} {definition})")).await?;
        let inbox = Inbox::new("kitchen").table(table.parse()?).id_column(column);
        let inbox = inbox.without_consumer_column().without_processed_at();
        let mut claims = Vec::from([(); 3].map(|()| ClaimId::from(Uuid::now_v7())));
        if table == "b" {
            claims[2] = ClaimId::new("shop", "17");
        }
        db.execute(&format!("INSERT INTO {table} VALUES ('{}')", claims[1])).await?;
        assert_eq!(commit_claims(&db, &inbox, &claims).await?, [true, false, true]);
        assert_eq!(commit_claims(&db, &inbox, &claims).await?, [false; 3]);
    }
    Ok(())
}

#[tokio::test]
async fn mysql_literals_mean_the_same_in_every_mode() -> Result<()> {
    let db = Db::<sqlx::MySql>::new().await?;
    for mode in ["", "NO_BACKSLASH_ESCAPES", "ANSI"] {
        for text in [AWKWARD, "it's \"so\"", "\0"] {
            let literal = Dialect::MySql.literal(text);
            let mut connection = db.pool.acquire().await?;
            sqlx::MySql::rows(&mut connection, &format!("SET sql_mode = '{mode}'")).await?;
            let found = sqlx::MySql::rows(&mut connection, &format!("SELECT {literal}")).await?;
            assert_eq!(found, [text]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn claims_outlive_a_restart_of_mysql() -> Result<()> {
    let server = testkit::MySql::private().await?;
    let url = server.create_database().await?.url().to_owned();
    let claim = async |up_to: u32| {
        let db = Db::<sqlx::MySql>::at(&url).await?;
        commit_claims(&db, &Inbox::new("kitchen"), &ids(1..=up_to)).await
    };
    assert_eq!(claim(1).await?, [true]);
    server.crash().await?;
    server.start().await?;
    assert_eq!(claim(2).await?, [false, true]);
    server.stop().await?;
    server.start().await?;
    assert_eq!(claim(3).await?, [false, false, true]);
    Ok(())
}
