//! The four ways to get an order from the shop's file to the kitchen's, and those files.

use std::path::Path;

use postroom::{Dialect, ddl};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, SqliteConnection};

use super::Result;

pub(super) const ORDERS: &str = "orders.db";
pub(super) const KITCHEN: &str = "kitchen.db";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Design {
    SaveThenPublish,
    PublishThenSave,
    OutboxAlone,
    OutboxWithInbox,
}

impl Design {
    pub(super) const ALL: [Self; 4] =
        [Self::SaveThenPublish, Self::PublishThenSave, Self::OutboxAlone, Self::OutboxWithInbox];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::SaveThenPublish => "save then publish",
            Self::PublishThenSave => "publish then save",
            Self::OutboxAlone => "outbox alone",
            Self::OutboxWithInbox => "outbox with inbox",
        }
    }

    pub(super) fn has_outbox(self) -> bool {
        matches!(self, Self::OutboxAlone | Self::OutboxWithInbox)
    }
}

pub(super) async fn create_files(folder: &Path) -> Result<()> {
    let outbox = ddl::outbox(Dialect::Sqlite, &"outbox".parse()?);
    let inbox = ddl::inbox(Dialect::Sqlite, &"inbox".parse()?);
    for (file, tables) in [
        (ORDERS, format!("CREATE TABLE orders (id TEXT PRIMARY KEY); {outbox}")),
        (KITCHEN, format!("CREATE TABLE meals (order_id TEXT); {inbox}")),
    ] {
        sqlx::raw_sql(AssertSqlSafe(tables)).execute(&mut open(&folder.join(file)).await?).await?;
    }
    Ok(())
}

/// Processes are killed here and not the machine, so a commit needn't wait for the disk.
pub(super) async fn open(file: &Path) -> Result<SqliteConnection> {
    let options = SqliteConnectOptions::new().filename(file).create_if_missing(true);
    let options = options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Off);
    Ok(options.connect().await?)
}

/// What a kitchen with no inbox does with each order that it hears of.
pub(super) async fn cook(kitchen: &mut SqliteConnection, order: &str) -> Result<()> {
    sqlx::query("INSERT INTO meals VALUES (?)").bind(order).execute(kitchen).await?;
    Ok(())
}
