//! One transaction around an effect.

use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::time::{Instant, timeout};

use super::dialect;
use super::effect::{Effect, Event, Failure, Transaction};
use crate::sql::{self, Driver};
use crate::store::Turn;
use crate::{Error, Result};

/// Batches are sized to take far less, so only a single event's handler comes near it.
const EFFECT_TIME_LIMIT: Duration = Duration::from_secs(60);
const STEP_TIME_LIMIT: Duration = Duration::from_secs(20);
const PROMPT_ROLLBACK: Duration = Duration::from_secs(1);
/// The workers limit how many connections are in use. But one that has gone silent keeps its
/// place, so a pool that only just fitted them would have no room for replacements.
const WORKERS_POOL_SIZE: u32 = 1024;

/// Returns how many of the events were new.
pub(super) async fn run<DB: Driver>(
    pool: &sqlx::Pool<DB>,
    effect: &dyn Effect<DB>,
    events: &[&Event],
    turn: Option<Turn<'_>>,
) -> Result<usize, Failure> {
    let mut tx = begin(pool).await.map_err(blameless)?;
    let work = async {
        let limits = dialect::of(DB::DIALECT).transaction_limits;
        sql::query::<DB>(&mut tx, format!("{limits}SAVEPOINT postroom")).await?;
        let new = effect.run(&mut tx, events).await?;
        require_open::<DB>(&mut tx).await?;
        if let Some(turn) = &turn {
            let answer = sql::query::<DB>(&mut tx, turn.sql()).await;
            turn.judge(&answer.map_err(blameless)?)?;
        }
        Ok::<_, Failure>(new)
    };
    let failure = match timeout(EFFECT_TIME_LIMIT, work).await {
        Ok(Ok(new)) => {
            step::<DB, _>(tx.commit()).await?;
            turn.into_iter().for_each(Turn::note_committed);
            return Ok(new);
        }
        // If even a rollback fails, the connection was at fault and not the event.
        Ok(Err(failure)) => match step::<DB, _>(roll_back(tx)).await {
            Err(error) if error.is_outage() => return Err(error.into()),
            _ => failure,
        },
        Err(_) => {
            let slow = format!("handling it took over {} s", EFFECT_TIME_LIMIT.as_secs());
            let began = Instant::now();
            _ = step::<DB, _>(roll_back(tx)).await;
            // A rollback that has to wait too shows that it was the database that took the time.
            let is_stuck = began.elapsed() >= PROMPT_ROLLBACK;
            if is_stuck { Error::outage(slow) } else { Error::failed(slow) }.into()
        }
    };
    Err(Failure { at: failure.at.or(Some(events.len() / 2)), ..failure })
}

/// For a failure that no event is to blame for.
fn blameless(error: Error) -> Error {
    if error.is_setup() || error.is_outage() { error } else { error.worth_waiting() }
}

/// A handler may have swallowed an error that ended the transaction. COMMIT would then report
/// success with nothing stored; this fails.
pub(super) async fn require_open<DB: Driver>(tx: &mut Transaction<DB>) -> Result<()> {
    match sql::query::<DB>(tx, "RELEASE SAVEPOINT postroom; SAVEPOINT postroom".to_owned()).await {
        Err(error) if !error.is_outage() => {
            Err(Error::failed("the handler ended the transaction, or ignored an error that did"))
        }
        result => result.map(|_| ()),
    }
}

async fn roll_back<DB: Driver>(mut tx: Transaction<DB>) -> sqlx::Result<()> {
    if let Some(sql) = dialect::of(DB::DIALECT).before_rollback {
        _ = sql::query::<DB>(&mut tx, sql.to_owned()).await;
    }
    tx.rollback().await
}

/// A pool of the workers' own, on the same database as `pool`.
pub(super) fn pool_of<DB: Driver>(pool: &sqlx::Pool<DB>) -> sqlx::Pool<DB> {
    let options = pool.options().clone().max_connections(WORKERS_POOL_SIZE);
    let options = options.after_connect(|connection, _| {
        Box::pin(async move {
            if let Some(sql) = dialect::of(DB::DIALECT).session_limits {
                DB::fetch(connection, sql.to_owned()).try_for_each(async |_| Ok(())).await?;
            }
            Ok(())
        })
    });
    options.connect_lazy_with((*pool.connect_options()).clone())
}

/// On a task of its own: a `begin` that is cancelled can leave its transaction open in the pool.
async fn begin<DB: Driver>(pool: &sqlx::Pool<DB>) -> Result<Transaction<DB>> {
    let pool = pool.clone();
    let beginning = tokio::spawn(async move {
        match dialect::of(DB::DIALECT).begin {
            Some(sql) => pool.begin_with(sql).await,
            None => pool.begin().await,
        }
    });
    step::<DB, _>(async { beginning.await.unwrap_or(Err(sqlx::Error::WorkerCrashed)) }).await
}

async fn step<DB: Driver, T>(work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    match timeout(STEP_TIME_LIMIT, work).await {
        Ok(result) => result.map_err(|error| DB::explain(&error)),
        Err(_) => {
            Err(Error::outage(format!("it gave no answer in {} s", STEP_TIME_LIMIT.as_secs())))
        }
    }
}
