//! What a row becomes: its topic, key, value and headers.

use anyhow::Result;
use serde_json::{Value, json};
use testkit::{Event, Row, insert_sql};

use crate::fixture::{Outbox, Source};

from_every_source!(
    the_documented_insert_becomes_the_documented_line,
    a_rows_own_headers_follow_the_standard_ones_and_cannot_replace_them,
    topics_come_from_a_template,
    quotes_and_line_breaks_stay_text,
);

fn source_header(outbox: &Outbox) -> String {
    let schema = if matches!(outbox.source, Source::Poll | Source::Tail) { ".public" } else { "" };
    format!("{}{schema}.outbox", outbox.database.name())
}

/// The event of the table's one row, whose id the database chose.
async fn only_event(outbox: &Outbox, topic: &str, key: &str, value: &str) -> Result<Event> {
    let id = outbox.database.value("SELECT id FROM outbox").await?;
    Ok(Event { id, topic: topic.to_owned(), key: Some(key.into()), value: Some(value.into()) })
}

async fn the_documented_insert_becomes_the_documented_line(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let insert = r#"INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                    VALUES ('order', '8812', 'order.paid', '{"total": 240}')"#;
    outbox.database.execute(insert).await?;
    let event = only_event(&outbox, "outbox.event.order", "8812", r#"{"total": 240}"#).await?;
    assert_eq!(event.id.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);

    let exit = outbox.once().succeeds().await?;
    let line: Value = serde_json::from_slice(&exit.stdout)?;
    let mut fields: Vec<_> = line.as_object().into_iter().flat_map(|line| line.keys()).collect();
    fields.sort();
    assert_eq!(fields, ["headers", "key", "partition", "timestamp", "topic", "value"]);
    let headers =
        json!([["id", event.id], ["type", "order.paid"], ["source", source_header(&outbox)]]);
    assert_eq!(line["headers"], headers);

    outbox.ledger.commit([event]);
    outbox.ledger.check_exactly_once(&exit.records()?)
}

async fn a_rows_own_headers_follow_the_standard_ones_and_cannot_replace_them(
    source: Source,
) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let kafka = outbox.kafka().await?;
    let once = outbox.run_to(&kafka.url()).arg("--once");
    once.succeeds().await?;
    let insert = format!(
        r#"INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload,
                               schema_version, headers)
           VALUES ('{}', '1', 'order.paid', '{{}}', 2,
                   '{{"id": "forged", "type": "forged", "source": "forged", "tenant": "acme"}}')"#,
        outbox.database.name()
    );
    outbox.database.execute(&insert).await?;
    let event = only_event(&outbox, &outbox.topic(), "1", "{}").await?;
    once.succeeds().await?;

    let records = kafka.read(&outbox.topic()).await?;
    let expected = [
        ("id", event.id.as_str()),
        ("type", "order.paid"),
        ("source", &source_header(&outbox)),
        ("schema-version", "2"),
        ("tenant", "acme"),
    ];
    assert_eq!(records[0].headers, expected.map(|(name, value)| (name.into(), Some(value.into()))));

    outbox.ledger.commit([event]);
    outbox.ledger.check_exactly_once(&records)
}

async fn topics_come_from_a_template(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let mut records = Vec::new();
    for (template, topic) in [
        ("{event_type}", "order.refunded"),
        ("shop.{aggregate_type}-{event_type}.v1", "shop.order-order.refunded.v1"),
        ("everything", "everything"),
    ] {
        let row = Row { event_type: "order.refunded".to_owned(), ..Row::new("order", "1") };
        outbox.ledger.commit([Event { topic: topic.to_owned(), ..Event::from(&row) }]);
        outbox.database.execute(&insert_sql("outbox", &[row])).await?;
        records.extend(outbox.once().flag("--topic", template).succeeds().await?.records()?);
    }
    outbox.ledger.check_exactly_once(&records)
}

async fn quotes_and_line_breaks_stay_text(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let mut records = Vec::new();
    for _ in 0..2 {
        let mut row = outbox.row("it's \"a\"\n\\key\t{event_type} ключ 🔑");
        row.payload = r#"{"note": "it's \"two\"\nlines \\ 📦"}"#.to_owned();
        outbox.commit(&[row, outbox.row("")]).await?;
        records.extend(outbox.drain().await?);
    }
    outbox.ledger.check_exactly_once(&records)
}
