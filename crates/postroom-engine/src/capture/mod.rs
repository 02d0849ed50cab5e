//! Change capture: the rows of some tables, and then their changes, from a database's log.
//!
//! What holds for any database is here: the settings, the two formats, the [`ledger`] of pending
//! snapshots, and the weaving of those [beside the stream](crate::log::chunks). Each kind of database has
//! a folder, which is a [`Backend`](backend::Backend) to the rest.

mod backend;
mod compaction;
mod ledger;
mod money;
mod plain;
mod postgres;
mod selection;
mod settings;
mod shape;
mod signals;
mod snapshot;
mod store;
mod unreadable;

use self::settings::CaptureSpec;
use crate::contract::{OriginKind, OriginTraits};
use crate::log::postgres::names;
use crate::spec::{Scope, keys};

pub(crate) const KIND: OriginKind = OriginKind {
    is_described: |settings| settings.connector.is_some() || settings.get(keys::CAPTURE).is_some(),
    default_name: |settings| {
        settings.connector.as_ref().map_or(names::CAPTURE, |config| &config.connector.name)
    },
    key_prefix: "capture:",
    qualifier: ", which captures tables",
    scopes: &[Scope::Database, Scope::Capture, Scope::SizeLimit],
    new: |settings, route, destination| {
        Ok(Box::new(postgres::Capture::new(settings, route, destination)?))
    },
};

const TRAITS: OriginTraits = OriginTraits {
    shares_itself: true,
    keeps_topics: false,
    how_to_look: "to see changes without consuming them, use `postroom run --shadow --to stdout`",
    how_to_resend: "to send a table's rows again, use `postroom snapshot start TABLE`",
};

/// The subject of tables that were captured and no longer can be. `status` fails for these.
const LOST_TABLES: &str = "lost tables";
