//! A Rust handler as a route's destination.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anyhow::Result;
use postroom::{Handler, HandlerError, Outgoing, Received};
use postroom_engine::{Route, SqlDatabase};
use sqlx::{AssertSqlSafe, Executor, MySql, Pool, Postgres, Sqlite, Transaction};
use testkit::{Row, wait_until};
use tokio::sync::Barrier;

use super::{Kitchen, Orders};
use crate::fixture::{Outbox, Source, postroom};

#[path = "../../../../postroom-engine/examples/refund.rs"]
mod refund;
#[path = "../../../../postroom/examples/write_and_claim.rs"]
mod write_and_claim;

/// Makes `NAME::postgres`, `NAME::mysql` and `NAME::sqlite` of `async fn NAME<DB>(Source)`.
macro_rules! with_every_driver {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use super::*;
            with_every_driver!(@ $test: postgres Postgres Poll, mysql MySql MySql, sqlite Sqlite Sqlite);
        }
    )+};
    (@ $test:ident: $($name:ident $driver:ident $source:ident),+) => {$(
        #[tokio::test]
        async fn $name() -> Result<()> {
            $test::<$driver>(Source::$source).await
        }
    )+};
}

with_every_driver!(
    effects_and_follow_ups_happen_once_and_in_key_order,
    a_failure_or_a_panic_is_retried_and_then_parked,
);

mod a_handler_that_ends_the_transaction_harms_no_neighbour {
    use super::*;
    with_every_driver!(@ a_handler_that_ends_the_transaction_harms_no_neighbour: mysql MySql MySql, sqlite Sqlite Sqlite);
}

/// Lets one handler run SQL on any driver.
trait Driver: SqlDatabase {
    fn run_sql(
        tx: &mut Transaction<'static, Self>,
        sql: String,
    ) -> impl Future<Output = sqlx::Result<()>> + Send;
}

impl<DB: SqlDatabase> Driver for DB
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    async fn run_sql(tx: &mut Transaction<'static, DB>, sql: String) -> sqlx::Result<()> {
        (&mut **tx).execute(AssertSqlSafe(sql)).await.map(drop)
    }
}

/// Cooks, announces the meal, and then does what the event's type says.
#[derive(Clone, Default)]
struct Cook {
    mishaps: Arc<AtomicUsize>,
}

impl<DB: Driver> Handler<DB> for Cook {
    async fn handle(
        &self,
        tx: &mut Transaction<'static, DB>,
        event: &Received,
    ) -> Result<(), HandlerError> {
        let text = |bytes| String::from_utf8_lossy(Option::unwrap_or_default(bytes));
        let (id, topic, key, dish) =
            (event.id(), event.topic(), text(event.key()), text(event.payload()));
        let values = format!("'{id}', '{topic}', '{key}', '{dish}'");
        DB::run_sql(
            tx,
            format!("INSERT INTO meals (event, topic, customer, dish) VALUES ({values})"),
        )
        .await?;
        postroom::Outbox::new().enqueue(tx, Outgoing::new("meal", id, "meal.cooked")).await?;
        match event.event_type().unwrap_or_default() {
            "flaky" if self.mishaps.fetch_add(1, SeqCst) < 2 => Err("the stove went out".into()),
            "failing" => Err("no such dish".into()),
            // Unlike `panic!`, this prints no backtrace.
            "panicking" => std::panic::resume_unwind(Box::new("the pan is on fire")),
            "rolling back" => Ok(DB::run_sql(tx, "ROLLBACK".to_owned()).await?),
            _ => Ok(()),
        }
    }
}

async fn kitchen_with_outbox<DB: Driver>(source: Source) -> Result<(Kitchen, Pool<DB>)> {
    let kitchen = Kitchen::new(source).await?;
    postroom("init").arg(kitchen.database.url()).succeeds().await?;
    let pool = Pool::connect(kitchen.database.url()).await?;
    Ok((kitchen, pool))
}

fn once_from(outbox: &Outbox) -> Result<Route> {
    Ok(Route::default().with("from", &outbox.url)?.with("once", "true")?)
}

fn of_type(outbox: &Outbox, event_type: &str) -> Row {
    Row { event_type: event_type.to_owned(), ..outbox.row(event_type) }
}

