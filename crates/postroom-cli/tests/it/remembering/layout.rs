//! Tables that change under a route. A new column changes nothing, and any other change is followed
//! or refused.

use anyhow::{Result, ensure};
use testkit::{Record, Relay, insert_sql};

use super::origin::{Kind, Origin, adopted, adopted_with, route_of};
use crate::consuming::{COOK, Kitchen};
use crate::fixture::{LONG_AGO, Outbox, Source, ledger_of};

from_every_source!(
    new_columns_change_nothing_for_any_command,
    new_columns_change_nothing_for_a_running_relay,
    new_columns_change_nothing_before_the_first_start_of_inits_table,
    a_dropped_column_is_refused_until_its_role_is_waived,
    a_dropped_column_may_hand_its_role_to_another,
);

in_both_modes!(
    renamed_columns_are_followed,
    renamed_columns_are_followed_by_a_running_relay,
    a_payload_of_a_new_type_is_sent_as_its_bytes,
    a_payload_of_a_new_type_is_sent_as_its_bytes_by_a_running_relay,
    a_table_that_was_replaced_with_unsent_rows_is_a_risk,
    a_table_that_was_replaced_with_every_row_sent_is_followed,
);

with_sources!(a_rename_that_leaves_no_trace_is_refused: mysql MySql, sqlite Sqlite);
with_sources!(a_markers_new_default_is_refused: poll Poll, tail Tail, mysql MySql);
on_every_database!(an_inbox_keeps_its_id_column);

/// Each has one of the usual names of a role.
const NEW_COLUMNS: [&str; 8] = [
    "status varchar(9) DEFAULT 'paid'",
    "type varchar(9) DEFAULT 'gift'",
    "data varchar(9) DEFAULT 'other'",
    "published boolean DEFAULT false",
    "topic varchar(9) DEFAULT 'other'",
    "message_id varchar(9) DEFAULT 'same'",
    "routing_key varchar(9) DEFAULT 'same'",
    "sent_at date",
];
const COLUMNS: [&str; 5] = ["id", "aggregate_type", "aggregate_id", "event_type", "payload"];
/// Two columns swap names, so following names would go wrong without an error.
const RENAMES: &str = "
    ALTER TABLE outbox RENAME aggregate_type TO kind;
    ALTER TABLE outbox RENAME event_type TO aggregate_type;
    ALTER TABLE outbox RENAME kind TO event_type;
    ALTER TABLE outbox RENAME aggregate_id TO customer;
    ALTER TABLE outbox RENAME payload TO document;
    ALTER TABLE outbox RENAME published_at TO gone";
const RENAMED: [&str; 5] = ["id", "event_type", "customer", "aggregate_type", "document"];
const RETYPES: [&str; 2] = [
    "ALTER TABLE outbox ALTER payload TYPE bytea USING convert_to(payload::text, 'UTF8')",
    "ALTER TABLE outbox ALTER payload TYPE text USING convert_from(payload, 'UTF8')",
];

/// Commits two events, with other names for [`COLUMNS`]. An empty name leaves its value out.
async fn write_as(outbox: &mut Outbox, columns: [&str; 5]) -> Result<()> {
    for row in outbox.rows(2) {
        let pairs = columns.into_iter().zip(row.values()).filter(|(name, _)| !name.is_empty());
        let (names, values): (Vec<_>, Vec<_>) = pairs.unzip();
        let (names, values) = (names.join(", "), values.join("', '"));
        outbox
            .database
            .execute(&format!("INSERT INTO outbox ({names}) VALUES ('{values}')"))
            .await?;
        outbox.ledger.commit([&row]);
    }
    Ok(())
}

async fn add_columns(outbox: &Outbox) -> Result<()> {
    let statements = NEW_COLUMNS.map(|column| format!("ALTER TABLE outbox ADD {column}"));
    outbox.database.execute(&statements.join(";")).await
}

/// Fails unless every event came once and with its type, and the new columns were left alone.
async fn check_new_columns(outbox: &Outbox, records: &[Record]) -> Result<()> {
    outbox.ledger.check_exactly_once(records)?;
    ensure!(records.iter().all(|record| record.header("type") == Some("order.paid")));
    let touched = "outbox WHERE status NOT IN ('paid', 'open') OR published OR sent_at IS NOT NULL";
    let counts = (outbox.database.count(touched).await?, outbox.unsent().await?);
    ensure!(counts == (0, 0), "rows whose new columns were written, and unsent rows: {counts:?}");
    Ok(())
}

/// A route that has delivered two events.
async fn after_first_start(mut outbox: Outbox) -> Result<(Outbox, Vec<Record>)> {
    outbox.write(2).await?;
    let records = outbox.drain().await?;
    Ok((outbox, records))
}

