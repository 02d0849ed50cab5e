//! Which table each id stands for, and whether its rows are wanted.

use std::collections::HashMap;
use std::sync::Arc;

use crate::cursor::Parsed;
use crate::error::Fault;
use crate::{Malformed, Server, TableMap};

/// A server hands out a new id whenever it reopens a table, so old ones pile up.
const MAX_REMEMBERED: usize = 1024;

pub(super) type Wanted = Box<dyn FnMut(&str, &str) -> bool + Send>;

pub(super) struct Tables {
    wanted: Wanted,
    by_id: HashMap<u64, Mapped>,
}

struct Mapped {
    /// Every statement repeats its table maps, and comparing one is far cheaper than parsing it.
    event: Box<[u8]>,
    if_wanted: Option<Arc<TableMap>>,
}

impl Tables {
    pub(super) fn new() -> Self {
        Self { wanted: Box::new(|_, _| true), by_id: HashMap::new() }
    }

    pub(super) fn set_wanted(&mut self, wanted: Wanted) {
        self.wanted = wanted;
        self.by_id.clear();
    }

    /// Only between groups, where no rows depend on an earlier map.
    pub(super) fn trim(&mut self) {
        if self.by_id.len() > MAX_REMEMBERED {
            self.by_id.clear();
        }
    }

    pub(super) fn map(&mut self, event: &[u8], server: &Arc<Server>) -> Result<(), Fault> {
        let (id, database, table, columns) = TableMap::split(event)?;
        if self.by_id.get(&id).is_none_or(|known| *known.event != *event) {
            let parse = || TableMap::parse(id, database, table, columns, server).map(Arc::new);
            let if_wanted = (self.wanted)(database, table).then(parse).transpose()?;
            self.by_id.insert(id, Mapped { event: event.into(), if_wanted });
        }
        Ok(())
    }

    pub(super) fn if_wanted(&self, id: u64) -> Parsed<Option<&Arc<TableMap>>> {
        let mapped = self.by_id.get(&id).ok_or(Malformed("rows have no table map"))?;
        Ok(mapped.if_wanted.as_ref())
    }
}
