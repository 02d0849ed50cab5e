//! Columns that are in doubt, and the flags that say what they mean.

use anyhow::Result;

use crate::fixture::{Outbox, SMALL_LIMIT, Source, values};

from_every_source!(
    a_condition_leaves_other_rows_alone_and_is_remembered,
    a_key_and_a_type_come_from_headers_and_headers_from_columns,
);
also_from_a_binlog!(a_condition_leaves_other_rows_alone_and_is_remembered);
on_every_database!(a_column_that_may_say_whether_or_when_is_refused_until_it_is_explained);
in_both_modes!(a_large_object_is_sent_as_its_content);

async fn a_column_that_may_say_whether_or_when_is_refused_until_it_is_explained(
    source: Source,
) -> Result<()> {
    // Each has a row that is new and one that is not, and the flags that tell them apart.
    for (columns, new, other, flags) in [
        (
            "status text, processed_at timestamptz",
            "'NEW', NULL",
            "'CANCELLED', NULL",
            "--unsent-status NEW",
        ),
        (
            "status text DEFAULT 'paid', published boolean",
            "'paid', false",
            "'paid', true",
            "--column status=",
        ),
        ("status text DEFAULT 'PENDING'", "'PENDING'", "'ON_HOLD'", "--unsent-status PENDING"),
        (
            "processed char(1) DEFAULT 'N'",
            "'N'",
            "'Y'",
            "--column status=processed --unsent-status N --sent-status Y",
        ),
        (
            "sent_at bigint NOT NULL DEFAULT 0, sent boolean",
            "0, false",
            "1, false",
            "--where sent_at=0",
        ),
        (
            "available_at double precision, sent boolean",
            "0, false",
            "4e9, false",
            "--where available_at<1",
        ),
        (
            "status text DEFAULT 'PENDING', sent_at timestamptz",
            "'PENDING', NULL",
            "'PENDING', '2020-01-01'",
            "--column status=",
        ),
        ("relayed_on timestamptz", "NULL", "'2020-01-01'", "--column sent_at=relayed_on"),
        (
            "delivery_state text",
            "'todo'",
            "'done'",
            "--column status=delivery_state --unsent-status todo --sent-status done",
        ),
        (
            "run_at timestamptz, sent boolean",
            "NULL, false",
            "'2036-01-01', false",
            "--column not_before=run_at",
        ),
        (
            "cancelled boolean, sent boolean",
            "false, false",
            "true, false",
            "--where cancelled=false",
        ),
    ] {
        let outbox =
            Outbox::existing(source, &format!("id int PRIMARY KEY, payload text, {columns}"))
                .await?;
        outbox
            .database
            .execute(&format!("INSERT INTO outbox VALUES (1, 'new', {new}), (2, 'other', {other})"))
            .await?;
        // On SQLite any number can be a time, so the column is understood unexplained.
        if source == Source::Sqlite && columns.starts_with("available_at") {
            assert_eq!(values(&outbox.drain().await?), ["new"], "{columns}");
            continue;
        }
        for refused in [outbox.once(), outbox.once().args("--on-sent delete"), outbox.init()] {
            let exit = refused.exits(1).await?;
            exit.explains(&["--accept-risk columns"])?;
            assert!(
                exit.stdout.is_empty() && !exit.stderr.contains("--on-sent delete"),
                "{columns}"
            );
        }
        assert_eq!(
            values(&outbox.once().args(flags).succeeds().await?.records()?),
            ["new"],
            "{columns}"
        );
        assert!(outbox.drain().await?.is_empty(), "{columns}");
        if flags == "--column status=" {
            assert_eq!(outbox.database.count("outbox WHERE status = 'SENT'").await?, 0);
        }
    }
    Ok(())
}

async fn a_condition_leaves_other_rows_alone_and_is_remembered(source: Source) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    let write = async || {
        let columns = "aggregate_type, aggregate_id, event_type, payload";
        let sql = format!(
            "INSERT INTO outbox ({columns}) VALUES ('a', 'k', 'it''s', '1'), ('a', 'k', 'inner', '2')"
        );
        outbox.database.execute(&sql).await
    };
    write().await?;
    outbox.once().flag("--where", "colour = 1").exits(1).await?.explains(&["--where", "colour"])?;
    outbox
        .once()
        .flag("--where", "1=1) OR (1=1")
        .exits(2)
        .await?
        .explains(&["one whole condition"])?;
    let first = outbox.once().flag("--where", "outbox.event_type = 'it''s' OR aggregate_id = ';'");
    assert_eq!(values(&first.succeeds().await?.records()?), ["1"]);
    write().await?;
    assert_eq!(values(&outbox.drain().await?), ["1"]);
    assert_eq!(outbox.unsent().await?, 2);
    assert_eq!(values(&outbox.once().args("--where 1=1").succeeds().await?.records()?), ["2", "2"]);
    Ok(())
}

