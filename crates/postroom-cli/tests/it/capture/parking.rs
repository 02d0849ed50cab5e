//! Parked changes, when the slot gives them again.

use anyhow::Result;
use testkit::{Reply, Webhook};

use super::shop::{Shop, drain, outline, seen};
use crate::fixture::postroom;

/// A row of `items` that the sink never answers keeps the slot from passing the orders. Debezium's
/// records have no id, and have the time at which they were made.
#[tokio::test]
async fn a_repeat_neither_undoes_a_drop_nor_follows_a_newer_change() -> Result<()> {
    let (shop, hook) = (Shop::new().await?, Webhook::new().await?);
    let file = shop.connector_file(&[("snapshot.mode", "no_data")])?;
    let command = |arguments: &str| {
        let command = postroom(arguments).arg(&file).flag("--from", &shop.url);
        command.flag("--to", hook.url()).flag("--state", &shop.url)
    };
    let run = command("run").args("--to-option timeout=1h");
    drain(&run).await?;
    hook.answer(|request| match String::from_utf8_lossy(&request.body) {
        body if body.contains("unanswered") => Reply::Never,
        body if body.contains("refused") => Reply::Status(422),
        _ => Reply::Status(200),
    });
    let changes = "INSERT INTO items VALUES (1, 0, 'unanswered');
        INSERT INTO orders VALUES (1, 0, 'refused'), (2, 0, 'old'); UPDATE orders SET body = 'refused' WHERE id = 2";
    shop.execute(changes).await?;
    let relay = run.start().await?;
    let parked = "postroom.postroom_parked WHERE reason IS NOT NULL";
    relay
        .wait_until("two are parked", async || Ok(shop.database.count(parked).await? == 2))
        .await?;
    relay.kill().await?;
    command("parked drop").flag("--key", r#"{"id":1}"#).succeeds().await?;

    hook.answer(|_| Reply::Status(200));
    run.clone().arg("--once").exits(3).await?;
    command("parked retry --all").succeeds().await?;
    drain(&run).await?;
    let mut seen = seen(&hook.read()?)?;
    seen.retain(|change| change.table == "orders");
    assert_eq!(outline(&seen), "insert orders 2, update orders 2");
    Ok(())
}
