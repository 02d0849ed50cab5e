//! PostgreSQL, compared with `psql`.

use anyhow::Result;
use postroom_pgwal::{ConnectConfig, default_time_zone};
use testkit::{PgBouncer, Postgres, PostgresOptions};

use super::Verdict::{self, Accepted, Ignored, Refused};
use super::{Client, Mistakes, identity, read};
use crate::fixture::{BARE_COLUMNS, Outbox, Source, postroom};

const TLS_ONLY: &str = "hostssl all all 127.0.0.1/32 scram-sha-256";
const EITHER: &str = "host all all 127.0.0.1/32 scram-sha-256";
const NO_TLS: &str = "hostnossl all all 127.0.0.1/32 scram-sha-256";
const BY_CERTIFICATE: &str = "hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca";

const VERIFY_CA: &str = "sslmode=verify-ca sslrootcert=@ca.crt";
const VERIFY_FULL: &str = "sslmode=verify-full sslrootcert=@ca.crt";
const BY_ADDRESS: &str = "sslmode=verify-full sslrootcert=@ca.crt host=127.0.0.1";

/// A server's certificate and its line of pg_hba.conf, then clients' settings.
type Table<'a> = &'a [(&'a str, &'a str, &'a [(&'a str, Verdict)])];

async fn serve(cluster: &Postgres, certificate: &str, access: &str) -> Result<()> {
    cluster.restart_with_tls(&identity(certificate).await?, &read("ca.crt").await?, access).await
}

fn by_name(url: &str) -> String {
    url.replace("127.0.0.1", "localhost")
}

async fn compare(table: Table<'_>) -> Result<()> {
    let cluster = Postgres::private().await?;
    let mut outbox = Outbox::on(&cluster, Source::Tail).await?;
    let mut mistakes = Mistakes::default();
    for (certificate, access, rows) in table {
        serve(&cluster, certificate, access).await?;
        for (settings, verdict) in *rows {
            let client = Client::new(settings).await?;
            let url = client.url(&by_name(&outbox.url));
            let mut psql = client.command(cluster.program("psql"))?;
            let psql = client.home.run(psql.args(["--no-psqlrc", &url, "-c", "SELECT"])).await;

            // A relay that is refused a SQL connection never tries the other kind.
            let variable =
                |name: &str| Some(client.variables.iter().find(|v| v.0 == name)?.1.clone());
            let config = ConnectConfig::resolve(&url, &[], &variable);
            let own_protocol = config.is_ok_and(|config| default_time_zone(&config).is_ok());
            let relay = client.delivers(&mut outbox, url).await?;
            let row = format!("{certificate}, {access}, {settings}");
            mistakes.note(&row, *verdict, psql.is_ok(), &[relay, own_protocol]);
        }
    }
    mistakes.none()
}

#[tokio::test]
async fn roots_are_those_of_psql() -> Result<()> {
    let own = [
        ("", Accepted),
        ("sslmode=allow", Accepted),
        ("sslmode=disable", Refused),
        ("sslrootcert=@ca.crt", Accepted),
        ("sslmode=verify-ca sslrootcert=@bundle.crt", Accepted),
        (VERIFY_FULL, Accepted),
        (BY_ADDRESS, Refused),
        ("sslmode=verify-full ~/.postgresql/root.crt=@ca.crt", Accepted),
        ("sslmode=verify-ca sslrootcert=@ca.crt ~/.postgresql/root.crt=@system.crt", Accepted),
        ("sslmode=verify-ca sslrootcert=@good.crt", Refused),
        ("sslmode=verify-ca sslrootcert=@missing.crt", Refused),
        ("sslmode=require sslrootcert=@ca.key", Refused),
        ("sslmode=require sslrootcert=@missing.crt", Ignored),
        ("sslmode=require sslsni=0 ssl_min_protocol_version=TLSv1.3", Accepted),
        ("sslmode=require sslrootcert=@ca.crt ssl_max_protocol_version=TLSv1.2", Accepted),
    ];
    let public = [
        ("sslmode=require", Accepted),
        ("sslmode=verify-ca", Refused),
        ("sslmode=verify-full", Refused),
        (VERIFY_CA, Refused),
        (VERIFY_FULL, Refused),
        ("sslmode=require sslrootcert=@ca.crt", Refused),
        ("sslrootcert=@ca.crt", Refused),
        ("PGSSLMODE=require PGSSLROOTCERT=@ca.crt", Refused),
        ("sslmode=require ~/.postgresql/root.crt=@ca.crt", Refused),
        ("~/.postgresql/root.crt=@ca.crt", Refused),
    ];
    let public_or_plain = [
        ("sslrootcert=@ca.crt", Accepted),
        ("sslmode=require sslrootcert=@ca.crt", Refused),
        ("sslmode=disable sslrootcert=@missing.crt", Accepted),
    ];
    let plain = [("", Accepted), ("sslmode=require", Refused), ("PGREQUIRESSL=1", Refused)];
    compare(&[
        ("good", TLS_ONLY, &own),
        ("public", TLS_ONLY, &public),
        ("public", EITHER, &public_or_plain),
        ("good", NO_TLS, &plain),
    ])
    .await
}

