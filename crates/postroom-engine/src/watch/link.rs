//! A connection for asking questions, made when it is first needed and again after an outage.

use tokio::sync::Mutex;

use super::TIME_LIMIT;
use crate::db::{Address, Database};
use crate::{Error, Result};

pub(super) struct Link {
    pub(super) address: Address,
    db: Mutex<Option<Database>>,
}

impl Link {
    pub(super) fn new(address: Address) -> Self {
        Self { address, db: Mutex::default() }
    }

    pub(super) async fn ask<T, F>(&self, question: impl FnOnce(Database) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let asking = async { question(self.db().await?).await };
        let answer = tokio::time::timeout(TIME_LIMIT, asking).await.unwrap_or_else(|_| {
            let seconds = TIME_LIMIT.as_secs();
            Err(Error::outage(format!("the database gave no answer in {seconds} s")))
        });
        if answer.as_ref().is_err_and(Error::is_outage) {
            // Its other connections are likely dead too, and a new pool reports why it can't connect.
            _ = self.db.try_lock().map(|mut db| db.take());
        }
        answer
    }

    pub(super) fn is_connected(&self) -> bool {
        self.db.try_lock().is_ok_and(|db| db.is_some())
    }

    async fn db(&self) -> Result<Database> {
        let db = &mut *self.db.lock().await;
        match db {
            Some(db) => Ok(db.clone()),
            None => Ok(db.insert(Database::connect(&self.address).await?).clone()),
        }
    }

    pub(super) async fn close(&self) {
        let db = self.db.lock().await.take();
        if let Some(db) = db {
            db.close().await;
        }
    }
}
