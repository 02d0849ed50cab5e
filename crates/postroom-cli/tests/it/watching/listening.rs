//! What `--listen` serves, and the alerts and the dashboard that are built on it.

use std::fs;

use anyhow::Result;
use testkit::{Postgres, PostgresOptions, Postroom, Sandbox};

use super::{LISTEN, REPOSITORY, address_of, get};
use crate::fixture::{Outbox, Source};

#[tokio::test]
async fn metrics_follow_the_conventions_and_feed_every_alert_and_panel() -> Result<()> {
    let settings = &["max_slot_wal_keep_size = 1GB"];
    let cluster = Postgres::with(PostgresOptions { settings, tls: None }).await?;
    let mut outbox = Outbox::on(&cluster, Source::Tail).await?;
    let relay = outbox.run().args(LISTEN).start().await?;
    let url = address_of(&relay).await? + "metrics";
    outbox.write(7).await?;
    let lines = ["postroom_events_delivered_total{route=\"outbox\"} 7", "postroom_slot_cap_bytes{"];
    let mut metrics = String::new();
    let is_complete = async || {
        metrics = get(&url).await?.1;
        Ok(lines.iter().all(|line| metrics.contains(line)))
    };
    relay.wait_until("the metrics are complete", is_complete).await?;

    let folder = Sandbox::new("metrics")?;
    let lint = Postroom::new("sh").args("-c").arg("promtool check metrics < \"$0\"");
    lint.arg(folder.write("metrics", &metrics)?).succeeds().await?;
    metrics += &super::inbox::metrics_of_an_inbox().await?;
    for file in ["prometheus/alerts.yml", "grafana.json"] {
        let text = fs::read_to_string(format!("{REPOSITORY}/deploy/{file}"))?;
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        // A test that has a binlog looks for the others.
        let words = words.filter(|word| !word.starts_with("postroom_binlog_"));
        for name in words.filter(|word| word.starts_with("postroom_")) {
            assert!(metrics.contains(&format!("\n{name}{{")), "{file} needs {name}");
        }
    }
    assert!(!metrics.contains(testkit::PASSWORD));
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

#[tokio::test]
async fn each_alert_fires_when_it_should_and_not_before() -> Result<()> {
    let promtool = Postroom::new("promtool").in_folder(format!("{REPOSITORY}/deploy/prometheus"));
    promtool.args("test rules alerts.test.yml").succeeds().await.map(drop)
}

#[tokio::test]
async fn a_standby_is_ready() -> Result<()> {
    let outbox = Outbox::new(Source::Poll).await?;
    let _leader = outbox.run().start().await?;
    let standby = outbox.run().args(LISTEN).spawn()?;
    let url = address_of(&standby).await? + "readyz";
    let is_ready = async || Ok(get(&url).await? == (200, "outbox: standby\n".to_owned()));
    standby.wait_until("it is ready", is_ready).await
}

#[tokio::test]
async fn the_console_refuses_other_sites_other_names_and_a_missing_token() -> Result<()> {
    const TOKEN: &str = "a-token-of-enough-length";
    let outbox = Outbox::new(Source::Sqlite).await?;
    let open = outbox.command("console").args(LISTEN).spawn()?;
    let locked =
        outbox.command("console").args(LISTEN).env("POSTROOM_CONSOLE_TOKEN", TOKEN).spawn()?;
    let (open, locked) = (&address_of(&open).await?, &address_of(&locked).await?);
    let client = reqwest::Client::builder().no_proxy().build()?;
    let bearer = format!("Bearer {TOKEN}");
    for (address, path, (name, value), expected) in [
        (open, "api/routes", ("accept", "*/*"), 200),
        (open, "api/routes", ("host", "rebound.example"), 403),
        (open, "api/routes", ("sec-fetch-site", "cross-site"), 403),
        (locked, "api/routes", ("accept", "*/*"), 401),
        (locked, "api/routes", ("authorization", &bearer), 200),
        (locked, "healthz", ("accept", "*/*"), 200),
        (locked, "metrics", ("accept", "*/*"), 200),
    ] {
        let answer = client.get(format!("{address}{path}")).header(name, value).send().await?;
        assert_eq!(answer.status(), expected, "{path} with {name}");
    }
    Ok(())
}

#[tokio::test]
async fn logs_come_as_json_and_a_trace_context_reaches_the_consumer() -> Result<()> {
    const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let outbox = Outbox::new(Source::Poll).await?;
    let insert = format!(
        r#"INSERT INTO outbox (aggregate_type, aggregate_id, event_type, headers)
           VALUES ('order', '1', 'order.paid', '{{"traceparent": "{TRACE}"}}')"#
    );
    outbox.database.execute(&insert).await?;
    let exit = outbox.once().args("--log-format json").succeeds().await?;
    assert_eq!(exit.records()?[0].header("traceparent"), Some(TRACE));
    assert!(!exit.stderr.is_empty());
    for line in exit.stderr.lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line)?["message"].is_string(), "{line}");
    }
    Ok(())
}

in_both_modes!(a_black_hole_makes_a_relay_unready_until_it_heals);

async fn a_black_hole_makes_a_relay_unready_until_it_heals(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let proxy = crate::outages::behind_proxy(&mut outbox).await?;
    let relay = outbox.run().args(LISTEN).start().await?;
    let ready = address_of(&relay).await? + "readyz";
    let answers = async |status| {
        let what = format!("/readyz answers {status}");
        relay.wait_until(&what, async || Ok(get(&ready).await?.0 == status)).await
    };
    answers(200).await?;
    proxy.black_hole();
    outbox.write(5).await?;
    answers(503).await?;
    proxy.heal();
    answers(200).await?;
    outbox.ledger.check(&outbox.finish(relay).await?).map(drop)
}
