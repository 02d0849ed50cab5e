//! Just enough of a binlog file to see what one connection logged, byte for byte.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use testkit::Session;

const HEADER_BYTES: usize = 19;
const CHECKSUM_BYTES: usize = 4;
const QUERY_EVENT: u8 = 2;
const TABLE_MAP_EVENT: u8 = 19;
const THREAD_SPECIFIC: usize = 4;

pub(crate) struct Log {
    file: File,
    unread: Vec<u8>,
    connection: usize,
}

pub(crate) enum Event {
    Query {
        database: String,
        text: String,
        is_thread_specific: bool,
    },
    /// Of any connection.
    TableMap {
        database: String,
        table: String,
        column_types: Vec<u8>,
    },
}

fn number(little_endian: &[u8]) -> usize {
    little_endian.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))
}

/// Takes a name that has its length before it and a zero after it.
fn take_name(bytes: &mut &[u8]) -> String {
    let name = bytes.split_off(..usize::from(bytes[0]) + 2).unwrap();
    String::from_utf8_lossy(&name[1..name.len() - 1]).into_owned()
}

impl Log {
    /// From its present end on.
    pub(crate) async fn open(session: &mut Session, is_mariadb: bool) -> Result<Self> {
        let show = if is_mariadb { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" };
        let end = session.rows(show).await?.remove(0);
        let own = session.rows("SELECT @@datadir, connection_id()").await?.remove(0);
        let mut file = File::open(Path::new(&own[0]).join(&end[0]))?;
        file.seek(SeekFrom::Start(end[1].parse()?))?;
        Ok(Self { file, unread: Vec::new(), connection: own[1].parse()? })
    }

    pub(crate) fn read(&mut self) -> Result<Vec<Event>> {
        self.file.read_to_end(&mut self.unread)?;
        let mut events = Vec::new();
        while let Some(size) =
            self.unread.get(9..13).map(number).filter(|n| *n <= self.unread.len())
        {
            let event: Vec<u8> = self.unread.drain(..size).collect();
            let body = &event[HEADER_BYTES..size - CHECKSUM_BYTES];
            if event[4] == QUERY_EVENT && number(&body[..4]) == self.connection {
                let (database, text) = body[13 + number(&body[11..13])..].split_at(body[8].into());
                events.push(Event::Query {
                    database: String::from_utf8_lossy(database).into_owned(),
                    text: String::from_utf8_lossy(&text[1..]).into_owned(),
                    is_thread_specific: number(&event[17..19]) & THREAD_SPECIFIC != 0,
                });
            } else if event[4] == TABLE_MAP_EVENT {
                let mut rest = &body[8..];
                let (database, table) = (take_name(&mut rest), take_name(&mut rest));
                let column_types = rest[1..=usize::from(rest[0])].to_vec();
                events.push(Event::TableMap { database, table, column_types });
            }
        }
        Ok(events)
    }
}
