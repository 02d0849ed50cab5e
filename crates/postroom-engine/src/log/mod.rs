//! Reading a database's log, as tailing an outbox and capturing tables both do.

pub(crate) mod batch;
pub(crate) mod chunks;
pub(crate) mod postgres;
pub(crate) mod spool;
