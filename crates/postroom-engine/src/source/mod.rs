//! Where events come from.

pub(crate) mod capture;
#[cfg(feature = "kafka")]
pub(crate) mod kafka;
pub(crate) mod names;
pub(crate) mod poll;
mod receipt;
pub(crate) mod tail;
