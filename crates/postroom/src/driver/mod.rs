//! The drivers, each of which only runs a [`Statement`] and hands back what it answered.
//!
//! Statements are never prepared under a name, and nothing is set on the session, so a pooler in
//! transaction mode makes no difference.

#[cfg(feature = "_sqlx")]
mod sqlx;
#[cfg(feature = "tokio-postgres")]
mod tokio_postgres;

#[cfg(feature = "_sqlx")]
pub use self::sqlx::SqlxDatabase;
use sealed::Driver;

/// An open transaction of a supported driver: `sqlx::Transaction` or
/// `tokio_postgres::Transaction`.
///
/// Pools and bare connections are left out on purpose: there, an event would be committed apart
/// from the change that it describes. For another driver, see
/// [`Outbox::statements`](crate::Outbox::statements) and
/// [`Inbox::claim_statement`](crate::Inbox::claim_statement).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction that postroom can write in",
    note = "begin a transaction and pass `&mut tx`, not a pool, a connection or `&mut *tx`",
    note = "postroom's feature for the driver must be on, such as `sqlx-postgres`"
)]
pub trait Transaction: Driver {}

mod sealed {
    use crate::{Dialect, Error, Statement};

    pub trait Driver: Send {
        const DIALECT: Dialect;

        fn run(
            &mut self,
            statement: &Statement,
        ) -> impl Future<Output = Result<Reply, Error>> + Send;
    }

    #[derive(Default)]
    pub struct Reply {
        /// Statements select nothing but text and bytes.
        pub rows: Vec<Vec<Option<Vec<u8>>>>,
        /// On MySQL, the insert id that each statement of a script reported.
        pub insert_ids: Vec<u64>,
    }

    impl Reply {
        pub fn first_column(self) -> impl Iterator<Item = Vec<u8>> {
            self.rows.into_iter().filter_map(|row| row.into_iter().next().flatten())
        }
    }
}
