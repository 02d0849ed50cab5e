//! Consumers that are stopped, killed, rebalanced and doubled, and databases that go away.

use anyhow::Result;
use testkit::{Database, Kafka, MySql, Postgres, Workload};

use super::{Kitchen, Orders};
use crate::fixture::{Outbox, Source};

on_every_database!(
    every_process_killed_again_and_again_gives_one_effect_in_key_order,
    stops_and_rebalances_in_mid_batch_lose_and_repeat_nothing,
);

with_sources!(while_the_database_is_down_no_offset_is_committed: postgres Poll, mysql MySql);

with_sources!(a_long_lock_is_waited_out_and_parks_nothing: postgres Poll, mysql MySql);

/// A server of the test's own. SQLite's is whichever process has the file open.
enum Server {
    Postgres(Postgres),
    MySql(MySql),
    Sqlite,
}

impl Server {
    async fn new(source: Source) -> Result<Self> {
        Ok(match source {
            Source::MySql | Source::Binlog => Self::MySql(MySql::private().await?),
            Source::Sqlite => Self::Sqlite,
            _ => Self::Postgres(Postgres::private().await?),
        })
    }

    async fn create_database(&self) -> Result<Database> {
        match self {
            Self::Postgres(server) => server.create_database().await,
            Self::MySql(server) => server.create_database().await,
            Self::Sqlite => Database::sqlite(),
        }
    }

    /// Kills the server, does `meanwhile`, and starts it again.
    async fn crash(&self, meanwhile: impl Future<Output = Result<()>>) -> Result<()> {
        match self {
            Self::Postgres(server) => {
                server.crash().await?;
                meanwhile.await?;
                server.start().await
            }
            Self::MySql(server) => {
                server.crash().await?;
                meanwhile.await?;
                server.start().await
            }
            Self::Sqlite => meanwhile.await,
        }
    }
}

async fn every_process_killed_again_and_again_gives_one_effect_in_key_order(
    source: Source,
) -> Result<()> {
    let (server, kafka) = tokio::try_join!(Server::new(source), Kafka::private())?;
    let outbox = Outbox::in_database(server.create_database().await?, source).initialised().await?;
    let kitchen = Kitchen::in_database(server.create_database().await?).await?;
    kafka.create_topic(&outbox.topic(), 4).await?;
    let relay = outbox.run_to(&kafka.url());
    // A member with a name of its own gets its partitions back without waiting for a timeout.
    let consumer =
        kitchen.cook_from(&kafka, &outbox.topic()).args("--from-option group.instance.id=cook");

    let writers = if source == Source::Sqlite { 1 } else { 4 };
    let workload = Workload { writers, expect_outages: true, ..Workload::default() };
    let mut writers = workload.start(&outbox.database).await?;
    for round in 1..=12 {
        let (relay, consumer) = (relay.spawn()?, consumer.spawn()?);
        // Every fourth pair dies wherever it happens to be.
        if round % 4 != 1 {
            kitchen.wait_for_meals(&consumer, kitchen.cooked().await? + 1).await?;
        }
        match round {
            3 | 7 => server.crash(async { Ok(()) }).await?,
            6 | 10 => {
                kafka.crash().await?;
                kafka.start().await?;
            }
            _ => {}
        }
        let mut doomed = [relay, consumer];
        fastrand::shuffle(&mut doomed);
        for process in doomed {
            writers.wait_for_more(fastrand::usize(1..15)).await?;
            process.kill().await?;
        }
    }
    let ledger = writers.finish().await?;

    relay.arg("--once").succeeds().await?;
    let last = consumer.arg("--once").succeeds().await?;
    let in_kafka = ledger.check(&kafka.read(&outbox.topic()).await?)?;
    println!("{} events; in Kafka: {in_kafka}\n{}", ledger.len(), last.stderr);
    ledger.check_exactly_once(&kitchen.meals().await?)
}

async fn stops_and_rebalances_in_mid_batch_lose_and_repeat_nothing(source: Source) -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(source).await?);
    let consumer = orders.cooked_by(&kitchen);
    let mut older = consumer.start().await?;
    for _ in 0..3 {
        // The newcomer joins, and the older one leaves, with orders under way.
        let newer = consumer.spawn()?;
        let is_joining = async || {
            orders.place(200).await?;
            Ok(newer.log().contains("relaying"))
        };
        newer.wait_until("it has subscribed", is_joining).await?;
        kitchen.wait_for_meals(&newer, orders.ledger.len()).await?;
        orders.place(1000).await?;
        older.terminate().await?;
        older = newer;
    }
    kitchen.wait_for_meals(&older, orders.ledger.len()).await?;
    older.terminate().await?;
    consumer.arg("--once").succeeds().await?;
    assert_eq!(orders.committed_by(&kitchen).await?, orders.ledger.len());
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

