//! Tables that people already have, which run with no mapping.

use anyhow::{Context, Result, ensure};
use testkit::Event;

use crate::fixture::{Outbox, Source};

from_every_source!(
    tables_a_b_and_c,
    sent_markers,
    the_usual_names_in_any_letter_case,
    columns_mapped_by_hand,
    an_ambiguous_table_gets_its_candidates_named,
);

in_both_modes!(types_of_id, types_of_payload, a_status_that_is_an_enum);

const UUID: &str = "0190a5c2-0000-7000-8000-00000000000#";

/// A table, a row of it, and the event that the row should become. `#` is the row's number.
#[derive(Clone, Copy)]
struct Case<'a> {
    columns: &'a str,
    insert: &'a str,
    /// Holds for a row that was sent. `None` if the table has no marker.
    sent: Option<&'a str>,
    flags: &'a str,
    id: &'a str,
    topic: &'a str,
    key: Option<&'a str>,
    value: Option<&'a [u8]>,
}

const USUAL: Case<'_> = Case {
    columns: "id text PRIMARY KEY, aggregate_id text, type text, payload text",
    insert: "VALUES ('event#', '8812', 'paid', '{}')",
    sent: None,
    flags: "",
    id: "event#",
    topic: "outbox.event",
    key: Some("8812"),
    value: Some(b"{}"),
};

