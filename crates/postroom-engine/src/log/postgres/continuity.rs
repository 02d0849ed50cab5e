//! Whether a slot still holds everything since a route last read it.

use postroom_pgwal::Lsn;

use super::slot::Slot;
use crate::Finding;

/// How the server differs from the one on which a route last ran.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServerChange {
    None,
    /// A standby was promoted, or a backup was restored.
    Timeline,
    Cluster,
}

impl ServerChange {
    /// Takes two servers' `SYSTEM_ID/TIMELINE`.
    pub(crate) fn between(before: Option<&str>, now: Option<&str>) -> Self {
        match (before.and_then(|id| id.split_once('/')), now.and_then(|id| id.split_once('/'))) {
            (Some(before), Some(now)) if before.0 != now.0 => Self::Cluster,
            (Some(before), Some(now)) if before.1 != now.1 => Self::Timeline,
            _ => Self::None,
        }
    }

    pub(crate) fn warning(self) -> Option<Finding> {
        let what = match self {
            Self::None => return None,
            Self::Timeline => "was promoted or restored",
            Self::Cluster => "has moved to another cluster",
        };
        let message = format!(
            "the database {what} since the route last ran; if that lost commits, their events may \
             have been sent all the same, and some events may be sent again"
        );
        Some(Finding::warning(message, "compare the consumers' latest events with the database"))
    }
}

/// What has broken the slot, if anything has.
///
/// A route records each position before it confirms it, so a slot that is ahead of `recorded` was
/// moved by someone else. `found` must therefore have been read before `recorded` was.
pub(crate) fn gap(
    name: &str,
    found: Option<&Slot>,
    recorded: Option<Lsn>,
    change: ServerChange,
) -> Option<String> {
    // The record of a slot's last position may not have reached the standby, unlike the position.
    let was_handed_over = |slot: &Slot| slot.is_synced && change == ServerChange::Timeline;
    Some(match found {
        _ if change == ServerChange::Cluster => {
            format!("this is not the cluster on which slot \"{name}\" was read")
        }
        None if change == ServerChange::Timeline => {
            format!("slot \"{name}\" is gone after a failover or a restore")
        }
        None => format!("slot \"{name}\" is gone"),
        Some(slot) if slot.is_lost => {
            format!("the server has removed WAL that slot \"{name}\" needed")
        }
        Some(slot) if recorded.is_some() && slot.confirmed > recorded && !was_handed_over(slot) => {
            format!("slot \"{name}\" was advanced, or created anew, by someone else")
        }
        Some(_) => return None,
    })
}
