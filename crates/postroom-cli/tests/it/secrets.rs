//! Passwords in the wrong place. Each process's output is searched for the password as it ends.

use anyhow::Result;
use testkit::{PASSWORD, Postgres, Sandbox, free_port};

use crate::fixture::{Outbox, Source, postroom};

/// Nothing listens at `SERVER`.
const MISTYPED: [&str; 21] = [
    "postgres://me%3ASECRET@SERVER/db",
    "mysql://SERVER/db -pSECRET",
    "sqlite://postgres://me:SECRET@SERVER/db",
    "postgres://SERVER/db&password=SECRET",
    "postgres://SERVER/db;Password=SECRET",
    "postgres://SERVER/db%3Fpassword=SECRET",
    "postgres://me&password=SECRET@SERVER/db",
    "postgres://SERVER/db?sslmode=verify-ca&sslrootcert=ca.pem?password=SECRET",
    "postgres://SERVER/db?user=me,password=SECRET",
    "postgres://SERVER/db?sslpassword=SECRET",
    "jdbc:postgresql://SERVER/db?password=SECRET",
    "mysql://SERVER/db&password=SECRET",
    "mysql://SERVER/db?ssl-mode=REQUIRED;SECRET",
    "mysql://SERVER/db?password:SECRET",
    "sqlite://db.sqlite;password=SECRET",
    "amqp://SERVER/vhost&password=SECRET",
    "redis://SERVER/0?password=a&SECRET=b",
    "nats://SERVER?token:SECRET=",
    "nats://SERVER;token=SECRET",
    "http://SERVER&token=SECRET",
    "kafka://SERVER?sasl.password=SECRET",
];

#[tokio::test]
async fn a_mistyped_url_is_refused_without_its_password() -> Result<()> {
    let (outbox, server) =
        (Outbox::new(Source::Sqlite).await?, format!("127.0.0.1:{}", free_port()?));
    for url in MISTYPED {
        let url = url.replace("SECRET", PASSWORD).replace("SERVER", &server);
        for command in [
            postroom("check --to stdout --from").arg(&url),
            outbox.command("check --verbose --to").arg(&url),
            outbox.command("status --state").arg(&url),
            postroom("init").arg(&url),
            postroom("run").arg(&url),
        ] {
            assert!(!command.spawn()?.end().await?.status.success(), "{url}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_password_in_another_option_is_not_shown() -> Result<()> {
    let url = format!("postgres://me@127.0.0.1:{}", free_port()?);
    let option = format!("dbname=shop&password={PASSWORD}");
    let run = postroom("run --to stdout --from").arg(url).flag("--from-option", option);
    run.exits(2).await?.explains(&["dbname", "separator"])
}

#[tokio::test]
async fn no_character_of_a_password_that_saslprep_refuses_is_shown() -> Result<()> {
    let database = Postgres::shared().await?.create_database().await?;
    let url = database.url().replace(PASSWORD, "a%EE%80%80b");
    let exit = postroom("init").arg(url).exits(1).await?;
    exit.explains(&["SASLprep"])?;
    assert!(!exit.stderr.contains('\u{e000}') && !exit.stderr.contains("e000"));
    Ok(())
}

#[tokio::test]
async fn convert_prints_no_password_from_inside_a_value() -> Result<()> {
    let connector = "name=shop\ntopic.prefix=shop\n\
        connector.class=io.debezium.connector.postgresql.PostgresConnector\n";
    let files = Sandbox::new("connector")?;
    let convert = |option: &str, flags: &str| {
        let file = files
            .write("shop.properties", format!("{connector}{option}").replace("SECRET", PASSWORD))?;
        anyhow::Ok(postroom("convert").arg(file).args(&flags.replace("SECRET", PASSWORD)))
    };
    for (option, flags, variable) in [
        (
            "offset.storage.jdbc.url=jdbc:postgresql://h/db?password=SECRET",
            "",
            "OFFSET_STORAGE_JDBC_URL",
        ),
        ("offset.storage.redis.address=redis://:SECRET@h", "", "OFFSET_STORAGE_REDIS_ADDRESS"),
        ("openlineage.url=https://me:SECRET@h", "", "OPENLINEAGE_URL"),
        ("openlineage.url=${env:URL:-https://me:SECRET@h}", "", "OPENLINEAGE_URL"),
        (
            "database.user=${env:ME}\ndatabase.password=${DB_PASSWORD:SECRET}",
            "",
            "DATABASE_PASSWORD",
        ),
        ("database.initial.statements=SELECT dblink_connect('password=SECRET')", "", "STATEMENTS"),
        ("", "--state mysql://me:SECRET@h/db", "STATE_URL"),
        ("", "--to nats://SECRET@h", "TO_URL"),
        ("", "--from postgres://h/db?password=SECRET", "FROM_URL"),
        ("", "--to-option sasl.oauthbearer.config=client_secret=SECRET", "OAUTHBEARER_CONFIG"),
    ] {
        let toml = convert(option, flags)?.succeeds().await?.text();
        assert!(toml.contains(&format!("{variable}}}")), "{toml}");
    }
    let invalid = convert("database.sslmode=require&password=SECRET", "")?;
    assert!(invalid.exits(2).await?.stderr.contains("database.sslmode"));
    Ok(())
}