async fn a_key_and_a_type_come_from_headers_and_headers_from_columns(source: Source) -> Result<()> {
    let columns =
        "id int PRIMARY KEY, payload text, metadata text, tenant text, sent_at timestamptz";
    let outbox = Outbox::existing(source, columns).await?;
    let flags = "--column key=headers.order --column event_type=metadata.kind --topic t.{event_type} --header x-tenant=tenant";
    outbox.once().args(flags).succeeds().await?;
    let insert = r#"INSERT INTO outbox (id, payload, metadata, tenant) VALUES
        (1, 'a', '{"order": 88, "kind": "paid"}', 'eu'), (2, 'b', '{"order": "89", "kind": "paid"}', NULL)"#;
    outbox.database.execute(insert).await?;
    let records = outbox
        .once()
        .args("--topic t.{event_type} --header x-tenant=tenant")
        .succeeds()
        .await?
        .records()?;
    let parts = records
        .iter()
        .map(|r| (&*r.topic, r.key.as_deref(), r.header("type"), r.header("x-tenant")));
    assert_eq!(
        Vec::from_iter(parts),
        [
            ("t.paid", Some(&b"88"[..]), Some("paid"), Some("eu")),
            ("t.paid", Some(&b"89"[..]), Some("paid"), None)
        ]
    );
    assert_eq!(
        values(&outbox.command("replay --to stdout --key 89").succeeds().await?.records()?),
        ["b"]
    );
    Ok(())
}

async fn a_large_object_is_sent_as_its_content(source: Source) -> Result<()> {
    let outbox =
        Outbox::existing(source, "id bigserial PRIMARY KEY, payload oid, sent_at timestamptz")
            .await?;
    let insert = "INSERT INTO outbox (payload) VALUES (lo_from_bytea(0, 'é {}')),
        (lo_from_bytea(0, repeat('x', 200000)::bytea)), (4000000000)";
    for round in 1..=2 {
        outbox.database.execute(insert).await?;
        assert_eq!(
            values(&outbox.once().args(SMALL_LIMIT).spawn()?.end().await?.records()?),
            ["é {}"]
        );
        for reason in ["too large", "that is gone"] {
            assert_eq!(
                outbox
                    .database
                    .count(&format!("postroom_parked WHERE reason LIKE '%{reason}%'"))
                    .await?,
                round
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_binary_uuid_is_a_key_as_text_on_mysql() -> Result<()> {
    const KEY: &str = "0198c5a2-7b3e-7d10-8f4a-2b9c6e1d0a55";
    let columns =
        "id bigserial PRIMARY KEY, aggregate_id binary(16), payload text, sent_at timestamptz";
    let outbox = Outbox::existing(Source::MySql, columns).await?;
    let insert = format!(
        "INSERT INTO outbox (aggregate_id, payload) VALUES (x'{}', 'a')",
        KEY.replace('-', "")
    );
    outbox.database.execute(&insert).await?;
    assert_eq!(outbox.drain().await?[0].key.as_deref(), Some(KEY.as_bytes()));
    assert_eq!(
        outbox.command("replay --to stdout").flag("--key", KEY).succeeds().await?.records()?.len(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn a_flag_of_letters_is_refused_with_the_flags_that_read_it() -> Result<()> {
    let columns = "id int PRIMARY KEY, payload text, processed char(1) DEFAULT 'N'";
    for source in [Source::Poll, Source::MySql] {
        let outbox = Outbox::existing(source, columns).await?;
        let exit = outbox.once().args("--column sent_flag=processed").exits(1).await?;
        exit.explains(&["--column status=processed"])?;
    }
    Ok(())
}

#[tokio::test]
async fn tailing_applies_a_condition_in_the_columns_collation() -> Result<()> {
    let outbox = Outbox::absent(Source::Tail).await?;
    let table = "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE outbox (id int PRIMARY KEY, payload text, kind text COLLATE loose, sent_at timestamptz)";
    outbox.database.execute(table).await?;
    outbox.once().args("--where kind<>'private'").succeeds().await?;
    outbox
        .database
        .execute("INSERT INTO outbox VALUES (1, 'a', 'Private'), (2, 'b', 'open')")
        .await?;
    assert_eq!(values(&outbox.drain().await?), ["b"]);
    Ok(())
}
