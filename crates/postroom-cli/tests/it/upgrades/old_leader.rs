//! A rolling upgrade: a format-1 relay still leads while the tables are migrated. The test plays that
//! relay, with its very statements.

use anyhow::Result;

use super::contents::Fresh;
use super::frozen::Frozen;
use super::released::{PARKED_AFTER_A_RUN, Released};
use crate::fixture::{LONG_AGO, Source};

from_every_source!(a_new_relay_stands_by_and_then_goes_on_from_the_old_leader);

/// The lane, the holder and the epoch of the lease that `leader.sql` takes.
const LEASE: [[&str; 3]; 1] = [["0", "host/4242/000000000000/0123456789ab", "4"]];

struct OldLeader<'a>(&'a Released);

impl OldLeader<'_> {
    async fn sql(&self, heading: &str) -> Result<String> {
        Frozen::of(&self.0.outbox.database).leaders_sql(heading).await
    }

    async fn issue(&self, heading: &str) -> Result<Vec<Vec<String>>> {
        self.0.outbox.database.rows(&self.sql(heading).await?).await
    }

    /// Takes or renews the lease, and adds an hour, so that it can't run out on a slow machine.
    async fn hold(&self, heading: &str) -> Result<()> {
        let prolong = "UPDATE postroom_leases SET expires_ms = expires_ms + 3600000";
        let script = format!("BEGIN; {} {prolong}; COMMIT", self.sql(heading).await?);
        self.0.outbox.database.execute(&script).await
    }

    /// Sends 8 and 9, and parks 10.
    async fn work(&self) -> Result<()> {
        let outbox = &self.0.outbox;
        let released = self.issue("read the released events").await?;
        assert_eq!(released.iter().map(|row| &row[0]).collect::<Vec<_>>(), ["7"], "event 8's row");
        for heading in ["remove event 8", "park event 10", "park event 10", "note a delivery"] {
            self.issue(heading).await?;
        }
        let mark = format!("UPDATE outbox SET published_at = {LONG_AGO} WHERE seq > 8");
        outbox.database.execute(&mark).await?;
        if outbox.source == Source::Tail {
            self.issue("record the position").await?;
            let confirm = "SELECT pg_replication_slot_advance(slot, slot_position::pg_lsn)
                           FROM postroom_routes";
            outbox.database.execute(confirm).await?;
        }
        Ok(())
    }
}

async fn a_new_relay_stands_by_and_then_goes_on_from_the_old_leader(source: Source) -> Result<()> {
    let released = Released::new(source).await?;
    let old = OldLeader(&released);
    old.hold("take the lease").await?;
    let route = old.issue("read the routes").await?;

    released.outbox.init().succeeds().await?;
    let new = released.command("run --to stdout").spawn()?;
    new.wait_for_log("standing by").await?;
    old.hold("renew the lease").await?;
    assert_eq!(old.issue("read the routes").await?, route, "a change would stop the old leader");
    old.work().await?;
    assert_eq!(released.parked().await?, PARKED_AFTER_A_RUN);
    assert_eq!(old.issue("read the leases").await?, LEASE);
    assert!(!new.log().contains("relaying"));

    old.issue("release the lease").await?;
    new.wait_for_log("relaying").await?;
    let exit = new.terminate().await?;
    assert_eq!(exit.records()?, []);
    assert!(!exit.stderr.contains("recovering"), "the old leader's position was taken for a gap");
    released.check_retry().await?;
    Fresh::new(source).await?.check_migrated(&released.outbox.database).await
}
