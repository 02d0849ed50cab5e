//! Borrowing a connection, from postroom's own pool or from one of sqlx's.

use std::sync::Arc;

use sqlx::pool::PoolConnection;

use super::driver::{self, Driver};
use super::pool::{Loan, Need, Pooled, SharedPool};
use crate::{Error, Result};

pub(crate) enum Lender<DB: Driver> {
    /// A service's, or that of a SQLite file.
    Plain(sqlx::Pool<DB>),
    Shared(Arc<SharedPool<DB>>),
}

impl<DB: Driver> Clone for Lender<DB> {
    fn clone(&self) -> Self {
        match self {
            Self::Plain(pool) => Self::Plain(pool.clone()),
            Self::Shared(pool) => Self::Shared(pool.clone()),
        }
    }
}

/// It is closed unless it is given back. After work that didn't reach its end it may be dead, in a
/// transaction, or about to deliver gigabytes that nobody wants.
pub(crate) struct Borrowed<DB: Driver>(Held<DB>);

enum Held<DB: Driver> {
    Plain(ClosedOnDrop<DB>),
    Shared(Pooled<DB>, Loan<DB>),
}

struct ClosedOnDrop<DB: Driver>(Option<PoolConnection<DB>>);

impl<DB: Driver> Drop for ClosedOnDrop<DB> {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

impl<DB: Driver> Lender<DB> {
    pub(super) async fn borrow(&self, need: Need) -> Result<Borrowed<DB>> {
        Ok(Borrowed(match self {
            Self::Plain(pool) => {
                let lent = pool.acquire().await.map_err(|error| DB::explain(&error))?;
                Held::Plain(ClosedOnDrop(Some(lent)))
            }
            Self::Shared(pool) => {
                let (pooled, loan) = pool.borrow(need).await?;
                Held::Shared(pooled, loan)
            }
        }))
    }

    /// A connection for a transaction, on which `set_up` has been run at some time.
    pub(crate) async fn for_transaction(&self, set_up: Option<&str>) -> Result<Borrowed<DB>> {
        self.shared().inspect(|pool| pool.expect_work());
        let mut borrowed = self.borrow(Need::Transaction).await?;
        if let (Some(sql), Held::Shared(pooled, _)) = (set_up, &mut borrowed.0)
            && !std::mem::replace(&mut pooled.is_set_up, true)
        {
            let done = driver::query::<DB>(&mut pooled.connection, sql.to_owned()).await;
            done.map_err(|error| error.context("cannot set a connection up"))?;
        }
        Ok(borrowed)
    }

    pub(super) fn shared(&self) -> Option<&Arc<SharedPool<DB>>> {
        match self {
            Self::Plain(_) => None,
            Self::Shared(pool) => Some(pool),
        }
    }

    /// For a wait that has gone on for too long.
    pub(crate) fn explain_wait(&self, seconds: u64) -> Error {
        self.shared().and_then(|pool| pool.refusal()).map_or_else(
            || Error::outage(format!("the database gave no answer in {seconds} s")),
            Error::worth_waiting,
        )
    }

    pub(super) async fn close(&self) {
        match self {
            Self::Plain(pool) => pool.close().await,
            Self::Shared(pool) => pool.close().await,
        }
    }
}

impl<DB: Driver> Borrowed<DB> {
    pub(crate) fn connection(&mut self) -> &mut DB::Connection {
        match &mut self.0 {
            Held::Plain(lent) => lent.0.as_mut().expect("it is taken only at the end"),
            Held::Shared(pooled, _) => &mut pooled.connection,
        }
    }

    pub(crate) fn give_back(self) {
        match self.0 {
            Held::Plain(mut lent) => drop(lent.0.take()),
            Held::Shared(pooled, loan) => loan.give_back(pooled),
        }
    }
}
