//! Rows that can't be read or stored. Each is rejected alone, by name, and goes once it is put right.

use anyhow::Result;
use serde_json::json;
use testkit::{Postgres, Row, Sandbox, insert_sql};

use crate::consuming::{Kitchen, Orders};
use crate::fixture::{BARE_COLUMNS, Outbox, SMALL_LIMIT, Source, ledger_of, postroom, values};

in_both_modes!(a_character_with_no_utf8_form_spoils_only_its_event);
from_every_source!(headers_over_the_limit_are_parked_by_reference);

/// Each with a word that it can hold, and a character that has no UTF-8 form.
const ENCODINGS: [(&str, &str, &str); 3] =
    [("WIN1252", "€é", "81"), ("SQL_ASCII", "é日", "e9"), ("EUC_JP", "日本ｱ", "a9a1")];

fn raw(hex: &str) -> String {
    format!("convert_from(decode('{hex}', 'hex'), getdatabaseencoding())")
}

async fn a_character_with_no_utf8_form_spoils_only_its_event(source: Source) -> Result<()> {
    for (encoding, word, bad) in ENCODINGS {
        let database = Postgres::shared().await?.create_database_in(encoding).await?;
        let mut outbox = Outbox::in_database(database, source).initialised().await?;
        let mut records = Vec::new();
        // When tailing, the first comes from the table and the second from the WAL.
        for (column, spoilt) in [("payload", "to_jsonb(BAD)"), ("aggregate_id", "'a' || BAD")] {
            let mut rows = [outbox.row("a"), outbox.row(word)];
            rows[1].payload = format!("\"{word}\"");
            let [_, kind, key, event_type, payload] =
                rows[0].values().map(|value| format!("'{value}'"));
            let (id, spoilt) = (rows[0].id.as_str(), spoilt.replace("BAD", &raw(bad)));
            let (sent_key, sent_payload) =
                if column == "payload" { (&key, &spoilt) } else { (&spoilt, &payload) };
            let insert = format!(
                "INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload)
                 VALUES ('{id}', {kind}, {sent_key}, {event_type}, {sent_payload}); {}",
                insert_sql("outbox", &rows[1..])
            );
            outbox.database.execute(&insert).await?;
            outbox.ledger.commit(&rows);
            let exit = outbox.once().exits(3).await?;
            assert!([id, column, "no UTF-8 form"].iter().all(|word| exit.stderr.contains(word)));
            ledger_of([&rows[1]]).check_exactly_once(&exit.records()?)?;
            records.extend(exit.records()?);

            outbox.command("parked retry --all").succeeds().await?;
            assert!(outbox.once().exits(3).await?.records()?.is_empty());
            let fix = format!(
                "UPDATE outbox SET aggregate_id = {key}, payload = {payload} WHERE id = '{id}'"
            );
            outbox.database.execute(&fix).await?;
            outbox.command("parked retry --all").succeeds().await?;
            records.extend(outbox.drain().await?);
        }
        assert_eq!(outbox.unsent().await?, 0);
        outbox.ledger.check_exactly_once(&records)?;
    }
    Ok(())
}

#[tokio::test]
async fn such_an_event_with_no_row_is_parked_with_a_replacement_character() -> Result<()> {
    let database = Postgres::shared().await?.create_database_in("WIN1252").await?;
    let outbox = Outbox::in_database(database, Source::Tail).initialised().await?;
    outbox.drain().await?;
    let fleeting = format!(
        "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, headers) VALUES
         ('t', 'a', 'e', to_jsonb('é' || {0}), jsonb_build_object('note', {0})), ('t', 'b', 'e', '1', NULL);
         DELETE FROM outbox",
        raw("81")
    );
    outbox.database.execute(&fleeting).await?;
    assert_eq!(values(&outbox.once().exits(3).await?.records()?), ["1"]);
    outbox.command("parked retry --all").succeeds().await?;
    assert_eq!(values(&outbox.drain().await?), ["\"é\u{fffd}\""]);
    Ok(())
}

