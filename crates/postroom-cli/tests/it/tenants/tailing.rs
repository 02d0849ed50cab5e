//! One slot for all tenants.

use anyhow::Result;
use testkit::{Reply, Webhook, insert_sql};

use super::Tenants;
use crate::fixture::Source;

impl Tenants {
    /// Statements that write three events of one key, of which the table keeps the second.
    fn fleeting(&mut self, name: &str) -> String {
        let rows = ["fleeting"; 3].map(|key| self.row(name, key));
        let (table, kept) = (self.table(name), &rows[1].id);
        let delete =
            format!("DELETE FROM {table} WHERE aggregate_id = 'fleeting' AND id <> '{kept}'");
        format!("{}; {delete}", self.insert(name, &rows))
    }
}

#[tokio::test]
async fn events_that_only_the_wal_has_outlast_their_tenants_trouble_and_a_crash() -> Result<()> {
    let mut tenants = Tenants::new(Source::Tail, &["a"]).await?;
    let database = tenants.database.clone();
    tenants.write("a", 3).await?;
    let relay = tenants.run().start().await?;

    // Its marker is missing, so it is refused.
    let columns = crate::fixture::BARE_COLUMNS;
    let create = format!("CREATE SCHEMA late; CREATE TABLE late.outbox ({columns})");
    database.execute(&format!("{create}; {}", tenants.fleeting("late"))).await?;
    database.execute(&tenants.fleeting("a")).await?;
    let end = database.value("SELECT pg_current_wal_flush_lsn()").await?;
    let slots = "pg_replication_slots WHERE database = current_database()";
    let confirmed = format!("{slots} AND confirmed_flush_lsn >= '{end}'");
    relay
        .wait_until("the slot has moved on", async || Ok(database.count(&confirmed).await? == 1))
        .await?;
    let are_left = async || Ok(database.count("postroom_changes").await? == 3);
    relay.wait_until("only the refused tenant's events are stored", are_left).await?;
    let mut records = relay.kill().await?.records()?;
    assert_eq!((records.len(), database.count(slots).await?), (6, 1));

    let status = tenants.command("status").spawn()?.end().await?.text();
    assert!(status.contains("wait for their tenants: late (3)"), "{status}");
    tenants.init().succeeds().await?;
    let delayed = ["soon"; 3].map(|key| tenants.row("a", key));
    let insert = |row: &testkit::Row, due: &str| {
        let values = row.values().map(|value| format!("'{value}'")).join(", ");
        format!(
            "INSERT INTO a.outbox (id, aggregate_type, aggregate_id, event_type, payload, not_before) VALUES ({values}, {due})"
        )
    };
    // The first is too soon to count as delayed, and keeps its place. Only the table can send the second.
    database.execute(&insert(&delayed[0], "clock_timestamp() + interval '300 ms'")).await?;
    database.execute(&insert(&delayed[1], "clock_timestamp() + interval '600 ms'")).await?;
    database.execute(&format!("SELECT pg_sleep(0.6); {}", insert(&delayed[2], "NULL"))).await?;
    tenants.ledger.commit(&delayed);
    records.extend(tenants.run().arg("--once").succeeds().await?.records()?);
    assert_eq!(database.count("postroom_changes").await?, 0);
    tenants.ledger.check_exactly_once(&records)?;

    let drop = format!("SELECT pg_drop_replication_slot(slot_name) FROM {slots}");
    testkit::wait_until("the slot is free", async || Ok(database.execute(&drop).await.is_ok()))
        .await?;
    tenants.write("late", 1).await?;
    let refusal = tenants.run().arg("--once").exits(1).await?;
    refusal.explains(&["is gone", "--accept-gap"])?;
    let gap = refusal.stderr.split("--accept-gap ").nth(1).and_then(|rest| rest.split(';').next());
    let accepting = tenants.run().arg("--once").flag("--accept-gap", gap.unwrap_or_default());
    records.extend(accepting.succeeds().await?.records()?);
    tenants.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn stored_inserts_keep_their_order_through_a_gap_and_their_tenant_through_a_rename()
-> Result<()> {
    let (mut tenants, hook) =
        (Tenants::new(Source::Tail, &["a", "b"]).await?, Webhook::new().await?);
    let (database, run) = (tenants.database.clone(), tenants.run_to(&hook.url()));
    let once = run.clone().arg("--once");
    once.succeeds().await?;
    hook.answer(|_| Reply::Status(503));
    let relay = run.start().await?;
    tenants.write("a", 3).await?;
    database.execute(&insert_sql("b.outbox", &[tenants.row("b", "1")])).await?;
    let are_stored = async || Ok(database.count("postroom_changes").await? == 4);
    relay.wait_until("the inserts are stored", are_stored).await?;
    relay.terminate().await?;
    let drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()";
    testkit::wait_until("the slot is free", async || Ok(database.execute(drop).await.is_ok()))
        .await?;
    tenants.write("a", 3).await?;
    database.execute("ALTER TABLE b.outbox RENAME TO retired").await?;

    hook.answer(|_| Reply::Status(200));
    let refusal = once.exits(1).await?;
    let gap = refusal.stderr.split("--accept-gap ").nth(1).and_then(|rest| rest.split(';').next());
    once.clone().flag("--accept-gap", gap.unwrap_or_default()).succeeds().await?;
    let status = tenants.command("status").exits(1).await?.text();
    assert!(status.contains(r#"is now "b.retired", and has unsent rows"#), "{status}");

    let plan = tenants.command_for("b", "teardown --yes --discard-events").succeeds().await?.text();
    assert!(plan.contains("wait for this tenant (1)"), "{plan}");
    database.execute("DROP TABLE b.retired").await?;
    tenants.init().succeeds().await?;
    once.succeeds().await?;
    tenants.ledger.check_exactly_once(&hook.read()?)
}
