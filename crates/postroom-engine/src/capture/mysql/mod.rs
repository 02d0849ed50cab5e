//! Change capture from the binlog of MySQL and MariaDB.
//!
//! The server keeps nothing for a reader, so the route's store has its position, and a named lock stands
//! in for a slot. The binlog holds every statement that changes a table, in its place among the rows. So
//! the stream alone says which tables there are, and when a copy needs a repair.
//!
//! | question | file |
//! |---|---|
//! | Why does a copy stay right through DDL and failovers? | `reconcile.rs` |
//! | Why does a chunk fit the stream? | `snapshot/worker.rs` |
//! | Why does a connector's snapshot fit it, with no lock? | `snapshot/first.rs` |
//! | Why do positions rise, and stay the same after a failover? | `numbering.rs` |
//! | Why do two relays do no harm? | `lock.rs` |
//! | Why is no foreign key's action missed? | `cascades.rs` |

mod cascades;
mod fitness;
mod ledger;
mod lock;
mod numbering;
mod opener;
mod origin;
mod places;
mod reader;
mod reading;
mod reconcile;
mod settings;
mod snapshot;
mod source;
mod start;
mod stream;
mod survey;
mod take_over;

pub(super) use self::settings::Capture;
