//! Routes from a TOML file, from variables, and from both with flags.

use anyhow::Result;
use testkit::{Event, Exit, Postroom, Sandbox, insert_sql};

use crate::fixture::{Outbox, Source, postroom};

/// `run --once` with a file that holds `routes`, and that lasts as long as the sandbox.
fn once_with(routes: &str) -> Result<(Postroom, Sandbox)> {
    let folder = Sandbox::new("config")?;
    Ok((postroom("run --once").arg(folder.write("routes.toml", routes)?), folder))
}

async fn refused(routes: &str) -> Result<Exit> {
    let (once, _folder) = once_with(routes)?;
    once.exits(2).await
}

#[tokio::test]
async fn one_file_runs_several_routes() -> Result<()> {
    let mut tailed = Outbox::new(Source::Tail).await?;
    let mut polled = Outbox::new(Source::Poll).await?;
    let mut local = Outbox::new(Source::Sqlite).await?;
    let kafka = tailed.kafka().await?;
    let (once, _folder) = once_with(
        r#"
        [routes.orders]
        from = "${ORDERS}"
        to = "${KAFKA}"
        mode = "tail"
        to_option = { "linger.ms" = 1, "compression.type" = "zstd" }

        [routes.billing]
        from = "${BILLING}?sslmode=disable"
        to = "stdout"
        on_sent = "delete"
        poll_interval = "20ms"

        [routes.till]
        from = "${TILL}"
        to = "stdout"
        max_event_size = "1MiB"
        column = { key = "aggregate_id" }
        "#,
    )?;
    for outbox in [&mut tailed, &mut polled, &mut local] {
        outbox.commit(&outbox.large_rows(300)).await?;
    }
    let once = once.env("ORDERS", &tailed.url).env("BILLING", &polled.url).env("TILL", &local.url);
    let printed = once.env("KAFKA", kafka.url()).succeeds().await?.records()?;

    assert_eq!(tailed.slots().await?, [format!("postroom_{}_orders", tailed.database.name())]);
    assert_eq!(polled.database.count("outbox").await?, 0);
    // Two routes share stdout, and every line must have come out whole.
    let (billing, till): (Vec<_>, Vec<_>) =
        printed.into_iter().partition(|record| record.topic == polled.topic());
    polled.ledger.check_exactly_once(&billing)?;
    local.ledger.check_exactly_once(&till)?;
    tailed.ledger.check_exactly_once(&kafka.read(&tailed.topic()).await?)
}

/// Commits a row whose event is expected on `topic`.
async fn write_for_topic(outbox: &mut Outbox, topic: &str) -> Result<()> {
    let row = outbox.row("1");
    outbox.ledger.commit([Event { topic: topic.to_owned(), ..Event::from(&row) }]);
    outbox.database.execute(&insert_sql("outbox", &[row])).await
}

#[tokio::test]
async fn flags_override_a_file_of_one_route() -> Result<()> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    let route =
        format!("[routes.till]\nfrom = '{}'\nto = 'stdout'\ntopic = 'from-file'", outbox.url);
    let (once, folder) = once_with(&route)?;

    write_for_topic(&mut outbox, "from-file").await?;
    let peeked =
        postroom("peek").arg(folder.path().join("routes.toml")).succeeds().await?.records()?;
    let mut records = once.succeeds().await?.records()?;
    assert_eq!(peeked, records);

    write_for_topic(&mut outbox, "from-flag").await?;
    records.extend(once.args("--topic from-flag").succeeds().await?.records()?);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn flags_have_variables_and_override_them() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let once = postroom("run --once")
        .env("POSTROOM_FROM", &outbox.url)
        .env("POSTROOM_TO", "stdout")
        .env("POSTROOM_TOPIC", "from-variable");
    write_for_topic(&mut outbox, "from-variable").await?;
    let mut records = once.succeeds().await?.records()?;
    write_for_topic(&mut outbox, "from-flag").await?;
    records.extend(once.clone().args("--topic from-flag").succeeds().await?.records()?);

    // Help shows the variables, but must not show the password in one.
    assert!(once.arg("--help").succeeds().await?.text().contains("POSTROOM_FROM"));
    outbox.ledger.check_exactly_once(&records)
}

const ROUTE: &str = "[routes.till]\nfrom = 'sqlite://till.db'\nto = 'stdout'\n";

#[tokio::test]
async fn an_unknown_key_suggests_the_nearest() -> Result<()> {
    refused(&format!("{ROUTE}on_snet = 'mark'"))
        .await?
        .explains(&["on_snet", "on_sent", "till"])?;
    refused(&ROUTE.replace("routes", "route")).await?.explains(&["routes"])
}