/// Sends one row on a table's first start and another later, so that tailing reads the first from
/// the table and the second from the WAL.
async fn check(mut outbox: Outbox, cases: &[Case<'_>]) -> Result<()> {
    for (index, case) in cases.iter().enumerate() {
        outbox.table = format!("outbox{index}");
        outbox.ledger = Default::default();
        check_case(&mut outbox, case).await.with_context(|| format!("with ({})", case.columns))?;
    }
    Ok(())
}

async fn check_case(outbox: &mut Outbox, case: &Case<'_>) -> Result<()> {
    let table = &outbox.table;
    outbox.database.create_table(table, case.columns).await?;
    let deletes = case.sent.is_none() && outbox.source != Source::Tail;
    let once = outbox.once().flag("--table", table).args(case.flags);
    let once = if deletes { once.args("--on-sent delete") } else { once };

    let mut records = Vec::new();
    for number in ["1", "2"] {
        let insert = format!("INSERT INTO {table} {}", case.insert.replace('#', number));
        outbox.database.execute(&insert).await?;
        outbox.ledger.commit([Event {
            id: case.id.replace('#', number),
            topic: case.topic.to_owned(),
            key: case.key.map(Vec::from),
            value: case.value.map(Vec::from),
        }]);
        records.extend(once.succeeds().await?.records()?);
    }

    let left = format!("{table} WHERE {}", case.sent.unwrap_or("true"));
    ensure!(outbox.database.count(&left).await? == if deletes { 0 } else { 2 }, "{left}");
    ensure!(records.iter().all(|record| record.header("type") == Some("paid")));
    outbox.ledger.check_exactly_once(&records)
}

async fn tables_a_b_and_c(source: Source) -> Result<()> {
    let insert_a = format!(
        "(id, aggregate_type, aggregate_id, event_type, payload)
         VALUES ('{UUID}', 'order', '8812', 'paid', '{{}}')"
    );
    let a = Case {
        columns: "id uuid PRIMARY KEY, aggregate_type varchar, aggregate_id varchar,
                  event_type varchar, payload jsonb, created_at timestamp DEFAULT CURRENT_TIMESTAMP,
                  published boolean DEFAULT false",
        insert: &insert_a,
        sent: Some("published"),
        id: UUID,
        topic: "outbox.event.order",
        ..USUAL
    };
    let insert_c = format!("VALUES ('{UUID}', 'order', '8812', 'paid', '{{}}')");
    let c = Case {
        columns: "id uuid PRIMARY KEY, aggregatetype varchar(255), aggregateid varchar(255),
                  type varchar(255), payload jsonb",
        insert: &insert_c,
        sent: None,
        ..a
    };
    check(Outbox::absent(source).await?, &[a, USUAL, c]).await
}

async fn types_of_id(source: Source) -> Result<()> {
    let rest = "aggregate_id int DEFAULT 8812, type text, payload text, sent_at timestamptz";
    let ids = [
        ("id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "DEFAULT", "#"),
        ("id serial PRIMARY KEY", "DEFAULT", "#"),
        ("id varchar(40) PRIMARY KEY", r#"'it''s "{odd}", #\'"#, r#"it's "{odd}", #\"#),
        ("message_id uuid PRIMARY KEY", &format!("'{UUID}'"), UUID),
    ]
    .map(|(column, value, id)| {
        (format!("{column}, {rest}"), format!("VALUES ({value}, DEFAULT, 'paid', '{{}}')"), id)
    });
    let sent = Some("sent_at IS NOT NULL");
    let cases =
        ids.each_ref().map(|(columns, insert, id)| Case { columns, insert, id, sent, ..USUAL });
    check(Outbox::absent(source).await?, &cases).await
}

async fn types_of_payload(source: Source) -> Result<()> {
    let toasted = "0123456789".repeat(50_000);
    let payloads: [(&str, &str, Option<&[u8]>); 7] = [
        ("json", r#"'{ "b":1,  "a":2 }'"#, Some(br#"{ "b":1,  "a":2 }"#)),
        ("jsonb", r#"'{ "b":1,  "a":2 }'"#, Some(br#"{"a": 2, "b": 1}"#)),
        ("text", r"'\x41 is not JSON'", Some(br"\x41 is not JSON")),
        ("text", "repeat('0123456789', 50000)", Some(toasted.as_bytes())),
        ("text", "''", Some(b"")),
        ("bytea", r"'\x00ff0a5c'", Some(b"\x00\xff\n\\")),
        ("jsonb", "NULL", None),
    ];
    let payloads = payloads.map(|(kind, literal, value)| {
        let columns = format!("id text PRIMARY KEY, aggregate_id text, type text, payload {kind}");
        (columns, format!("VALUES ('event#', '8812', 'paid', {literal})"), value)
    });
    let cases = payloads.each_ref().map(|(columns, insert, value)| Case {
        columns,
        insert,
        value: *value,
        ..USUAL
    });
    check(Outbox::absent(source).await?, &cases).await
}

async fn sent_markers(source: Source) -> Result<()> {
    let markers = [
        ("sent boolean", "sent", ""),
        ("is_processed boolean NOT NULL DEFAULT false", "is_processed", ""),
        ("processed_at timestamp", "processed_at IS NOT NULL", ""),
        ("status text DEFAULT 'PENDING'", "status = 'SENT'", ""),
        ("status varchar(9) DEFAULT 'new'", "status = 'done'", "--sent-status done"),
    ];
    let markers =
        markers.map(|(marker, sent, flags)| (format!("{}, {marker}", USUAL.columns), sent, flags));
    let insert = "(id, aggregate_id, type, payload) VALUES ('event#', '8812', 'paid', '{}')";
    let cases = markers.each_ref().map(|(columns, sent, flags)| Case {
        columns,
        insert,
        sent: Some(sent),
        flags,
        ..USUAL
    });
    let without_default = Case {
        columns: &format!("{}, status text", USUAL.columns),
        insert: "VALUES ('event#', '8812', 'paid', '{}', 'READY')",
        sent: Some("status = 'SENT'"),
        flags: "--unsent-status READY",
        ..USUAL
    };
    check(Outbox::absent(source).await?, &[&cases[..], &[without_default]].concat()).await
}

async fn a_status_that_is_an_enum(source: Source) -> Result<()> {
    let outbox = Outbox::absent(source).await?;
    outbox.database.execute("CREATE TYPE state AS ENUM ('NEW', 'SENT', 'FAILED')").await?;
    let columns = &format!("{}, status state NOT NULL DEFAULT 'NEW'", USUAL.columns);
    check(outbox, &[Case { columns, sent: Some("status = 'SENT'"), ..USUAL }]).await
}

async fn the_usual_names_in_any_letter_case(source: Source) -> Result<()> {
    let pascal_case = Case {
        columns: r#""Id" text PRIMARY KEY, "AggregateId" text, "EventType" text, "Payload" text,
                    "DispatchedAt" timestamp"#,
        insert: "VALUES ('event#', '8812', 'paid', '{}', NULL)",
        sent: Some(r#""DispatchedAt" IS NOT NULL"#),
        ..USUAL
    };
    let messages = Case {
        columns: "message_id text PRIMARY KEY, message_key text, message_type text, body text",
        ..USUAL
    };
    let serial = if source == Source::Sqlite { "integer" } else { "serial" };
    let message_id_beside_a_serial = Case {
        columns: &format!(
            "id {serial} PRIMARY KEY, message_id text, aggregate_id text, type text, payload text"
        ),
        insert: "VALUES (#, 'event#', '8812', 'paid', '{}')",
        ..USUAL
    };
    let keyless = Case {
        columns: "id text PRIMARY KEY, type text, payload text",
        insert: "VALUES ('event#', 'paid', '{}')",
        key: None,
        ..USUAL
    };
    let cases = [pascal_case, messages, message_id_beside_a_serial, keyless];
    check(Outbox::absent(source).await?, &cases).await
}

async fn columns_mapped_by_hand(source: Source) -> Result<()> {
    let mapped = Case {
        columns: "nummer text PRIMARY KEY, kunde text, art text, inhalt text, erledigt boolean",
        insert: "VALUES ('event#', '8812', 'paid', '{}', false)",
        sent: Some("erledigt"),
        flags: "--column id=nummer --column key=kunde --column event_type=art \
                --column payload=inhalt --column sent_flag=erledigt",
        ..USUAL
    };
    check(Outbox::absent(source).await?, &[mapped]).await
}

async fn an_ambiguous_table_gets_its_candidates_named(source: Source) -> Result<()> {
    let columns = "id text PRIMARY KEY, payload text, sent_at timestamp, processed_at timestamp";
    let outbox = Outbox::existing(source, columns).await?;
    outbox.once().exits(1).await?.explains(&["sent_at", "processed_at", "--column"])?;
    outbox.once().args("--column sent_at=processed_at").succeeds().await.map(drop)
}
