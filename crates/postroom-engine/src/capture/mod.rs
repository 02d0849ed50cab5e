//! Change capture: the rows of some tables, and then their changes, from PostgreSQL's WAL.
//!
//! It may have no right to write anywhere, so the slot is its lock, and can be all of its state. A
//! position is confirmed only once all before it is durable.
//!
//! # Why a snapshot fits the stream
//!
//! A snapshot is that of a new slot, so it shows exactly the transactions before some point of the
//! WAL. The stream is read up to that point, then the snapshot is sent, then the stream goes on. A
//! row therefore comes after every change that it reflects, and before every other. Sending the
//! snapshot first and passing over older changes would need that point to be remembered.
//!
//! # Why an unfinished snapshot is never taken for a finished one
//!
//! Until the first snapshot is settled, the slot has a provisional name. A run that finds it under
//! that name takes the snapshot again. A temporary slot would say as much, but a row that was sent
//! before a crash and deleted after it would never be seen to go.
//!
//! A table that joins later has a pending snapshot until a [`comment::Note`] says that it has had one.

mod catalog;
mod comment;
mod continuity;
mod hazard;
mod marker_slots;
mod notes;
mod origin;
mod pending;
mod plain;
mod publication;
mod read_plan;
mod reader;
mod reading;
mod settings;
mod shape;
mod slot;
mod snapshot;
mod source;
mod start;
mod store;
mod stream;
mod survey;
mod teardown;
mod unreadable;

pub(crate) use self::origin::KIND;
use self::read_plan::ReadPlan;
use self::settings::Capture;
