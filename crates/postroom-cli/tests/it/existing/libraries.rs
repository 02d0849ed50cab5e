//! The tables of other outbox libraries, each relayed as the manual's recipe says.

use anyhow::{Context, Result};

use crate::fixture::{Outbox, Source, values};

in_both_modes!(each_recipe_sends_the_new_rows_and_no_others);

const TABLES: &str = include_str!("../../libraries.sql");
const MANUAL: &str = include_str!("../../../../../docs/existing-tables.md");

/// A library's name in the manual, its schema here, how many rows are new, their key and a header.
type Case = (&'static str, &'static str, usize, Option<&'static str>, (&'static str, &'static str));

const CASES: [Case; 10] = [
    ("Spring Modulith", "modulith", 1, None, ("type", "shop.OrderPaid")),
    (
        "Quarkus",
        "quarkus",
        1,
        Some("8812"),
        ("traceparent", "00-11111111111111111111111111111111-2222222222222222-01"),
    ),
    ("Eventuate Tram", "eventuate", 1, Some("8812"), ("type", "OrderPaid")),
    ("MassTransit", "masstransit", 1, None, ("type", "urn:message:Shop:OrderPaid")),
    ("CAP", "cap", 1, None, ("cap-msg-id", "102")),
    ("Watermill", "watermill", 1, None, ("type", "OrderPaid")),
    ("Namastack", "namastack", 1, Some("8812"), ("type", "shop.OrderPaid")),
    ("Gruelbox", "gruelbox", 1, Some("*"), ("source", ".gruelbox.txno_outbox")),
    ("django-outbox-pattern", "django", 1, None, ("destination", "/topic/orders.v1")),
    ("pg-transactional-outbox", "pgto", 1, Some("8812"), ("type", "paid")),
];

/// The words of a recipe's flags, as a shell would split them.
fn flags_of(library: &str, schema: &str) -> Result<Vec<String>> {
    let row = MANUAL.lines().find(|line| line.starts_with(&format!("| {library}")));
    let flags = row
        .and_then(|row| row.split('`').nth(1))
        .with_context(|| format!("no recipe for {library}"))?;
    let mut words = Vec::new();
    for (index, part) in flags.split('"').enumerate() {
        match index % 2 {
            0 => words.extend(part.split_whitespace().map(str::to_owned)),
            _ => words.push(part.to_owned()),
        }
    }
    words[1] = format!("{schema}.{}", words[1]);
    Ok(words)
}

async fn each_recipe_sends_the_new_rows_and_no_others(source: Source) -> Result<()> {
    let mut outbox = Outbox::absent(source).await?;
    outbox.accepts_disorder = false;
    outbox.database.execute(TABLES).await?;
    for (library, schema, count, key, (header, value)) in CASES {
        let flags = flags_of(library, schema)?;
        let with_flags = |command| flags.iter().fold(command, testkit::Postroom::arg);
        with_flags(outbox.init()).succeeds().await.context(library)?;
        let once = with_flags(outbox.once());
        let mut records = once.succeeds().await.context(library)?.records()?;

        // The same rows once more, which a tailing route now gets from the WAL.
        let inserts =
            TABLES.lines().filter(|line| line.starts_with(&format!("INSERT INTO {schema}.")));
        let fresh = inserts.collect::<String>().replace("-a'", "-b'").replace("(10", "(20");
        outbox.database.execute(&fresh).await.context(library)?;
        records.extend(once.succeeds().await.context(library)?.records()?);

        assert_eq!(records.len(), 2 * count, "{library}: {:?}", values(&records));
        for (record, payload) in records.iter().zip(values(&records)) {
            assert!(
                payload.contains("\"new\"") && !payload.contains("Headers"),
                "{library}: {payload}"
            );
            assert_eq!(record.key.as_deref(), key.map(str::as_bytes), "{library}");
            assert!(
                record.header(header).is_some_and(|own| own.ends_with(value)),
                "{library}: {:?}",
                record.headers
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn with_no_flags_no_table_shows_a_row_that_is_not_new() -> Result<()> {
    let outbox = Outbox::absent(Source::Poll).await?;
    outbox.database.execute(TABLES).await?;
    for (library, schema, ..) in CASES {
        let peek = outbox.peek().flag("--table", &flags_of(library, schema)?[1]);
        let shown = values(&peek.succeeds().await.context(library)?.records()?);
        assert!(
            !shown.is_empty() && shown.iter().all(|payload| payload.contains("\"new\"")),
            "{library}: {shown:?}"
        );
    }
    Ok(())
}
