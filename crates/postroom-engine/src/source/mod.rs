//! Where events come from.

pub(crate) mod names;
pub(crate) mod poll;
mod receipt;
pub(crate) mod tail;