#[tokio::test]
async fn certificates_are_judged_as_by_psql() -> Result<()> {
    let alone = [("sslmode=verify-full sslrootcert=@alone.crt", Accepted), (VERIFY_CA, Refused)];
    let old = [
        ("", Accepted),
        (VERIFY_FULL, Accepted),
        ("sslmode=verify-ca sslrootcert=@ca.crt ssl_max_protocol_version=TLSv1.2", Accepted),
        ("channel_binding=require", Accepted),
        (BY_ADDRESS, Refused),
    ];
    let chained = [(VERIFY_FULL, Accepted), ("sslmode=verify-ca sslrootcert=@middle.crt", Refused)];
    compare(&[
        ("alone", TLS_ONLY, &alone),
        ("old", TLS_ONLY, &old),
        ("chained", TLS_ONLY, &chained),
        ("sha384", TLS_ONLY, &[("channel_binding=require", Accepted)]),
        ("good", "hostssl all all 127.0.0.1/32 password", &[("channel_binding=require", Refused)]),
        ("forged", TLS_ONLY, &[(VERIFY_CA, Refused)]),
        ("forged_old", TLS_ONLY, &[(VERIFY_CA, Refused)]),
        ("by_a_server", TLS_ONLY, &[(VERIFY_CA, Refused)]),
        ("expired", TLS_ONLY, &[("sslmode=require", Accepted), (VERIFY_CA, Refused)]),
        ("for_clients", TLS_ONLY, &[(VERIFY_CA, Refused)]),
        ("also_authority", TLS_ONLY, &[(VERIFY_FULL, Accepted)]),
        ("common_name", TLS_ONLY, &[(VERIFY_FULL, Accepted)]),
        ("other_name", TLS_ONLY, &[(VERIFY_CA, Accepted), (VERIFY_FULL, Refused)]),
        ("address", TLS_ONLY, &[(BY_ADDRESS, Accepted), (VERIFY_FULL, Refused)]),
        ("address_as_name", TLS_ONLY, &[(BY_ADDRESS, Accepted)]),
    ])
    .await
}

#[tokio::test]
async fn revocations_and_client_certificates_are_those_of_psql() -> Result<()> {
    let direct = [
        ("sslrootcert=@ca.crt sslcrl=@empty.crl", Accepted),
        ("sslrootcert=@ca.crt sslcrl=@good.crl", Refused),
        ("sslmode=verify-full sslrootcert=@ca.crt PGSSLCRL=@good.crl", Refused),
        ("~/.postgresql/root.crt=@ca.crt ~/.postgresql/root.crl=@good.crl", Refused),
        ("~/.postgresql/root.crl=@good.crl", Accepted),
        ("sslrootcert=@ca.crt sslcrl=@stale.crl", Refused),
        ("sslrootcert=@ca.crt sslcrl=@of_impostor.crl", Refused),
        ("sslrootcert=@ca.crt sslcrl=@missing.crl", Ignored),
        ("sslmode=require sslcrl=@good.crl", Ignored),
    ];
    let chained = [
        ("sslrootcert=@ca.crt sslcrl=@both.crl", Accepted),
        ("sslrootcert=@ca.crt sslcrl=@empty.crl", Refused),
        ("sslrootcert=@ca.crt sslcrl=@both_without_middle.crl", Refused),
    ];
    let clients = [
        ("", Refused),
        ("sslcert=@client.crt sslkey=@client.key", Accepted),
        ("sslcert=@client.crt sslkey=@client.pk8", Accepted),
        (
            "~/.postgresql/postgresql.crt=@client.crt ~/.postgresql/postgresql.key=@client.key",
            Accepted,
        ),
        ("sslcert=@client.crt ~/.postgresql/postgresql.key=@client.key", Accepted),
        ("sslcert=@client.crt", Refused),
        ("sslcert=@client.crt sslkey=@good.key", Refused),
        ("sslmode=require sslcert=@foreign_client.crt sslkey=@foreign_client.key", Refused),
    ];
    compare(&[
        ("good", TLS_ONLY, &direct),
        ("chained", TLS_ONLY, &chained),
        ("good", BY_CERTIFICATE, &clients),
    ])
    .await
}

