//! One key's or one topic's trouble holds up no other, and an outage parks nothing.

use anyhow::{Result, ensure};
use serde_json::Value;
use testkit::{Kafka, Postroom, Relay, Reply, Row, Webhook};

use crate::consuming::{Kitchen, Orders};
use crate::fixture::{Outbox, Source, ledger_of, postroom};

const SICK: &str = "sick";
/// More than the window holds.
const FLOOD_EVENTS: usize = 80;
const FLOOD_EVENT_BYTES: usize = 100_000;

async fn failing_webhook(key: &'static str) -> Result<Webhook> {
    let webhook = Webhook::new().await?;
    webhook
        .answer(move |it| Reply::Status(if it.header("postroom-key") == key { 500 } else { 200 }));
    Ok(webhook)
}

fn flood(row: impl Fn(usize) -> Row) -> Vec<Row> {
    (0..FLOOD_EVENTS).map(|n| row(n).with_size(FLOOD_EVENT_BYTES)).collect()
}

async fn commit_flood(outbox: &mut Outbox, rows: &[Row]) -> Result<()> {
    for rows in rows.chunks(20) {
        outbox.commit(rows).await?;
    }
    Ok(())
}

/// The route's status, once it names one of these events as stuck with so many behind it.
async fn status_naming(
    status: Postroom,
    relay: &Relay,
    ids: &[&String],
    waiting: usize,
) -> Result<Value> {
    let (status, mut route) = (status.arg("--json"), Value::Null);
    let is_named = async || {
        let all: Value = serde_json::from_slice(&status.spawn()?.end().await?.stdout)?;
        route = all["routes"][0].clone();
        let first = &route["stuck"][0];
        Ok(ids.iter().any(|id| first["id"] == **id) && first["waiting"] == waiting)
    };
    relay.wait_until("status names the stuck event", is_named).await?;
    ensure!(route["state"] != "ok" && route["parked"]["rejected"] == 0, "{route}");
    Ok(route)
}

async fn wait_for_unsent(outbox: &Outbox, relay: &Relay, count: usize) -> Result<()> {
    let what = format!("{count} rows are unsent");
    relay.wait_until(&what, async || Ok(outbox.unsent().await? == count)).await
}

from_every_source!(
    a_failing_key_holds_up_no_other_and_catches_up,
    a_stuck_event_can_be_parked_edited_or_deleted
);
also_from_a_binlog!(a_failing_key_holds_up_no_other_and_catches_up);

async fn a_failing_key_holds_up_no_other_and_catches_up(source: Source) -> Result<()> {
    let (mut outbox, webhook) = (Outbox::new(source).await?, failing_webhook(SICK).await?);
    let run = outbox.run_to(&webhook.url());
    let (relay, sick) = (run.start().await?, flood(|_| outbox.row(SICK)));
    commit_flood(&mut outbox, &sick).await?;
    outbox.write(30).await?;
    wait_for_unsent(&outbox, &relay, sick.len()).await?;
    if source == Source::Tail {
        outbox.wait_until_confirmed(&relay).await?;
    }
    let status =
        status_naming(outbox.command("status"), &relay, &[&sick[0].id], sick.len() - 1).await?;
    assert!(status["stuck"][0]["answer"].to_string().contains("500"), "{status}");
    assert_eq!(status["backlog"]["events"], sick.len());
    assert_eq!(status["parked"]["waiting"], 0);
    assert_eq!(outbox.command("parked list --json").succeeds().await?.text(), "");
    relay.terminate().await?;

    let relay = run.start().await?;
    outbox.commit(&[outbox.row(SICK), outbox.row("other")]).await?;
    wait_for_unsent(&outbox, &relay, sick.len() + 1).await?;
    webhook.answer(|_| Reply::Status(200));
    outbox.finish(relay).await?;
    assert_eq!(outbox.parked().await?, 0);
    outbox.ledger.check_exactly_once(&webhook.read()?)
}

