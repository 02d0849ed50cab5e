//! Removing what postroom created for a route.

use anyhow::Result;

use crate::fixture::{Outbox, SMALL_LIMIT, Source};

from_every_source!(it_shows_first_and_then_removes_all_but_the_rows);
in_both_modes!(undelivered_events_go_only_on_request);

async fn has_state(outbox: &Outbox) -> bool {
    outbox.database.count("postroom_routes").await.is_ok()
}

async fn publications(outbox: &Outbox) -> Result<Vec<String>> {
    outbox.database.column("SELECT pubname FROM pg_publication ORDER BY 1").await
}

async fn it_shows_first_and_then_removes_all_but_the_rows(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.write(5).await?;
    let relay = outbox.run().start().await?;
    let teardown = outbox.command("teardown --yes");
    teardown.exits(1).await?.explains(&["is running route"])?;
    let mut records = outbox.finish(relay).await?;

    let shown = outbox.command("teardown").succeeds().await?.text();
    assert!(shown.contains("postroom_routes") && has_state(&outbox).await, "{shown}");
    assert_eq!(shown.contains("replication slot"), source == Source::Tail, "{shown}");
    outbox.command("teardown --yes --name mistyped").exits(1).await?.explains(&["--name"])?;

    assert_eq!(teardown.succeeds().await?.text(), shown);
    assert!(!has_state(&outbox).await);
    assert!(teardown.succeeds().await?.stderr.contains("nothing to remove"));
    assert_eq!(outbox.sent().await?, 5);
    outbox.write(5).await?;
    records.extend(outbox.drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

async fn undelivered_events_go_only_on_request(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let [poison, ..] = outbox.commit_a_poison_event().await?;
    outbox.once().args(SMALL_LIMIT).exits(3).await?;
    outbox.write(4).await?;

    let refused = outbox.command("teardown --yes").exits(1).await?;
    refused.explains(&["--discard-events"])?;
    assert!(refused.text().contains(&poison.id));
    assert_eq!(refused.text().contains("unread events in the slot (4)"), source == Source::Tail);
    assert_eq!(outbox.parked().await?, 2);
    outbox.command("teardown --yes --discard-events").succeeds().await?;
    assert!(!has_state(&outbox).await && outbox.slots().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn what_another_route_or_the_application_needs_stays() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.init().arg("--notify").succeeds().await?;
    outbox.database.execute("CREATE PUBLICATION theirs FOR TABLE outbox").await?;
    outbox.drain().await?;
    outbox.once().args("--name audit --on-sent keep").succeeds().await?;

    outbox.command("teardown --yes --name audit").succeeds().await?;
    assert_eq!(outbox.slots().await?.len(), 1);
    assert_eq!(publications(&outbox).await?, ["postroom_outbox", "theirs"]);
    outbox.write(5).await?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)?;

    outbox.command("teardown --yes").succeeds().await?;
    assert!(outbox.slots().await?.is_empty());
    assert_eq!(publications(&outbox).await?, ["theirs"]);
    let triggers = "SELECT tgname FROM pg_trigger WHERE NOT tgisinternal ORDER BY 1";
    assert_eq!(outbox.database.column(triggers).await?, ["postroom_order", "postroom_order_again"]);
    Ok(())
}

#[tokio::test]
async fn the_slot_of_a_dropped_table_can_still_be_removed() -> Result<()> {
    let outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    outbox.database.execute("DROP TABLE outbox").await?;
    outbox.command("teardown --yes").succeeds().await?;
    assert!(outbox.slots().await?.is_empty() && !has_state(&outbox).await);
    Ok(())
}
