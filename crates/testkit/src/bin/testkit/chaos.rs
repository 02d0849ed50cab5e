//! The long chaos run, in both modes and on MySQL, with and without `--exactly-once`.

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use testkit::Postroom;
use testkit::chaos::{Chaos, Outcome, Setup, three_brokers};

pub(crate) async fn run(mut options: &[&str]) -> Result<()> {
    let mut program = crate::built_postroom()?;
    let (mut events, mut faults, mut seed) = (1_000_000_usize, 500_usize, fastrand::u64(..1 << 32));
    let mut has_three_brokers = false;
    while let [name, rest @ ..] = options {
        let number = || format!("{name} takes a number");
        options = rest.get(1..).unwrap_or_default();
        match (*name, rest.first()) {
            ("--three-brokers", _) => (has_three_brokers, options) = (true, rest),
            ("--events", Some(count)) => events = count.parse().with_context(number)?,
            ("--faults", Some(count)) => faults = count.parse().with_context(number)?,
            ("--seed", Some(given)) => seed = given.parse().with_context(number)?,
            ("--postroom", Some(path)) => program = std::path::absolute(path)?,
            _ => bail!("unknown option {name}: see `cargo xtask help`"),
        }
    }
    let postroom = &Postroom::new(program);
    let mut outcomes = Vec::new();
    if has_three_brokers {
        for setup in Setup::all() {
            outcomes.push(report(setup, three_brokers(postroom, setup).await)?);
        }
    } else {
        println!("seed {seed}");
        let [events, faults] = [events, faults].map(|total| total.div_ceil(Setup::all().len()));
        // A run mostly waits for timeouts, so all go at once.
        let runs = Setup::all().into_iter().zip(seed..).map(async |(setup, seed)| {
            report(setup, Chaos { setup, seed, events, faults }.run(postroom).await)
        });
        outcomes = try_join_all(runs).await?;
    }
    let total = |count: fn(&Outcome) -> usize| outcomes.iter().map(count).sum::<usize>();
    let (events, faults) = (total(|outcome| outcome.events), total(Outcome::fault_count));
    println!("\nevery promise held, over {events} events and {faults} faults");
    Ok(())
}

fn report(setup: Setup, outcome: Result<Outcome>) -> Result<Outcome> {
    outcome.context(setup.to_string()).inspect(|outcome| println!("\n{setup}\n{outcome}"))
}