async fn new_columns_change_nothing_for_any_command(source: Source) -> Result<()> {
    let (mut outbox, mut records) = after_first_start(adopted(source).await?).await?;
    add_columns(&outbox).await?;
    let waiting = outbox.rows(3);
    outbox.commit(&waiting).await?;
    let reopen = format!("UPDATE outbox SET status = 'open' WHERE id = '{}'", waiting[0].id);
    outbox.database.execute(&reopen).await?;

    let route = route_of(&outbox, "stdout");
    ledger_of(&waiting).check_exactly_once(&outbox.peek().succeeds().await?.records()?)?;
    assert_eq!(route.status().await?["backlog"]["events"], 3);
    route.command("check").succeeds().await?;
    records.extend(route.drain().await?);
    outbox
        .ledger
        .check_exactly_once(&route.command("replay --all").succeeds().await?.records()?)?;

    outbox.init().succeeds().await?;
    outbox.write(2).await?;
    records.extend(route.drain().await?);
    check_new_columns(&outbox, &records).await
}

/// Ends the relay's connections, once it has nothing in flight that it would repeat.
async fn disconnect(outbox: &Outbox, relay: &Relay) -> Result<()> {
    outbox.wait_until_sent(relay).await?;
    if outbox.source == Source::Tail {
        outbox.wait_until_confirmed(relay).await?;
    }
    match outbox.source {
        Source::Poll | Source::Tail => {
            let evict = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                         WHERE datname = current_database() AND application_name = 'postroom'";
            outbox.database.execute(evict).await
        }
        Source::MySql | Source::Binlog => {
            let others = "SELECT id FROM information_schema.processlist
                          WHERE db = DATABASE() AND id <> CONNECTION_ID()";
            for id in outbox.database.column(others).await? {
                // It may have ended by itself.
                _ = outbox.database.execute(&format!("KILL {id}")).await;
            }
            Ok(())
        }
        Source::Sqlite => Ok(()),
    }
}

async fn new_columns_change_nothing_for_a_running_relay(source: Source) -> Result<()> {
    let mut outbox = adopted(source).await?;
    let relay = outbox.run().start().await?;
    outbox.write(2).await?;
    outbox.wait_until_sent(&relay).await?;
    add_columns(&outbox).await?;
    outbox.write(2).await?;
    disconnect(&outbox, &relay).await?;
    outbox.write(2).await?;
    let records = outbox.finish(relay).await?;
    check_new_columns(&outbox, &records).await
}

async fn new_columns_change_nothing_before_the_first_start_of_inits_table(
    source: Source,
) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    add_columns(&outbox).await?;
    let (outbox, records) = after_first_start(outbox).await?;
    check_new_columns(&outbox, &records).await
}

async fn renamed_columns_are_followed(source: Source) -> Result<()> {
    let (mut outbox, mut records) = after_first_start(adopted(source).await?).await?;
    outbox.write(2).await?;
    outbox.database.execute(RENAMES).await?;
    for _ in 0..2 {
        write_as(&mut outbox, RENAMED).await?;
        records.extend(outbox.drain().await?);
    }
    assert_eq!(outbox.database.count("outbox WHERE gone IS NULL").await?, 0);
    outbox.ledger.check_exactly_once(&records)
}

async fn renamed_columns_are_followed_by_a_running_relay(source: Source) -> Result<()> {
    let (mut outbox, mut records) = after_first_start(adopted(source).await?).await?;
    let relay = outbox.run().start().await?;
    outbox.database.execute(RENAMES).await?;
    write_as(&mut outbox, RENAMED).await?;
    let are_marked = async || Ok(outbox.database.count("outbox WHERE gone IS NULL").await? == 0);
    relay.wait_until("every row is marked", are_marked).await?;
    records.extend(relay.terminate().await?.records()?);
    outbox.ledger.check(&records).map(drop)
}