/// First while the event is in the relay's memory, as nothing else is being sent, and then set aside.
async fn a_stuck_event_can_be_parked_edited_or_deleted(source: Source) -> Result<()> {
    let (mut outbox, webhook) = (Outbox::new(source).await?, Webhook::new().await?);
    webhook.answer(|request| Reply::Status(if request.body == b"[]" { 500 } else { 200 }));
    let relay = outbox.run_to(&webhook.url()).start().await?;
    let bad = |outbox: &Outbox, key| Row { payload: "[]".to_owned(), ..outbox.row(key) };
    let delete = |row: &Row| format!("DELETE FROM outbox WHERE id = '{}'", row.id);
    let mut sent = Vec::new();

    let rows = [bad(&outbox, "a"), bad(&outbox, "a"), outbox.row("a")];
    outbox.commit(&rows).await?;
    status_naming(outbox.command("status"), &relay, &[&rows[0].id], 2).await?;
    assert_eq!(outbox.parked().await?, 0);
    outbox.command("parked add").flag("--id", &rows[0].id).succeeds().await?;
    let list = outbox.command("parked list").succeeds().await?.text();
    assert!(list.contains(&rows[0].id) && list.contains("500"), "{list}");
    outbox.command("parked drop").flag("--id", &rows[0].id).succeeds().await?;

    status_naming(outbox.command("status"), &relay, &[&rows[1].id], 1).await?;
    outbox.database.execute(&delete(&rows[1])).await?;
    outbox.wait_until_sent(&relay).await?;
    sent.push(rows[2].clone());

    let rows = [bad(&outbox, "b"), bad(&outbox, "b"), outbox.row("b"), outbox.row("witness")];
    outbox.commit(&rows).await?;
    wait_for_unsent(&outbox, &relay, 3).await?;
    outbox
        .database
        .execute(&format!("UPDATE outbox SET payload = '[1]' WHERE id = '{}'", rows[0].id))
        .await?;
    status_naming(outbox.command("status"), &relay, &[&rows[1].id], 1).await?;
    outbox.command("parked add").flag("--id", &rows[1].id).succeeds().await?;
    outbox.command("parked drop").flag("--id", &rows[1].id).succeeds().await?;
    outbox.wait_until_sent(&relay).await?;
    sent.extend([
        Row { payload: "[1]".to_owned(), ..rows[0].clone() },
        rows[2].clone(),
        rows[3].clone(),
    ]);

    let refusal = outbox.command("parked add").flag("--id", &rows[2].id).exits(1).await?;
    refusal.explains(&["no stuck or unsent event"])?;
    relay.terminate().await?;
    ledger_of(&sent).check_exactly_once(&webhook.read()?)
}

in_both_modes!(
    a_lone_stuck_event_goes_with_its_row,
    any_waiting_row_can_be_edited_or_deleted,
    a_missing_topic_waits_alone_and_a_mistyped_one_can_be_corrected
);

async fn a_lone_stuck_event_goes_with_its_row(source: Source) -> Result<()> {
    let (mut outbox, webhook) = (Outbox::new(source).await?, failing_webhook(SICK).await?);
    let (relay, row) = (outbox.run_to(&webhook.url()).start().await?, outbox.row(SICK));
    outbox.commit(std::slice::from_ref(&row)).await?;
    let has_waited = async || {
        let status = status_naming(outbox.command("status"), &relay, &[&row.id], 0).await?;
        // By then a tailing relay has seen that the row stayed in the table.
        Ok(status["stuck"][0]["age_seconds"].as_f64() > Some(3.0))
    };
    relay.wait_until("it has been stuck for a while", has_waited).await?;
    outbox.database.execute("DELETE FROM outbox").await?;
    relay.wait_for_log("whose rows are gone").await?;
    let is_well = async || Ok(outbox.command("status").spawn()?.end().await?.status.success());
    relay.wait_until("status is ok", is_well).await?;
    relay.terminate().await.map(drop)
}

#[tokio::test]
async fn cleaning_up_a_tailed_outbox_gives_nothing_up() -> Result<()> {
    let (mut outbox, webhook) = (Outbox::new(Source::Tail).await?, Webhook::new().await?);
    webhook.answer(|_| Reply::Status(500));
    let relay = outbox.run_to(&webhook.url()).start().await?;
    let wait_for_tries = async |count: usize| {
        let tries =
            || webhook.requests().iter().filter(|it| it.header("postroom-key") == SICK).count();
        let target = tries() + count;
        relay.wait_until("it is tried again", async || Ok(tries() >= target)).await
    };
    // In an outage, and in memory. The relay has seen the rows by the eighth try, and tries are then 3 s apart.
    outbox.commit(&[outbox.row(SICK), outbox.row("other")]).await?;
    wait_for_tries(8).await?;
    outbox.database.execute("DELETE FROM outbox").await?;
    wait_for_tries(1).await?;

    // Beside other keys, and set aside.
    webhook.answer(|it| Reply::Status(if it.header("postroom-key") == SICK { 500 } else { 200 }));
    outbox.commit(&[outbox.row("other"), outbox.row(SICK)]).await?;
    relay.wait_until("both are set aside", async || Ok(outbox.parked().await? == 2)).await?;
    outbox.database.execute("DELETE FROM outbox").await?;
    relay.terminate().await?;
    webhook.answer(|_| Reply::Status(200));
    outbox.run_to(&webhook.url()).arg("--once").succeeds().await?;
    outbox.ledger.check_exactly_once(&webhook.read()?)
}

