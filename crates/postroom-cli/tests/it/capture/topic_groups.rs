//! A connector's `topic.creation.groups`, through to the topics that Kafka ends up with.

use anyhow::Result;
use testkit::Kafka;

use super::shop::Shop;

#[tokio::test]
async fn each_topic_is_created_as_its_group_says() -> Result<()> {
    let (shop, kafka) = (Shop::new().await?, Kafka::shared().await?);
    shop.fill("orders", 1).await?;
    shop.fill("items", 1).await?;
    let name = shop.database.name();
    let options = [
        ("topic.prefix", name),
        ("topic.creation.default.partitions", "2"),
        ("topic.creation.default.replication.factor", "1"),
        ("topic.creation.default.retention.ms", "86400000"),
        ("topic.creation.groups", "compacted"),
        ("topic.creation.compacted.include", r".*\.public\..*"),
        ("topic.creation.compacted.exclude", r".*\.items"),
        ("topic.creation.compacted.partitions", "3"),
        ("topic.creation.compacted.cleanup.policy", "compact"),
    ];
    shop.connector_to(&options, &kafka.url())?.arg("--once").succeeds().await?;

    // A group doesn't inherit the default group's retention, and so has the broker's week.
    for (table, partitions, policy, retention_ms) in
        [("orders", 3, "compact", "604800000"), ("items", 2, "delete", "86400000")]
    {
        let topic = format!("{name}.public.{table}");
        assert_eq!(kafka.partitions(&topic).await?, Some(partitions));
        assert_eq!(kafka.topic_setting(&topic, "cleanup.policy").await?, policy);
        assert_eq!(kafka.topic_setting(&topic, "retention.ms").await?, retention_ms);
        assert_eq!(kafka.read(&topic).await?.len(), 1);
    }
    Ok(())
}