async fn while_the_database_is_down_no_offset_is_committed(source: Source) -> Result<()> {
    let (mut orders, server) = (Orders::new().await?, Server::new(source).await?);
    let kitchen = Kitchen::in_database(server.create_database().await?).await?;
    // So few attempts would soon be used up, if an outage counted as one.
    let command = orders.cooked_by(&kitchen).args("--attempts 2");
    let (stopped, mut survivor) = (command.start().await?, None);
    orders.place(20).await?;
    let are_committed = async || Ok(orders.committed_by(&kitchen).await? == 20);
    stopped.wait_until("the offsets are committed", are_committed).await?;

    let outage = async {
        orders.place(20).await?;
        stopped.wait_for_log("retrying").await?;
        stopped.terminate().await?;
        assert_eq!(orders.committed_by(&kitchen).await?, 20);
        survivor.insert(command.spawn()?).wait_for_log("retrying").await
    };
    server.crash(outage).await?;
    let survivor = survivor.unwrap();
    kitchen.wait_for_meals(&survivor, 40).await?;

    server.crash(async { orders.place(20).await.map(drop) }).await?;
    kitchen.wait_for_meals(&survivor, 60).await?;
    survivor.terminate().await?;
    assert_eq!(kitchen.database.count("postroom_parked").await?, 0);
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

/// As during a migration. It outlasts the time that an event may take.
async fn a_long_lock_is_waited_out_and_parks_nothing(source: Source) -> Result<()> {
    let (mut outbox, server) = (Outbox::new(Source::Sqlite).await?, Server::new(source).await?);
    let kitchen = Kitchen::in_database(server.create_database().await?).await?;
    let cook = outbox.run_to(kitchen.database.url()).flag("--apply", super::COOK);
    let relay = cook.args("--attempts 2").start().await?;
    let (lock, complaint) = match source {
        Source::MySql | Source::Binlog => {
            ("LOCK TABLES meals WRITE", "the inbox's database: Lock wait timeout")
        }
        _ => ("BEGIN; LOCK meals", "the inbox's database: handling it took over 60 s"),
    };
    let mut migration = kitchen.database.session().await?;
    migration.execute(lock).await?;
    outbox.write(1).await?;
    relay.wait_for_log(complaint).await?;
    // MySQL has to end the statement itself, since it would keep one that was given up.
    assert!(source != Source::MySql || !relay.log().contains("took over"));

    drop(migration);
    outbox.finish(relay).await?;
    assert_eq!(outbox.parked().await?, 0);
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

/// The server would otherwise keep the claims of a frozen consumer, or of a lost connection.
#[tokio::test]
async fn a_transaction_that_is_left_open_is_ended_by_the_server() -> Result<()> {
    for (server, setting, limit) in [
        (Source::Poll, "current_setting('idle_in_transaction_session_timeout')", "65s"),
        (Source::MySql, "@@wait_timeout", "180"),
    ] {
        let (mut outbox, kitchen) =
            (Outbox::new(Source::Sqlite).await?, Kitchen::new(server).await?);
        outbox.write(1).await?;
        let note = format!("INSERT INTO meals (dish) SELECT {setting}");
        outbox
            .run_to(kitchen.database.url())
            .arg("--once")
            .flag("--apply", note)
            .succeeds()
            .await?;
        assert_eq!(kitchen.database.value("SELECT dish FROM meals").await?, limit);
    }
    Ok(())
}

/// Each is in a group of its own, so each is handed every event.
#[tokio::test]
async fn twenty_consumers_with_one_name_apply_an_event_once() -> Result<()> {
    let (mut orders, cluster) = (Orders::new().await?, Postgres::private().await?);
    let kitchen = Kitchen::in_database(cluster.create_database().await?).await?;
    let mut gate = kitchen.database.session().await?;
    gate.execute("BEGIN; LOCK inbox IN SHARE MODE").await?;
    orders.place(1).await?;
    let spawn = |n| {
        crate::fixture::postroom("run --once --consumer kitchen")
            .flag("--from", orders.kafka.url())
            .flag("--subscribe", orders.topic())
            .flag("--group", format!("{}-{n}", kitchen.group()))
            .flag("--to", kitchen.database.url())
            .flag("--apply", super::COOK)
            .spawn()
    };
    let consumers = (0..20).map(spawn).collect::<Result<Vec<_>>>()?;
    let all_wait = async || Ok(kitchen.database.count("pg_locks WHERE NOT granted").await? == 20);
    consumers[0].wait_until("all are about to claim it", all_wait).await?;
    gate.execute("COMMIT").await?;
    for consumer in consumers {
        consumer.exits(0).await?;
    }
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}
