//! The tables as Debezium knows them, from its history of DDL.
//!
//! The catalog shows only the present, and not how a statement spelt a type. Debezium makes a `BOOLEAN` of
//! one column and a number of another, which the catalog calls `tinyint(1)` too.

use std::sync::Arc;

use postroom_binlog::{FilePosition, Point};
use postroom_mysql_ddl::{Context, Definitions, difference};
use serde::Deserialize;

use crate::Result;
use crate::capture::mysql::Capture;
use crate::log::mysql::{Bookmark, Server, context, first_texts};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    position: Place,
    database_name: Option<String>,
    ddl: Option<String>,
}

#[derive(Deserialize)]
struct Place {
    file: String,
    pos: u64,
    gtids: Option<String>,
}

/// Takes the history's definition of each table that the catalog agrees on, or can't speak for.
pub(super) async fn adopt(
    server: &Server,
    capture: &Capture,
    bookmark: &mut Bookmark,
) -> Result<()> {
    let Some(predecessor) = capture.predecessor.clone() else { return Ok(()) };
    let (until, scope) = (bookmark.position.read.clone(), capture.scope());
    let known = server.ask(move |_, mut connection| {
        let [charset, explicit_defaults] = first_texts(
            &mut connection,
            "SELECT @@global.character_set_server, @@global.explicit_defaults_for_timestamp",
        )?;
        let context = Context {
            server_charset: Some(charset),
            explicit_defaults_for_timestamp: Some(explicit_defaults == "1"),
            ..context(&mut connection)?
        };
        Ok(replay(&predecessor.history()?, &until, &context))
    });
    for table in known.await?.tables().filter(|table| scope.watches(&table.database)) {
        let proved = bookmark.definitions.get(&table.database, &table.name);
        let was_changed = || bookmark.definitions.lists(&table.database, &table.name);
        if proved.map_or_else(was_changed, |proved| difference(proved, table).is_none()) {
            Arc::make_mut(&mut bookmark.definitions).insert(table.clone());
        }
    }
    Ok(())
}

fn replay(records: &[Vec<u8>], until: &Point, server: &Context) -> Definitions {
    let mut definitions = Definitions::default();
    for record in records {
        let Ok(Record { position, database_name, ddl }) = serde_json::from_slice(record) else {
            // What follows may build on it.
            return Definitions::default();
        };
        let gtids = position.gtids.and_then(|gtids| gtids.parse().ok());
        let place = Point { file: FilePosition::new(&position.file, position.pos), gtids };
        if let Some(ddl) = ddl.filter(|_| until.covers(&place)) {
            let default_database = database_name.filter(|name| !name.is_empty());
            definitions.apply(&ddl, &Context { default_database, ..server.clone() });
        }
    }
    definitions
}
