//! The rows that a tailing route has read and not yet settled, which a look at the table passes over.

use std::collections::HashSet;
use std::sync::Mutex;

use postroom_model::Value;

use crate::base::threads::lock;
use crate::outbox::Outbox;
use crate::sql::Column;

impl Outbox {
    /// What both the log and the table know a row by.
    pub(super) fn locator_column(&self) -> crate::Result<&Column> {
        if self.has_moving_handle() { Ok(&self.layout.id) } else { self.handle_column() }
    }

    /// As [`Self::handle_sql`] would give it.
    pub(super) fn logged_handle(&self, value: &Value) -> Option<String> {
        self.sql().logged_handle(value.bytes()?, self.layout.handle.as_ref()?.kind)
    }

    pub(super) fn locator(&self, handle: &str, id: Option<&str>) -> String {
        id.filter(|_| self.has_moving_handle()).unwrap_or(handle).to_owned()
    }
}

/// Their locators, in the order of reading, which is that of settling.
#[derive(Default)]
pub(super) struct OnItsWay(Mutex<std::collections::VecDeque<String>>);

impl OnItsWay {
    pub(super) fn add(&self, locator: String) {
        lock(&self.0).push_back(locator);
    }

    pub(super) fn remove_oldest(&self, count: usize) {
        let rows = &mut *lock(&self.0);
        rows.drain(..count.min(rows.len()));
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    pub(super) fn copy(&self) -> HashSet<String> {
        lock(&self.0).iter().cloned().collect()
    }
}