async fn effects_and_follow_ups_happen_once_and_in_key_order<DB: Driver>(
    source: Source,
) -> Result<()> {
    let (mut orders, (kitchen, pool)) =
        (Orders::new().await?, kitchen_with_outbox::<DB>(source).await?);
    let placed = orders.place(200).await?;
    orders.kafka.feed(&placed).await?;
    let route = Route::from_kafka(&orders.kafka.url(), &[&orders.topic()], kitchen.group())?;
    let consumer = route.to_handler(pool, Cook::default()).start()?;
    let are_handled =
        async || Ok(orders.committed_by(&kitchen).await? == 400 && kitchen.cooked().await? >= 200);
    wait_until("all are handled", are_handled).await?;
    consumer.stop().await?;

    assert_eq!(kitchen.database.count("outbox").await?, 200);
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn kafkas_transactions_are_refused_with_a_handler() -> Result<()> {
    let pool = Pool::<Sqlite>::connect_lazy("sqlite::memory:")?;
    let route = Route::from_pool(pool.clone()).with("exactly_once", "true")?;
    let refusal = route.to_handler(pool, Cook::default()).validate().unwrap_err();
    assert!(refusal.to_string().contains("only for a route into Kafka"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn handlers_that_join_and_stop_in_mid_batch_lose_and_repeat_nothing() -> Result<()> {
    let mut orders = Orders::new().await?;
    let (kitchen, pool) = kitchen_with_outbox::<Postgres>(Source::Poll).await?;
    let route = Route::from_kafka(&orders.kafka.url(), &[&orders.topic()], kitchen.group())?;
    let route = route.to_handler(pool, Cook::default());
    let mut older = route.clone().start()?;
    for _ in 0..2 {
        let before = kitchen.cooked().await?;
        orders.place(600).await?;
        wait_until("it is cooking", async || Ok(kitchen.cooked().await? > before)).await?;
        std::mem::replace(&mut older, route.clone().start()?).stop().await?;
    }
    wait_until("all is cooked", async || Ok(kitchen.cooked().await? >= orders.ledger.len()))
        .await?;
    older.stop().await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

async fn a_failure_or_a_panic_is_retried_and_then_parked<DB: Driver>(source: Source) -> Result<()> {
    let (kitchen, pool) = kitchen_with_outbox::<DB>(source).await?;
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    let stuck = [of_type(&outbox, "failing"), outbox.row("failing"), of_type(&outbox, "panicking")];
    outbox.write(40).await?;
    outbox.database.execute(&testkit::insert_sql("outbox", &stuck)).await?;
    outbox.commit(&[of_type(&outbox, "flaky"), outbox.row("flaky")]).await?;
    outbox.write(40).await?;

    let route = once_from(&outbox)?.with("attempts", "3")?.to_handler(pool, Cook::default());
    assert_eq!(route.start()?.wait().await?.still_parked, Some(3));
    for (row, reason) in stuck.iter().zip(["no such dish", "NULL", "panicked: the pan is on fire"])
    {
        let query = format!("SELECT reason FROM postroom_parked WHERE event_id = '{}'", row.id);
        assert!(outbox.database.value(&query).await?.contains(reason));
    }
    for claims_or_follow_ups in ["inbox", "outbox"] {
        assert_eq!(kitchen.database.count(claims_or_follow_ups).await?, outbox.ledger.len());
    }
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

/// As a deadlock does on MySQL. What later handlers wrote would be committed without their claims.
async fn a_handler_that_ends_the_transaction_harms_no_neighbour<DB: Driver>(
    source: Source,
) -> Result<()> {
    let (kitchen, pool) = kitchen_with_outbox::<DB>(source).await?;
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    outbox.write(20).await?;
    let culprit = testkit::insert_sql("outbox", &[of_type(&outbox, "rolling back")]);
    outbox.database.execute(&culprit).await?;
    outbox.write(20).await?;

    let route = once_from(&outbox)?.with("attempts", "2")?.with("workers", "1")?;
    assert_eq!(
        route.to_handler(pool, Cook::default()).start()?.wait().await?.still_parked,
        Some(1)
    );
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

/// The first two calls return only once both have begun.
struct Rendezvous(AtomicUsize, Barrier);

impl Handler<Postgres> for Rendezvous {
    async fn handle(
        &self,
        _: &mut Transaction<'static, Postgres>,
        _: &Received,
    ) -> Result<(), HandlerError> {
        if self.0.fetch_add(1, SeqCst) < 2 {
            self.1.wait().await;
        }
        Ok(())
    }
}

#[tokio::test]
async fn keys_run_concurrently() -> Result<()> {
    let (_kitchen, pool) = kitchen_with_outbox::<Postgres>(Source::Poll).await?;
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    outbox.commit(&(0..30).map(|n| outbox.row(&n.to_string())).collect::<Vec<_>>()).await?;
    let route = once_from(&outbox)?.with("attempts", "2")?;
    let relay = route.to_handler(pool, Rendezvous(0.into(), Barrier::new(2))).start()?;
    let status = relay.handle();
    let is_done = async || {
        anyhow::ensure!(status.status().problem.is_none(), "a handler waited in vain");
        Ok(status.status().delivered == 30)
    };
    wait_until("every event is handled", is_done).await?;
    Ok(relay.wait().await.map(drop)?)
}

/// Each asserts its own outcome.
#[test]
fn the_examples_run() -> Result<(), HandlerError> {
    write_and_claim::main()?;
    refund::main()
}
