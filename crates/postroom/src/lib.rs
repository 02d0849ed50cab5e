//! The transactional outbox, as a service links it.
//!
//! A service inserts an event into its outbox table, in the transaction that makes the change the
//! event describes. The `postroom` relay carries it from there to a broker.

pub mod ddl;
mod dialect;
mod table_name;

pub use dialect::Dialect;
pub use table_name::{InvalidTableName, TableName};
