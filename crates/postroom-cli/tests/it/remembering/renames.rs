//! Names and ids that pass to something else while no relay runs.

use anyhow::Result;

use super::origin::{empty_database, route_of};
use crate::fixture::{Outbox, SMALL_LIMIT, Source};

in_both_modes!(a_table_under_a_new_name_is_no_first_start);
with_sources!(a_marker_whose_name_passed_to_a_new_column_is_refused: mysql MySql, sqlite Sqlite);
with_sources!(a_parked_event_holds_no_later_row_with_its_id: poll Poll, mysql MySql);

async fn a_table_under_a_new_name_is_no_first_start(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let route = route_of(&outbox, "stdout");
    route.drain().await?;
    outbox.write(2).await?;
    outbox.database.execute("ALTER TABLE outbox RENAME TO events").await?;
    let renamed = route.clone().args("--table events");
    renamed.is_refused(&["renamed from \"public.outbox\"", "postroom teardown"]).await?;
    route.command("teardown --yes --discard-events").succeeds().await?;
    outbox.ledger.check_exactly_once(&renamed.drain().await?)
}

async fn a_marker_whose_name_passed_to_a_new_column_is_refused(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let route = route_of(&outbox, "stdout");
    outbox.write(2).await?;
    let mut records = route.drain().await?;
    outbox.write(2).await?;
    let time = if source == Source::MySql { "DATETIME(6)" } else { "TEXT" };
    let changes = format!(
        "ALTER TABLE outbox RENAME COLUMN published_at TO gone; ALTER TABLE outbox ADD published_at {time}"
    );
    outbox.database.execute(&changes).await?;
    route.is_refused(&["\"gone\"", "--column sent_at="]).await?;
    records.extend(route.args("--column sent_at=gone").drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

async fn a_parked_event_holds_no_later_row_with_its_id(source: Source) -> Result<()> {
    let columns =
        "id int PRIMARY KEY, aggregate_id varchar(9), payload varchar(2000), sent boolean";
    let outbox = Outbox::existing(source, columns).await?;
    let route = route_of(&outbox, "stdout");
    let old =
        "INSERT INTO outbox VALUES (1, 'k', repeat('x', 2000), false), (2, 'k', 'behind', false)";
    outbox.database.execute(old).await?;
    route.once().args("--max-event-size 1KiB").exits(3).await?;

    let new =
        "TRUNCATE outbox; INSERT INTO outbox VALUES (1, 'a', 'one', false), (2, 'b', 'two', false)";
    outbox.database.execute(new).await?;
    route.command("parked retry --all").succeeds().await?;
    let records = route.once().exits(3).await?.records()?;
    let sent: Vec<_> = records.iter().map(|r| (r.key.as_deref(), r.value.as_deref())).collect();
    assert_eq!(sent, [(Some(&b"a"[..]), Some(&b"one"[..])), (Some(b"b"), Some(b"two"))]);
    Ok(())
}

#[tokio::test]
async fn the_wal_is_read_through_a_column_that_was_copied_and_dropped() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    outbox.database.execute("ALTER TABLE outbox ADD body jsonb").await?;
    outbox.write(2).await?;
    outbox
        .database
        .execute("UPDATE outbox SET body = payload; ALTER TABLE outbox DROP payload")
        .await?;
    let route = route_of(&outbox, "stdout").args("--column payload=body");
    outbox.ledger.check_exactly_once(&route.drain().await?)
}

#[tokio::test]
async fn the_wal_is_read_through_a_name_that_the_route_never_saw() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    let row = outbox.row("key");
    let insert =
        testkit::insert_sql("outbox", std::slice::from_ref(&row)).replace("aggregate_id", "k1");
    let changes = format!(
        "ALTER TABLE outbox RENAME aggregate_id TO k1; {insert}; ALTER TABLE outbox RENAME k1 TO k2"
    );
    outbox.database.execute(&changes).await?;
    outbox.ledger.commit([&row]);
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn commands_leave_alone_the_state_of_another_source_with_the_same_name() -> Result<()> {
    let (mut own, folder) = (Outbox::new(Source::Sqlite).await?, testkit::Sandbox::new("copy")?);
    let store = empty_database(Source::Sqlite).await?;
    own.commit_a_poison_event().await?;
    let route = route_of(&own, "stdout").flag("--state", store.url());
    route.once().args(SMALL_LIMIT).exits(3).await?;
    let copy = folder.path().join(format!("{}.db", own.database.name()));
    own.database.execute(&format!("VACUUM INTO '{}'", copy.display())).await?;

    for command in ["parked drop --all", "teardown --yes --discard-events", "status"] {
        let other = crate::fixture::postroom(command).flag("--state", store.url());
        let exit = other.flag("--from", format!("sqlite://{}", copy.display())).exits(1).await?;
        super::route::mentions(&exit, &["another --name"])?;
    }
    assert_eq!(route.parked().await?, 2);
    Ok(())
}
