//! An event that the application's workers can't finish, from the first sign of it to its end.

use anyhow::Result;
use serde_json::{Value, json};

use super::{LISTEN, address_of, get, says};
use crate::consuming::workers::{CALLS, Worker, stored};
use crate::fixture::{LONG_AGO, Source, postroom};

on_every_database!(a_failing_event_is_named_retried_and_skipped);

async fn a_failing_event_is_named_retried_and_skipped(source: Source) -> Result<()> {
    let (outbox, kitchen, rows) = stored(source, &["a", "a", "a", "b"]).await?;
    let (database, ids) =
        (&kitchen.database, rows.iter().map(|row| row.id.as_str()).collect::<Vec<_>>());
    let mut worker = Worker::new(database, source, CALLS).await?;
    let inbox = |arguments: &str| postroom("inbox").args(arguments).flag("--to", database.url());
    let lines = async |arguments: &str| {
        let text = inbox(arguments).succeeds().await?.text();
        anyhow::Ok(text.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?)
    };
    // The route's record says which consumer it is.
    let status = outbox.command("status --allow-down").flag("--to", database.url());
    says(status.clone(), 0, &["4 unprocessed, 0 failing", ids[0]]).await?;

    database.execute(&format!("UPDATE inbox SET attempts = 20, received_at = {LONG_AGO}")).await?;
    assert_eq!(worker.take().await?.as_deref(), Some(ids[0]));
    worker.step("Fail", ids[0]).await?;
    worker.work_through().await?;
    let named = format!("fail on event {}: burnt", ids[0]);
    says(
        status.clone(),
        1,
        &["attention", "3 unprocessed, 1 failing", "has waited in the inbox", &named],
    )
    .await?;
    says(status.clone().args("--max-inbox-age 100y --json"), 0, &[r#""failing": 1"#]).await?;
    says(inbox("list --key a"), 0, &[ids[0], ids[2], "burnt"]).await?;
    let failing = lines("list --failing --json").await?;
    assert_eq!(
        (failing.len(), &failing[0]["id"], &failing[0]["attempts"]),
        (1, &json!(ids[0]), &json!(21))
    );
    assert!(failing[0]["retry_in_seconds"].as_f64() > Some(3000.0));
    let shown = lines(&format!("show --id {}", ids[3].to_uppercase())).await?.remove(0);
    assert_eq!(
        (&shown["state"], &shown["payload"]),
        (&json!("processed"), &json!(rows[3].payload))
    );
    assert_eq!(shown["headers"]["id"], ids[3]);

    assert!(inbox("retry --all").succeeds().await?.stderr.contains("try again: 1"));
    assert_eq!(worker.take().await?.as_deref(), Some(ids[0]));
    worker.step("Fail", ids[0]).await?;

    // Another consumer's row of the same event is never touched.
    let twin = format!("INSERT INTO inbox (consumer, event_id) VALUES ('bar', '{}')", ids[0]);
    database.execute(&twin).await?;
    inbox("skip").flag("--id", ids[0]).exits(2).await?.explains(&["--consumer: bar, kitchen"])?;
    inbox("skip --id absent").exits(1).await?.explains(&["no event \"absent\""])?;
    inbox("skip").flag("--id", ids[3]).exits(1).await?.explains(&["too late"])?;
    assert!(
        inbox("skip --consumer kitchen --key a").succeeds().await?.stderr.contains("skipped: 1")
    );
    let shown = lines(&format!("show --consumer kitchen --id {}", ids[0])).await?.remove(0);
    assert_eq!((&shown["state"], &shown["last_error"]), (&json!("skipped"), &json!("burnt")));
    assert_eq!(worker.take().await?.as_deref(), Some(ids[1]));
    worker.step("Finish", ids[1]).await?;
    assert!(inbox("skip --key a --with-waiting").succeeds().await?.stderr.contains("skipped: 1"));
    assert_eq!(worker.take().await?, None);
    says(status, 0, &["all processed"]).await?;
    assert!(
        inbox("list --consumer kitchen")
            .succeeds()
            .await?
            .stderr
            .contains("\"bar\" has unprocessed events")
    );
    Ok(())
}

/// Those of a route with two stored events, one of which fails.
pub(super) async fn metrics_of_an_inbox() -> Result<String> {
    let (outbox, kitchen, rows) = stored(Source::Sqlite, &["a", "a"]).await?;
    let mut worker = Worker::new(&kitchen.database, Source::Sqlite, CALLS).await?;
    worker.take().await?;
    worker.step("Fail", &rows[0].id).await?;
    let console =
        outbox.command("console").flag("--to", kitchen.database.url()).args(LISTEN).spawn()?;
    let (url, mut metrics) = (address_of(&console).await? + "metrics", String::new());
    let lines = ["unprocessed_events{route=\"outbox\"} 2", "failing_events{route=\"outbox\"} 1"];
    let is_complete = async || {
        metrics = get(&url).await?.1;
        Ok(lines.iter().all(|line| metrics.contains(&format!("postroom_inbox_{line}"))))
    };
    console.wait_until("the inbox's metrics are there", is_complete).await?;
    Ok(metrics)
}
