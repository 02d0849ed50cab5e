//! Partitions that are attached with rows, which have no insert in the WAL.
//!
//! A route that marks rows finds them as unsent. Any other remembers the table's partitions, and
//! drains a new one that has a row from no later than its attaching.

use crate::Result;
use crate::outbox::Outbox;
use crate::outbox::recorded_layout::Partitions;
use crate::sql::Database;
use crate::store::{Phase, RouteRecord};

pub(in crate::outbox) async fn list(db: &Database, outbox: &Outbox) -> Result<Vec<u32>> {
    let sql = format!(
        "WITH RECURSIVE tree AS (SELECT {}::oid AS id UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id)
         SELECT id FROM tree JOIN pg_class ON oid = id WHERE relkind = 'r' ORDER BY 1",
        outbox.table.oid
    );
    db.values(sql).await
}

pub(in crate::outbox) async fn survey(
    db: &Database,
    outbox: &Outbox,
    before: Option<&RouteRecord>,
) -> Result<Option<Partitions>> {
    if !outbox.table.is_partitioned {
        return Ok(None);
    }
    let (known, phase) =
        (list(db, outbox).await?, before.and_then(|b| Some(b.slot.as_ref()?.phase)));
    // Until its first drain has ended, the route reads every partition anyway.
    let (old, mut attached) = match (&outbox.recorded.partitions, phase) {
        (Some(old), Some(Phase::Stream)) => (old, Vec::new()),
        (Some(old), Some(Phase::Drain)) if !old.attached.is_empty() => (old, old.attached.clone()),
        _ => return Ok(Some(Partitions { known, attached: Vec::new() })),
    };
    for partition in known.iter().filter(|partition| !old.known.contains(partition)) {
        let is_older = format!(
            "tableoid = {partition} AND age(xmin) >= (SELECT min(age(xmin)) FROM pg_inherits
                WHERE inhrelid IN (SELECT relid FROM pg_partition_ancestors({partition}::oid)))"
        );
        if outbox.has_rows(&db.without_time_limit(), &is_older).await? {
            attached.push(*partition);
        }
    }
    Ok(Some(Partitions { known, attached }))
}

/// The condition for their rows, if a drain is for those alone.
pub(in crate::outbox) fn to_drain_sql(outbox: &Outbox) -> Option<String> {
    let attached = &outbox.recorded.partitions.as_ref()?.attached;
    let ids = attached.iter().map(u32::to_string).reduce(|ids, id| format!("{ids}, {id}"))?;
    Some(format!("tableoid IN ({ids})"))
}
