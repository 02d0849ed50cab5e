//! Reading a replication slot, as tailing an outbox and capturing tables both do.

pub(super) mod feed;
pub(super) mod link;
mod session;
mod silence;
pub(crate) mod slot;
mod visibility;

pub(crate) use self::session::connect;
pub(super) use self::session::{connect_with, limit_values};
pub(super) use self::visibility::{is_visible, wait_until_visible};
