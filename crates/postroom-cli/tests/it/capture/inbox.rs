//! A capture whose destination is an inbox.

use anyhow::Result;

use super::shop::Shop;
use crate::fixture::{LONG_AGO, Source, postroom};

#[tokio::test]
async fn processed_changes_expire() -> Result<()> {
    let (shop, kitchen) = (Shop::new().await?, Source::Sqlite.database().await?);
    postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
    shop.fill("orders", 3).await?;
    let once = shop.capture_to("orders", kitchen.url()).args("--once --inbox-retention 30d");
    once.succeeds().await?;
    kitchen.execute(&format!("UPDATE inbox SET processed_at = {LONG_AGO} WHERE seq < 3")).await?;
    once.succeeds().await?;
    assert_eq!(kitchen.column("SELECT seq FROM inbox").await?, ["3"]);
    Ok(())
}

#[tokio::test]
async fn a_snapshot_that_is_taken_again_repeats_no_unchanged_row() -> Result<()> {
    let (shop, kitchen) = (Shop::new().await?, Source::Sqlite.database().await?);
    postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
    shop.fill("orders", 3).await?;
    let once = shop.capture_to("orders", kitchen.url()).arg("--once");
    once.succeeds().await?;
    let again = once.args("--snapshot orders").succeeds().await?;
    assert!(again.stderr.contains("events delivered: 3"), "{}", again.stderr);
    assert_eq!(kitchen.count("inbox").await?, 3);
    Ok(())
}
