//! Texts that one release stores and the next compares, so that no build may write them otherwise.

use anyhow::Result;
use testkit::{Database, MySql, Nats, Postgres, RabbitMq, Redis, Webhook};

use crate::fixture::{Outbox, Source, postroom};

on_every_database!(an_inbox_is_named_without_its_role, the_header_source_names_the_table);

async fn one_event() -> Result<Outbox> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    outbox.write(1).await?;
    Ok(outbox)
}

/// What the route records, once it has delivered to `url`.
async fn destination(outbox: &Outbox, url: &str) -> Result<String> {
    outbox.run_to(url).arg("--once").succeeds().await?;
    outbox.database.value("SELECT destination FROM postroom_routes").await
}

#[tokio::test]
async fn stdout_is_named_so() -> Result<()> {
    assert_eq!(destination(&one_event().await?, "stdout").await?, "stdout");
    Ok(())
}

#[tokio::test]
async fn kafka_is_named_by_its_brokers() -> Result<()> {
    let outbox = one_event().await?;
    let kafka = outbox.kafka().await?;
    let expected = format!("kafka://127.0.0.1:{}", kafka.port());
    assert_eq!(destination(&outbox, &kafka.url()).await?, expected);
    Ok(())
}

#[tokio::test]
async fn nats_is_named_by_its_servers() -> Result<()> {
    let nats = Nats::plain().await?;
    nats.set_stream(|_| ()).await?;
    let expected = format!("nats://127.0.0.1:{}", nats.port());
    assert_eq!(destination(&one_event().await?, &nats.url()).await?, expected);
    Ok(())
}

#[tokio::test]
async fn rabbitmq_is_named_with_its_virtual_host_and_exchange() -> Result<()> {
    let (outbox, rabbitmq) = (one_event().await?, RabbitMq::shared().await?);
    rabbitmq.create_queue(&outbox.topic()).await?;
    let expected = format!("amqp://127.0.0.1:{}/%2F?exchange=amq.topic", rabbitmq.port());
    assert_eq!(destination(&outbox, &rabbitmq.url()).await?, expected);
    Ok(())
}

#[tokio::test]
async fn redis_is_named_with_its_database() -> Result<()> {
    let redis = Redis::new().await?;
    let expected = format!("redis://127.0.0.1:{}/0", redis.port());
    assert_eq!(destination(&one_event().await?, &redis.url()).await?, expected);
    Ok(())
}

#[tokio::test]
async fn a_webhook_is_named_with_a_hash_of_its_path() -> Result<()> {
    let webhook = Webhook::new().await?;
    let expected = format!("http://127.0.0.1:{}/[path 417baafa]", webhook.port());
    assert_eq!(destination(&one_event().await?, &webhook.url()).await?, expected);
    Ok(())
}

async fn an_inbox_is_named_without_its_role(source: Source) -> Result<()> {
    let kitchen = source.database().await?;
    postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
    let name = kitchen.name();
    let place = match (kitchen.file(), kitchen.is_mysql()) {
        (Some(file), _) => format!("sqlite://{}", file.display()),
        (None, true) => format!("mysql://127.0.0.1:{}/{name}", MySql::shared().await?.port()),
        (None, false) => {
            format!("postgres://127.0.0.1:{}/{name}", Postgres::shared().await?.port())
        }
    };
    let expected = format!("\"inbox\" in {place}");
    assert_eq!(destination(&one_event().await?, kitchen.url()).await?, expected);
    Ok(())
}

/// It is the scope of inbox claims, and part of every stored fingerprint.
async fn the_header_source_names_the_table(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.write(1).await?;
    let schema = if source == Source::Poll { ".public" } else { "" };
    let expected = format!("{}{schema}.outbox", outbox.database.name());
    assert_eq!(outbox.drain().await?[0].header("source"), Some(&*expected));
    Ok(())
}

/// The database's publications, and then its slots.
async fn names(database: &Database) -> Result<Vec<String>> {
    let slots = "pg_replication_slots WHERE database = current_database()";
    let sql = format!(
        "SELECT pubname FROM pg_publication ORDER BY 1; SELECT slot_name FROM {slots} ORDER BY 1"
    );
    database.column(&sql).await
}

#[tokio::test]
async fn plain_names_are_joined_and_others_get_a_hash() -> Result<()> {
    let database = Postgres::shared().await?.create_database_named("spelling").await?;
    let tables = "CREATE SCHEMA sales; CREATE TABLE orders (id integer PRIMARY KEY)";
    database.execute(tables).await?;
    let run = postroom("run --once --to stdout").flag("--from", database.url());
    for table in ["outbox", "sales.order_events"] {
        postroom("init").arg(database.url()).flag("--table", table).succeeds().await?;
        run.clone().args("--mode tail").flag("--table", table).succeeds().await?;
    }
    for capture in ["--capture orders", "--capture orders --name night-shift"] {
        run.clone().args(capture).succeeds().await?;
    }
    let expected = [
        "postroom_capture",
        "postroom_capture_night_shift_e1071cec",
        "postroom_outbox",
        "postroom_sales_order_events_c873a3f3",
        "postroom_spelling_capture",
        "postroom_spelling_capture_night_shift_c298c65d",
        "postroom_spelling_outbox",
        "postroom_spelling_sales_order_events_10d1bf57",
    ];
    assert_eq!(names(&database).await?, expected);
    Ok(())
}

#[tokio::test]
async fn the_publications_comment_has_a_line_for_the_slot() -> Result<()> {
    let shop = Source::Tail.database().await?;
    shop.execute("CREATE TABLE orders (id integer PRIMARY KEY)").await?;
    let run = postroom("run --once --to stdout --capture orders").flag("--from", shop.url());
    run.succeeds().await?;
    let sql = "SELECT obj_description(oid, 'pg_publication') FROM pg_publication";
    let comment = shop.value(sql).await?;
    for expected in [
        "Created by postroom, which adds the tables that it captures.",
        &format!("postroom: route of slot postroom_{}_capture is {{", shop.name()),
    ] {
        assert!(comment.lines().any(|line| line.starts_with(expected)), "{comment}");
    }
    Ok(())
}
