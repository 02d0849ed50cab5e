//! Barriers and keyless tables keep their places, whatever is deferred, parked or repeated.

use postroom_model::{Order, Record};

use super::world::{World, id};
use super::{SEEDS, Seed, delivered, run, scenario, survive};
use crate::pipeline::Ending;

/// One log, in which topic `u` has no keys, and a few records of each topic are barriers.
fn with_barriers(world: &World) -> Vec<Record> {
    let state = &mut *world.state();
    state.logs.truncate(1);
    for record in &mut state.logs[0].records {
        if state.rng.u8(..10) == 0 {
            (record.key, record.order) = (None, Order::Barrier);
        } else if &*record.topic == "u" {
            (record.key, record.order) = (None, Order::Table);
        } else if record.key.is_none() {
            record.key = Some("k".into());
        }
    }
    state.logs[0].records.clone()
}

fn must_precede(earlier: &Record, later: &Record) -> bool {
    let is_barrier = [earlier, later].iter().any(|record| record.order == Order::Barrier);
    earlier.topic == later.topic && (is_barrier || earlier.order_key() == later.order_key())
}

#[tokio::test(start_paused = true)]
async fn no_script_of_faults_lets_a_record_pass_a_barrier() {
    for seed in (0..SEEDS).map(Seed) {
        let (world, profile, _) = scenario(seed.0, 4);
        let log = with_barriers(&world);
        survive(&world, profile, seed.0).await;
        let state = world.state();
        let first = |record: &Record| state.delivered.iter().position(|it| it == record).unwrap();
        let places = Vec::from_iter(log.iter().map(first));
        for (index, later) in log.iter().enumerate() {
            for (earlier, place) in log[..index].iter().zip(&places) {
                let is_in_order = *place < places[index] || !must_precede(earlier, later);
                assert!(is_in_order, "{} passed {}", id(later), id(earlier));
            }
        }
        assert!(state.store.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn what_waits_behind_a_barrier_holds_up_no_other_topic() {
    for seed in (0..SEEDS / 5).map(Seed) {
        let (world, profile, _) = scenario(seed.0, 4);
        let log = with_barriers(&world);
        assert_eq!(run(&world, profile, true).await, Ok(Ending::Finished));
        let mut waiting = Vec::<&Record>::new();
        for record in &log {
            if id(record).ends_with('!') || waiting.iter().any(|it| must_precede(it, record)) {
                waiting.push(record);
            }
        }
        assert_eq!(delivered(&world).len(), log.len() - waiting.len());
        assert!(waiting.iter().all(|record| !world.state().delivered.contains(record)));
    }
}