async fn a_rename_that_leaves_no_trace_is_refused(source: Source) -> Result<()> {
    let (mut outbox, mut records) = after_first_start(adopted(source).await?).await?;
    outbox.write(2).await?;
    outbox.database.execute("ALTER TABLE outbox RENAME COLUMN aggregate_type TO kind").await?;
    let route = route_of(&outbox, "stdout");
    route.is_refused(&["--column aggregate_type="]).await?;
    records.extend(route.args("--column aggregate_type=kind").drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

async fn a_dropped_column_is_refused_until_its_role_is_waived(source: Source) -> Result<()> {
    let (mut outbox, mut records) = after_first_start(adopted(source).await?).await?;
    outbox.database.execute("ALTER TABLE outbox DROP COLUMN event_type").await?;
    write_as(&mut outbox, COLUMNS.map(|name| if name == "event_type" { "" } else { name })).await?;
    let route = route_of(&outbox, "stdout");
    route.is_refused(&["--column event_type="]).await?;
    records.extend(route.args("--column event_type=").drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

/// The heir has a usual name, which must not be enough.
async fn a_dropped_column_may_hand_its_role_to_another(source: Source) -> Result<()> {
    let (mut outbox, mut records) = after_first_start(adopted(source).await?).await?;
    let change = "ALTER TABLE outbox ADD body text; ALTER TABLE outbox DROP COLUMN payload";
    outbox.database.execute(change).await?;
    write_as(&mut outbox, COLUMNS.map(|name| if name == "payload" { "body" } else { name }))
        .await?;
    let route = route_of(&outbox, "stdout");
    route.is_refused(&["--column payload="]).await?;
    records.extend(route.args("--column payload=body").drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

async fn a_payload_of_a_new_type_is_sent_as_its_bytes(source: Source) -> Result<()> {
    let (mut outbox, mut records) = after_first_start(adopted(source).await?).await?;
    for retype in RETYPES {
        outbox.write(2).await?;
        outbox.database.execute(retype).await?;
        outbox.write(2).await?;
        records.extend(outbox.drain().await?);
    }
    outbox.ledger.check_exactly_once(&records)
}

async fn a_payload_of_a_new_type_is_sent_as_its_bytes_by_a_running_relay(
    source: Source,
) -> Result<()> {
    let (mut outbox, mut records) = after_first_start(adopted(source).await?).await?;
    let relay = outbox.run().start().await?;
    for retype in RETYPES {
        outbox.database.execute(retype).await?;
        outbox.write(2).await?;
        outbox.wait_until_sent(&relay).await?;
    }
    records.extend(relay.terminate().await?.records()?);
    outbox.ledger.check(&records).map(drop)
}

/// New rows would look sent, or neither sent nor unsent.
async fn a_markers_new_default_is_refused(source: Source) -> Result<()> {
    for (name, definition, old, new) in [
        ("status", "text DEFAULT 'NEW'", "'NEW'", "'PENDING'"),
        ("published", "boolean DEFAULT false", "false", "true"),
        ("published_at", "timestamptz", "NULL", LONG_AGO),
    ] {
        let outbox = adopted_with(source, &format!("{name} {definition}")).await?;
        let (mut outbox, mut records) = after_first_start(outbox).await?;
        outbox.write(2).await?;
        let set_default = format!("ALTER TABLE outbox ALTER COLUMN {name} SET DEFAULT");
        outbox.database.execute(&format!("{set_default} {new}")).await?;
        route_of(&outbox, "stdout").is_refused(&[name]).await?;

        outbox.database.execute(&format!("{set_default} {old}")).await?;
        records.extend(outbox.drain().await?);
        outbox.ledger.check_exactly_once(&records)?;
    }
    Ok(())
}

/// The new table's `seq` starts at 1 again.
const REPLACE: &str = "
    ALTER TABLE outbox RENAME TO retired;
    CREATE TABLE outbox (LIKE retired INCLUDING ALL);
    ALTER PUBLICATION postroom_outbox SET TABLE outbox";

async fn a_table_that_was_replaced_with_unsent_rows_is_a_risk(source: Source) -> Result<()> {
    let (mut outbox, mut records) = after_first_start(Outbox::new(source).await?).await?;
    let left_behind = [outbox.row("left behind")];
    outbox.database.execute(&insert_sql("outbox", &left_behind)).await?;
    outbox.database.execute(REPLACE).await?;
    outbox.write(2).await?;

    let route = route_of(&outbox, "stdout");
    route.is_refused(&["--accept-risk table-replaced"]).await?;
    records.extend(route.clone().args("--accept-risk table-replaced").drain().await?);
    outbox.write(2).await?;
    records.extend(route.drain().await?);
    // The WAL may still have it.
    records.retain(|record| record.header("id") != Some(&left_behind[0].id));
    outbox.ledger.check(&records).map(drop)
}

async fn a_table_that_was_replaced_with_every_row_sent_is_followed(source: Source) -> Result<()> {
    let (mut outbox, mut records) = after_first_start(Outbox::new(source).await?).await?;
    outbox.database.execute(REPLACE).await?;
    outbox.write(2).await?;
    records.extend(outbox.drain().await?);
    outbox.ledger.check(&records).map(drop)
}

/// Under `event_id`, no earlier claim would be found, and every repeat would take effect.
async fn an_inbox_keeps_its_id_column(source: Source) -> Result<()> {
    for kind in [Kind::Sqlite, Kind::Consumer] {
        let kitchen = Kitchen::without_inbox(source.database().await?).await?;
        kitchen.database.create_table("inbox", "message_id text PRIMARY KEY").await?;
        let mut origin = Origin::new(kind).await?;
        let route = origin.to(kitchen.database.url())?.flag("--apply", COOK);
        origin.write(3).await?;
        route.drain().await?;

        let change = "ALTER TABLE inbox ADD event_id varchar(255);
                      CREATE UNIQUE INDEX by_event ON inbox (event_id);
                      ALTER TABLE inbox ADD consumer varchar(255)";
        kitchen.database.execute(change).await?;
        if let Origin::Consumer(orders) = &origin {
            orders.kafka.feed(&orders.kafka.read(&orders.topic()).await?).await?;
        } else if let Some(database) = origin.database() {
            database.execute("UPDATE outbox SET published_at = NULL").await?;
        }
        origin.write(3).await?;
        route.drain().await?;
        let touched = "inbox WHERE event_id IS NOT NULL OR consumer IS NOT NULL";
        assert_eq!(kitchen.database.count(touched).await?, 0);
        origin.check(&kitchen.meals().await?).await?;
    }
    Ok(())
}
