//! How much WAL a slot holds back, and how near it is to losing it.

use serde::Serialize;

use crate::base::format_bytes;
use crate::sql::Database;
use crate::{Finding, Result};

/// The end of the WAL, on a primary or a standby.
pub(super) const WAL_END: &str =
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END";

#[derive(Debug, Clone, Default, Serialize)]
pub struct SlotHealth {
    pub name: String,
    /// Whether something is reading it.
    pub is_active: bool,
    /// Whether it is gone, or the server has removed WAL that it needs.
    pub is_lost: bool,
    /// WAL that the route has yet to confirm.
    pub lag_bytes: u64,
    /// WAL that the server keeps on disk for it.
    pub retained_bytes: u64,
    /// `max_slot_wal_keep_size`, if that is set.
    pub cap_bytes: Option<u64>,
    /// WAL that can still be written before the server may give the slot up.
    pub headroom_bytes: Option<u64>,
    /// The position that its reader has confirmed.
    #[serde(skip)]
    pub(crate) confirmed: Option<String>,
}

impl SlotHealth {
    /// `None` if this database has no such slot.
    pub(crate) async fn read(db: &Database, name: &str) -> Result<Option<Self>> {
        let sql = format!(
            "SELECT active, confirmed_flush_lsn, wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL AS is_lost,
                    greatest({WAL_END} - confirmed_flush_lsn, 0) AS lag,
                    greatest({WAL_END} - restart_lsn, 0) AS retained,
                    CASE WHEN cap >= 0 THEN cap END AS cap,
                    CASE WHEN cap >= 0 THEN greatest(safe_wal_size, 0) END AS headroom
             FROM pg_replication_slots s, pg_size_bytes(current_setting('max_slot_wal_keep_size')) cap
             WHERE slot_name = {} AND database = current_database()",
            db.literal(name)
        );
        let Some(row) = db.query_optional(sql).await? else { return Ok(None) };
        Ok(Some(Self {
            name: name.to_owned(),
            is_active: row.is_true("active")?,
            is_lost: row.is_true("is_lost")?,
            lag_bytes: row.get("lag")?,
            retained_bytes: row.get("retained")?,
            cap_bytes: row.optional("cap")?,
            headroom_bytes: row.optional("headroom")?,
            confirmed: row.optional("confirmed_flush_lsn")?,
        }))
    }

    pub(crate) fn gone(name: &str) -> Self {
        Self { name: name.to_owned(), is_lost: true, ..Self::default() }
    }

    /// A warning from half of the cap, and a failure from three quarters, or above `max_bytes`.
    pub(crate) fn danger(&self, max_bytes: u64) -> Option<Finding> {
        let name = &self.name;
        if self.is_lost {
            return Some(Finding::failure(
                format!("slot \"{name}\" is gone, or the server has removed WAL that it needed"),
                "start the relay, which goes on if it can, and otherwise names the gap and the way \
                 to accept it",
            ));
        }
        let is_left_under = |part: u64| {
            self.headroom_bytes.zip(self.cap_bytes).is_some_and(|(left, cap)| left < cap / part)
        };
        let is_grave = is_left_under(4) || self.retained_bytes > max_bytes;
        if !is_grave && !is_left_under(2) {
            return None;
        }
        let outlook = match self.headroom_bytes {
            Some(left) => format!("and may be lost after {} more", format_bytes(left)),
            None => "with no cap to keep the disk from filling".to_owned(),
        };
        let held = format_bytes(self.retained_bytes);
        let message = format!("slot \"{name}\" holds back {held} of WAL, {outlook}");
        let fix = match self.is_active {
            true => {
                "get the sink working, or end the oldest open transaction (see pg_stat_activity)"
            }
            false => {
                "start the relay; if the route is no longer wanted, `postroom teardown` drops the slot"
            }
        };
        Some(if is_grave { Finding::failure(message, fix) } else { Finding::warning(message, fix) })
    }

    pub(crate) fn no_cap() -> Finding {
        Finding::warning(
            "max_slot_wal_keep_size is not set, so while the relay or its sink is down, WAL can fill the disk",
            "choose a size that the disk can spare: ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; \
             SELECT pg_reload_conf();",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Severity;

    #[test]
    fn danger_grows_as_headroom_shrinks() {
        let danger = |left: u64| {
            let (cap_bytes, headroom_bytes) = (Some(1000), Some(left));
            let slot = SlotHealth { cap_bytes, headroom_bytes, ..SlotHealth::default() };
            slot.danger(u64::MAX).map(|finding| finding.severity)
        };
        let (warning, failure) = (Some(Severity::Warning), Some(Severity::Failure));
        assert_eq!([500, 499, 250, 249].map(danger), [None, warning, warning, failure]);
    }
}
