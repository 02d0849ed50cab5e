//! A commit is in the WAL before queries see it, for long if it waits for a synchronous standby.
//! With `synchronous_commit` off it is the other way round.

use std::time::Duration;

use crate::Result;
use crate::base::retry::Backoff;
use crate::sql::Database;

pub(crate) async fn wait_until_visible(db: &Database, xids: &[u32]) -> Result<()> {
    let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(500));
    loop {
        let snapshot: String = db.value("SELECT pg_current_snapshot()").await?;
        if xids.iter().all(|xid| is_visible(*xid, &snapshot)) {
            return Ok(());
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

/// Returns once no crash can take back a commit that queries have seen.
pub(crate) async fn wait_until_flushed(db: &Database) -> Result<()> {
    let position = super::slot::present_position(db).await?;
    let mut backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(50));
    while !db.is_true(format!("SELECT pg_current_wal_flush_lsn() >= '{position}'")).await? {
        tokio::time::sleep(backoff.next_delay()).await;
    }
    Ok(())
}

/// Whether a committed transaction shows in a snapshot, given as `xmin:xmax:running,…`. The WAL has
/// only the low half of a transaction's id, which wraps around.
///
/// In a new slot's snapshot `xmax` can be below `xmin`, and it is then `xmin` that counts.
pub(crate) fn is_visible(xid: u32, snapshot: &str) -> bool {
    let mut ids = snapshot.split([':', ',']).filter_map(|id| id.parse::<u64>().ok());
    let end = ids.next().max(ids.next());
    let began_before = end.is_some_and(|end| (xid.wrapping_sub(end as u32) as i32) < 0);
    began_before && ids.all(|running| running as u32 != xid)
}

#[cfg(test)]
mod tests {
    use super::is_visible;

    #[test]
    fn all_before_xmin_is_visible_whatever_xmax_is() {
        assert!(is_visible(11, "12:10:") && !is_visible(12, "12:10:"));
    }

    #[test]
    fn visibility_survives_the_wraparound_of_ids() {
        assert!(is_visible(11, "10:20:10,14"));
        assert!(!is_visible(14, "10:20:10,14") && !is_visible(20, "10:20:"));
        let wrapped = format!("{}:{}:", u32::MAX, (1u64 << 32) + 5);
        assert!(is_visible(u32::MAX - 1, &wrapped) && is_visible(4, &wrapped));
        assert!(!is_visible(5, &wrapped));
    }
}
