//! `postroom init` on an empty database, and the SQL that it prints.

use anyhow::Result;
use testkit::{Database, Postgres, Workload};

use crate::fixture::{Outbox, Source, postroom};

from_every_source!(
    init_can_be_repeated,
    the_sql_printed_without_a_server_makes_a_working_outbox,
    tables_of_a_newer_format_are_refused,
    odd_table_names_stay_text,
);

in_both_modes!(
    printed_sql_changes_nothing_until_psql_applies_it,
    the_printed_grants_are_all_that_the_roles_need,
);

/// The tables, indexes and so on of a database.
async fn objects(database: &Database) -> Result<Vec<String>> {
    let query = match database.file() {
        Some(_) => "SELECT name FROM sqlite_schema ORDER BY 1",
        None if database.is_mysql() => {
            "SELECT DISTINCT concat(table_name, '.', index_name) FROM information_schema.statistics
             WHERE table_schema = DATABASE() ORDER BY 1"
        }
        None => {
            "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace
             UNION ALL SELECT pubname FROM pg_publication ORDER BY 1"
        }
    };
    database.column(query).await
}

async fn init_can_be_repeated(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let made = objects(&outbox.database).await?;
    outbox.write(5).await?;
    let mut records = outbox.drain().await?;
    outbox.write(5).await?;

    outbox.init().succeeds().await?;
    assert_eq!(objects(&outbox.database).await?, made);
    records.extend(outbox.drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

async fn the_sql_printed_without_a_server_makes_a_working_outbox(source: Source) -> Result<()> {
    let mut outbox = Outbox::absent(source).await?;
    if let Some((kind @ ("mysql" | "sqlite"), _)) = outbox.url.split_once(':') {
        let script = postroom("init --print").arg(kind).succeeds().await?.text();
        outbox.database.execute(&script).await?;
    } else {
        let script = postroom("init postgres --print").succeeds().await?.text();
        Postgres::shared().await?.psql(&outbox.database, &script).await?;
    }
    let made_by_init = Outbox::new(source).await?.database;
    assert_eq!(objects(&outbox.database).await?, objects(&made_by_init).await?);

    outbox.write(5).await?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

async fn printed_sql_changes_nothing_until_psql_applies_it(source: Source) -> Result<()> {
    let mut outbox = Outbox::absent(source).await?;
    let script = outbox.init().arg("--print").succeeds().await?.text();
    assert!(objects(&outbox.database).await?.is_empty());

    // A migration tool would wrap it so, and no step is marked as needing otherwise.
    assert!(!script.contains("outside a transaction"));
    Postgres::shared().await?.psql(&outbox.database, &format!("BEGIN;\n{script}\nCOMMIT;")).await?;
    outbox.write(5).await?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

async fn the_printed_grants_are_all_that_the_roles_need(source: Source) -> Result<()> {
    let cluster = Postgres::shared().await?;
    let (app, relay) = (cluster.create_role("app").await?, cluster.create_role("relay").await?);
    let mut outbox = Outbox::absent(source).await?;
    outbox.database.execute("REVOKE ALL ON SCHEMA public FROM PUBLIC").await?;
    let print = format!("--print --mode {} --app-role {app} --relay-role {relay}", source.mode());
    cluster.psql(&outbox.database, &outbox.init().args(&print).succeeds().await?.text()).await?;

    let powers = format!(
        "SELECT rolsuper, rolreplication, has_schema_privilege(oid, 'public', 'CREATE'),
                has_table_privilege(oid, 'outbox', 'INSERT'),
                has_table_privilege('{app}', 'outbox', 'UPDATE, DELETE')
         FROM pg_roles WHERE rolname = '{relay}'"
    );
    let may_replicate = if source == Source::Tail { "t" } else { "f" };
    assert_eq!(outbox.database.rows(&powers).await?, [["f", may_replicate, "f", "f", "f"]]);

    outbox.url = cluster.url_as(&relay, &outbox.database);
    let workload = Workload { role: Some(app), ..Workload::default() };
    let mut writers = workload.start(&outbox.database).await?;
    writers.wait_for_more(50).await?;
    outbox.peek().succeeds().await?;
    let running = outbox.run().start().await?;
    writers.wait_for_more(100).await?;
    let ledger = writers.finish().await?;
    let mut records = outbox.finish(running).await?;

    // Dropping the slot needs no further right either.
    outbox.source = Source::Poll;
    records.extend(outbox.drain().await?);
    assert!(outbox.slots().await?.is_empty());
    ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn the_publication_is_insert_only_and_left_out_for_polling() -> Result<()> {
    let outbox = Outbox::absent(Source::Poll).await?;
    let publications = "SELECT pubname, pubinsert, pubupdate, pubdelete FROM pg_publication";
    outbox.init().args("--mode poll").succeeds().await?;
    assert!(outbox.database.rows(publications).await?.is_empty());
    outbox.init().succeeds().await?;
    assert_eq!(outbox.database.rows(publications).await?, [["postroom_outbox", "t", "f", "f"]]);

    let triggers = outbox.database.count("pg_trigger WHERE tgname = 'postroom_outbox'").await?;
    assert_eq!(triggers, 0, "NOTIFY slows writers, so it is only added on request");
    Ok(())
}

async fn tables_of_a_newer_format_are_refused(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.write(1).await?;
    outbox.database.execute("UPDATE postroom_formats SET version = 999").await?;
    outbox.once().exits(1).await?.explains(&["999"])?;
    assert_eq!(outbox.unsent().await?, 1);
    Ok(())
}

async fn odd_table_names_stay_text(source: Source) -> Result<()> {
    // MySQL adds to a table's name to make those of its checks.
    let long = "long".repeat(if source == Source::MySql { 14 } else { 15 });
    let mut names = vec![
        ("Order", r#""Order""#),
        (r#"out'box"; DROP TABLE x; --"#, r#""out'box""; DROP TABLE x; --""#),
        (r#""v1.посылки\$$""#, r#""v1.посылки\$$""#),
        (&long, &long),
    ];
    let mut outbox = Outbox::absent(source).await?;
    if matches!(source, Source::Poll | Source::Tail) {
        outbox.database.execute(r#"CREATE SCHEMA "My Shop""#).await?;
        names.push(("My Shop.out box", r#""My Shop"."out box""#));
    }

    let mut records = Vec::new();
    for (name, quoted) in names {
        outbox.table = quoted.to_owned();
        outbox.init().flag("--table", name).succeeds().await?;
        for _ in 0..2 {
            outbox.write(3).await?;
            records.extend(outbox.once().flag("--table", name).succeeds().await?.records()?);
        }
        assert_eq!(outbox.unsent().await?, 0);
    }
    outbox.ledger.check_exactly_once(&records)
}
