//! `--debezium-version`, for a config that Debezium 2 and 3 read differently.

use anyhow::Result;

use super::shop::{SCHEMALESS, Shop, value};
use crate::fixture::postroom;

#[tokio::test]
async fn an_ambiguous_config_is_refused_until_its_version_is_given() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 1).await?;
    let unwrap = [
        ("transforms", "unwrap"),
        ("transforms.unwrap.type", "io.debezium.transforms.ExtractNewRecordState"),
        ("transforms.unwrap.delete.handling.mode", "rewrite"),
    ];
    let file = shop.connector_file(&[&unwrap[..], &SCHEMALESS].concat())?;
    let convert = || postroom("convert --to stdout --from").arg(&shop.url).arg(&file);
    convert().exits(2).await?.explains(&["delete.handling.mode", "--debezium-version 2 or 3"])?;

    let toml = convert().flag("--debezium-version", "2").succeeds().await?.text();
    assert!(toml.contains("debezium_version = \"2\""), "{toml}");
    let run = |toml: &str| {
        let file = shop.files.write("postroom.toml", toml)?;
        anyhow::Ok(postroom("run --once").arg(file).env("FROM_URL", &shop.url))
    };
    let records = testkit::parse_lines(run(&toml)?.succeeds().await?.text().as_bytes())?;
    assert_eq!(value(&records[0])?["__deleted"], "false");

    let unknown = toml.replace("debezium_version = \"2\"", "debezium_version = 4");
    run(&unknown)?.exits(2).await?.explains(&["debezium_version", "2 or 3"])?;
    let plain = "[routes.a]\ndebezium_version = 2";
    run(plain)?.exits(2).await?.explains(&["debezium_version", "connector"])
}
