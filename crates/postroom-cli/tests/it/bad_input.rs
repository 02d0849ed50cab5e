//! Each mistake gets its cause and its fix: no panic, no endless silent retry, and no password.

use anyhow::Result;
use testkit::{PASSWORD, Postgres, PostgresOptions, USER, free_port};

use crate::fixture::{BARE_COLUMNS, Outbox, Source, postroom};

in_both_modes!(
    a_wrong_password,
    a_wrong_database,
    a_missing_privilege,
    a_database_that_is_not_there_ends_once,
);

from_every_source!(a_wrong_table, a_wrong_column, a_table_that_is_no_outbox);

#[tokio::test]
async fn bad_urls() -> Result<()> {
    let account = format!("{USER}:{PASSWORD}@127.0.0.1");
    let port = free_port()?;
    for (from, to, named) in [
        (format!("postgress://{account}:{port}/db"), "stdout", "postgres://"),
        (format!("postgres://{account}:port/db"), "stdout", "port"),
        (format!("postgres://{account}:{port}/db?sslmod=require"), "stdout", "sslmode"),
        (format!("postgres://{account}:{port}/db?sslmode=maybe"), "stdout", "verify-full"),
        (format!("host=127.0.0.1 port={port} password={PASSWORD}"), "stdout", "postgres://"),
        ("stdout".to_owned(), "stdout", "postgres://"),
        ("sqlite://".to_owned(), "stdout", "sqlite://"),
        ("sqlite://a.db".to_owned(), "kafak://127.0.0.1:1", "kafka://"),
        ("sqlite://a.db".to_owned(), "kafka://", "kafka://"),
        ("sqlite://a.db".to_owned(), &format!("kafka://{account}:{port}"), "--to-option"),
    ] {
        postroom("run").flag("--from", from).flag("--to", to).exits(2).await?.explains(&[named])?;
    }
    Ok(())
}

#[tokio::test]
async fn bad_flags() -> Result<()> {
    let outbox = Outbox::new(Source::Sqlite).await?;
    let kafka = format!("--to kafka://127.0.0.1:{}", free_port()?);
    for (flags, named) in [
        ("", "--to"),
        ("--to stdout --on-snet mark", "--on-sent"),
        ("--to stdout --mode tial", "tail"),
        ("--to stdout --poll-interval soon", "soon"),
        ("--to stdout --max-event-size big", "big"),
        ("--to stdout --topic {event_type", "{event_type"),
        ("--to stdout --column paylod=body", "payload"),
        ("--to stdout --on-sent keep", "keep"),
        (&format!("{kafka} --to-option linger"), "NAME=VALUE"),
        (&format!("{kafka} --to-option lingr.ms=5"), "lingr.ms"),
        (&format!("{kafka} --to-option acks=1"), "acks"),
        (&format!("{kafka} --create-topics 0"), "topics"),
    ] {
        let exit = postroom("run").flag("--from", &outbox.url).args(flags).exits(2).await?;
        assert!(exit.stderr.contains("error: ") && exit.stderr.contains(named), "{flags}");
    }
    Ok(())
}

async fn a_wrong_password(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.url = outbox.url.replace(PASSWORD, &format!("not-{PASSWORD}"));
    for command in [outbox.init(), outbox.peek(), outbox.run()] {
        command.exits(1).await?.explains(&["password", USER])?;
    }
    Ok(())
}

async fn a_wrong_database(source: Source) -> Result<()> {
    let mut outbox = Outbox::absent(source).await?;
    outbox.url += "_misspelt";
    outbox.run().exits(1).await?.explains(&["_misspelt"])
}

async fn a_database_that_is_not_there_ends_once(source: Source) -> Result<()> {
    let mut outbox = Outbox::absent(source).await?;
    let address = format!("127.0.0.1:{}", free_port()?);
    outbox.url = format!("postgres://{USER}:{PASSWORD}@{address}/db");
    let commands = [outbox.once().spawn()?, outbox.init().spawn()?, outbox.peek().spawn()?];
    for command in commands {
        command.exits(1).await?.explains(&[&address])?;
    }
    Ok(())
}

async fn a_wrong_table(source: Source) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    outbox.run().args("--table outbx").exits(1).await?.explains(&["outbx", "postroom init"])
}

async fn a_wrong_column(source: Source) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    outbox.run().args("--column payload=bdy").exits(1).await?.explains(&["bdy"])?;
    outbox.run().args("--topic {event_typ}").exits(1).await?.explains(&["event_typ", "event_type"])
}

async fn a_table_that_is_no_outbox(source: Source) -> Result<()> {
    let outbox = Outbox::existing(source, "id integer PRIMARY KEY, sent boolean").await?;
    outbox.run().exits(1).await?.explains(&["payload", "--column"])
}

async fn a_missing_privilege(source: Source) -> Result<()> {
    let cluster = Postgres::shared().await?;
    let mut outbox = Outbox::new(source).await?;
    let role = cluster.create_role("relay").await?;
    let grant = outbox.init().flag("--relay-role", &role);
    outbox.write(3).await?;
    outbox.url = cluster.url_as(&role, &outbox.database);
    outbox.run().exits(1).await?.explains(&["--relay-role"])?;

    // Found only when marking, this would send the same events at every restart.
    grant.succeeds().await?;
    outbox.database.execute(&format!("REVOKE UPDATE ON outbox FROM {role}")).await?;
    let refused = outbox.run().exits(1).await?;
    assert!(refused.stdout.is_empty());
    refused.explains(&["UPDATE"])
}

#[tokio::test]
async fn tailing_as_a_role_that_may_not_replicate() -> Result<()> {
    let cluster = Postgres::shared().await?;
    let mut outbox = Outbox::new(Source::Tail).await?;
    let role = cluster.create_role("relay").await?;
    outbox.init().args("--mode poll --relay-role").arg(&role).succeeds().await?;
    outbox.url = cluster.url_as(&role, &outbox.database);
    outbox.run().exits(1).await?.explains(&["REPLICATION", &role])
}

#[tokio::test]
async fn a_role_that_does_not_exist() -> Result<()> {
    let outbox = Outbox::absent(Source::Poll).await?;
    outbox.init().args("--app-role absent_role").exits(1).await?.explains(&["absent_role"])
}

#[tokio::test]
async fn a_wal_level_too_low_stops_tailing_but_not_polling() -> Result<()> {
    let settings = &["wal_level = replica"];
    let cluster = Postgres::with(PostgresOptions { settings, ..Default::default() }).await?;
    let mut outbox = Outbox::on(&cluster, Source::Tail).await?;
    outbox.write(3).await?;
    outbox.run().exits(1).await?.explains(&["wal_level", "logical", "restart"])?;
    outbox.source = Source::Poll;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn a_status_column_whose_unsent_value_is_unknown() -> Result<()> {
    let outbox = Outbox::existing(Source::Poll, &format!("{BARE_COLUMNS}, status text")).await?;
    outbox.run().exits(1).await?.explains(&["--unsent-status"])
}