#[tokio::test]
async fn a_capture_parks_such_a_row_from_its_snapshot_and_from_its_stream() -> Result<()> {
    for (encoding, word, bad) in &ENCODINGS[..2] {
        let database = Postgres::shared().await?.create_database_in(encoding).await?;
        database.execute("CREATE TABLE café (id integer PRIMARY KEY, été text)").await?;
        let once =
            postroom("run --once --to stdout --capture public.café").flag("--from", database.url());
        for id in [1, 3] {
            let rows =
                format!("INSERT INTO café VALUES ({id}, {}), ({id} + 1, '{word}')", raw(bad));
            database.execute(&rows).await?;
            let exit = once.exits(3).await?;
            assert!(exit.stderr.contains("column \"été\" of \"public.café\""), "{}", exit.stderr);
            let sent = values(&exit.records()?);
            assert!(
                matches!(&sent[..], [one] if one.contains(&format!("\"été\":\"{word}\""))),
                "{sent:?}"
            );
        }
        assert_eq!(database.count("postroom_parked").await?, 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_connector_with_decoderbufs_converts_text_and_minds_only_the_columns_it_sends()
-> Result<()> {
    let database = Postgres::shared().await?.create_database_in("WIN1252").await?;
    database.execute("CREATE TABLE t (id integer PRIMARY KEY, été text, hidden text)").await?;
    let config = json!({
        "name": "shop",
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "decoderbufs",
        "slot.name": database.name(),
        "topic.prefix": "shop",
        "column.exclude.list": "public.t.hidden",
        "errors.tolerance": "all",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    });
    let files = Sandbox::new("connector")?;
    let once = postroom("run --once --to stdout --start all")
        .arg(files.write("shop.json", config.to_string())?);
    let once = once.flag("--from", database.url());
    once.succeeds().await?;
    database
        .execute(&format!("INSERT INTO t VALUES (1, {0}, ''), (2, '€', {0})", raw("81")))
        .await?;
    let exit = once.spawn()?.end().await?;
    assert!(exit.stderr.contains("no UTF-8 form"), "{}", exit.stderr);
    let sent = values(&exit.records()?);
    assert!(matches!(&sent[..], [one] if one.contains(r#""été":"€""#)), "{sent:?}");
    Ok(())
}

async fn headers_over_the_limit_are_parked_by_reference(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.drain().await?;
    let rows = [outbox.row("stuck"), outbox.row("stuck"), outbox.row("other")];
    let ([id, kind, key, event_type, payload], note) = (rows[0].values(), "x".repeat(300_000));
    let insert = format!(
        r#"INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload, headers)
           VALUES ('{id}', '{kind}', '{key}', '{event_type}', '{payload}', '{{"note": "{note}"}}')"#
    );
    outbox.database.execute(&insert).await?;
    outbox.ledger.commit(&rows[..1]);
    outbox.commit(&rows[1..]).await?;
    let exit = outbox.once().args(SMALL_LIMIT).exits(3).await?;
    assert!(exit.stderr.contains(id) && exit.stderr.contains("\"headers\" is too large"));
    ledger_of([&rows[2]]).check_exactly_once(&exit.records()?)?;

    outbox.command("parked retry --all").succeeds().await?;
    let records = outbox.drain().await?;
    assert!(records[0].headers.contains(&("note".to_owned(), Some(note.into()))));
    outbox.ledger.check_exactly_once(&[exit.records()?, records].concat())
}

#[tokio::test]
async fn a_header_that_a_latin1_inbox_cannot_hold_is_parked_there_unchanged() -> Result<()> {
    let database = Postgres::shared().await?.create_database_in("LATIN1").await?;
    let (orders, kitchen) = (Orders::new().await?, Kitchen::in_database(database).await?);
    let mut records = orders.records(3);
    records[0].headers.push(("note".to_owned(), Some("é日😀".into())));
    records[1].headers[0].1 = Some("日1".into());
    orders.kafka.feed(&records).await?;
    orders.stored_by(&kitchen).args("--once --attempts 2").exits(3).await?;
    assert_eq!(kitchen.stored().await?.len(), 1);

    let show = postroom("parked show --all").flag("--from", orders.kafka.url());
    let show = show.flag("--subscribe", orders.topic()).flag("--group", kitchen.database.name());
    let shown = show.flag("--to", kitchen.database.url()).succeeds().await?.text();
    assert!(shown.contains(r#"["note","é日😀"]"#) && shown.contains(r#"["id","日1"]"#), "{shown}");
    Ok(())
}

/// MariaDB takes packets of 16 MiB, and no literal of this payload fits one.
#[tokio::test]
async fn mysql_parks_and_stores_a_payload_that_nearly_fills_a_packet() -> Result<()> {
    let (mut outbox, kitchen) =
        (Outbox::new(Source::MySql).await?, Kitchen::new(Source::MySql).await?);
    let rows = [outbox.row("large"), outbox.row("other")];
    outbox.commit(&rows).await?;
    let enlarge =
        r"UPDATE outbox SET payload = repeat('é\''x', 2600000) WHERE aggregate_id = 'large'";
    outbox.database.execute(enlarge).await?;
    kitchen
        .database
        .execute("ALTER TABLE inbox ADD CONSTRAINT small CHECK (length(payload) < 1000)")
        .await?;
    let once = outbox.run_to(kitchen.database.url()).args("--once --attempts 2");
    assert!(once.exits(3).await?.stderr.contains(&rows[0].id));
    assert_eq!(kitchen.database.count("inbox").await?, 1);

    kitchen.database.execute("ALTER TABLE inbox DROP CONSTRAINT small").await?;
    outbox.command("parked retry --all").succeeds().await?;
    once.succeeds().await?;
    let digests = |table| format!("SELECT sha2(payload, 256) FROM {table} ORDER BY 1");
    assert_eq!(
        kitchen.database.column(&digests("inbox")).await?,
        outbox.database.column(&digests("outbox")).await?
    );
    Ok(())
}

#[tokio::test]
async fn mysql_rejects_a_payload_that_no_packet_holds() -> Result<()> {
    let (mut outbox, kitchen) =
        (Outbox::new(Source::Sqlite).await?, Kitchen::new(Source::MySql).await?);
    let limit: usize = kitchen.database.value("SELECT @@max_allowed_packet").await?.parse()?;
    let mut rows = [outbox.row("large"), outbox.row("other")];
    rows[0].payload = "x".repeat(limit / 8);
    outbox.commit(&rows).await?;
    let apply =
        format!("INSERT INTO meals (dish) VALUES (length(concat({})))", [":payload"; 8].join(", "));
    let exit = outbox
        .run_to(kitchen.database.url())
        .args("--once --attempts 2")
        .flag("--apply", apply)
        .exits(3)
        .await?;
    assert!(exit.stderr.contains(&rows[0].id) && exit.stderr.contains("max_allowed_packet"));
    assert_eq!(kitchen.database.count("meals").await?, 1);
    Ok(())
}

/// No index gives the order, and MySQL sorts each JSON value along with its row.
#[tokio::test]
async fn mysql_reads_json_that_is_larger_than_its_sort_buffer() -> Result<()> {
    let columns = format!(
        "{BARE_COLUMNS}, created_at timestamptz DEFAULT (now(6)), published_at timestamptz"
    );
    let mut outbox = Outbox::existing(Source::MySql, &columns).await?;
    let rows: Vec<Row> = ["a", "b", "c"].map(|key| outbox.row(key).with_size(300_000)).into();
    outbox.commit(&rows).await?;
    assert_eq!(outbox.peek().succeeds().await?.records()?.len(), rows.len());
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}
