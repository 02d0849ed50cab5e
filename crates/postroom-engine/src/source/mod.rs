//! Where events come from.

pub(crate) mod capture;
#[cfg(feature = "kafka")]
pub(crate) mod kafka;
pub(crate) mod names;
pub(crate) mod poll;
mod receipt;
mod reports;
pub(crate) mod tail;
pub(crate) mod wal;