/// First in the relay's memory, as nothing else is being sent, and then set aside.
async fn any_waiting_row_can_be_edited_or_deleted(source: Source) -> Result<()> {
    let (mut outbox, webhook) = (Outbox::new(source).await?, Webhook::new().await?);
    webhook.answer(|it| Reply::Status(if it.header("event-type") == "wrong" { 500 } else { 200 }));
    let (relay, mut sent) =
        (outbox.run_to(&webhook.url()).start().await?, vec![outbox.row("first")]);
    outbox.commit(&sent).await?;
    outbox.wait_until_sent(&relay).await?;
    for is_set_aside in [false, true] {
        let mut rows = ["a"; 4].map(|key| outbox.row(key));
        let right = std::mem::replace(&mut rows[0].event_type, "wrong".to_owned());
        outbox.commit(&rows).await?;
        if is_set_aside {
            sent.push(outbox.row("witness"));
            outbox.commit(&sent[sent.len() - 1..]).await?;
            wait_for_unsent(&outbox, &relay, rows.len()).await?;
        }
        let has_waited = async || {
            let status = status_naming(outbox.command("status"), &relay, &[&rows[0].id], 3).await?;
            Ok(status["stuck"][0]["age_seconds"].as_f64() > Some(3.0))
        };
        relay.wait_until("the relay has seen the rows", has_waited).await?;
        assert_eq!(outbox.peek().succeeds().await?.records()?.len(), rows.len());
        let [first, _, deleted, last] = rows.each_ref().map(|row| &row.id);
        let changes = format!(
            "DELETE FROM outbox WHERE id = '{deleted}'; UPDATE outbox SET payload = '[1]' WHERE id = '{last}';
             UPDATE outbox SET event_type = '{right}' WHERE id = '{first}'"
        );
        outbox.database.execute(&changes).await?;
        outbox.wait_until_sent(&relay).await?;
        let [first, second, _, last] = rows;
        sent.extend([
            Row { event_type: right, ..first },
            second,
            Row { payload: "[1]".to_owned(), ..last },
        ]);
    }
    relay.terminate().await?;
    ledger_of(&sent).check_exactly_once(&webhook.read()?)
}

async fn a_missing_topic_waits_alone_and_a_mistyped_one_can_be_corrected(
    source: Source,
) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let (kafka, name) = (outbox.kafka().await?, outbox.database.name().to_owned());
    let (other, run) = (format!("{name}_other"), outbox.run_to(&kafka.url()));
    let relay = run.start().await?;
    let waiting = flood(|n| Row::new(&other, &format!("key{}", n % 50)));
    commit_flood(&mut outbox, &waiting).await?;
    outbox.write(30).await?;
    wait_for_unsent(&outbox, &relay, waiting.len()).await?;
    let ids = Vec::from_iter(waiting.iter().map(|row| &row.id));
    let status = status_naming(outbox.command("status"), &relay, &ids, waiting.len() - 1).await?;
    assert!(status["stuck"][0]["answer"].to_string().contains("does not exist"), "{status}");
    relay.terminate().await?;

    let (later, corrected) = (Row::new(&other, "key0"), format!("corrected.{other}"));
    outbox.commit(std::slice::from_ref(&later)).await?;
    kafka.create_topic(&corrected, 2).await?;
    run.args("--once --topic corrected.{aggregate_type}").succeeds().await?;
    let mut records = kafka.read(&corrected).await?;
    records.iter_mut().for_each(|record| record.topic = format!("outbox.event.{other}"));
    records.extend(kafka.read(&outbox.topic()).await?);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn a_hanging_key_holds_up_no_other_with_state_in_another_database() -> Result<()> {
    let (mut outbox, webhook) = (Outbox::new(Source::Poll).await?, Webhook::new().await?);
    webhook.answer(|it| {
        if it.header("postroom-key") == SICK { Reply::Never } else { Reply::Status(200) }
    });
    let state = Source::Poll.database().await?;
    let run = outbox.run_to(&webhook.url()).flag("--state", state.url());
    let (relay, sick) =
        (run.clone().args("--to-option timeout=1h").start().await?, flood(|_| outbox.row(SICK)));
    commit_flood(&mut outbox, &sick).await?;
    for _ in 0..3 {
        outbox.write(10).await?;
        outbox.commit(&[outbox.row(SICK)]).await?;
        let unsent =
            outbox.database.count(&format!("outbox WHERE aggregate_id = '{SICK}'")).await?;
        wait_for_unsent(&outbox, &relay, unsent).await?;
    }
    assert_eq!(webhook.requests().iter().filter(|request| !request.is_taken).count(), 1);
    relay.kill().await?;
    webhook.answer(|_| Reply::Status(200));
    run.arg("--once").succeeds().await?;
    outbox.ledger.check_exactly_once(&webhook.read()?)
}

