//! Keeping a route's place in a binlog, among its store's documents.
//!
//! # Why a position never meets the wrong definitions
//!
//! The position is one document, which names its definitions by their hash. Those are written before
//! it, and the old ones are removed after it. Should they be missing all the same, the reader has none,
//! and must prove them again.
//!
//! # Why an idle route neither writes for ever nor expires
//!
//! A store in the source's own server adds to the binlog with each write. Such transactions alone are
//! worth a write only once they add up to far more than one does. A new file always is, since the old
//! one will be purged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use postroom_binlog::Position;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use crate::log::mysql::{Anchor, Bookmark, IDLE_LAG_BYTES};
use crate::store::{Documents, Store};
use crate::{Error, Result};

const PREFIX: &str = "binlog_";
const POSITION: &str = "binlog_position";
const TABLES: &str = "binlog_tables_";
/// Far below what a broker takes in a record, or a server in a packet.
const PIECE_BYTES: usize = 200 << 10;
/// A position costs a write, so a busy route keeps one only this often.
const SAVE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct Stored {
    position: Position,
    server: String,
    anchor: Option<Anchor>,
    time_ms: i64,
    /// The hash of the definitions.
    tables: String,
    lineage: String,
}

/// A bookmark as a store has it.
pub(crate) struct KeptBookmark {
    pub(crate) bookmark: Bookmark,
    /// Whatever its origin tells it from those of an earlier first start by.
    pub(crate) lineage: String,
}

impl KeptBookmark {
    pub(crate) async fn load(store: &Store, key: &str) -> Result<Option<Self>> {
        Self::read(key, &store.documents(key, PREFIX, false).await?)
    }

    /// Without its definitions, which may be many.
    pub(crate) async fn load_position(store: &Store, key: &str) -> Result<Option<Self>> {
        Self::read(key, &store.documents(key, POSITION, false).await?)
    }

    pub(crate) async fn remove(store: &Store, key: &str) -> Result<()> {
        let names = store.documents(key, PREFIX, false).await?.into_keys();
        store.put_documents(key, &Vec::from_iter(names.map(|name| (name, None)))).await
    }

    fn read(key: &str, documents: &Documents) -> Result<Option<Self>> {
        let Some(json) = documents.get(POSITION) else { return Ok(None) };
        let Stored { position, server, anchor, time_ms, tables, lineage } =
            serde_json::from_str(json).map_err(|error| {
                Error::failed(format!("route \"{key}\" has a malformed binlog position: {error}"))
                    .with_fix("restore it from a backup, and let nothing but postroom write there")
            })?;
        let pieces = (0..).map_while(|number| documents.get(&piece_name(&tables, number)));
        let text: String = pieces.map(String::as_str).collect();
        let definitions = serde_json::from_str(&text).ok().filter(|_| hash(&text) == tables);
        let (server, definitions) = (server.into(), Arc::new(definitions.unwrap_or_default()));
        let bookmark = Bookmark { position, server, anchor, time_ms, definitions, news: 0 };
        Ok(Some(Self { bookmark, lineage }))
    }
}

fn hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..12])
}

fn piece_name(hash: &str, number: usize) -> String {
    format!("{TABLES}{hash}_{number}")
}

/// A running route's bookmark. With no store, it lasts for the session.
pub(crate) struct BookmarkKeeper {
    store: Option<Store>,
    key: String,
    lineage: String,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// By this run, with the hash of its definitions.
    saved: Option<(Bookmark, String)>,
    /// Settled, and later than that.
    unsaved: Option<Bookmark>,
    tried_at: Option<Instant>,
}

impl BookmarkKeeper {
    pub(crate) fn new(store: Option<&Store>, key: &str, lineage: &str) -> Self {
        let (key, lineage) = (key.to_owned(), lineage.to_owned());
        Self { store: store.cloned(), key, lineage, progress: Mutex::default() }
    }

    /// Keeps a first bookmark, at once.
    pub(crate) async fn begin(&self, bookmark: &Bookmark) -> Result<()> {
        self.progress.lock().await.unsaved = Some(bookmark.clone());
        self.flush().await
    }

    /// Takes what [`ReaderHandle::settle`](crate::log::mysql::ReaderHandle) gave for a checkpoint.
    pub(crate) async fn settle(&self, bookmark: Option<Bookmark>, has_events: bool) -> Result<()> {
        let progress = &mut *self.progress.lock().await;
        progress.unsaved = bookmark.or(progress.unsaved.take());
        let is_due = has_events && progress.tried_at.is_none_or(|at| at.elapsed() >= SAVE_INTERVAL);
        if is_due { self.save(progress).await } else { Ok(()) }
    }