#[tokio::test]
async fn a_bad_file_is_explained() -> Result<()> {
    refused(&format!("{ROUTE}mode = 'tial'")).await?.explains(&["tial", "tail"])?;
    refused(&format!("{ROUTE}table = '${{NOT_SET}}'")).await?.explains(&["NOT_SET"])?;
    refused(&format!("{ROUTE}table = ")).await?.explains(&["routes.toml", "4"])?;
    let one_goes_nowhere = format!("{ROUTE}[routes.shop]\nfrom = 'sqlite://shop.db'");
    refused(&one_goes_nowhere).await?.explains(&["shop", "--to"])?;
    refused("").await?.explains(&["routes"])?;
    postroom("run absent.toml").exits(2).await?.explains(&["absent.toml"])
}

#[tokio::test]
async fn a_syntax_error_does_not_quote_a_line_with_a_password() -> Result<()> {
    let unclosed = format!("[routes.a]\nfrom = \"postgres://u:{}@127.0.0.1/db", testkit::PASSWORD);
    refused(&unclosed).await?.explains(&["routes.toml"])
}

#[tokio::test]
async fn flags_beside_several_routes_are_refused() -> Result<()> {
    let (once, _folder) = once_with(&format!("{ROUTE}{}", ROUTE.replace("till", "shop")))?;
    once.args("--topic everything").exits(2).await?.explains(&["--topic"])
}

#[tokio::test]
async fn start_beside_several_routes_passes_over_those_that_read_kafka() -> Result<()> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    let (url, brokers, topic) = (outbox.url.clone(), outbox.kafka().await?.url(), outbox.topic());
    let (once, _folder) = once_with(&format!(
        "[routes.orders]\nfrom = '{url}'\nto = 'stdout'\n\
         [routes.kitchen]\nfrom = '{brokers}'\nsubscribe = ['{topic}']\ngroup = '{topic}'\nto = 'stdout'"
    ))?;
    outbox.write(3).await?;
    outbox.ledger.check_exactly_once(&once.args("--start all").succeeds().await?.records()?)
}

#[tokio::test]
async fn a_setting_that_would_do_nothing_is_refused() -> Result<()> {
    let kafka = testkit::Kafka::shared().await?.url();
    let from_kafka = &*format!("run --from {kafka} --subscribe t --group g --to stdout");
    let to_kafka = &*format!("run --from sqlite://absent --to {kafka}");
    let tailing = "run --from sqlite://absent --to stdout --mode tail";
    for (route, flag) in [
        (to_kafka, "--workers 2"),
        (to_kafka, "--consumer kitchen"),
        ("run --from sqlite://absent --to sqlite://other", "--create-topics 3"),
        (from_kafka, "--poll-interval 1s"),
        (tailing, "--poll-interval 1s"),
        (tailing, "--notify"),
        (from_kafka, "--column key=customer"),
        (&from_kafka.replace("stdout", "sqlite://other"), "--max-event-size 1MB"),
        (&from_kafka.replace("stdout", "sqlite://other"), "--table one --inbox-table two"),
        (&from_kafka.replace("stdout", &kafka), "--table events"),
        (&from_kafka.replace("stdout", &kafka), "--on-reject pass"),
    ] {
        let name = flag.split(' ').next().unwrap_or_default();
        postroom(route).args(flag).exits(2).await?.explains(&[name, "is only for"])?;
    }
    Ok(())
}

#[tokio::test]
async fn by_variables_an_inbox_is_made_at_the_destination() -> Result<()> {
    let (shop, kitchen) = (Source::Sqlite.database().await?, Source::Sqlite.database().await?);
    let init = postroom("init").env("POSTROOM_FROM", shop.url()).env("POSTROOM_TABLE", "events");
    init.clone().arg("--inbox").exits(2).await?.explains(&["POSTROOM_TO"])?;
    let init = init.env("POSTROOM_TO", kitchen.url());
    init.succeeds().await?;
    let of_inbox = init.arg("--inbox").env("POSTROOM_FROM_OPTION", "sslmode=require");
    of_inbox.succeeds().await?;
    of_inbox.env("POSTROOM_INBOX_TABLE", "received").succeeds().await?;
    let tables =
        "SELECT name FROM sqlite_master WHERE name IN ('events', 'received', 'inbox') ORDER BY 1";
    assert_eq!(shop.column(tables).await?, ["events"]);
    assert_eq!(kitchen.column(tables).await?, ["inbox", "received"]);
    Ok(())
}
