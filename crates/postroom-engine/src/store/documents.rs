//! Named texts that a route keeps beside its record, in its origin's own words.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::Store;
use super::schema::DOCUMENTS;
use crate::Result;
use crate::pipeline::BATCH_BYTES;

/// By name.
pub(crate) type Documents = BTreeMap<String, String>;

/// No route's name has this in it.
const SEPARATOR: char = '\n';

impl Store {
    /// Those whose names begin with `prefix`, which is a plain word. With `is_polling`, a log may go on
    /// from where it last read.
    pub(crate) async fn documents(
        &self,
        key: &str,
        prefix: &str,
        is_polling: bool,
    ) -> Result<Documents> {
        match self {
            Self::Tables(tables) if !tables.has(DOCUMENTS) => Ok(Documents::new()),
            Self::Tables(tables) => {
                let (table, route) = (tables.quoted(DOCUMENTS), tables.key_sql(key));
                let sql = format!(
                    "SELECT name, content FROM {table} WHERE route = {route} AND name LIKE '{prefix}%'"
                );
                let rows = tables.db.query(sql).await?;
                rows.iter().map(|row| Ok((row.get("name")?, row.get("content")?))).collect()
            }
            Self::Log(log) => {
                let opening = format!("{key}{SEPARATOR}");
                let found = log.list(&format!("{opening}{prefix}"), is_polling).await?;
                let read = |(name, content): (String, Vec<u8>)| {
                    (name[opening.len()..].to_owned(), String::from_utf8_lossy(&content).into())
                };
                Ok(found.into_iter().map(read).collect())
            }
        }
    }

    /// No text removes a document. After an error, any of the changes may have been made.
    pub(crate) async fn put_documents(
        &self,
        key: &str,
        changes: &[(String, Option<String>)],
    ) -> Result<()> {
        match self {
            Self::Tables(tables) => {
                let (db, table, route) =
                    (&tables.db, tables.quoted(DOCUMENTS), tables.key_sql(key));
                let mut script = String::new();
                for (number, (name, content)) in (1..).zip(changes) {
                    let name = db.literal(name);
                    let is_it = format!("route = {route} AND name = {name}");
                    script += &match content.as_ref().map(|content| db.literal(content)) {
                        None => format!("DELETE FROM {table} WHERE {is_it};"),
                        Some(content) => format!(
                            "INSERT INTO {table} (route, name, content) VALUES ({route}, {name}, '') {};
                             UPDATE {table} SET content = {content} WHERE {is_it};",
                            db.syntax().unless_present("route, name")
                        ),
                    };
                    if script.len() >= BATCH_BYTES || number == changes.len() {
                        let script = std::mem::take(&mut script);
                        db.execute_atomically(tables.sql().durable_commit().to_owned() + &script)
                            .await?;
                    }
                }
                Ok(())
            }
            Self::Log(log) => {
                let mut writes = Vec::new();
                for (name, content) in changes {
                    let (key, content) = (format!("{key}{SEPARATOR}{name}"), content.clone());
                    writes.push(async move { log.put(&key, content.map(Into::into)).await });
                }
                try_join_all(writes).await.map(drop)
            }
        }
    }

    /// Removes all of a route's, once `heir` has them, if there is one.
    pub(crate) async fn give_up_documents(&self, key: &str, heir: Option<&Self>) -> Result<()> {
        let all = self.documents(key, "", false).await?;
        let mut changes = Vec::from_iter(all.into_iter().map(|(name, text)| (name, Some(text))));
        if let Some(heir) = heir {
            heir.put_documents(key, &changes).await?;
        }
        changes.iter_mut().for_each(|(_, content)| *content = None);
        self.put_documents(key, &changes).await
    }
}
