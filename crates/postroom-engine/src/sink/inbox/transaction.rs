//! One transaction around an effect.

use std::time::Duration;

use sqlx::Connection;
use tokio::time::{Instant, timeout};

use super::dialect;
use super::effect::{Effect, Event, Failure, Transaction};
use crate::sql::{self, Driver, Lender};
use crate::store::Turn;
use crate::{Error, Result};

/// Batches are sized to take far less, so only a single event's handler comes near it.
const EFFECT_TIME_LIMIT: Duration = Duration::from_secs(60);
const STEP_TIME_LIMIT: Duration = Duration::from_secs(20);
const PROMPT_ROLLBACK: Duration = Duration::from_secs(1);

/// An effect, and where its transactions come from.
pub(super) enum Work<DB: Driver> {
    /// On the service's own pool.
    Handler(sqlx::Pool<DB>, Box<dyn Effect<'static, DB>>),
    Sql(Lender<DB>, Box<dyn for<'c> Effect<'c, DB>>),
}

impl<DB: Driver> Work<DB> {
    /// How many workers there can be. An application's pool must keep a connection to spare.
    pub(super) fn room(&self) -> usize {
        match self {
            Self::Handler(pool, _) => pool.options().get_max_connections().max(2) as usize - 1,
            Self::Sql(..) => usize::MAX,
        }
    }

    /// Returns how many of the events were new.
    pub(super) async fn run(
        &self,
        events: &[&Event],
        turn: Option<Turn<'_>>,
    ) -> Result<usize, Failure> {
        let (lender, effect) = match self {
            Self::Handler(pool, effect) => {
                let tx = begin(pool).await.map_err(blameless)?;
                return run(tx, &**effect, events, turn, &mut false).await;
            }
            Self::Sql(lender, effect) => (lender, effect),
        };
        let dialect = dialect::of(DB::DIALECT);
        let borrowed = timeout(EFFECT_TIME_LIMIT, lender.for_transaction(dialect.session_limits));
        let too_late = |_| Err(lender.explain_wait(EFFECT_TIME_LIMIT.as_secs()));
        let mut borrowed = borrowed.await.unwrap_or_else(too_late).map_err(blameless)?;
        let tx = match dialect.begin {
            Some(sql) => step::<DB, _>(borrowed.connection().begin_with(sql)).await,
            None => step::<DB, _>(borrowed.connection().begin()).await,
        };
        let mut has_ended = false;
        let outcome = run(tx.map_err(blameless)?, &**effect, events, turn, &mut has_ended).await;
        if has_ended {
            borrowed.give_back();
        }
        outcome
    }
}

/// Sets `has_ended` if the server has answered the commit or the rollback.
async fn run<'c, DB: Driver>(
    mut tx: Transaction<'c, DB>,
    effect: &dyn Effect<'c, DB>,
    events: &[&Event],
    turn: Option<Turn<'_>>,
    has_ended: &mut bool,
) -> Result<usize, Failure> {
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
            *has_ended = true;
            turn.into_iter().for_each(Turn::note_committed);
            return Ok(new);
        }
        // If even a rollback fails, the connection was at fault and not the event.
        Ok(Err(failure)) => match step::<DB, _>(roll_back(tx)).await {
            Err(error) if error.is_outage() => return Err(error.into()),
            rolled_back => {
                *has_ended = rolled_back.is_ok();
                failure
            }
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
pub(super) async fn require_open<DB: Driver>(tx: &mut Transaction<'_, DB>) -> Result<()> {
    match sql::query::<DB>(tx, "RELEASE SAVEPOINT postroom; SAVEPOINT postroom".to_owned()).await {
        Err(error) if !error.is_outage() => {
            Err(Error::failed("the handler ended the transaction, or ignored an error that did"))
        }
        result => result.map(|_| ()),
    }
}

async fn roll_back<DB: Driver>(mut tx: Transaction<'_, DB>) -> sqlx::Result<()> {
    if let Some(sql) = dialect::of(DB::DIALECT).before_rollback {
        _ = sql::query::<DB>(&mut tx, sql.to_owned()).await;
    }
    tx.rollback().await
}

/// On a task of its own: a `begin` that is cancelled can leave its transaction open in the pool.
async fn begin<DB: Driver>(pool: &sqlx::Pool<DB>) -> Result<Transaction<'static, DB>> {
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
