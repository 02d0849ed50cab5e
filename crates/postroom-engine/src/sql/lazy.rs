//! A database that is connected to when it is first needed, and again after an outage.

use std::sync::Mutex;

use super::{Address, Database};
use crate::Result;
use crate::base::threads::lock;

pub(crate) struct LazyDatabase {
    pub(crate) address: Address,
    db: Mutex<Option<Database>>,
}

impl LazyDatabase {
    pub(crate) fn new(address: Address) -> Self {
        Self { address, db: Mutex::default() }
    }

    /// Whoever meets a failure here has not reached the database, whatever the error's kind.
    pub(crate) async fn get(&self) -> Result<Database> {
        if let Some(db) = lock(&self.db).clone() {
            return Ok(db);
        }
        let db = Database::connect(&self.address).await?;
        Ok(lock(&self.db).get_or_insert(db).clone())
    }

    /// After an outage its other connections are likely dead too. A new pool also looks for the
    /// primary again, and reports why it can't connect.
    pub(crate) fn forget(&self) -> Option<Database> {
        lock(&self.db).take()
    }
}
