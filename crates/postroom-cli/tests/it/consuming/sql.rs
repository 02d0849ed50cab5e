//! `--apply` and the inbox's table, from one database straight into another.

use anyhow::Result;
use testkit::{Postroom, Row, insert_sql};

use super::{COOK, Kitchen};
use crate::fixture::{Outbox, Source};

from_every_source!(an_outbox_feeds_an_inbox_with_no_broker);

on_every_database!(
    existing_inboxes_need_only_a_unique_id,
    an_inbox_that_would_not_notice_a_repeat_is_refused,
    parameters_stay_text,
    what_is_no_text_is_stored_too,
    a_wrong_statement_stops_the_start,
    an_event_that_fails_is_parked_and_its_neighbours_go_on,
);

fn cook(outbox: &Outbox, kitchen: &Kitchen) -> Postroom {
    outbox.run_to(kitchen.database.url()).arg("--once").flag("--apply", COOK)
}

/// Has the next poll send everything again.
async fn unmark(outbox: &Outbox) -> Result<()> {
    outbox.database.execute("UPDATE outbox SET published_at = NULL").await
}

async fn an_outbox_feeds_an_inbox_with_no_broker(source: Source) -> Result<()> {
    let (mut outbox, kitchen) = (Outbox::new(source).await?, Kitchen::new(source).await?);
    for _ in 0..2 {
        outbox.write(300).await?;
        cook(&outbox, &kitchen).succeeds().await?;
        assert_eq!(outbox.unsent().await?, 0);
        unmark(&outbox).await?;
        outbox.source = if source == Source::Tail { Source::Poll } else { source };
    }
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn a_copy_of_the_inbox_stores_events_if_it_can_number_them() -> Result<()> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    let kitchen = Kitchen::new(Source::Poll).await?;
    let copies = "CREATE TABLE copy (LIKE inbox INCLUDING ALL);
                  CREATE TABLE unnumbered (LIKE inbox INCLUDING INDEXES)";
    kitchen.database.execute(copies).await?;
    outbox.write(5).await?;
    let store =
        |table| outbox.run_to(kitchen.database.url()).args("--once --inbox-table").arg(table);
    store("unnumbered").exits(1).await?.explains(&["\"seq\""])?;
    store("copy").succeeds().await?;
    let stored = "SELECT event_id, topic, key, payload FROM copy ORDER BY seq";
    outbox.ledger.check_exactly_once(&kitchen.records(stored).await?)
}

async fn existing_inboxes_need_only_a_unique_id(source: Source) -> Result<()> {
    for columns in [
        "event_id uuid PRIMARY KEY",
        "message_id text PRIMARY KEY, processed_at timestamptz",
        "id serial, message_id uuid NOT NULL UNIQUE",
    ] {
        let mut outbox = Outbox::new(Source::Sqlite).await?;
        let kitchen = Kitchen::without_inbox(source.database().await?).await?;
        kitchen.database.create_table("inbox", columns).await?;
        for _ in 0..2 {
            outbox.write(10).await?;
            cook(&outbox, &kitchen).succeeds().await?;
            unmark(&outbox).await?;
        }
        outbox.ledger.check_exactly_once(&kitchen.meals().await?)?;

        let store = outbox.run_to(kitchen.database.url());
        store.exits(1).await?.explains(&["--apply", "--inbox"])?;
    }
    Ok(())
}

async fn an_inbox_that_would_not_notice_a_repeat_is_refused(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    outbox.write(1).await?;
    let kitchen = Kitchen::without_inbox(source.database().await?).await?;
    cook(&outbox, &kitchen).exits(1).await?.explains(&["postroom init URL --inbox"])?;
    for columns in ["event_id text", "event_id text, day integer, UNIQUE (event_id, day)"] {
        kitchen.database.create_table("inbox", columns).await?;
        cook(&outbox, &kitchen).exits(1).await?.explains(&["event_id", "unique"])?;
        kitchen.database.execute("DROP TABLE inbox").await?;
    }
    assert_eq!((outbox.unsent().await?, kitchen.cooked().await?), (1, 0));
    Ok(())
}

