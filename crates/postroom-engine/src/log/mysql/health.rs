//! How far a route is behind a binlog, and how near it is to losing its place.

use serde::Serialize;

use super::settings::{Retention, needing_grant};
use super::{Bookmark, Settings};
use crate::base::{format_seconds, now_ms};
use crate::sql::Database;
use crate::{Finding, Result};

/// An idle route keeps no position for less than this, which its own writes add up to.
pub(crate) const IDLE_LAG_BYTES: u64 = 16 << 10;

#[derive(Debug, Clone, Default, Serialize)]
pub struct BinlogHealth {
    /// The file and the offset that the route has settled up to.
    pub position: String,
    pub gtids: Option<String>,
    /// Whether the binlog no longer has all that follows that position.
    pub is_lost: bool,
    /// Binlog that the route has yet to settle. `None` if its position is another server's.
    pub lag_bytes: Option<u64>,
    /// The age of its position. Zero if little or nothing follows that.
    pub lag_seconds: f64,
    /// For how long the server keeps a binlog file, if it ever purges one.
    pub retention_seconds: Option<u64>,
    /// For how long it will keep the one that the route needs, at the least.
    pub headroom_seconds: Option<u64>,
    #[serde(skip)]
    how_to_keep_longer: String,
}

impl BinlogHealth {
    /// It asks only what is quick, so [`Server::find_gap`](super::Server) may know of a loss that this doesn't.
    pub(crate) async fn read(db: &Database, bookmark: &Bookmark) -> Result<Self> {
        let (settings, position) = (Settings::read(db).await?, &bookmark.position);
        let is_own = bookmark.is_of(db).await?;
        let (read, mut lag_bytes, mut is_in_last_file) = (&position.read.file, None, false);
        for file in db.query("SHOW BINARY LOGS").await.map_err(needing_grant)? {
            let size: u64 = file.get("File_size")?;
            is_in_last_file = is_own && file.text("Log_name")? == &*read.name;
            lag_bytes = match is_in_last_file {
                true => Some(size.saturating_sub(read.offset)),
                false => lag_bytes.map(|lag: u64| lag.saturating_add(size)),
            };
        }
        let is_level = is_in_last_file && lag_bytes <= Some(2 * IDLE_LAG_BYTES);
        let age_ms = now_ms().saturating_sub(bookmark.time_ms).max(0);
        let lag_seconds = if is_level { 0.0 } else { age_ms as f64 / 1000.0 };
        let retention_seconds = match settings.retention(db).await? {
            Retention::For(time) => Some(time.as_secs()),
            Retention::Unlimited | Retention::Unknown => None,
        };
        Ok(Self {
            position: bookmark.name(),
            gtids: position.read.gtids.as_ref().map(ToString::to_string),
            is_lost: lag_bytes.is_none() && position.read.gtids.is_none(),
            lag_bytes,
            lag_seconds,
            retention_seconds,
            headroom_seconds: retention_seconds.map(|all| all.saturating_sub(lag_seconds as u64)),
            how_to_keep_longer: settings.how_to_keep_longer(),
        })
    }

    /// A warning from half of the retention, and a failure from three quarters.
    pub(crate) fn danger(&self) -> Option<Finding> {
        if self.is_lost {
            return Some(Finding::failure(
                format!("the binlog no longer has all that follows {}", self.position),
                "start the relay, which goes on if it can, and otherwise names the gap and the way \
                 to accept it",
            ));
        }
        let (left, all) = self.headroom_seconds.zip(self.retention_seconds)?;
        let [lag, outlook] = [self.lag_seconds, left as f64].map(format_seconds);
        let finding = Finding::failure(
            format!("the route is {lag} behind the binlog, and may lose its place in {outlook}"),
            format!(
                "get the relay and its sink working; for more time, {}",
                self.how_to_keep_longer
            ),
        );
        (left < all / 2).then(|| if left < all / 4 { finding } else { finding.into_warning() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Severity;

    #[test]
    fn danger_grows_as_headroom_shrinks() {
        let danger = |left: u64| {
            let (retention_seconds, headroom_seconds) = (Some(1000), Some(left));
            let health = BinlogHealth { retention_seconds, headroom_seconds, ..Default::default() };
            health.danger().map(|finding| finding.severity)
        };
        let (warning, failure) = (Some(Severity::Warning), Some(Severity::Failure));
        assert_eq!([500, 499, 250, 249].map(danger), [None, warning, warning, failure]);
    }
}
