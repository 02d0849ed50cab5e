//! An outbox table as a source: what its columns mean, and polling or tailing its rows.

mod backlog;
pub(crate) mod dialect;
mod layout;
mod maintenance;
mod marker;
mod origin;
mod parked_rows;
mod peek;
mod poll;
mod reading;
mod recorded_layout;
mod replay;
mod retained;
mod roles;
mod settle;
mod shape;
mod spec;
mod sql;
mod start;
mod state_pointer;
mod status;
mod table;
mod tail;
mod teardown;

use self::layout::Layout;
pub(crate) use self::maintenance::partitions;
pub(crate) use self::marker::Marker;
pub(crate) use self::origin::KIND;
use self::retained::Listed;
use self::settle::MAX_ROWS_PER_SETTLEMENT;
pub(crate) use self::spec::OutboxSpec;
use self::sql::{Handle, OutboxRow};
pub(crate) use self::table::Outbox;
pub(crate) use self::tail::publication;