    /// Keeps what is settled, if that is worth a write. After an error it can be called again.
    pub(crate) async fn tick(&self) -> Result<()> {
        let progress = &mut *self.progress.lock().await;
        let both = progress.saved.as_ref().zip(progress.unsaved.as_ref());
        let is_trifling = both.is_some_and(|((saved, _), now)| {
            (saved.news, &saved.server) == (now.news, &now.server)
                && Arc::ptr_eq(&saved.definitions, &now.definitions)
                && saved.position.replay_from == now.position.replay_from
                && saved.offset().abs_diff(now.offset()) < IDLE_LAG_BYTES
        });
        if is_trifling { Ok(()) } else { self.save(progress).await }
    }

    /// Keeps whatever is settled.
    pub(crate) async fn flush(&self) -> Result<()> {
        self.save(&mut *self.progress.lock().await).await
    }

    async fn save(&self, progress: &mut Progress) -> Result<()> {
        let Some((store, bookmark)) = self.store.as_ref().zip(progress.unsaved.clone()) else {
            return Ok(());
        };
        let written = self.write(store, &bookmark, progress.saved.take()).await;
        progress.tried_at = Some(Instant::now());
        (progress.saved, progress.unsaved) = (Some((bookmark, written?)), None);
        Ok(())
    }

    /// Returns the hash of the definitions.
    async fn write(
        &self,
        store: &Store,
        bookmark: &Bookmark,
        saved: Option<(Bookmark, String)>,
    ) -> Result<String> {
        let (key, mut obsolete) = (&self.key, Documents::new());
        let tables = match saved {
            Some((saved, hash)) if Arc::ptr_eq(&saved.definitions, &bookmark.definitions) => hash,
            _ => {
                obsolete = store.documents(key, TABLES, true).await?;
                let text = serde_json::json!(*bookmark.definitions).to_string();
                let (hash, mut rest, mut pieces) = (hash(&text), text.as_str(), Vec::new());
                for name in (0..).map(|number| piece_name(&hash, number)) {
                    let piece;
                    (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
                    if piece.is_empty() {
                        break;
                    }
                    if obsolete.remove(&name).is_none() {
                        pieces.push((name, Some(piece.to_owned())));
                    }
                }
                store.put_documents(key, &pieces).await?;
                hash
            }
        };
        let Bookmark { position, server, anchor, time_ms, .. } = bookmark.clone();
        let (server, lineage) = (server.to_string(), self.lineage.clone());
        let stored = Stored { position, server, anchor, time_ms, tables, lineage };
        let json = serde_json::json!(stored).to_string();
        store.put_documents(key, &[(POSITION.to_owned(), Some(json))]).await?;
        let removals = Vec::from_iter(obsolete.into_keys().map(|name| (name, None)));
        store.put_documents(key, &removals).await.map(|()| stored.tables)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It must open in every later release.
    #[test]
    fn the_stored_form_is_fixed_and_other_definitions_are_never_taken() {
        let tables = r#"{"databases":{"d":{"tables":{"t":{"database":"d","name":"t"}}}}}"#;
        let position = format!(
            r#"{{"position":{{"read":{{"file":"b.000002:40","gtids":"0-1-7"}}}},"server":"1","time_ms":5,"lineage":"x",
                "anchor":{{"from":"b.000002:4","end":"b.000002:40","commit_time_us":9}},"tables":"{}"}}"#,
            hash(tables)
        );
        let read = |second: &str| {
            let documents = [
                ("binlog_position".to_owned(), position.clone()),
                (format!("binlog_tables_{}_0", hash(tables)), tables[..9].to_owned()),
                (format!("binlog_tables_{}_1", hash(tables)), second.to_owned()),
            ];
            KeptBookmark::read("a", &documents.into()).unwrap().unwrap().bookmark
        };
        let bookmark = read(&tables[9..]);
        assert_eq!(bookmark.position.to_string(), "b.000002:40[0-1-7]");
        assert!(bookmark.anchor.is_some() && bookmark.definitions.get("d", "t").is_some());
        assert!(read(&tables[9..].replace("\"t\"}", "\"u\"}")).definitions.get("d", "t").is_none());
    }
}
