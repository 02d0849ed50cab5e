//! The short chaos run. `cargo xtask chaos` is the long one.

use anyhow::Result;
use testkit::chaos::{Chaos, Setup};

use crate::fixture::{Source, postroom};

in_both_modes!(at_least_once, exactly_once);

async fn at_least_once(source: Source) -> Result<()> {
    run(Setup { tails: source == Source::Tail, ..Setup::default() }).await
}

#[tokio::test]
async fn through_a_pooler() -> Result<()> {
    run(Setup { is_pooled: true, ..Setup::default() }).await
}

async fn exactly_once(source: Source) -> Result<()> {
    run(Setup { tails: source == Source::Tail, exactly_once: true, ..Setup::default() }).await
}

#[tokio::test]
async fn at_least_once_on_mysql() -> Result<()> {
    run(Setup { is_on_mysql: true, tails: true, ..Setup::default() }).await
}

#[tokio::test]
async fn exactly_once_on_mysql() -> Result<()> {
    run(Setup { is_on_mysql: true, tails: true, exactly_once: true, is_pooled: false }).await
}

/// As many faults as there are in one deck, so that every kind is dealt.
async fn run(setup: Setup) -> Result<()> {
    let chaos = Chaos { setup, seed: 1, events: 2000, faults: 22 };
    println!("{}", chaos.run(&postroom("")).await?);
    Ok(())
}