#[tokio::test]
async fn the_systems_roots_are_trusted_when_asked_for() -> Result<()> {
    let cluster = Postgres::private().await?;
    let mut outbox = Outbox::on(&cluster, Source::Tail).await?;
    let client = Client::new("sslrootcert=system ~/.postgresql/root.crt=@ca.crt").await?;
    for (certificate, is_trusted) in [("public", true), ("good", false)] {
        serve(&cluster, certificate, EITHER).await?;
        let (by_address, by_name) = (client.url(&outbox.url), client.url(&by_name(&outbox.url)));
        assert_eq!(client.delivers(&mut outbox, by_name).await?, is_trusted);
        assert!(!client.delivers(&mut outbox, by_address).await?);
    }
    Ok(())
}

in_both_modes!(a_source_that_changes_its_certificate_is_not_read);

async fn a_source_that_changes_its_certificate_is_not_read(source: Source) -> Result<()> {
    let (cluster, client) = (Postgres::private().await?, Client::new(VERIFY_FULL).await?);
    let mut outbox = Outbox::on(&cluster, source).await?;
    serve(&cluster, "good", TLS_ONLY).await?;
    outbox.url = client.url(&by_name(&outbox.url));
    let relay = client.with_variables(outbox.run()).start().await?;
    // A renewal by the same authority is followed.
    serve(&cluster, "chained", TLS_ONLY).await?;
    outbox.write(20).await?;
    outbox.wait_until_sent(&relay).await?;

    let before_the_change = std::mem::take(&mut outbox.ledger);
    serve(&cluster, "public", TLS_ONLY).await?;
    outbox.write(20).await?;
    let exit = relay.exits(1).await?;
    before_the_change.check(&exit.records()?)?;
    exit.explains(&["trusted root"])
}

#[tokio::test]
async fn an_inbox_that_changes_its_certificate_gets_no_events() -> Result<()> {
    let (cluster, client) = (Postgres::private().await?, Client::new(VERIFY_FULL).await?);
    let (mut outbox, kitchen) =
        (Outbox::new(Source::Sqlite).await?, cluster.create_database().await?);
    postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
    serve(&cluster, "good", TLS_ONLY).await?;
    let relay = outbox.run_to(&client.url(&by_name(kitchen.url())));
    let relay = client.with_variables(relay).start().await?;
    outbox.write(20).await?;
    outbox.wait_until_sent(&relay).await?;

    serve(&cluster, "public", TLS_ONLY).await?;
    outbox.write(20).await?;
    relay.wait_for_log("trusted root").await?;
    assert_eq!((kitchen.count("inbox").await?, outbox.unsent().await?), (20, 20));
    Ok(())
}

#[tokio::test]
async fn a_statement_larger_than_the_sockets_buffers_gets_through() -> Result<()> {
    let (cluster, client) = (Postgres::private().await?, Client::new(VERIFY_FULL).await?);
    let (mut outbox, kitchen) =
        (Outbox::new(Source::Sqlite).await?, cluster.create_database().await?);
    postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
    serve(&cluster, "good", TLS_ONLY).await?;
    outbox.write(1).await?;
    outbox
        .database
        .execute("UPDATE outbox SET payload = json_quote(hex(randomblob(4000000)))")
        .await?;
    let relay = outbox.run_to(&client.url(&by_name(kitchen.url()))).arg("--once");
    let exit = client.with_variables(relay).succeeds().await?;
    assert!(!exit.stderr.contains("no answer"), "a stall was hidden by a retry");
    assert_eq!(kitchen.count("inbox WHERE length(payload::text) > 8000000").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_store_that_changes_its_certificate_is_not_used() -> Result<()> {
    let (cluster, client) = (Postgres::private().await?, Client::new(VERIFY_FULL).await?);
    let columns = format!("seq bigserial, {BARE_COLUMNS}, published_at timestamptz");
    let (outbox, store) =
        (Outbox::existing(Source::Poll, &columns).await?, cluster.create_database().await?);
    serve(&cluster, "good", TLS_ONLY).await?;
    let state = client.url(&by_name(store.url()));
    client.with_variables(postroom("init").flag("--state", &state)).succeeds().await?;
    let relay = client.with_variables(outbox.run().flag("--state", &state)).start().await?;
    serve(&cluster, "public", TLS_ONLY).await?;
    relay.wait_for_log("trusted root").await
}

#[tokio::test]
async fn the_default_time_zone_is_learnt_with_or_without_a_pooler() -> Result<()> {
    let settings = &["timezone = 'America/New_York'"];
    let cluster = Postgres::with(PostgresOptions { settings, tls: None }).await?;
    let (database, pooler) = (cluster.create_database().await?, PgBouncer::start(&cluster).await?);
    for url in [database.url(), &pooler.url(&database)] {
        // A session in another zone comes first, and leaves the pooler a connection.
        postroom("init").arg(url).succeeds().await?;
        let config = ConnectConfig::resolve(url, &[], &|_| None)?;
        assert_eq!(default_time_zone(&config)?, "America/New_York");
    }
    Ok(())
}
