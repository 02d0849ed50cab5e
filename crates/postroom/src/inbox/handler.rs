//! The code that gives an event its effect.

use sqlx::{Database, Transaction};

use crate::Received;

/// Why a handler failed. `?` turns any error into one.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// Gives an event its effect, inside the transaction that claimed it.
///
/// What it writes through `tx`, follow-up events included, is committed with the claim or not at
/// all. Anything else that it does can happen more than once.
///
/// An `async fn` is a handler, and so is a type that holds some state:
///
/// ```
/// use postroom::{Handler, HandlerError, Received};
/// use sqlx::{Postgres, Transaction};
///
/// async fn cook(tx: &mut Transaction<'static, Postgres>, event: &Received) -> Result<(), HandlerError> {
///     sqlx::query("INSERT INTO meals VALUES ($1)").bind(event.id()).execute(&mut **tx).await?;
///     Ok(())
/// }
///
/// struct Kitchen {
///     open: bool,
/// }
///
/// impl Handler<Postgres> for Kitchen {
///     async fn handle(&self, tx: &mut Transaction<'static, Postgres>, event: &Received) -> Result<(), HandlerError> {
///         if self.open { cook.handle(tx, event).await } else { Err("the kitchen is closed".into()) }
///     }
/// }
/// ```
pub trait Handler<DB: Database>: Send + Sync + 'static {
    /// Applies one event. An error rolls back its writes and the claim.
    fn handle(
        &self,
        tx: &mut Transaction<'static, DB>,
        event: &Received,
    ) -> impl Future<Output = Result<(), HandlerError>> + Send;
}

// The `AsyncFn` bound adds nothing but proof that no user's type is covered here as well.
impl<DB: Database, F> Handler<DB> for F
where
    F: AsyncFn(&mut Transaction<'static, DB>, &Received) -> Result<(), HandlerError>,
    F: for<'a> sealed::SendFn<'a, DB> + Send + Sync + 'static,
{
    async fn handle(
        &self,
        tx: &mut Transaction<'static, DB>,
        event: &Received,
    ) -> Result<(), HandlerError> {
        self.start(tx, event).await
    }
}

mod sealed {
    use super::{Database, HandlerError, Received, Transaction};

    /// Says that a function's future is `Send`, which stable Rust can't say of an `AsyncFn`.
    pub trait SendFn<'a, DB: Database> {
        type Future: Future<Output = Result<(), HandlerError>> + Send;

        fn start(&self, tx: &'a mut Transaction<'static, DB>, event: &'a Received) -> Self::Future;
    }

    impl<'a, DB: Database, F, Fut> SendFn<'a, DB> for F
    where
        F: Fn(&'a mut Transaction<'static, DB>, &'a Received) -> Fut,
        Fut: Future<Output = Result<(), HandlerError>> + Send,
    {
        type Future = Fut;

        fn start(&self, tx: &'a mut Transaction<'static, DB>, event: &'a Received) -> Fut {
            self(tx, event)
        }
    }
}
