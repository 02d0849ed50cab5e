//! A commit is in the binlog before queries see it, for long if it waits for a semi-synchronous replica.
//!
//! # Why a query then sees it
//!
//! MariaDB tells up to where its binlog is committed. MySQL lists the GTIDs that it has logged and not
//! yet committed, and without GTIDs it only counts such transactions. But they commit in the binlog's
//! order. So those that are counted are the last ones, and all before a place are visible once at
//! least as many follow it. A new file is begun only when all of the last one are.

use std::time::Duration;

use postroom_binlog::FilePosition;

use super::settings::{end, needing_grant};
use crate::Result;
use crate::base::retry::Backoff;
use crate::sql::{Database, Fields};

const MAX_EVENTS_COUNTED: u32 = 5000;

/// Returns once queries see all that the binlog had when this was called.
pub(crate) async fn wait_until_visible(db: &Database) -> Result<()> {
    // Only MySQL reads the comment.
    let sql = "SELECT concat('' /*!50708 , @@global.gtid_mode */)";
    let (mode, mut first_owned) = (db.value::<String>(sql).await?, None);
    let place = end(db).await?;
    let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(500));
    loop {
        let is_visible = match mode.as_str() {
            "" => committed_end(db).await? >= place || end(db).await? < place,
            "ON" => has_none_of(db, &mut first_owned).await?,
            _ => {
                has_none_of(db, &mut first_owned).await? && has_passed_anonymous(db, &place).await?
            }
        };
        if is_visible {
            return Ok(());
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

async fn committed_end(db: &Database) -> Result<FilePosition> {
    let rows = db.query("SHOW STATUS LIKE 'binlog_snapshot%'").await?;
    let mut end = FilePosition::new("", 0);
    for row in rows {
        match row.text("Variable_name")?.ends_with("file") {
            true => end.name = row.text("Value")?.into(),
            false => end.offset = row.get("Value")?,
        }
    }
    Ok(end)
}

/// Whether the transactions have ended that had a GTID and no commit at the first call.
async fn has_none_of(db: &Database, first: &mut Option<Vec<String>>) -> Result<bool> {
    let owned = owned_gtids(&db.value::<String>("SELECT @@global.gtid_owned").await?);
    let first = first.get_or_insert_with(|| owned.clone());
    first.retain(|gtid| owned.contains(gtid));
    Ok(first.is_empty())
}

/// From `UUID:NUMBER#THREAD:NUMBER#THREAD,UUID:…`.
fn owned_gtids(text: &str) -> Vec<String> {
    let of_source = |text: &str| {
        let (source, rest) = text.trim().split_once(':').unwrap_or_default();
        Vec::from_iter(
            rest.split(':').filter(|it| it.contains('#')).map(|it| format!("{source}:{it}")),
        )
    };
    text.split(',').flat_map(of_source).collect()
}

async fn has_passed_anonymous(db: &Database, place: &FilePosition) -> Result<bool> {
    let before_counting = end(db).await?;
    let ongoing = db.query_one("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'");
    let ongoing: usize = ongoing.await?.get("Value")?;
    if ongoing == 0 || before_counting.name != place.name {
        return Ok(true);
    }
    if before_counting == *place || !db.is_true("SELECT @@global.binlog_order_commits").await? {
        return Ok(false);
    }
    // It takes only a plain string.
    let file = place.name.replace(['\'', '\\'], "");
    let sql =
        format!("SHOW BINLOG EVENTS IN '{file}' FROM {} LIMIT {MAX_EVENTS_COUNTED}", place.offset);
    let is_start = |event: &&Fields| {
        event.text("Event_type") == Ok("Anonymous_Gtid")
            && event.get::<u64>("Pos").is_ok_and(|at| at < before_counting.offset)
    };
    Ok(db.query(sql).await.map_err(needing_grant)?.iter().filter(is_start).count() >= ongoing)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_owned_gtid_is_told_apart() {
        assert_eq!(super::owned_gtids("a:1#7:2#8,\nb:tag:1#9"), ["a:1#7", "a:2#8", "b:1#9"]);
        assert!(super::owned_gtids("").is_empty());
    }
}
