//! One key's trouble is its own, and an outage is nobody's.

use std::time::Duration;

use postroom_model::Record;
use testkit::Ledger;
use tokio::time::sleep;

use super::world::{Ailment, MAX_BATCH_RECORDS, Patient, World};
use super::{Seed, as_read, delivered, record, run};
use crate::pipeline::*;

const SEEDS: u64 = 5;
const WINDOW_RECORDS: usize = 60;

/// Two logs, in the first of which several windows' worth of the patient's records come in a row.
fn scenario(seed: u64, patient: &Patient, ordering: Ordering) -> (World, SinkProfile, Ledger) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (before, mut logs) = (rng.usize(10..30), vec![Vec::new(), Vec::new()]);
    for n in 0..400 {
        let is_patients = (before..before + 200).contains(&n) || n > before && rng.u8(..5) == 0;
        let key = |rng: &mut fastrand::Rng, most| {
            (rng.u8(..10) > 0).then(|| rng.usize(..most).to_string())
        };
        logs[0].push(match patient {
            Patient::Key(key) if is_patients => record(format!("0.{n}"), Some(key.clone())),
            Patient::Topic(topic) if is_patients => Record {
                topic: topic.as_str().into(),
                ..record(format!("0.{n}"), key(&mut rng, 150))
            },
            _ => record(format!("0.{n}"), key(&mut rng, 20)),
        });
    }
    logs[1].extend((0..20).map(|n| record(format!("1.{n}"), Some(format!("other {}", n % 3)))));
    let profile = SinkProfile {
        ordering,
        max_shipments_in_flight: rng.usize(3..8),
        max_records_per_shipment: if ordering == Ordering::OnePerKey {
            1
        } else {
            rng.usize(1..10)
        },
        commits_checkpoints: false,
    };
    let mut ledger = Ledger::default();
    ledger.commit(&logs.iter().flatten().map(as_read).collect::<Vec<_>>());
    let world = World::new(rng, logs);
    world.state().window_bytes = WINDOW_RECORDS * RECORD_OVERHEAD_BYTES;
    (world, profile, ledger)
}

/// Runs to the end, with a cure after `look` has had its turn.
async fn cure_after(world: &World, profile: SinkProfile, seconds: u64, look: impl FnOnce()) {
    let doctor = async {
        sleep(Duration::from_secs(seconds)).await;
        look();
        world.state().ailments.clear();
    };
    assert_eq!(tokio::join!(run(world, profile, true), doctor).0, Ok(Ending::Finished));
    assert!(world.state().store.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_key_or_topic_in_trouble_holds_up_no_other_and_no_settlement() {
    let (key, topic) = (Patient::Key("sick".to_owned()), Patient::Topic("sick".to_owned()));
    let cases = [
        (&key, Ailment::Fails(Blame::Key), Ordering::OnePerKey),
        (&key, Ailment::Fails(Blame::Key), Ordering::NothingPassesAFailure),
        (&key, Ailment::Takes(Duration::from_millis(400)), Ordering::OnePerKey),
        (&key, Ailment::Takes(Duration::from_secs(100)), Ordering::OnePerKey),
        (&topic, Ailment::Fails(Blame::Topic), Ordering::OnePerKey),
        (&topic, Ailment::Fails(Blame::Topic), Ordering::NothingPassesAFailure),
        (&topic, Ailment::Fails(Blame::Key), Ordering::OnePerKey),
    ];
    for (seed, case) in (0..SEEDS).flat_map(|seed| cases.iter().map(move |case| (Seed(seed), case)))
    {
        let (patient, ailment, ordering) = *case;
        let (world, profile, ledger) = scenario(seed.0, patient, ordering);
        world.state().ailments.push((patient.clone(), ailment));
        cure_after(&world, profile, 20, || {
            let state = world.state();
            let mut others =
                state.logs.iter().flat_map(|log| &log.records).filter(|it| !patient.has(it));
            assert!(others.all(|record| state.delivered.contains(record)), "{case:?}");
            assert!(state.logs.iter().all(|log| log.settled == log.records.len()), "{case:?}");
            assert!(
                state.store.values().all(|row| row.reason.is_none() && patient.has(&row.record))
            );
        })
        .await;
        assert!(world.state().most_unsettled <= WINDOW_RECORDS + MAX_BATCH_RECORDS);
        ledger.check_exactly_once(&delivered(&world)).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_stores_nothing_however_it_is_answered() {
    for seed in (0..SEEDS).map(Seed) {
        for ailment in [Ailment::Fails(Blame::Sink), Ailment::Fails(Blame::Key), Ailment::Declines]
        {
            let (world, profile, ledger) = scenario(seed.0, &Patient::All, Ordering::OnePerKey);
            world.state().ailments.push((Patient::All, ailment));
            cure_after(&world, profile, 25, || {}).await;
            assert_eq!(world.state().records_stored, 0, "{ailment:?}");
            ledger.check_exactly_once(&delivered(&world)).unwrap();
        }
    }
}

/// The store fails the test if it is given a reason.
#[tokio::test(start_paused = true)]
async fn a_sink_that_declines_everything_has_nothing_parked_even_if_there_is_one_key() {
    let log = (0..100).map(|n| record(n.to_string(), Some("only".to_owned()))).collect();
    let profile = scenario(1, &Patient::All, Ordering::OnePerKey).1;
    let world = World::new(fastrand::Rng::with_seed(1), vec![log]);
    world.state().ailments.push((Patient::All, Ailment::Declines));
    cure_after(&world, profile, 300, || {}).await;
    assert_eq!(world.state().delivered.len(), 100);
}
