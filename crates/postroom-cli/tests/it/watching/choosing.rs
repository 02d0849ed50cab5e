//! Retry and Drop reach exactly the event that was chosen, or say that they can't.

use anyhow::Result;
use testkit::{Reply, Webhook};

use super::says;
use crate::fixture::{Outbox, SMALL_LIMIT, Source, ledger_of};

on_every_database!(a_drop_takes_one_row_and_is_refused_once_a_relay_may_have_it);

async fn a_drop_takes_one_row_and_is_refused_once_a_relay_may_have_it(
    source: Source,
) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let large = |key| outbox.row(key).with_size(200_000);
    let rows = [large("a"), large("b"), outbox.row("b"), outbox.row("b")];
    outbox.commit(&rows).await?;
    outbox.once().args(SMALL_LIMIT).exits(3).await?;
    let [first, second, unwanted, follower] = &rows;
    let number = async |id: &str| {
        outbox
            .database
            .value(&format!("SELECT n FROM postroom_parked WHERE event_id = '{id}'"))
            .await
    };
    let (first_row, second_row) = (number(&first.id).await?, number(&second.id).await?);
    let rename = async |id: &str| {
        let sql = format!("UPDATE postroom_parked SET event_id = '{id}' WHERE n = {first_row}");
        outbox.database.execute(&sql).await
    };

    // As when two outboxes each have an event 1.
    rename(&second.id).await?;
    for command in ["parked drop", "parked retry"] {
        let by_id = outbox.command(command).flag("--id", &second.id);
        by_id.exits(1).await?.explains(&["several", &first_row, &second_row, "--row"])?;
    }
    outbox.command("parked drop").flag("--row", &first_row).succeeds().await?;
    outbox.command("parked drop").flag("--id", unwanted.id.to_uppercase()).succeeds().await?;
    assert_eq!(outbox.parked().await?, 2);
    says(outbox.command("parked list --offset 1"), 0, &[&follower.id, "(waiting)"]).await?;

    outbox.command("parked retry").flag("--row", &second_row).succeeds().await?;
    says(outbox.command("parked list"), 0, &["(being retried)"]).await?;
    let (retried, released) = (format!("--id {}", second.id), format!("--id {}", follower.id));
    for selection in [&retried, &released, "--key b", "--all --with-waiting"] {
        outbox.command("parked drop").args(selection).exits(1).await?.explains(&["too late"])?;
    }
    assert_eq!(outbox.unsent().await?, 2);
    ledger_of([second, follower]).check_exactly_once(&outbox.drain().await?)
}

/// An earlier event that the sink never answers keeps the slot from passing the parked ones.
#[tokio::test]
async fn a_dropped_event_that_the_slot_gives_again_is_not_sent() -> Result<()> {
    let (mut outbox, hook) = (Outbox::new(Source::Tail).await?, Webhook::new().await?);
    let run = outbox.run_to(&hook.url());
    run.clone().arg("--once").succeeds().await?;
    hook.answer(|_| Reply::Never);
    let rows = [outbox.row("first"), outbox.row("a").with_size(200_000), outbox.row("a")];
    let relay = run.clone().args(SMALL_LIMIT).start().await?;
    outbox.commit(&rows).await?;
    relay.wait_until("two are parked", async || Ok(outbox.parked().await? >= 2)).await?;
    relay.kill().await?;
    outbox.command("parked drop --key a --with-waiting").succeeds().await?;

    hook.answer(|_| Reply::Status(204));
    let log = run.clone().arg("--once").succeeds().await?.stderr;
    assert!(log.contains("are left out: 2"), "{log}");
    ledger_of(&rows[..1]).check_exactly_once(&hook.read()?)?;

    // One that is written anew is meant to be sent.
    outbox.database.execute("DELETE FROM outbox").await?;
    outbox.commit(&rows[2..]).await?;
    run.arg("--once").succeeds().await?;
    ledger_of([&rows[0], &rows[2]]).check_exactly_once(&hook.read()?)
}
