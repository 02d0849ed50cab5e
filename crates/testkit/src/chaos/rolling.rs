//! A partition's leader dies while the relays are restarted one by one.

use anyhow::Result;

use super::system::{RELAYS, System};
use super::{Outcome, Setup};
use crate::Postroom;

const BROKERS: usize = 3;
const ROUNDS: usize = 3;

/// Each partition has three copies, and needs two.
pub async fn three_brokers(postroom: &Postroom, setup: Setup) -> Result<Outcome> {
    let mut system = System::start(postroom, setup, BROKERS).await?;
    let writers = system.start_writers(0).await?;
    for _ in 0..ROUNDS {
        let leader = system.brokers[0].leader_once_in_sync(&system.topic()).await?;
        system.crash_broker(leader).await?;
        for _ in 0..RELAYS {
            system.restart_oldest_relay().await?;
            system.wait_for_progress().await?;
        }
        system.heal().await?;
    }
    let faults = [("KillPartitionLeader", ROUNDS), ("RestartRelay", ROUNDS * RELAYS)];
    system.judge(writers, faults.map(|(name, count)| (name.to_owned(), count)).into()).await
}
