//! Ways to reach PostgreSQL. Tailing uses both kinds of connection, so each must work on both.

use std::path::PathBuf;

use anyhow::Result;
use testkit::{Authority, PASSWORD, PgBouncer, Postgres, PostgresOptions, Postroom, Sandbox, USER};
use tokio::sync::OnceCell;

use crate::fixture::{Outbox, Source};

in_both_modes!(
    every_sslmode_that_allows_tls_connects,
    a_server_that_fails_verification_is_refused,
    tls_is_neither_dropped_nor_forced_against_the_sslmode,
    a_client_certificate_replaces_the_password,
    a_unix_socket_connects,
    pg_variables_fill_in_what_the_url_leaves_out,
    a_password_may_hold_any_character,
);

/// A cluster that demands TLS, and the files that its clients need.
struct Secured {
    cluster: Postgres,
    authority: Authority,
    files: Sandbox,
    root: PathBuf,
}

async fn secured() -> Result<&'static Secured> {
    static SECURED: OnceCell<Secured> = OnceCell::const_new();
    let start = async || {
        let (authority, files) = (Authority::new()?, Sandbox::new("certificates")?);
        let options = PostgresOptions { tls: Some(&authority), ..Default::default() };
        let root = files.write("root.crt", authority.certificate())?;
        Ok(Secured { cluster: Postgres::with(options).await?, authority, files, root })
    };
    SECURED.get_or_try_init(start).await
}

/// The same server under the name on its certificate.
fn by_name(url: &str) -> String {
    url.replace("127.0.0.1", "localhost")
}

/// Delivers some events with `once`, whose route must have started before, and checks the ledger.
async fn delivers(outbox: &mut Outbox, once: &Postroom) -> Result<()> {
    outbox.ledger = Default::default();
    outbox.write(5).await?;
    outbox.ledger.check_exactly_once(&once.succeeds().await?.records()?)
}

async fn every_sslmode_that_allows_tls_connects(source: Source) -> Result<()> {
    let Secured { cluster, root, .. } = secured().await?;
    let mut outbox = Outbox::on(cluster, source).await?;
    let (plain, root) = (outbox.url.clone(), root.display());
    for url in [
        plain.clone(),
        format!("{plain}?sslmode=require"),
        format!("{plain}?sslmode=require&channel_binding=require"),
        format!("{plain}?sslmode=verify-ca&sslrootcert={root}"),
        format!("{}?sslmode=verify-full&sslrootcert={root}", by_name(&plain)),
    ] {
        outbox.url = url;
        let once = outbox.once();
        delivers(&mut outbox, &once).await?;
    }
    Ok(())
}

async fn a_server_that_fails_verification_is_refused(source: Source) -> Result<()> {
    let Secured { cluster, root, .. } = secured().await?;
    let mut outbox = Outbox::on(cluster, source).await?;
    outbox.write(1).await?;
    let files = Sandbox::new("certificates")?;
    let stranger = files.write("stranger.crt", Authority::new()?.certificate())?;
    let plain = outbox.url.clone();
    for url in [
        format!("{plain}?sslmode=verify-full&sslrootcert={}", root.display()),
        format!("{}?sslmode=verify-full&sslrootcert={}", by_name(&plain), stranger.display()),
        format!("{plain}?sslmode=verify-ca&sslrootcert={}", stranger.display()),
    ] {
        outbox.url = url;
        outbox.once().exits(1).await?.explains(&["certificate"])?;
    }
    assert_eq!(outbox.unsent().await?, 1);
    Ok(())
}

async fn tls_is_neither_dropped_nor_forced_against_the_sslmode(source: Source) -> Result<()> {
    let mut without_tls = Outbox::new(source).await?;
    without_tls.url += "?sslmode=require";
    without_tls.once().exits(1).await?.explains(&["TLS"])?;

    let mut with_tls = Outbox::on(&secured().await?.cluster, source).await?;
    with_tls.url += "?sslmode=disable";
    with_tls.once().exits(1).await?.explains(&["pg_hba.conf"])
}

