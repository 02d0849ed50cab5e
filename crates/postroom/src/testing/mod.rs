//! Helpers for a service's own tests. They need its database, but no relay and no broker.
//!
//! ```
//! use postroom::testing::{self, Delivery};
//! use postroom::{HandlerError, Inbox, Outbox, Outgoing, Received};
//! use sqlx::{Sqlite, Transaction};
//!
//! async fn cook(tx: &mut Transaction<'static, Sqlite>, _: &Received) -> Result<(), HandlerError> {
//!     Outbox::new().enqueue(tx, Outgoing::new("meal", "8812", "meal.cooked")).await?;
//!     Ok(())
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # use postroom::{Dialect, ddl};
//! # let pool = sqlx::SqlitePool::connect("sqlite::memory:").await?;
//! # for script in [ddl::outbox(Dialect::Sqlite, &"outbox".parse()?), ddl::inbox(Dialect::Sqlite, &"inbox".parse()?)] {
//! #     sqlx::raw_sql(sqlx::AssertSqlSafe(script)).execute(&pool).await?;
//! # }
//! let inbox = Inbox::new("kitchen");
//! let paid = testing::received(Outgoing::new("order", "8812", "order.paid"))?;
//! assert!(matches!(testing::deliver(&pool, &inbox, &cook, &paid).await?, Delivery::Applied));
//! assert!(matches!(testing::deliver(&pool, &inbox, &cook, &paid).await?, Delivery::Duplicate));
//!
//! let cooked = Outgoing::new("meal", "8812", "meal.cooked");
//! testing::assert_enqueued(&mut pool.begin().await?, &Outbox::new(), [cooked]).await;
//! # Ok(()) }
//! ```

#[cfg(feature = "_sqlx")]
mod deliver;
mod enqueued;

#[cfg(feature = "_sqlx")]
pub use deliver::{Delivery, deliver};
pub use enqueued::{assert_enqueued, enqueued};

use crate::{Error, IntoOutgoing, Received, header};

/// An event as a consumer would get it from a relay with the default topic, less its `source` header.
pub fn received(event: impl IntoOutgoing) -> Result<Received, Error> {
    let event = event.into_outgoing()?;
    event.check()?;
    let topic = format!("outbox.event.{}", event.aggregate_type);
    let mut received = Received::new(event.id.to_string(), topic)
        .with_key(event.key.clone())
        .with_header(header::ID, event.id.to_string())
        .with_header(header::TYPE, event.event_type.clone());
    if let Some(payload) = event.payload() {
        received = received.with_payload(payload.to_vec());
    }
    if let Some(version) = event.schema_version {
        received = received.with_header(header::SCHEMA_VERSION, version.to_string());
    }
    let headers = event.headers.into_iter();
    Ok(headers.fold(received, |received, (name, value)| received.with_header(name, value)))
}
