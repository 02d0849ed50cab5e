//! Four incidents, each of which `check`, `status` and the console must explain.

use anyhow::Result;
use testkit::Kafka;

use super::{LISTEN, address_of, browse, get, says, status_of, wait_for_state};
use crate::fixture::{Outbox, SMALL_LIMIT, Source};

#[tokio::test]
async fn the_broker_is_down() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let kafka = Kafka::private().await?;
    kafka.create_topic(&outbox.topic(), 1).await?;
    let relay = outbox.run_to(&kafka.url()).args(LISTEN).start().await?;
    let address = address_of(&relay).await?;
    let check = outbox.command("check").flag("--to", kafka.url());
    says(check.clone(), 0, &["0 failures"]).await?;
    wait_for_state(&outbox, &relay, "ok").await?;
    assert_eq!(get(&format!("{address}readyz")).await?, (200, "outbox: idle\n".to_owned()));

    kafka.crash().await?;
    outbox.write(3).await?;
    wait_for_state(&outbox, &relay, "stalled").await?;
    let broker = format!("127.0.0.1:{}", kafka.port());
    says(outbox.command("status"), 1, &["stalled", "3 unsent", &broker]).await?;
    says(check, 1, &["destination: ", &broker]).await?;
    browse("says", &address, &["Stalled", &broker]).await?;
    assert_eq!(get(&format!("{address}healthz")).await?.0, 200);
    assert_eq!(get(&format!("{address}readyz")).await?, (503, "outbox: stalled\n".to_owned()));

    kafka.start().await?;
    wait_for_state(&outbox, &relay, "ok").await?;
    outbox.wait_until_sent(&relay).await?;
    let log = relay.terminate().await?.stderr;
    assert_eq!(log.matches("recovered").count(), 1, "{log}");
    outbox.ledger.check(&kafka.read(&outbox.topic()).await?).map(drop)
}

#[tokio::test]
async fn the_relay_is_down_and_its_slot_grows() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    let lag = async |outbox: &Outbox| {
        anyhow::Ok(status_of(outbox).await?["slot"]["lag_bytes"].as_u64().unwrap_or(0))
    };
    let before = lag(&outbox).await?;
    outbox.commit(&outbox.large_rows(200)).await?;
    assert!(lag(&outbox).await? > before);

    let words = ["no relay is running", "keeps growing"];
    says(outbox.command("status"), 1, &[words[0], words[1], "200 unsent"]).await?;
    says(outbox.command("status --allow-down"), 0, &words).await?;
    says(outbox.command("status --allow-down --max-wal 1KiB"), 1, &["holds back"]).await?;
    says(outbox.command("status --allow-down --max-backlog 199"), 1, &["behind"]).await?;
    says(outbox.command("check"), 0, &words).await?;
    let console = outbox.command("console").args(LISTEN).spawn()?;
    browse("says", &address_of(&console).await?, &words).await?;
    console.terminate().await?;
    outbox.ledger.check(&outbox.drain().await?).map(drop)
}

#[tokio::test]
async fn an_event_is_poison() -> Result<()> {
    let outbox = Outbox::new(Source::Tail).await?;
    let relay = outbox.run().args(SMALL_LIMIT).args(LISTEN).start().await?;
    let mut rows = [outbox.row("8812").with_size(200_000), outbox.row("8812"), outbox.row("8813")];
    rows[2].payload = r#"{"note": "<img src=x>"}"#.to_owned();
    outbox.database.execute(&testkit::insert_sql("outbox", &rows)).await?;
    relay.wait_until("two are parked", async || Ok(outbox.parked().await? == 2)).await?;

    let words = ["1 event is parked, with 1 waiting behind", "max-event-size", "postroom parked"];
    says(outbox.command("status"), 1, &words).await?;
    says(outbox.command("status --max-parked 1"), 0, &words).await?;
    says(outbox.command("check"), 0, &words).await?;
    let ids = rows.each_ref().map(|row| row.id.as_str());
    browse("poison", &address_of(&relay).await?, &ids).await?;
    wait_for_state(&outbox, &relay, "ok").await?;
    let records = relay.terminate().await?.records()?;
    crate::fixture::ledger_of(&rows[1..]).check_exactly_once(&records)
}

#[tokio::test]
async fn the_table_is_missing_from_the_publication() -> Result<()> {
    let outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    outbox.database.execute("ALTER PUBLICATION postroom_outbox DROP TABLE outbox").await?;

    let words = ["is not in publication", "ADD TABLE"];
    says(outbox.command("check"), 1, &words).await?;
    says(outbox.command("status"), 1, &[words[0], words[1], "broken"]).await?;
    let console = outbox.command("console").args(LISTEN).spawn()?;
    browse("says", &address_of(&console).await?, &words).await?;
    console.terminate().await.map(drop)
}
