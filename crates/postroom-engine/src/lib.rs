//! The postroom relay, inside a Rust service: from an outbox to a broker, or from either to a handler.
//!
//! ```no_run
//! use postroom::{HandlerError, Received};
//! use postroom_engine::Route;
//! use sqlx::{PgPool, Postgres, Transaction};
//!
//! async fn cook(tx: &mut Transaction<'static, Postgres>, event: &Received) -> Result<(), HandlerError> {
//!     sqlx::query("INSERT INTO meals (event) VALUES ($1)").bind(event.id()).execute(&mut **tx).await?;
//!     Ok(())
//! }
//!
//! # async fn serve(orders: PgPool, kitchen: PgPool) -> postroom_engine::Result<()> {
//! let relay = Route::from_pool(orders).with("to", "kafka://localhost:9092")?.start()?;
//! let consumer = Route::from_kafka("kafka://localhost:9092", &["outbox.event.order"], "kitchen")?
//!     .to_handler(kitchen, cook)
//!     .start()?;
//!
//! relay.wake(); // after a commit
//!
//! relay.stop().await?;
//! consumer.stop().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Without the default feature `kafka`, the crate builds no Kafka client. The drivers of all three
//! databases are always built.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod admin;
mod chores;
mod config;
mod db;
mod error;
mod event_id;
#[doc(hidden)]
mod finding;
#[doc(hidden)]
mod init;
#[cfg(feature = "kafka")]
mod kafka;
mod outbox;
mod pipeline;
mod record_json;
mod relay;
mod retry;
mod route;
mod sink;
mod source;
mod state;
mod status;
mod threads;
#[doc(hidden)]
pub mod watch;

pub use config::Route;
pub use db::SqlDatabase;
pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use finding::{Finding, Severity};
#[doc(hidden)]
pub use init::Init;
pub use relay::{Relay, RelayHandle};
pub use route::Summary;
pub use status::{State, Status};
#[doc(hidden)]
pub use tokio_util::sync::CancellationToken;
