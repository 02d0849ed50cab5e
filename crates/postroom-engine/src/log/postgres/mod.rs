//! PostgreSQL's replication slots.

pub(crate) mod continuity;
pub(crate) mod feed;
mod health;
pub(crate) mod horizon;
pub(crate) mod link;
pub(crate) mod names;
pub(crate) mod read_ahead;
pub(crate) mod risks;
mod session;
pub(crate) mod silence;
pub(crate) mod slot;
mod synchronous;
mod visibility;

pub use self::health::SlotHealth;
pub(crate) use self::session::{ask_one, connect, connect_with, limit_values, query_one};
pub(crate) use self::visibility::{is_visible, wait_until_flushed, wait_until_visible};
