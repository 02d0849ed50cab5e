//! The postroom relay: routes that carry events from an outbox to a sink.
//!
//! ```no_run
//! # async fn relay() -> postroom_engine::Result<()> {
//! use postroom_engine::{CancellationToken, Route};
//!
//! let mut route = Route::default();
//! route.set("from", "postgres://relay@localhost/shop")?;
//! route.set("to", "stdout")?;
//! route.run(&CancellationToken::new()).await?;
//! # Ok(())
//! # }
//! ```

mod config;
mod db;
mod error;
mod init;
mod outbox;
#[doc(hidden)]
pub mod pipeline;
mod retry;
mod route;
mod sink;
mod source;
mod state;

pub use config::Route;
pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use init::Init;
pub use route::Summary;
pub use tokio_util::sync::CancellationToken;
