//! Events that can't be sent as they are.

use anyhow::Result;
use serde_json::Value;
use testkit::{Exit, Kafka, Row, insert_sql};

use crate::fixture::{BARE_COLUMNS, Outbox, SMALL_LIMIT, Source, ledger_of, postroom};

from_every_source!(
    an_oversized_event_is_parked_with_its_key_until_the_limit_is_raised,
    dropping_a_parked_event_releases_its_key,
    with_pass_a_key_goes_on_without_its_parked_event,
    with_stop_nothing_is_parked,
);
also_from_a_binlog!(an_oversized_event_is_parked_with_its_key_until_the_limit_is_raised);

on_every_database!(
    the_commands_show_and_select_parked_events,
    a_consumers_failing_event_is_parked_and_retried,
);

in_both_modes!(an_event_without_a_topic_is_parked);

fn json_lines(exit: &Exit) -> Result<Vec<Value>> {
    exit.text().lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

/// The parked events' ids in order, each with whether it has a reason of its own.
async fn parked(outbox: &Outbox) -> Result<Vec<(String, bool)>> {
    let events = json_lines(&outbox.command("parked list --json").succeeds().await?)?;
    let id = |event: &Value| event["id"].as_str().unwrap_or_default().to_owned();
    Ok(events.iter().map(|event| (id(event), event["reason"].is_string())).collect())
}

/// Commits an event of 2 MB among others, and runs until it and its follower are parked. Returns
/// the rows: its predecessor, it, another key's, and its follower.
async fn park_an_oversized_event(outbox: &mut Outbox, kafka: &Kafka) -> Result<[Row; 4]> {
    let once = outbox.run_to(&kafka.url()).arg("--once");
    once.succeeds().await?;
    let oversized = outbox.row("stuck").with_size(2_000_000);
    let rows = [outbox.row("stuck"), oversized, outbox.row("other"), outbox.row("stuck")];
    outbox.commit(&rows).await?;
    once.exits(3).await?;

    let [before, oversized, other, after] = &rows;
    assert_eq!(parked(outbox).await?, [(oversized.id.clone(), true), (after.id.clone(), false)]);
    ledger_of([before, other]).check(&kafka.read(&outbox.topic()).await?)?;
    Ok(rows)
}

async fn an_oversized_event_is_parked_with_its_key_until_the_limit_is_raised(
    source: Source,
) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let kafka = outbox.kafka().await?;
    let [_, oversized, ..] = park_an_oversized_event(&mut outbox, kafka).await?;
    let listed = outbox.command("parked list").succeeds().await?.text();
    assert!(listed.contains("large") || listed.contains("max.message.bytes"), "{listed}");
    let retry = outbox.command("parked retry").flag("--id", &oversized.id);

    // A new process knows that the key is blocked, and a retry too soon changes nothing.
    retry.succeeds().await?;
    outbox.commit(&[outbox.row("stuck"), outbox.row("other")]).await?;
    let relay = outbox.run_to(&kafka.url()).start().await?;
    let is_parked_again = async || {
        Ok(parked(&outbox)
            .await?
            .iter()
            .map(|(_, has_reason)| *has_reason)
            .eq([true, false, false]))
    };
    relay.wait_until("the event is parked again", is_parked_again).await?;

    kafka.configure_topic(&outbox.topic(), "max.message.bytes", "4000000").await?;
    retry.succeeds().await?;
    outbox.commit(&[outbox.row("stuck")]).await?;
    relay
        .wait_until("the key is released", async || {
            Ok(outbox.unsent().await? + outbox.parked().await? == 0)
        })
        .await?;
    outbox.finish(relay).await?;
    outbox.ledger.check(&kafka.read(&outbox.topic()).await?).map(drop)
}

async fn dropping_a_parked_event_releases_its_key(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let kafka = outbox.kafka().await?;
    let [before, oversized, other, after] = park_an_oversized_event(&mut outbox, kafka).await?;

    outbox.command("parked drop").flag("--id", &oversized.id).succeeds().await?;
    let newest = outbox.row("stuck");
    outbox.commit(std::slice::from_ref(&newest)).await?;
    outbox.run_to(&kafka.url()).arg("--once").succeeds().await?;
    assert_eq!(outbox.parked().await?, 0);
    ledger_of([&before, &other, &after, &newest])
        .check(&kafka.read(&outbox.topic()).await?)
        .map(drop)
}

async fn an_event_without_a_topic_is_parked(source: Source) -> Result<()> {
    let columns = format!("seq serial, {BARE_COLUMNS}, published_at timestamptz");
    let mut outbox = Outbox::existing(source, &columns).await?;
    let kafka = outbox.kafka().await?;
    let (illegal, null) = (Row::new("no spaces!", "1"), Row::new("becomes null", "2"));
    let insert = insert_sql("outbox", &[illegal.clone(), null.clone()]);
    outbox.database.execute(&insert.replace("'becomes null'", "NULL")).await?;
    outbox.write(10).await?;

    outbox.run_to(&kafka.url()).args("--once --create-topics 1").exits(3).await?;
    let mut found = parked(&outbox).await?;
    found.sort_by_key(|(id, _)| *id == null.id);
    assert_eq!(found, [(illegal.id, true), (null.id, true)]);
    outbox.ledger.check_exactly_once(&kafka.read(&outbox.topic()).await?)
}

