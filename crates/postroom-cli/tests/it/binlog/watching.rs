//! A route's lag, in `status` and in the metrics.

use anyhow::Result;
use serde_json::Value;
use testkit::MySql;

use super::keeping;
use crate::watching::{LISTEN, address_of, browse, get};

const DEPLOYED: [&str; 2] = [
    include_str!("../../../../../deploy/prometheus/alerts.yml"),
    include_str!("../../../../../deploy/grafana.json"),
];

#[tokio::test]
async fn the_lag_shows_until_the_route_has_caught_up() -> Result<()> {
    let server = MySql::with_settings("binlog_expire_logs_seconds = 600000").await?;
    let mut outbox = keeping(&server).await?;
    outbox.commit(&outbox.large_rows(100)).await?;
    let status = outbox.command("status --json").exits(1).await?;
    let binlog = serde_json::from_slice::<Value>(&status.stdout)?["routes"][0]["binlog"].take();
    assert!(binlog["lag_bytes"].as_u64() > Some(100_000), "{binlog}");
    assert!(binlog["lag_seconds"].as_f64() > Some(0.0) && binlog["is_lost"] == false, "{binlog}");

    let relay = outbox.run().args(LISTEN).start().await?;
    let (address, mut metrics) = (address_of(&relay).await?, String::new());
    let is_level = async || {
        metrics = get(&format!("{address}metrics")).await?.1;
        let lag = metrics.lines().find_map(|it| it.strip_prefix("postroom_binlog_lag_seconds{"));
        Ok(lag.and_then(|it| it.rsplit(' ').next()?.parse().ok()) == Some(0.0))
    };
    relay.wait_until("no lag is left", is_level).await?;
    let words =
        DEPLOYED.iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    for name in words.filter(|word| word.starts_with("postroom_binlog_")) {
        assert!(metrics.contains(&format!("\n{name}{{")), "{name} is missing");
    }
    let status = outbox.command("status").succeeds().await?.text();
    assert!(status.contains("binlog   binlog.000001:") && status.contains("kept for"), "{status}");
    browse("says", &address, &["Binlog lag", "up to date"]).await?;
    outbox.ledger.check_exactly_once(&relay.terminate().await?.records()?)
}
