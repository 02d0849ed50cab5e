//! Noticing that a route's database is no longer the one that it last ran on.

use postroom::Dialect;

use crate::Result;
use crate::db::Database;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    None,
    /// A standby was promoted, or a backup was restored.
    Timeline,
    Cluster,
}

/// `SYSTEM_ID/TIMELINE`, of a PostgreSQL that tells them. Some hosted ones don't.
pub(super) async fn identify(db: &Database) -> Result<Option<String>> {
    const SQL: &str = "SELECT system_identifier || '/' || \
        ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint FROM pg_control_system()";
    if db.dialect() != Dialect::Postgres {
        return Ok(None);
    }
    match db.query_one(SQL.to_owned()).await {
        Err(error) if error.is_outage() => Err(error),
        answer => Ok(answer.ok().map(|row| row.text(0).to_owned())),
    }
}

impl Change {
    pub(super) fn between(before: Option<&str>, now: Option<&str>) -> Self {
        match (before.and_then(|id| id.split_once('/')), now.and_then(|id| id.split_once('/'))) {
            (Some(before), Some(now)) if before.0 != now.0 => Self::Cluster,
            (Some(before), Some(now)) if before.1 != now.1 => Self::Timeline,
            _ => Self::None,
        }
    }

    pub(super) fn report(self) {
        let what = match self {
            Self::None => return,
            Self::Timeline => "was promoted or restored",
            Self::Cluster => "has moved to another cluster",
        };
        tracing::warn!(
            "the database {what} since the route last ran; if that lost commits, their events may \
             have been sent all the same, and events whose marks it lost are sent again"
        );
    }
}
