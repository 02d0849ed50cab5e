//! What may fill a server's disk with WAL, and what a failover does to a slot's reader.

use super::health::{SlotHealth, WAL_END};
use crate::base::format_bytes;
use crate::sql::Database;
use crate::{Finding, Result};

const MAX_SLOTS_NAMED: usize = 3;

/// For a route that reads this slot.
pub(crate) async fn of_own_slot(db: &Database, slot: &str) -> Result<Vec<Finding>> {
    let sql = format!(
        "SELECT current_setting('max_slot_wal_keep_size') = '-1' AS has_no_cap,
                current_setting('synchronized_standby_slots', true) = ''
                AND EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical')
                AND EXISTS (SELECT FROM pg_replication_slots s
                            WHERE slot_name = {} AND to_jsonb(s) ->> 'failover' = 'true') AS outruns_standby",
        db.literal(slot)
    );
    let row = db.query_one(sql).await?;
    let outruns_standby = row.is_true("outruns_standby")?.then(|| {
        Finding::warning(
            "synchronized_standby_slots is empty, so an event can be sent that a promoted standby never had",
            "ALTER SYSTEM SET synchronized_standby_slots = 'SLOT_OF_THE_STANDBY'; SELECT pg_reload_conf();",
        )
    });
    Ok(row
        .is_true("has_no_cap")?
        .then(SlotHealth::no_cap)
        .into_iter()
        .chain(outruns_standby)
        .collect())
}

pub(crate) async fn of_other_slots(db: &Database, own: Option<&str>) -> Result<Option<Finding>> {
    let sql = format!(
        "SELECT slot_name, greatest({WAL_END} - restart_lsn, 0) AS held FROM pg_replication_slots
         WHERE NOT active AND slot_name IS DISTINCT FROM {} AND restart_lsn IS NOT NULL ORDER BY 2 DESC, 1",
        db.optional_literal(own)
    );
    let slots = db.query(sql).await?;
    let Some(worst) = slots.first() else { return Ok(None) };
    let named = slots.iter().take(MAX_SLOTS_NAMED);
    let names = named.map(|slot| Ok(format!("{:?}", slot.text("slot_name")?)));
    let names = names.collect::<Result<Vec<_>>>()?.join(", ");
    let held = format_bytes(worst.get("held")?);
    let message = match slots.len() {
        1 => format!("nothing is reading slot {names}, which holds back {held} of WAL"),
        count => format!(
            "nothing is reading {count} slots, such as {names}, which hold back {held} of WAL"
        ),
    };
    let name = db.literal(worst.text("slot_name")?);
    let fix = format!(
        "start its reader or, if it is abandoned, SELECT pg_drop_replication_slot({name});"
    );
    Ok(Some(Finding::warning(message, fix)))
}
