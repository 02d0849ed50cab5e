//! Change capture from PostgreSQL's WAL.
//!
//! It may have no right to write anywhere, so the slot is its lock, and can be all of its state. A
//! position is confirmed only once all before it is durable.
//!
//! # Why the first snapshot fits the stream
//!
//! It is that of a new slot, so it shows exactly the transactions before some point of the WAL. The
//! stream is read up to that point, then the snapshot is sent, then the stream goes on. A row therefore
//! comes after every change that it reflects, and before every other.
//!
//! Until it is settled, the slot has a provisional name. A run that finds it under that name goes on
//! from the stored progress, or takes the snapshot again. A temporary slot would say as much, but a row
//! that was sent before a crash and deleted after it would never be seen to go.
//!
//! Every later snapshot is read [beside the stream](crate::log::chunks). The [`ledger`] says which are needed.

mod catalog;
mod comment;
mod continuity;
mod fitness;
mod ledger;
mod opener;
mod origin;
mod publication;
mod read_plan;
mod reader;
mod reading;
mod resolve;
mod settings;
mod slot;
mod snapshot;
mod source;
mod start;
mod stream;
mod survey;
mod teardown;
mod trace;
mod unlogged_values;

use self::read_plan::ReadPlan;
pub(super) use self::settings::Capture;