async fn a_client_certificate_replaces_the_password(source: Source) -> Result<()> {
    let Secured { cluster, authority, files, root } = secured().await?;
    let mut outbox = Outbox::on(cluster, source).await?;
    let role = cluster.create_role("holder").await?;
    outbox.database.execute(&format!("GRANT certified TO {role}")).await?;
    outbox.init().flag("--relay-role", &role).succeeds().await?;
    let identity = authority.issue(&role)?;
    let certificate = files.write(&format!("{role}.crt"), identity.certificate)?;
    let key = files.write(&format!("{role}.key"), identity.key)?;

    outbox.url =
        format!("postgres://{role}@localhost:{}/{}", cluster.port(), outbox.database.name());
    outbox.once().exits(1).await?.explains(&["certificate"])?;

    let settings = [
        ("sslmode", "verify-full".into()),
        ("sslrootcert", root.display().to_string()),
        ("sslcert", certificate.display().to_string()),
        ("sslkey", key.display().to_string()),
    ];
    let (mut by_variables, mut by_options) = (outbox.once(), outbox.once());
    for (name, value) in &settings {
        by_variables = by_variables.env(&format!("PG{}", name.to_uppercase()), value);
        by_options = by_options.flag("--from-option", format!("{name}={value}"));
    }
    outbox.url +=
        &format!("?{}", settings.map(|(name, value)| format!("{name}={value}")).join("&"));
    for once in [outbox.once(), by_variables, by_options] {
        delivers(&mut outbox, &once).await?;
    }
    Ok(())
}

async fn a_unix_socket_connects(source: Source) -> Result<()> {
    let cluster = Postgres::shared().await?;
    let mut outbox = Outbox::new(source).await?;
    let (folder, port) = (cluster.socket_folder().display().to_string(), cluster.port());
    let name = outbox.database.name().to_owned();
    for url in [
        format!("postgres:///{name}?host={folder}&port={port}&user={USER}&password={PASSWORD}"),
        format!("postgresql://{USER}:{PASSWORD}@{}:{port}/{name}", folder.replace('/', "%2F")),
    ] {
        outbox.url = url;
        let once = outbox.once();
        delivers(&mut outbox, &once).await?;
    }
    Ok(())
}

async fn pg_variables_fill_in_what_the_url_leaves_out(source: Source) -> Result<()> {
    let port = Postgres::shared().await?.port();
    let mut outbox = Outbox::new(source).await?;
    let url_wins =
        outbox.once().env("PGUSER", "nobody").env("PGPASSWORD", "wrong").env("PGDATABASE", "none");

    outbox.url = "postgres://".to_owned();
    let without_password = outbox
        .once()
        .env("PGHOST", "127.0.0.1")
        .env("PGPORT", port.to_string())
        .env("PGUSER", USER)
        .env("PGDATABASE", outbox.database.name());
    let files = Sandbox::new("passwords")?;
    let password_file = files.write("pgpass", format!("127.0.0.1:{port}:*:{USER}:{PASSWORD}\n"))?;
    for once in [
        without_password.clone().env("PGPASSWORD", PASSWORD),
        without_password.env("PGPASSFILE", password_file),
        url_wins,
    ] {
        delivers(&mut outbox, &once).await?;
    }
    Ok(())
}

async fn a_password_may_hold_any_character(source: Source) -> Result<()> {
    let cluster = Postgres::shared().await?;
    let mut outbox = Outbox::new(source).await?;
    let role = cluster.create_role("relay").await?;
    outbox.init().flag("--relay-role", &role).succeeds().await?;
    outbox.database.execute(&format!("ALTER ROLE {role} PASSWORD 'p@:/?#% +ä{PASSWORD}'")).await?;
    let encoded = format!("p%40%3A%2F%3F%23%25%20+%C3%A4{PASSWORD}");
    outbox.url = cluster.url_as(&role, &outbox.database).replace(PASSWORD, &encoded);
    let once = outbox.once();
    delivers(&mut outbox, &once).await
}

