//! Events in, records out.

use std::sync::Arc;

use postroom_model::{Event, Record, Table};

use crate::Error;
use crate::error::Result;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shaped {
    pub record: Record,
    /// Why no sink may have this record, which is then as complete as it could be made.
    pub refusal: Option<String>,
}

/// Turns one run of events, from one connection or several, into records. It is `Send`.
pub struct Shaper {}

impl Shaper {
    /// To be called for each captured table at start, before anything is created in the database.
    /// An error means that the table's rows could never be sent.
    pub fn check(&mut self, _table: &Arc<Table>) -> Result<()> {
        Err(Error::new("this build can't shape records yet"))
    }

    /// Appends the event's records, if any. An error stops the route for good: what was appended
    /// before it is still to be delivered, and the event's transaction must not be confirmed.
    pub fn shape(&mut self, _event: &Event, _out: &mut Vec<Shaped>) -> Result<()> {
        Err(Error::new("this build can't shape records yet"))
    }
}