#[tokio::test]
async fn from_kafka_the_offsets_pass_a_failing_key() -> Result<()> {
    let (mut orders, webhook) = (Orders::new().await?, failing_webhook("customer0").await?);
    let state = Source::Poll.database().await?;
    let route = |command| {
        let route = postroom(command)
            .flag("--from", orders.kafka.url())
            .flag("--subscribe", orders.topic());
        route.flag("--group", state.name()).flag("--to", webhook.url()).flag("--state", state.url())
    };
    let (run, status) = (route("run"), route("status"));
    let records = orders.place(110).await?;
    let relay = run.start().await?;
    let is_committed =
        async || Ok(orders.kafka.committed(state.name(), &orders.topic()).await? == 110);
    relay.wait_until("every offset is committed", is_committed).await?;
    let id = String::from_utf8(records[0].headers[0].1.clone().unwrap_or_default())?;
    status_naming(status, &relay, &[&id], 9).await?;
    relay.kill().await?;

    state.execute("UPDATE postroom_parked SET topic = 'corrected'").await?;
    webhook.answer(|_| Reply::Status(200));
    run.arg("--once").succeeds().await?;
    let mut records = webhook.read()?;
    assert_eq!(records.iter().filter(|record| record.topic == "corrected").count(), 10);
    records.iter_mut().for_each(|record| record.topic = orders.topic());
    orders.ledger.check_exactly_once(&records)
}

/// Both keys go to the one worker, for which the slow key's events would take ten minutes.
#[tokio::test]
async fn a_key_that_is_slow_in_an_inbox_holds_up_no_other() -> Result<()> {
    let (mut outbox, kitchen) =
        (Outbox::new(Source::Poll).await?, Kitchen::new(Source::Poll).await?);
    kitchen.database.execute("CREATE TABLE pace AS SELECT 0.1 AS seconds").await?;
    let apply = format!(
        "INSERT INTO meals (event, topic, customer, dish) SELECT :id, :topic, :key, :payload
         WHERE (SELECT count(pg_sleep(seconds)) FROM pace WHERE :key = '{SICK}') >= 0"
    );
    let slow = Vec::from_iter((0..6000).map(|_| outbox.row(SICK)));
    outbox.commit(&slow).await?;
    outbox.write(30).await?;
    let relay = outbox
        .run_to(kitchen.database.url())
        .flag("--apply", apply)
        .args("--workers 1")
        .start()
        .await?;
    let others = format!("outbox WHERE aggregate_id <> '{SICK}' AND published_at IS NULL");
    relay
        .wait_until("the others are settled", async || {
            Ok(outbox.database.count(&others).await? == 0)
        })
        .await?;
    kitchen.database.execute("DELETE FROM pace").await?;
    outbox.finish(relay).await?;
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn a_webhook_that_declines_everything_is_an_outage() -> Result<()> {
    let (mut outbox, webhook) = (Outbox::new(Source::Poll).await?, Webhook::new().await?);
    let relay = outbox.run_to(&webhook.url()).start().await?;
    outbox.write(3).await?;
    outbox.wait_until_sent(&relay).await?;
    webhook.answer(|_| Reply::Status(400));
    outbox.write(30).await?;
    relay.wait_for_log("400 Bad Request").await?;
    let has_insisted = async || Ok(webhook.requests().len() >= 3 + 7 * 7);
    relay.wait_until("each key has been tried many times", has_insisted).await?;
    assert_eq!(outbox.parked().await?, 0);
    webhook.answer(|_| Reply::Status(200));
    outbox.finish(relay).await?;
    outbox.ledger.check_exactly_once(&webhook.read()?)
}

#[tokio::test]
async fn a_record_that_has_grown_too_old_for_its_topic_is_sent_all_the_same() -> Result<()> {
    let (mut outbox, kafka) = (Outbox::new(Source::Poll).await?, Kafka::shared().await?);
    let (relay, row) = (outbox.run_to(&kafka.url()).start().await?, outbox.row("a"));
    outbox.commit(std::slice::from_ref(&row)).await?;
    // No event is named before it is a second old.
    status_naming(outbox.command("status"), &relay, &[&row.id], 0).await?;
    let limit = [("message.timestamp.before.max.ms".to_owned(), "900".to_owned())];
    kafka.create_configured_topic(&outbox.topic(), 1, &limit.into()).await?;
    outbox.finish(relay).await?;
    outbox.ledger.check_exactly_once(&kafka.read(&outbox.topic()).await?)
}