#[tokio::test]
async fn polling_runs_through_pgbouncer_in_transaction_mode() -> Result<()> {
    let pgbouncer = PgBouncer::start(Postgres::shared().await?).await?;
    let mut outbox = Outbox::absent(Source::Poll).await?;
    outbox.url = pgbouncer.url(&outbox.database);
    outbox.init().succeeds().await?;

    let mut writers = outbox.start_writers().await?;
    let mut records = Vec::new();
    for _ in 0..2 {
        let relay = outbox.run().start().await?;
        writers.wait_for_more(200).await?;
        outbox.wait_for_progress(&relay).await?;
        let exit = relay.terminate().await?;
        assert!(!exit.stderr.contains("prepared statement"), "errors were hidden by retries");
        records.extend(exit.records()?);
    }
    let ledger = writers.finish().await?;
    outbox.peek().succeeds().await?;
    records.extend(outbox.drain().await?);
    ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn an_inbox_is_filled_through_pgbouncer_in_transaction_mode() -> Result<()> {
    let pgbouncer = PgBouncer::start(Postgres::shared().await?).await?;
    let (mut outbox, kitchen) =
        (Outbox::new(Source::Sqlite).await?, Source::Poll.database().await?);
    crate::fixture::postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
    // The second run meets rows that are there, in the same batch as new ones.
    for total in [100, 200] {
        outbox.write(100).await?;
        outbox.database.execute("UPDATE outbox SET published_at = NULL").await?;
        outbox.run_to(&pgbouncer.url(&kitchen)).arg("--once").succeeds().await?;
        assert_eq!(kitchen.count("inbox").await?, total);
    }
    Ok(())
}

#[tokio::test]
async fn tailing_through_pgbouncer_asks_for_a_direct_connection() -> Result<()> {
    let pgbouncer = PgBouncer::start(Postgres::shared().await?).await?;
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.url = pgbouncer.url(&outbox.database);
    outbox.run().exits(1).await?.explains(&["direct"])
}

#[tokio::test]
async fn channel_binding_refuses_a_server_without_tls() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    outbox.url += "?channel_binding=require";
    outbox.once().exits(1).await?.explains(&["channel_binding"])
}

#[tokio::test]
async fn on_postgres_18_tls_can_begin_at_once() -> Result<()> {
    let (cluster, authority) = (Postgres::with_failover_slots().await?, Authority::new()?);
    let mut outbox = Outbox::on(&cluster, Source::Tail).await?;
    let access = "hostssl all all 127.0.0.1/32 scram-sha-256";
    cluster
        .restart_with_tls(&authority.issue("localhost")?, &authority.certificate(), access)
        .await?;
    outbox.url += "?sslmode=require&sslnegotiation=direct&channel_binding=require";
    let once = outbox.once();
    delivers(&mut outbox, &once).await
}

#[tokio::test]
async fn the_urls_of_frameworks_connect() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    let plain = outbox.url.clone();
    let place = plain.rsplit('@').next().unwrap_or_default();
    for url in [
        format!("jdbc:postgresql://{place}?user={USER}&password={PASSWORD}&prepareThreshold=0"),
        plain.replace("postgres:", "postgresql+psycopg:") + "?keepalives=1&keepalives_idle=30",
        format!("{plain}?schema=public&connection_limit=5"),
    ] {
        outbox.url = url;
        let once = outbox.once();
        delivers(&mut outbox, &once).await?;
    }

    let mut outbox = Outbox::new(Source::MySql).await?;
    let place = outbox.url.rsplit('@').next().unwrap_or_default();
    outbox.url = format!("jdbc:mysql://{place}?user={USER}&password={PASSWORD}&serverTimezone=UTC");
    let once = outbox.once();
    delivers(&mut outbox, &once).await
}

#[tokio::test]
async fn a_urls_schema_holds_the_outbox_with_or_without_a_pooler() -> Result<()> {
    let pgbouncer = PgBouncer::start(Postgres::shared().await?).await?;
    let mut outbox = Outbox::new(Source::Poll).await?;
    outbox.database.execute(r#"CREATE SCHEMA "My Shop""#).await?;
    outbox.table = r#""My Shop".outbox"#.to_owned();
    let direct = format!("{}?schema=My%20Shop", outbox.url);
    for url in
        [format!("{}?schema=My%20Shop&pgbouncer=true", pgbouncer.url(&outbox.database)), direct]
    {
        outbox.url = url;
        outbox.init().succeeds().await?;
        let once = outbox.once();
        delivers(&mut outbox, &once).await?;
    }
    Ok(())
}
