//! A search says of an event only what is known.

use anyhow::Result;

use super::{LISTEN, address_of, hits, search, states};
use crate::consuming::{COOK, Kitchen};
use crate::fixture::{Outbox, SMALL_LIMIT, Source};

on_every_database!(
    an_outboxes_events_are_found_in_the_state_that_they_are_in,
    an_inbox_is_searched_for_the_ids_that_its_outbox_has,
);

async fn an_outboxes_events_are_found_in_the_state_that_they_are_in(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let old = [outbox.row("old")];
    outbox.commit(&old).await?;
    outbox.once().args("--start now").succeeds().await?;
    let [poison, follower, other] = outbox.commit_a_poison_event().await?;
    outbox.once().args(SMALL_LIMIT).exits(3).await?;
    let mut late = [outbox.row("now"), outbox.row("later")];
    late[0].payload = format!(r#""{}""#, "語".repeat(6000));
    outbox.commit(&late).await?;
    let delay = "UPDATE outbox SET not_before = '2099-01-01 00:00:00' WHERE aggregate_id = 'later'";
    outbox.database.execute(delay).await?;

    let console = outbox.command("console").args(LISTEN).spawn()?;
    let address = &address_of(&console).await?;
    for (text, expected) in [
        (&*old[0].id, "marked"),
        (&other.id, "sent"),
        (&poison.id.to_uppercase(), "parked"),
        (&poison.id.replace('-', ""), "parked"),
        (&follower.id, "held"),
        ("stuck", "held parked"),
        ("now", "waiting"),
        ("later", "scheduled"),
        ("it's 100% _nobody_", ""),
    ] {
        assert_eq!(states(address, text).await?, expected, "{text}");
    }
    let long = &hits(address, "now").await?[0];
    assert_eq!(long["payload"], format!("\"{}", "語".repeat(3999)));
    assert_eq!(long["is_payload_cut"], true);

    outbox.command("parked drop --all").succeeds().await?;
    assert_eq!(states(address, "stuck").await?, "retrying dropped");
    // Only the parked copy has the payload now, as bytes.
    let replace = "UPDATE postroom_parked SET record_value = ";
    let bytes = if source == Source::Sqlite { "CAST('TEXT' AS blob)" } else { "'TEXT'" };
    let replace = replace.to_owned() + &bytes.replace("TEXT", &"語".repeat(2000));
    outbox.database.execute(&format!("DELETE FROM outbox; {replace}")).await?;
    assert_eq!(states(address, &poison.id.to_uppercase()).await?, "dropped");
    assert_eq!(states(address, "stuck").await?, "dropped retrying");
    assert_eq!(hits(address, &follower.id).await?[0]["payload"], "語".repeat(2000));
    console.terminate().await.map(drop)
}

async fn an_inbox_is_searched_for_the_ids_that_its_outbox_has(source: Source) -> Result<()> {
    let columns =
        "seq serial PRIMARY KEY, id int, aggregate_id text, payload text, sent_at timestamptz";
    let outbox = Outbox::existing(Source::Poll, columns).await?;
    let kitchen = Kitchen::new(source).await?;
    let route = |command| {
        outbox.command(command).flag("--to", kitchen.database.url()).flag("--apply", COOK)
    };
    route("run --once").succeeds().await?;
    let rows = "(7, 'ann', 'soup'), (17, 'bob', 'pie'), (NULL, 'cy', 'tea')";
    outbox
        .database
        .execute(&format!("INSERT INTO outbox (id, aggregate_id, payload) VALUES {rows}"))
        .await?;
    route("run --once").exits(3).await?;

    let console = route("console").args(LISTEN).spawn()?;
    let address = &address_of(&console).await?;
    for text in ["7", "ann"] {
        let hits = hits(address, text).await?;
        assert_eq!(states(address, text).await?, "sent processed", "{text}");
        assert_eq!((&hits[1]["id"], &hits[1]["claim"]), (&"7".into(), &hits[0]["claim"]));
    }
    let no_id = format!("row:{}", outbox.database.value("SELECT n FROM postroom_parked").await?);
    assert_eq!([states(address, &no_id).await?, states(address, "cy").await?], ["parked"; 2]);
    route("parked drop").flag("--id", &no_id).succeeds().await?;
    assert_eq!([states(address, &no_id).await?, states(address, "cy").await?], ["dropped"; 2]);

    outbox.database.execute("DELETE FROM outbox").await?;
    assert_eq!(states(address, "7").await?, "processed");
    assert!(search(address, "ann").await?[1]["blind_spots"].to_string().contains("only its id"));
    console.terminate().await.map(drop)
}
