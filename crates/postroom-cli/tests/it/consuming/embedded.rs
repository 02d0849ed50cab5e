//! The relay inside a service.

use std::time::Duration;

use anyhow::Result;
use postroom_engine::cli::CancellationToken;
use postroom_engine::{ErrorKind, Relay, Route, SqlDatabase, State};
use sqlx::pool::PoolOptions;
use sqlx::{Pool, SqlitePool};
use testkit::wait_until;

use super::{COOK, Kitchen};
use crate::fixture::{Outbox, Source};

on_every_database!(it_runs_on_the_services_pool_and_leaves_it_open);

fn to_kitchen<DB: SqlDatabase>(pool: &Pool<DB>, kitchen: &Kitchen) -> Result<Route> {
    let route = Route::from_pool(pool.clone()).with("accept_risk", "order")?;
    Ok(route.with("to", kitchen.database.url())?.with("apply", COOK)?)
}

async fn wait_for(relay: &Relay, state: State) -> Result<()> {
    wait_until(&format!("the relay is {state:?}"), async || Ok(relay.status().state == state)).await
}

async fn it_runs_on_the_services_pool_and_leaves_it_open(source: Source) -> Result<()> {
    async fn run<DB: SqlDatabase>(mut outbox: Outbox) -> Result<()> {
        let kitchen = Kitchen::new(Source::Sqlite).await?;
        let pool = PoolOptions::<DB>::new().max_connections(1).connect(&outbox.url).await?;
        let shutdown = CancellationToken::new();
        let relay = to_kitchen(&pool, &kitchen)?.start_until(shutdown.clone().cancelled_owned())?;
        let handle = relay.handle();
        wait_for(&relay, State::Relaying).await?;
        outbox.write(200).await?;
        wait_until("all is delivered", async || Ok(handle.status().delivered == 200)).await?;

        shutdown.cancel();
        assert_eq!(relay.wait().await?.delivered, 200);
        assert_eq!((handle.status().state, outbox.unsent().await?), (State::Stopped, 0));
        pool.begin().await?.commit().await?;
        outbox.ledger.check_exactly_once(&kitchen.meals().await?)
    }
    let outbox = Outbox::new(source).await?;
    match source {
        Source::MySql | Source::Binlog => run::<sqlx::MySql>(outbox).await,
        Source::Sqlite => run::<sqlx::Sqlite>(outbox).await,
        _ => run::<sqlx::Postgres>(outbox).await,
    }
}

async fn service() -> Result<(Outbox, SqlitePool, Kitchen)> {
    let outbox = Outbox::new(Source::Sqlite).await?;
    let pool = SqlitePool::connect(&outbox.url).await?;
    Ok((outbox, pool, Kitchen::new(Source::Sqlite).await?))
}

#[tokio::test]
async fn waking_it_has_it_poll_without_waiting() -> Result<()> {
    let (mut outbox, pool, kitchen) = service().await?;
    let relay = to_kitchen(&pool, &kitchen)?.with("poll_interval", "24h")?.start()?;
    wait_for(&relay, State::Relaying).await?;
    // Each empty poll doubles the pause. Only wakes can make it long this soon after an event.
    let is_asleep = async || {
        for _ in 0..100 {
            relay.wake();
            outbox.unsent().await?;
        }
        outbox.write(1).await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        Ok(outbox.unsent().await? > 0)
    };
    wait_until("an event is left lying", is_asleep).await?;
    relay.handle().wake();
    wait_until("it is delivered", async || Ok(outbox.unsent().await? == 0)).await?;
    Ok(relay.stop().await.map(drop)?)
}

#[tokio::test]
async fn dropping_it_loses_nothing_and_lets_a_standby_take_over() -> Result<()> {
    let (mut outbox, pool, kitchen) = service().await?;
    let route = to_kitchen(&pool, &kitchen)?;
    let first = route.clone().start()?;
    wait_for(&first, State::Relaying).await?;
    let (second, dropped) = (route.start()?, first.handle());
    wait_for(&second, State::StandingBy).await?;

    outbox.write(3000).await?;
    wait_until("it has begun", async || Ok(dropped.status().delivered > 0)).await?;
    drop(first);
    wait_until("it has stopped", async || Ok(dropped.status().state == State::Stopped)).await?;
    outbox.write(10).await?;
    wait_until("every row is marked", async || Ok(outbox.unsent().await? == 0)).await?;
    second.stop().await?;
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn a_failure_shows_in_the_status_and_in_the_result() -> Result<()> {
    let (_outbox, pool, kitchen) = service().await?;
    let refused = Route::from_pool(pool.clone()).start().unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Config, "it has no destination");

    let relay = to_kitchen(&pool, &kitchen)?.with("table", "outbx")?.start()?;
    wait_for(&relay, State::Failed).await?;
    let problem = relay.status().problem.unwrap();
    assert!(problem.to_string().contains("outbx"));
    assert_eq!(relay.wait().await.unwrap_err(), problem);
    Ok(())
}
