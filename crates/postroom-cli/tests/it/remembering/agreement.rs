//! `check` fails exactly when `run` does, and neither a check nor a refusal leaves a trace.

use anyhow::{Context, Result, ensure};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, stream};

use self::Outcome::{BadSettings, Refused, Runs, Waits};
use super::origin::{Kind, Origin, route_of};
use super::route::mentions;
use super::setups::{self, Setup};
use crate::capture::shop::Shop;
use crate::consuming::Kitchen;
use crate::fixture::{Outbox, Source, postroom};

with_kinds!(a_plan_is_shown_until_it_is_carried_out:
    poll Poll, tail Tail, mysql MySql, sqlite Sqlite,
    capture Capture, connector Router, consumer Consumer);

const SETUPS_AT_ONCE: usize = 4;

#[derive(Clone, Copy)]
enum Outcome {
    Runs,
    /// Both commands give these words.
    Refused(&'static str),
    /// For a server or a topic, until `--once` gives up.
    Waits,
    BadSettings,
}

type Case = (String, Outcome, LocalBoxFuture<'static, Result<Setup>>);

/// Each line is a function of [`setups`], the kinds of route that it is tried on, and the outcome.
macro_rules! cases {
    ($($setup:ident, $kinds:expr, $outcome:expr;)+) => {{
        let mut cases: Vec<Case> = Vec::new();
        $(for kind in $kinds {
            let name = format!("{} ({kind:?})", stringify!($setup));
            cases.push((name, $outcome, setups::$setup(kind).boxed_local()));
        })+
        cases
    }};
}

fn cases() -> Vec<Case> {
    use Kind::{Capture, Connector, Consumer, Poll, Router, Sqlite, Tail};
    let all = || Kind::OUTBOXES.into_iter().chain([Capture, Router, Consumer]);
    let one_of_each = [Tail, Capture, Consumer];
    cases! {
        // These take ten seconds, so they go first.
        broker_out_of_reach, [Poll], Waits;
        missing_topic, [Consumer], Waits;

        first_start, all(), Runs;
        second_start, all(), Runs;
        first_start_after_init, Kind::OUTBOXES, Runs;
        topic_to_create, [Poll, Capture, Connector], Runs;
        another_destination_taken_over, [Poll, Tail, Capture], Runs;
        dropped_slot, [Tail], Runs;

        missing_table, Kind::OUTBOXES, Refused("outbox");
        missing_table, [Capture], Refused("orders");
        no_marker, [Poll], Refused("--on-sent delete");
        no_order_trigger, [Poll, Kind::MySql], Refused("--accept-risk order");
        doubtful_column, [Poll, Tail], Refused("cancelled_at");
        unlogged_outbox, [Poll], Refused("--accept-risk durability");
        hidden_rows, [Poll], Refused("hides every row");
        some_hidden_rows, [Poll], Refused("--accept-risk hidden-rows");
        large_backlog, [Poll, Tail, Sqlite], Refused("--start all");
        role_that_may_not_read, [Poll, Tail, Capture, Connector], Refused("GRANT");
        role_that_may_not_mark, [Poll, Tail], Refused("GRANT");
        role_that_may_not_replicate, [Tail, Capture], Refused("REPLICATION");
        role_that_can_keep_no_state, [Capture, Connector], Refused("--start all");
        no_replica_identity, [Capture, Connector], Refused("REPLICA IDENTITY FULL");
        table_out_of_its_publication, [Tail], Refused("is not in publication");
        no_free_slot, [Tail, Capture], Refused("max_replication_slots");
        missing_inbox, one_of_each, Refused("--inbox");
        retention_without_processed_at, one_of_each, Refused("processed_at");
        statement_on_a_missing_table, one_of_each, Refused("maels");
        another_destination, all(), Refused("--take-over");
        another_owner, Kind::OUTBOXES, Refused("--take-over");
        parked_events_under_stop, Kind::OUTBOXES, Refused("parked");
        other_lanes_than_the_leader, [Poll], Refused("4 lanes, not 2");
        exactly_once_with_reused_ids, [Sqlite], Refused("--exactly-once");
        exactly_once_with_unmarked_rows, [Tail], Refused("--start now");
        missing_state_table, Kind::OUTBOXES, Refused("postroom_parked");
        newer_format, [Poll, Sqlite], Refused("999");
        dropped_column, Kind::OUTBOXES, Refused("--column event_type=");
        dropped_slot_of_kept_rows, [Tail], Refused("--accept-gap");
        dropped_slot, [Capture, Router], Refused("--accept-gap");
        expired_records, [Consumer], Refused("--accept-gap");
        recreated_topic, [Consumer], Refused("made anew");
        unlogged_inbox, [Consumer], Refused("UNLOGGED");
        unlogged_table, [Sqlite, Consumer], Refused("--accept-risk durability");

        statement_with_an_unknown_parameter, one_of_each, BadSettings;
        exactly_once_without_kafka, one_of_each, BadSettings;
    }
}

#[tokio::test]
async fn check_and_run_agree_and_a_refusal_leaves_no_trace() {
    let judge = async |(name, outcome, setup): Case| {
        let verdict = async {
            let setup = setup.await.context("in the set-up")?;
            agree(&setup, outcome).await.and(setup.free_slots().await)
        };
        verdict.await.err().map(|error| format!("{name}: {error:#}"))
    };
    let verdicts = stream::iter(cases()).map(judge).buffer_unordered(SETUPS_AT_ONCE);
    let failures = Vec::from_iter(verdicts.collect::<Vec<_>>().await.into_iter().flatten());
    assert!(failures.is_empty(), "{} set-ups failed:\n{}", failures.len(), failures.join("\n"));
}

async fn agree(setup: &Setup, outcome: Outcome) -> Result<()> {
    let before = setup.dump().await?;
    let check = setup.route.command("check").spawn()?.end().await?;
    before.still_holds(&setup.dump().await?, "check")?;
    let run = setup.route.once().spawn()?.end().await?;

    let code = match outcome {
        Runs => 0,
        Refused(_) | Waits => 1,
        BadSettings => 2,
    };
    let codes = [check.status.code(), run.status.code()];
    ensure!(codes == [Some(code); 2], "check and run ended with {codes:?}, not {code}");
    if let Refused(words) = outcome {
        mentions(&check, &[words]).context("check")?;
        run.explains(&[words]).context("run")?;
    }
    if matches!(outcome, Refused(_) | BadSettings) {
        ensure!(run.stdout.is_empty(), "the refused run sent events");
        before.still_holds(&setup.dump().await?, "the refused run")?;
    }
    Ok(())
}

async fn a_plan_is_shown_until_it_is_carried_out(kind: Kind) -> Result<()> {
    let (mut origin, kitchen) = (Origin::new(kind).await?, Kitchen::new(Source::Sqlite).await?);
    origin.write(3).await?;
    let route = origin.to(kitchen.database.url())?;
    let plan = async || {
        let text = route.command("check").succeeds().await?.text();
        let steps = text.lines().filter(|line| line.starts_with("  plan  "));
        anyhow::Ok(steps.collect::<Vec<_>>().join("\n"))
    };
    let first = plan().await?;
    route.drain().await?;
    origin.check(&kitchen.stored().await?).await?;

    assert_ne!(first, "");
    let has_slot = matches!(kind, Kind::Tail | Kind::Capture | Kind::Router);
    assert_eq!(first.contains("slot"), has_slot, "{first}");
    assert_eq!(plan().await?, "");
    Ok(())
}

#[tokio::test]
async fn check_lists_all_of_an_outboxes_refusals_at_once() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.write(1).await?;
    outbox.drain().await?;
    outbox.database.execute("ALTER PUBLICATION postroom_outbox DROP TABLE outbox").await?;
    let kitchen = Kitchen::without_inbox(Source::Sqlite.database().await?).await?;

    let check = route_of(&outbox, kitchen.database.url()).command("check").exits(1).await?;
    mentions(&check, &["is not in publication", "--take-over", "--inbox"])
}

#[tokio::test]
async fn check_lists_all_of_a_captures_refusals_at_once() -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute("CREATE TABLE keyless (id integer)").await?;
    let kitchen = Kitchen::without_inbox(Source::Sqlite.database().await?).await?;

    let check = postroom("check --capture keyless").flag("--from", &shop.url);
    let check = check.flag("--to", kitchen.database.url()).exits(1).await?;
    mentions(&check, &["no replica identity", "--inbox"])
}
