//! Times are read in the zone and the unit in which they were written.

use anyhow::Result;
use testkit::{MySql, Postgres, PostgresOptions};

use crate::fixture::{Outbox, Source, values};

/// A row that was just written is recent for a replay, and too young for retention.
async fn is_recent(outbox: &Outbox) -> Result<()> {
    assert_eq!(outbox.once().args("--retention 3h").succeeds().await?.records()?.len(), 1);
    assert_eq!(outbox.row_count().await?, 1);
    for (flag, count) in [("--since", 1), ("--until", 0)] {
        let replay = outbox.command("replay --to stdout").flag(flag, "2h");
        assert_eq!(replay.succeeds().await?.records()?.len(), count, "{flag}");
    }
    Ok(())
}

const LOCAL: &str =
    "id int PRIMARY KEY, payload text, sent boolean, created_at timestamp DEFAULT now()";

#[tokio::test]
async fn a_default_of_now_is_in_the_servers_zone() -> Result<()> {
    let settings = &["timezone = 'America/New_York'"];
    let cluster = Postgres::with(PostgresOptions { settings, ..Default::default() }).await?;
    for source in [Source::Poll, Source::Tail] {
        let outbox = Outbox::in_database(cluster.create_database().await?, source);
        outbox.database.create_table("outbox", &format!("{LOCAL}, available_at timestamp")).await?;
        outbox.drain().await?;
        let insert = "INSERT INTO outbox (id, available_at) VALUES (1, now())";
        cluster.psql(&outbox.database, insert).await?;
        is_recent(&outbox).await?;
        cluster
            .psql(
                &outbox.database,
                "INSERT INTO outbox (id, available_at) VALUES (2, now() + '1h')",
            )
            .await?;
        assert!(outbox.drain().await?.is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn a_default_of_now_is_in_the_servers_zone_on_mysql() -> Result<()> {
    let server = MySql::private().await?;
    let outbox = Outbox::in_database(server.create_database().await?, Source::MySql);
    outbox.database.create_table("outbox", &LOCAL.replace("timestamp", "datetime")).await?;
    let insert = "SET GLOBAL time_zone = '-05:00'; SET time_zone = DEFAULT; INSERT INTO outbox (id) VALUES (1)";
    outbox.database.execute(insert).await?;
    is_recent(&outbox).await
}

#[tokio::test]
async fn milliseconds_are_a_time_on_sqlite() -> Result<()> {
    let outbox = Outbox::existing(
        Source::Sqlite,
        "id INTEGER PRIMARY KEY, payload text, sent boolean, createdAt DATETIME",
    )
    .await?;
    outbox.database.execute("INSERT INTO outbox (createdAt) VALUES (unixepoch() * 1000)").await?;
    is_recent(&outbox).await?;
    outbox.database.execute("UPDATE outbox SET createdAt = createdAt - 4 * 3600 * 1000").await?;
    outbox.once().args("--retention 3h").succeeds().await?;
    assert_eq!(outbox.row_count().await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_zone_that_nothing_shows_must_be_given() -> Result<()> {
    let columns = "id int PRIMARY KEY, payload text, sent_at timestamp, available_at timestamp";
    let outbox = Outbox::existing(Source::Poll, columns).await?;
    let sql = format!(
        "ALTER DATABASE {} SET timezone = 'Asia/Tokyo';
         INSERT INTO outbox VALUES (1, 'due', NULL, now() AT TIME ZONE 'UTC' + '2h'), (2, 'early', NULL, now() AT TIME ZONE 'UTC' + '4h')",
        outbox.database.name()
    );
    outbox.database.execute(&sql).await?;
    outbox.once().exits(1).await?.explains(&["available_at", "--time-zone"])?;
    outbox.once().args("--time-zone Mars/Olympus").exits(1).await?.explains(&["Mars/Olympus"])?;
    assert_eq!(
        values(&outbox.once().args("--time-zone +03:00").succeeds().await?.records()?),
        ["due"]
    );
    assert!(outbox.drain().await?.is_empty());
    assert_eq!(outbox.database.count("outbox WHERE sent_at > available_at").await?, 1);
    Ok(())
}