async fn parameters_stay_text(source: Source) -> Result<()> {
    let (mut outbox, kitchen) = (Outbox::new(Source::Sqlite).await?, Kitchen::new(source).await?);
    let text = "it's \"a\"\n\\ :id ? $1 📦'); DROP TABLE meals; --";
    outbox.commit(&[Row { payload: text.to_owned(), ..outbox.row(text) }]).await?;
    cook(&outbox, &kitchen).succeeds().await?;
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn postgres_gives_each_parameter_the_type_of_its_place() -> Result<()> {
    let (outbox, kitchen) = (Outbox::new(Source::Sqlite).await?, Kitchen::new(Source::Poll).await?);
    let row = Row { payload: r#"{"total": 240}"#.to_owned(), ..outbox.row("8812") };
    outbox.database.execute(&insert_sql("outbox", std::slice::from_ref(&row))).await?;
    let columns = "id uuid, customer bigint, body jsonb, total integer, note text";
    kitchen.database.create_table("bills", columns).await?;
    let bill = "INSERT INTO bills
                VALUES (:id, :key, :payload, (:payload::jsonb ->> 'total')::int, concat(:type, ':key'))";
    outbox.run_to(kitchen.database.url()).arg("--once").flag("--apply", bill).succeeds().await?;
    let expected = [&row.id, "8812", &row.payload, "240", "order.paid:key"];
    assert_eq!(kitchen.database.rows("SELECT * FROM bills").await?, [expected]);
    Ok(())
}

async fn a_wrong_statement_stops_the_start(source: Source) -> Result<()> {
    let (mut outbox, kitchen) = (Outbox::new(Source::Sqlite).await?, Kitchen::new(source).await?);
    outbox.write(1).await?;
    for (statement, code, named) in [
        ("INSERT INTO maels (event) VALUES (:id)", 1, "maels"),
        ("INSERT INTO meals (event) VALUES (:paylod)", 2, "payload"),
        ("INSERT INTO meals (event) VALUES (:id); DELETE FROM meals", 2, "several"),
        ("INSERT INTO meals (event) VALUES (?)", if source == Source::Poll { 1 } else { 2 }, ":id"),
        ("INSERT INTO meals (event) VALUES ($1)", 2, ":id"),
        ("COMMIT", 2, "transaction"),
    ] {
        let run = outbox.run_to(kitchen.database.url()).arg("--once").flag("--apply", statement);
        run.exits(code).await?.explains(&[named])?;
    }
    assert_eq!((outbox.unsent().await?, kitchen.database.count("inbox").await?), (1, 0));
    Ok(())
}

async fn an_event_that_fails_is_parked_and_its_neighbours_go_on(source: Source) -> Result<()> {
    let (mut outbox, kitchen) = (Outbox::new(Source::Sqlite).await?, Kitchen::new(source).await?);
    let (failing, behind) = (outbox.row("stuck"), outbox.row("stuck"));
    let obstacle = format!(
        "CREATE UNIQUE INDEX one_each ON meals (event); INSERT INTO meals (event) VALUES ('{}')",
        failing.id
    );
    kitchen.database.execute(&obstacle).await?;
    let rows = [outbox.rows(100), vec![failing.clone(), behind], outbox.rows(100)].concat();
    outbox.commit(&rows).await?;

    let once = cook(&outbox, &kitchen).args("--attempts 2");
    once.exits(3).await?;
    assert_eq!((kitchen.database.count("inbox").await?, outbox.parked().await?), (200, 2));
    let rejected = "SELECT event_id FROM postroom_parked WHERE reason IS NOT NULL";
    assert_eq!(outbox.database.column(rejected).await?, [failing.id]);

    kitchen.database.execute("DELETE FROM meals WHERE topic IS NULL").await?;
    outbox.database.execute("UPDATE postroom_parked SET reason = NULL").await?;
    once.succeeds().await?;
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

/// Numbers that were drawn before waiting for the rival would put the later event first.
#[tokio::test]
async fn an_event_that_a_rival_stores_meanwhile_keeps_its_place() -> Result<()> {
    let cluster = testkit::Postgres::private().await?;
    let kitchen = Kitchen::in_database(cluster.create_database().await?).await?;
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    // The first goes alone, and the others share a transaction.
    let rows = [outbox.row("one"), outbox.row("one"), outbox.row("one")];
    outbox.commit(&rows).await?;

    let mut rival = kitchen.database.session().await?;
    let (Row { id, payload, .. }, topic) = (&rows[1], outbox.topic());
    let store = format!(
        "BEGIN; INSERT INTO inbox (consumer, event_id, topic, key, payload)
                VALUES ('outbox', '{id}', '{topic}', 'one', '{payload}')"
    );
    rival.execute(&store).await?;
    let relay = outbox.run_to(kitchen.database.url()).arg("--once").spawn()?;
    let waits = async || Ok(kitchen.database.count("pg_locks WHERE NOT granted").await? > 0);
    relay.wait_until("it waits for the rival", waits).await?;
    rival
        .execute(&format!("UPDATE inbox SET seq = DEFAULT WHERE event_id = '{id}'; COMMIT"))
        .await?;
    relay.exits(0).await?;
    outbox.ledger.check_exactly_once(&kitchen.stored().await?)
}

#[tokio::test]
async fn text_goes_into_a_bytea_as_it_is() -> Result<()> {
    let (outbox, kitchen) = (Outbox::new(Source::Sqlite).await?, Kitchen::new(Source::Poll).await?);
    kitchen.database.execute("CREATE TABLE raw (body bytea)").await?;
    let payload = r#"{"path": "C:\\tmp\n"}"#;
    let row = Row { payload: payload.to_owned(), ..outbox.row("key") };
    outbox.database.execute(&insert_sql("outbox", &[row])).await?;
    let run = outbox.run_to(kitchen.database.url()).arg("--once");
    run.flag("--apply", "INSERT INTO raw VALUES (:payload)").succeeds().await?;
    assert_eq!(
        kitchen.database.value("SELECT convert_from(body, 'UTF8') FROM raw").await?,
        payload
    );
    Ok(())
}

#[tokio::test]
async fn an_event_that_always_times_out_stalls_only_its_key() -> Result<()> {
    let (mut outbox, kitchen) =
        (Outbox::new(Source::Sqlite).await?, Kitchen::new(Source::Poll).await?);
    let trap = "CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE query_canceled; END $$;
        CREATE TRIGGER trap AFTER INSERT ON meals FOR EACH ROW WHEN (NEW.customer = 'slow') EXECUTE FUNCTION trap()";
    kitchen.database.execute(trap).await?;
    outbox.commit(&[outbox.row("slow")]).await?;
    outbox.write(20).await?;
    let relay =
        outbox.run_to(kitchen.database.url()).args("--workers 1").flag("--apply", COOK).spawn()?;
    kitchen.wait_for_meals(&relay, 20).await?;
    kitchen.database.execute("DROP TRIGGER trap ON meals").await?;
    outbox.finish(relay).await?;
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn shards_of_one_name_are_told_apart_by_their_source_names() -> Result<()> {
    let kitchen = Kitchen::new(Source::Sqlite).await?;
    for shard in ["eu", "us"] {
        let outbox = Outbox::absent(Source::Sqlite).await?;
        let table = "CREATE TABLE outbox (id INTEGER PRIMARY KEY, payload text, sent_at text);
                     INSERT INTO outbox (payload) VALUES ('x')";
        outbox.database.execute(table).await?;
        cook(&outbox, &kitchen).flag("--source-name", shard).succeeds().await?;
    }
    assert_eq!(
        kitchen.database.column("SELECT event_id FROM inbox ORDER BY 1").await?,
        ["eu:1", "us:1"]
    );
    Ok(())
}

#[tokio::test]
async fn an_inbox_whose_key_leaves_out_its_consumer_is_refused() -> Result<()> {
    let outbox = Outbox::new(Source::Sqlite).await?;
    let kitchen = Kitchen::without_inbox(Source::Sqlite.database().await?).await?;
    kitchen.database.create_table("inbox", "event_id text PRIMARY KEY, consumer text").await?;
    cook(&outbox, &kitchen).exits(1).await?.explains(&["unique", "consumer"])
}

#[tokio::test]
async fn every_worker_that_is_asked_for_has_a_connection() -> Result<()> {
    const WORKERS: usize = 12;
    let (mut outbox, kitchen) =
        (Outbox::new(Source::Sqlite).await?, Kitchen::new(Source::Poll).await?);
    outbox.commit(&Vec::from_iter((0..500).map(|key| outbox.row(&key.to_string())))).await?;
    let mut holder = kitchen.database.session().await?;
    holder.execute("SELECT pg_advisory_lock(1)").await?;
    let run = outbox.run_to(kitchen.database.url()).args(&format!("--once --workers {WORKERS}"));
    let relay = run.flag("--apply", "SELECT pg_advisory_xact_lock_shared(1)").spawn()?;
    let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    let all_wait = async || Ok(kitchen.database.count(waiting).await? == WORKERS);
    relay.wait_until("every worker is in its statement", all_wait).await?;
    drop(holder);
    relay.exits(0).await.map(drop)
}

async fn what_is_no_text_is_stored_too(source: Source) -> Result<()> {
    let (outbox, kitchen) = (Outbox::new(Source::Sqlite).await?, Kitchen::new(source).await?);
    let insert = "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, payload_bytes)
                  VALUES ('a', 'k', 'first', '1', NULL), ('a', 'k', 'nul' || char(0), NULL, x'00ff'),
                         ('a', 'k', 'empty', NULL, NULL)";
    outbox.database.execute(insert).await?;
    outbox.run_to(kitchen.database.url()).arg("--once").succeeds().await?;
    let sizes = "SELECT coalesce(length(payload), 0), coalesce(length(payload_bytes), 0)
                 FROM inbox ORDER BY seq";
    assert_eq!(kitchen.database.rows(sizes).await?, [["1", "0"], ["0", "2"], ["0", "0"]]);
    Ok(())
}