async fn with_pass_a_key_goes_on_without_its_parked_event(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let [poison, follower, other] = outbox.commit_a_poison_event().await?;
    let once = outbox.once().args("--on-reject pass");
    let records = once.clone().args(SMALL_LIMIT).exits(3).await?.records()?;
    ledger_of([&follower, &other]).check_exactly_once(&records)?;
    assert_eq!(parked(&outbox).await?, [(poison.id.clone(), true)]);

    outbox.command("parked retry --all").succeeds().await?;
    ledger_of([&poison]).check_exactly_once(&once.succeeds().await?.records()?)
}

async fn with_stop_nothing_is_parked(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let [poison, ..] = outbox.commit_a_poison_event().await?;
    let stopped = outbox.once().args(SMALL_LIMIT).args("--on-reject stop").exits(1).await?;
    stopped.explains(&[&poison.id, "--max-event-size"])?;
    assert_eq!(outbox.parked().await?, 0);
    let mut records = stopped.records()?;
    records.extend(outbox.drain().await?);
    outbox.ledger.check(&records).map(drop)
}

async fn the_commands_show_and_select_parked_events(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    assert_eq!(parked(&outbox).await?, []);
    let [poison, follower, _] = outbox.commit_a_poison_event().await?;
    let odd_key = "it's \\ \u{1b}[2J";
    let odd = [outbox.row(odd_key).with_size(200_000), outbox.row(odd_key)];
    outbox.commit(&odd).await?;
    let once = outbox.once().args(SMALL_LIMIT);
    once.exits(3).await?;

    let listed = outbox.command("parked list").succeeds().await?;
    assert!(listed.stderr.contains("2 rejected, 2 waiting"), "{}", listed.stderr);
    assert!(listed.text().contains(&poison.id) && !listed.text().contains('\u{1b}'));
    let shown = outbox.command("parked show").flag("--id", &follower.id).succeeds().await?;
    assert_eq!(json_lines(&shown)?[0]["record"]["value"], follower.payload);

    // A mistake among the ids changes nothing.
    let mistaken = outbox.command("parked drop --id nobody").flag("--id", &poison.id);
    mistaken.exits(1).await?.explains(&["nobody"])?;
    outbox.command("parked drop").exits(2).await?;
    let misnamed = outbox.command("parked list --name other").succeeds().await?;
    assert!(misnamed.stderr.contains(r#"route "outbox" has parked events"#));
    assert_eq!(outbox.parked().await?, 4);

    outbox.command("parked drop --with-waiting").flag("--key", odd_key).succeeds().await?;
    assert_eq!(parked(&outbox).await?, [(poison.id, true), (follower.id.clone(), false)]);
    outbox.command("parked drop --all").succeeds().await?;
    ledger_of([&follower]).check_exactly_once(&once.succeeds().await?.records()?)?;
    assert_eq!(outbox.unsent().await? + outbox.parked().await?, 0);
    Ok(())
}

async fn a_consumers_failing_event_is_parked_and_retried(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    let kafka = outbox.kafka().await?;
    let rows = [outbox.row("stuck"), outbox.row("stuck"), outbox.row("other")];
    outbox.commit(&rows).await?;
    outbox.run_to(&kafka.url()).arg("--once").succeeds().await?;

    let kitchen = source.database().await?;
    postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
    kitchen.create_table("meals", "id text PRIMARY KEY").await?;
    kitchen.execute(&format!("INSERT INTO meals VALUES ('{}')", rows[0].id)).await?;
    let command = |arguments| {
        postroom(arguments)
            .args("--attempts 2")
            .flag("--from", kafka.url())
            .flag("--to", kitchen.url())
            .flag("--subscribe", outbox.topic())
            .flag("--group", kitchen.name())
            .flag("--apply", "INSERT INTO meals VALUES (:id)")
    };
    let consumer = command("run").start().await?;
    let has = async |rows: &str, count| Ok(kitchen.count(rows).await? == count);
    consumer.wait_until("two are parked", async || has("postroom_parked", 2).await).await?;
    let listed = json_lines(&command("parked list --json").succeeds().await?)?;
    assert_eq!([&listed[0]["id"], &listed[1]["id"]], [&rows[0].id, &rows[1].id]);

    kitchen.execute(&format!("DELETE FROM meals WHERE id = '{}'", rows[0].id)).await?;
    command("parked retry --key stuck").succeeds().await?;
    consumer.wait_until("none is parked", async || has("postroom_parked", 0).await).await?;
    consumer.terminate().await?;
    assert_eq!(kitchen.count("meals").await?, 3);
    Ok(())
}
