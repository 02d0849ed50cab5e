//! The tests' servers, left running for a person to try.

use anyhow::Result;
use testkit::{Kafka, Postgres};

pub(crate) async fn run() -> Result<()> {
    eprintln!("starting PostgreSQL and Kafka");
    let (postgres, kafka) = tokio::try_join!(Postgres::private(), Kafka::private())?;
    let database = postgres.create_database_named("shop").await?;
    let postroom = crate::built_postroom()?;
    println!(
        r#"
PostgreSQL and Kafka are running. In another terminal:

    DB={database_url}
    KAFKA={kafka_url}
    alias postroom='{postroom}'

    postroom init $DB
    psql $DB -c "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                 VALUES ('order', '8812', 'order.paid', '{{\"total\": 240}}')"
    postroom peek --from $DB
    postroom run --from $DB --to $KAFKA --create-topics 3

Ctrl-C here stops both servers and removes their data."#,
        database_url = database.url(),
        kafka_url = kafka.url(),
        postroom = postroom.display(),
    );
    Ok(tokio::signal::ctrl_c().await?)
}
