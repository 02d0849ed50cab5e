//! What the binlog gives that polling can't, and changing between the two.

use anyhow::Result;
use testkit::{MySql, PASSWORD, USER, Workload, insert_sql, unique_name};

use super::{commit_by, keeping, marking, once_with, own_state, write_unnoted};
use crate::fixture::{BARE_COLUMNS, Outbox, Source, postroom};

#[tokio::test]
async fn a_first_start_under_writers_that_insert_first_is_exact_and_in_commit_order() -> Result<()>
{
    for on_sent in ["mark", "delete", "keep"] {
        let mut outbox = Outbox::new(Source::Binlog).await?;
        let mut writers = outbox.start_writers().await?;
        writers.wait_for_more(100).await?;
        let relay = outbox.run().flag("--on-sent", on_sent).start().await?;
        writers.wait_for_more(100).await?;
        outbox.ledger = writers.finish().await?;
        relay.wait_for_records(outbox.ledger.len()).await?;
        outbox.ledger.check_exactly_once(&relay.terminate().await?.records()?)?;
        assert!(outbox.drain().await?.is_empty());
    }
    let outbox = marking(MySql::shared().await?).await?;
    let workload = Workload { inserts_first: true, ..Workload::default() };
    let mut writers = workload.start(&outbox.database).await?;
    writers.wait_for_more(300).await?;
    writers.finish().await?.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn only_what_was_committed_is_sent_though_no_row_is_left() -> Result<()> {
    let mut outbox = marking(MySql::shared().await?).await?;
    let xid = unique_name("x");
    outbox.write_and_delete().await?;
    let temporary = "BEGIN; CREATE TEMPORARY TABLE scratch (n int); INSERT_EVENT";
    write_unnoted(&outbox, &format!("{temporary}; ROLLBACK")).await?;
    write_unnoted(
        &outbox,
        "BEGIN; SAVEPOINT s; CREATE TEMPORARY TABLE t (n int); INSERT_EVENT; ROLLBACK TO s; COMMIT",
    )
    .await?;
    let prepare = format!("XA START '{xid}'; INSERT_EVENT; XA END '{xid}'; XA PREPARE '{xid}'");
    write_unnoted(&outbox, &format!("{prepare}; XA ROLLBACK '{xid}'")).await?;
    commit_by(&mut outbox, &format!("{prepare}; XA COMMIT '{xid}'; DELETE FROM outbox")).await?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn an_xa_transaction_comes_at_its_commit_though_it_was_prepared_before_the_first_start()
-> Result<()> {
    let server = MySql::private().await?;
    let mut outbox = Outbox::in_database(server.create_database().await?, Source::Binlog);
    outbox.database.create_table("outbox", BARE_COLUMNS).await?;
    let prepare = async |outbox: &Outbox, xid: &str| {
        let (mut session, row) = (outbox.database.session().await?, [outbox.row(xid)]);
        let insert = insert_sql("outbox", &row);
        session
            .execute(&format!("XA START '{xid}'; {insert}; XA END '{xid}'; XA PREPARE '{xid}'"))
            .await?;
        anyhow::Ok((session, row))
    };
    let (mut early, early_row) = prepare(&outbox, "early").await?;
    server.execute("FLUSH BINARY LOGS; FLUSH BINARY LOGS").await?;
    outbox.write(2).await?;
    let mut records = outbox.drain().await?;
    let (mut late, late_row) = prepare(&outbox, "late").await?;
    outbox.write(2).await?;
    records.extend(outbox.drain().await?);
    assert_eq!(records.len(), 4);

    early.execute("XA COMMIT 'early'").await?;
    outbox.ledger.commit(&early_row);
    outbox.write(2).await?;
    records.extend(outbox.drain().await?);
    late.execute("XA COMMIT 'late'").await?;
    outbox.ledger.commit(&late_row);
    records.extend(outbox.drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn a_first_start_waits_for_a_commit_that_is_logged_and_not_yet_visible() -> Result<()> {
    let server = MySql::private().await?;
    let mut outbox = Outbox::in_database(server.create_database().await?, Source::Binlog);
    outbox.database.create_table("outbox", BARE_COLUMNS).await?;
    let (prepare, setting) = match server.is_mariadb() {
        true => ("SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC", "rpl_semi_sync_master"),
        false => (
            "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'",
            "rpl_semi_sync_source",
        ),
    };
    server.execute(prepare).await?;
    server
        .execute(&format!("SET GLOBAL {setting}_timeout = 600000, GLOBAL {setting}_enabled = ON"))
        .await?;
    let (state, rows) = (own_state().await?, outbox.rows(1));
    let counter = async |name: &str| -> Result<u64> {
        let rows = outbox.database.rows(&format!("SHOW GLOBAL STATUS LIKE '{name}'")).await?;
        Ok(rows[0][1].parse()?)
    };
    // No replica answers, so it waits until the setting is taken back.
    let insert = insert_sql("outbox", &rows);
    let start = async {
        let is_waiting = async || Ok(counter(&format!("{setting}_wait_sessions")).await? > 0);
        testkit::wait_until("the commit waits", is_waiting).await?;
        let relay = outbox.once().flag("--state", state.url()).spawn()?;
        let (before, mut own) = (counter("Com_show_status").await?, 0);
        let keeps_asking = async || {
            own += 1;
            Ok(counter("Com_show_status").await? > before + own + 3)
        };
        relay.wait_until("the relay waits too", keeps_asking).await?;
        server.execute(&format!("SET GLOBAL {setting}_enabled = OFF")).await?;
        relay.exits(0).await?.records()
    };
    let ((), records) = tokio::try_join!(outbox.database.execute(&insert), start)?;
    outbox.ledger.commit(&rows);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn a_blackhole_table_is_tailed_and_never_polled() -> Result<()> {
    let server = MySql::shared().await?;
    if server.is_mariadb() {
        server.execute("INSTALL PLUGIN IF NOT EXISTS blackhole SONAME 'ha_blackhole'").await?;
    }
    let mut outbox = Outbox::existing(Source::Binlog, BARE_COLUMNS).await?;
    outbox.database.execute("ALTER TABLE outbox ENGINE = BLACKHOLE").await?;
    let polling = outbox.command("run --once --to stdout --mode poll --on-sent delete");
    polling.exits(1).await?.explains(&["keeps no rows", "--mode tail"])?;
    outbox.drain().await?;
    outbox.write(5).await?;
    write_unnoted(&outbox, "BEGIN; INSERT_EVENT; ROLLBACK").await?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn records_are_those_of_polling_byte_for_byte() -> Result<()> {
    let columns = "id binary(16) PRIMARY KEY, aggregate_type varchar(20) CHARACTER SET latin1, \
        aggregate_id decimal(10,2), event_type enum('Placed', 'Paid'), payload json, headers json, \
        at timestamp(3) NULL, n int(5) unsigned zerofill, word char(9), raw varbinary(9), \
        loud varchar(9) AS (upper(word)), sent bit(1) NOT NULL DEFAULT 0";
    let outbox = Outbox::existing(Source::Binlog, columns).await?;
    let flags = "--header at=at --header n=n --header word=word --header raw=raw --header loud=loud \
                 --topic t.{aggregate_type}";
    let condition = "n > 6 AND at > '2020-01-01' AND aggregate_type = 'CAFÉ' AND aggregate_id < 9";
    let tailing = outbox.once().args(flags).flag("--where", condition);
    tailing.succeeds().await?;
    let insert = r#"SET time_zone = '+02:00';
        INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload, headers, at, n, word, raw) VALUES
        (x'0190a5c20000700080000000000000', 'café', 8.5, 'Paid',
         '{"z": 12345678.9, "aa": [1, -2.50, "é\\n😀"], "b": {"c": null}}', '{"trace": "x"}',
         '2024-03-01 10:00:00.120', 7, 'padded  ', x'00ff'),
        (x'02', 'café', 10, 'Paid', '{}', NULL, '2024-03-01', 7, NULL, NULL)"#;
    outbox.database.execute(insert).await?;
    let polled = outbox.peek().args(flags).succeeds().await?.records()?;
    let tailed = tailing.succeeds().await?.records()?;
    let parts =
        |it: &testkit::Record| format!("{:?}", (&it.topic, &it.key, &it.value, &it.headers));
    assert_eq!(Vec::from_iter(tailed.iter().map(parts)), [parts(&polled[0])]);
    assert_eq!(outbox.database.count("outbox WHERE sent = 1").await?, 1);
    Ok(())
}

#[tokio::test]
async fn changing_mode_loses_nothing_and_leaves_no_position() -> Result<()> {
    let mut outbox = Outbox::new(Source::MySql).await?;
    let mut records = Vec::new();
    for source in [Source::MySql, Source::Binlog, Source::MySql, Source::Binlog] {
        if outbox.source == Source::Binlog {
            outbox.write_and_delete().await?;
        }
        outbox.source = source;
        outbox.write(10).await?;
        records.extend(outbox.drain().await?);
        let has_position = outbox.database.count("postroom_documents").await? > 0;
        assert_eq!(has_position, source == Source::Binlog);
    }
    // A route that takes another's place gets its position.
    outbox.write_and_delete().await?;
    records.extend(once_with(&outbox, "--name heir --take-over").await?);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn a_new_route_tails_if_its_user_may_and_an_old_one_keeps_its_mode() -> Result<()> {
    for (mode, expected) in [("tail", "tailing the binlog"), ("poll", "polling")] {
        let mut outbox = Outbox::absent(Source::Binlog).await?;
        let user = unique_name("relay");
        outbox.database.execute(&format!("CREATE USER {user} IDENTIFIED BY '{PASSWORD}'")).await?;
        outbox.init().flag("--mode", mode).flag("--relay-role", &user).succeeds().await?;
        outbox.write(3).await?;
        let run =
            postroom("run --once --to stdout").flag("--from", outbox.url.replace(USER, &user));
        let run = if mode == "poll" {
            let told = run.clone().args("--mode tail").exits(1).await?;
            told.explains(&["GRANT REPLICATION SLAVE, REPLICATION CLIENT"])?;
            run.exits(1).await?.explains(&["commit order", "--mode tail"])?;
            run.args("--accept-risk order")
        } else {
            run
        };
        let first = run.succeeds().await?;
        outbox.ledger.check_exactly_once(&first.records()?)?;
        outbox.init().flag("--relay-role", &user).succeeds().await?;
        for log in [first.stderr, run.succeeds().await?.stderr] {
            assert!(log.contains(expected), "{log}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn rows_that_are_kept_are_replayed_only_once_the_route_has_sent_them() -> Result<()> {
    let mut outbox = keeping(MySql::shared().await?).await?;
    outbox.write(3).await?;
    let replay = outbox.command("replay --all --to stdout");
    replay.exits(1).await?.explains(&["is behind"])?;
    let refused = outbox.command("teardown --yes").exits(1).await?;
    assert!(refused.text().contains("unread events in the binlog (3)"), "{}", refused.text());
    outbox.drain().await?;
    assert_eq!(replay.succeeds().await?.records()?.len(), 3);
    outbox.command("teardown --yes").succeeds().await.map(drop)
}
