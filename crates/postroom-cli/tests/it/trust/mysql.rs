//! MySQL or MariaDB, compared with MySQL's own `mysql`.

use anyhow::{Context, Result};
use testkit::{MySql, PASSWORD, USER};

use super::Verdict::{self, Accepted, Ignored, Refused};
use super::{Client, Mistakes, identity, read};
use crate::fixture::{Outbox, Source, postroom};

const CLIENT_VARIABLE: &str = "TESTKIT_MYSQL_CLIENT";
const VERIFY_CA: &str = "ssl-mode=VERIFY_CA ssl-ca=@ca.crt";
const VERIFY_IDENTITY: &str = "ssl-mode=VERIFY_IDENTITY ssl-ca=@ca.crt";
const BY_ADDRESS: &str = "ssl-mode=VERIFY_IDENTITY ssl-ca=@ca.crt host=127.0.0.1";

/// A server's certificate, or none, then clients' settings.
type Table<'a> = &'a [(Option<&'a str>, &'a [(&'a str, Verdict)])];

/// MySQL serves no certificate whose authority it doesn't know itself.
async fn secured() -> Result<MySql> {
    MySql::with_tls(&identity("good").await?, &read("bundle.crt").await?).await
}

async fn outbox_on(server: &MySql) -> Result<Outbox> {
    Outbox::in_database(server.create_database().await?, Source::MySql).initialised().await
}

async fn compare(server: &MySql, table: Table<'_>) -> Result<()> {
    let program = std::env::var_os(CLIENT_VARIABLE)
        .with_context(|| format!("no `mysql`: run `cargo xtask test`, or set {CLIENT_VARIABLE}"))?;
    let mut outbox = outbox_on(server).await?;
    // MySQL asks a client to change plugins for this one. MariaDB doesn't have it.
    let is_mariadb = outbox.database.value("SELECT version()").await?.contains("MariaDB");
    let plugin = if is_mariadb { "" } else { "WITH sha256_password" };
    let accounts = format!(
        "CREATE USER holder IDENTIFIED BY '{PASSWORD}' REQUIRE X509;
         CREATE USER older IDENTIFIED {plugin} BY '{PASSWORD}'; GRANT ALL ON *.* TO holder, older"
    );
    outbox.database.execute(&accounts).await?;
    let mut mistakes = Mistakes::default();
    for (certificate, rows) in table {
        if let Some(certificate) = certificate {
            server.replace_certificate(&identity(certificate).await?).await?;
        }
        for (settings, verdict) in *rows {
            let mut client = Client::new(settings).await?;
            let mut take = |name: &str, usual: &str| {
                let index = client.parameters.iter().position(|(given, _)| given == name);
                index.map_or(usual.to_owned(), |index| client.parameters.remove(index).1)
            };
            let (host, user) = (take("host", "localhost"), take("user", USER));
            let (port, name) = (server.port(), outbox.database.name());
            // postroom goes first, so that it meets a server that has not yet cached the password.
            let url = client.url(&format!("mysql://{user}:{PASSWORD}@{host}:{port}/{name}"));
            let relay = client.delivers(&mut outbox, url).await?;

            let mut mysql = client.command(&program)?;
            mysql.args(["--no-defaults", "--protocol=TCP", "--get-server-public-key"]);
            mysql.args([format!("-h{host}"), format!("-P{port}"), format!("-u{user}")]);
            mysql.args(client.parameters.iter().map(|(name, value)| format!("--{name}={value}")));
            let mysql =
                client.home.run(mysql.env("MYSQL_PWD", PASSWORD).args(["-e", "DO 1"])).await;
            mistakes.note(
                &format!("{certificate:?}, {settings}"),
                *verdict,
                mysql.is_ok(),
                &[relay],
            );
        }
    }
    mistakes.none()
}

#[tokio::test]
async fn servers_are_trusted_as_by_the_mysql_client() -> Result<()> {
    let own = [
        ("user=holder ssl-cert=@client.crt ssl-key=@client.key", Accepted),
        ("user=holder", Refused),
        ("user=older", Accepted),
        ("user=holder ssl-cert=@foreign_client.crt ssl-key=@foreign_client.key", Refused),
        ("ssl-cert=@client.crt", Refused),
        ("", Accepted),
        ("ssl-mode=DISABLED ssl-ca=@system.crt", Accepted),
        ("ssl-ca=@ca.crt", Accepted),
        ("ssl-ca=@missing.crt", Refused),
        ("ssl-mode=REQUIRED ssl-ca=@missing.crt", Ignored),
        ("ssl-mode=verify_ca ssl-ca=@bundle.crt", Accepted),
        (VERIFY_IDENTITY, Accepted),
        (BY_ADDRESS, Refused),
        ("ssl-ca=@ca.crt ssl-crl=@empty.crl", Accepted),
        ("ssl-ca=@ca.crt ssl-crl=@good.crl", Refused),
        ("ssl-ca=@ca.crt ssl-crl=@missing.crl", Refused),
    ];
    let public = [
        ("ssl-mode=REQUIRED", Accepted),
        ("ssl-ca=@ca.crt", Refused),
        (VERIFY_CA, Refused),
        (VERIFY_IDENTITY, Refused),
        ("ssl-mode=VERIFY_CA", Refused),
        ("ssl-mode=VERIFY_IDENTITY", Refused),
        ("ssl-mode=REQUIRED ssl-ca=@ca.crt", Ignored),
        ("ssl-mode=PREFERRED ssl-ca=@ca.crt", Ignored),
    ];
    let table: Table<'_> = &[
        (Some("good"), &own),
        (Some("public"), &public),
        (Some("common_name"), &[(VERIFY_IDENTITY, Accepted)]),
        (Some("other_name"), &[(VERIFY_CA, Accepted), (VERIFY_IDENTITY, Refused)]),
        (Some("address"), &[(BY_ADDRESS, Accepted), (VERIFY_IDENTITY, Refused)]),
        (Some("address_as_name"), &[(BY_ADDRESS, Refused)]),
    ];
    compare(&secured().await?, table).await
}

#[tokio::test]
async fn a_server_without_tls_is_met_as_by_the_mysql_client() -> Result<()> {
    let rows = [("", Accepted), ("ssl-mode=REQUIRED", Refused), ("ssl-ca=@ca.crt", Refused)];
    compare(&MySql::without_tls().await?, &[(None, &rows)]).await
}

#[tokio::test]
async fn an_inbox_that_changes_its_certificate_gets_no_events() -> Result<()> {
    let (server, client) = (secured().await?, Client::new(VERIFY_CA).await?);
    let (mut outbox, kitchen) =
        (Outbox::new(Source::Sqlite).await?, server.create_database().await?);
    postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
    let relay = client.with_variables(outbox.run_to(&client.url(kitchen.url()))).start().await?;
    outbox.write(20).await?;
    outbox.wait_until_sent(&relay).await?;

    server.replace_certificate(&identity("public").await?).await?;
    server.stop().await?;
    server.start().await?;
    outbox.write(20).await?;
    relay.wait_for_log("trusted root").await?;
    assert_eq!((kitchen.count("inbox").await?, outbox.unsent().await?), (20, 20));
    Ok(())
}
