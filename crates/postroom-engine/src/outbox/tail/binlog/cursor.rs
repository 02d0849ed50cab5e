//! Exactly once: how far the stream has been settled, for when the stored position is behind that.
//!
//! # Why it never skips a new event
//!
//! A cursor names transactions by their GTIDs, which hold on any server, and else by their places, which
//! count only on the same one. A server that is restored, or a replica of MariaDB that is promoted
//! behind its primary, gives old names to new transactions. They are told apart by having committed
//! later than anything that the cursor has seen.

use std::collections::BTreeMap;
use std::sync::Mutex;

use postroom_binlog::Point;
use serde::{Deserialize, Serialize};

use crate::base::threads::lock;
use crate::log::batch::SourceCheckpoint;
use crate::log::mysql::{Bookmark, Commit, offset_of};
use crate::pipeline::{Progress, SinkCheckpoint};

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Cursor {
    server: String,
    read: Point,
    /// The last transaction that had events, and how many of those are settled.
    last: Option<(String, u64)>,
    latest_commit_us: i64,
}

/// What earlier runs have sent, and what this one has.
pub(super) struct Tally {
    earlier: Vec<Cursor>,
    /// The server that is read.
    server: String,
    /// All that any earlier run has read lies before this offset.
    goal: u64,
    own: Mutex<Own>,
}

struct Own {
    cursor: Cursor,
    has_caught_up: bool,
    /// Of the transactions whose events aren't settled, by their offsets.
    names: BTreeMap<u64, String>,
}

impl Cursor {
    fn sent_of(&self, commit: &Commit, server: &str) -> u64 {
        let is_before = match commit.gtid.as_ref().zip(self.read.gtids.as_ref()) {
            _ if first_commit_us(commit) > self.latest_commit_us => return 0,
            Some((gtid, gtids)) => gtids.contains(gtid),
            None if self.server == server => commit.position.read.file <= self.read.file,
            None => return 0,
        };
        match &self.last {
            _ if is_before => u64::MAX,
            Some((name, count)) if *name == name_of(commit) => *count,
            _ => 0,
        }
    }
}

/// The same on every server that has the transaction.
fn first_commit_us(commit: &Commit) -> i64 {
    commit.original_commit_time_us.unwrap_or(commit.commit_time_us)
}

fn name_of(commit: &Commit) -> String {
    commit.gtid.map_or_else(|| commit.begin.to_string(), |gtid| gtid.to_string())
}

impl Tally {
    /// A run that polled has left no cursor.
    pub(super) fn new(
        earlier: &[SinkCheckpoint],
        from: &Bookmark,
        server: &str,
        goal: u64,
    ) -> Self {
        let earlier = earlier.iter().filter_map(|it| serde_json::from_slice(&it.position).ok());
        let cursor = Cursor {
            server: from.server.to_string(),
            read: from.position.read.clone(),
            last: None,
            latest_commit_us: from.time_ms.saturating_mul(1000),
        };
        let has_caught_up = *from.server == *server && from.offset() >= goal;
        let own = Own { cursor, has_caught_up, names: BTreeMap::new() }.into();
        Self { earlier: earlier.collect(), server: server.to_owned(), goal, own }
    }

    /// How many of a transaction's events earlier runs have sent.
    pub(super) fn sent_of(&self, commit: &Commit) -> u64 {
        self.earlier.iter().map(|cursor| cursor.sent_of(commit, &self.server)).max().unwrap_or(0)
    }

    /// Takes a transaction whose events are about to be read.
    pub(super) fn note(&self, commit: &Commit) {
        let Own { cursor, names, .. } = &mut *lock(&self.own);
        cursor.latest_commit_us = cursor.latest_commit_us.max(first_commit_us(commit));
        names.insert(offset_of(&commit.begin), name_of(commit));
    }

    pub(super) fn settle(&self, checkpoint: &SourceCheckpoint, bookmark: Option<&Bookmark>) {
        let (own, place) = (&mut *lock(&self.own), checkpoint.last_place);
        if let Some(name) = own.names.get(&place.commit_lsn) {
            own.cursor.last = Some((name.clone(), place.ordinal));
        }
        if let Some(bookmark) = bookmark {
            own.cursor.server = bookmark.server.to_string();
            own.cursor.read = bookmark.position.read.clone();
            own.has_caught_up |= bookmark.offset() >= self.goal;
            own.names = own.names.split_off(&bookmark.offset());
        }
    }

    pub(super) fn progress(&self) -> Progress {
        let Own { cursor, has_caught_up, .. } = &*lock(&self.own);
        let position = serde_json::to_vec(cursor).unwrap_or_default().into();
        Progress { position, has_caught_up: *has_caught_up }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stored form, which must open in every later release.
    const STORED: &str = r#"{"server":"1","read":{"file":"b.000001:500","gtids":"0-1-7"},"last":["0-1-8",3],"latest_commit_us":1000}"#;

    fn sent_of(server: &str, gtid: Option<&str>, end: &str, commit_time_us: i64) -> u64 {
        let commit = Commit {
            gtid: gtid.map(|gtid| gtid.parse().unwrap()),
            begin: "b.000001:4".parse().unwrap(),
            server_id: 1,
            thread: None,
            commit_time_us,
            original_commit_time_us: None,
            prepare: None,
            position: end.parse().unwrap(),
        };
        serde_json::from_str::<Cursor>(STORED).unwrap().sent_of(&commit, server)
    }

    #[test]
    fn gtids_hold_on_any_server_and_within_a_transaction() {
        let sent = ["0-1-7", "0-1-8", "0-1-9"].map(|it| sent_of("2", Some(it), "c.000009:9", 900));
        assert_eq!(sent, [u64::MAX, 3, 0]);
    }

    #[test]
    fn a_place_says_nothing_of_another_server_or_of_a_rewound_one() {
        assert_eq!(sent_of("1", None, "b.000001:500", 900), u64::MAX);
        assert_eq!(sent_of("2", None, "b.000001:500", 900), 0);
        assert_eq!(sent_of("1", Some("0-1-7"), "b.000001:500", 1001), 0);
    }
}
