//! Which rows come out, and what is said of their transactions and statements.

use anyhow::{Context, Result, bail};
use postroom_binlog::{Part, RowsKind};

use super::{Db, FULL, summary, text};

/// `+1` inserts into a transactional table, and `!1` into one that is not. After `!`, or `temporary`
/// on MariaDB, the server can't cut what is rolled back from its log.
const CASES: [(&str, &str); 18] = [
    ("+1; BEGIN; +2; +3; COMMIT", "1 2,3"),
    ("BEGIN; +1; ROLLBACK; +2", "2"),
    ("BEGIN; +1; !2; +3; ROLLBACK; +4", "2 4"),
    ("BEGIN; +1; temporary; ROLLBACK; +2", "2"),
    ("BEGIN; +1; SAVEPOINT s; +2; temporary; ROLLBACK TO s; +3; COMMIT", "1,3"),
    ("BEGIN; SAVEPOINT s; +1; !2; ROLLBACK TO s; +3; COMMIT", "2 3"),
    (
        "BEGIN; !9; +1; SAVEPOINT a; +2; SAVEPOINT b; +3; !8; ROLLBACK TO b; +4; ROLLBACK TO a; +5; COMMIT",
        "9 8 1,5",
    ),
    (
        "BEGIN; +1; SAVEPOINT a; +2; SAVEPOINT A; +3; !9; ROLLBACK TO a; +4; ROLLBACK TO a; +5; COMMIT",
        "9 1,2,5",
    ),
    (
        "BEGIN; +1; SAVEPOINT a; +2; SAVEPOINT b; +3; RELEASE SAVEPOINT b; !9; ROLLBACK TO A; COMMIT",
        "9 1",
    ),
    (
        "BEGIN; +1; SAVEPOINT e; +2; SAVEPOINT É; +3; SAVEPOINT ü; +4; !9; ROLLBACK TO e; COMMIT",
        "9 1,2",
    ),
    (
        "BEGIN; +1; SAVEPOINT `a``\"`; +2; !9; SET sql_mode = ANSI_QUOTES; ROLLBACK TO `a``\"`; COMMIT",
        "9 1",
    ),
    ("XA START 'a'; +1; XA END 'a'; XA PREPARE 'a'; XA COMMIT 'a'; +2", "1 2"),
    (
        "XA START 'a', 'b', 7; +1; XA END 'a', 'b', 7; XA PREPARE 'a', 'b', 7; XA ROLLBACK 'a', 'b', 7; +2",
        "2",
    ),
    ("XA START 'a'; +1; XA END 'a'; XA COMMIT 'a' ONE PHASE", "1"),
    ("XA START 'a'; +1; !2; XA END 'a'; XA ROLLBACK 'a'; +3", "2 3"),
    (
        "XA START x'00ff'; +1; SAVEPOINT s; +2; !9; ROLLBACK TO s; XA END x'00ff'; XA PREPARE x'00ff'; XA COMMIT x'00ff'",
        "9 1",
    ),
    (
        "XA START 'a'; DO 0; XA END 'a'; XA PREPARE 'a'; XA COMMIT 'a'; INSERT INTO unwanted VALUES (1); +2",
        "2",
    ),
    (
        "INSERT INTO hole VALUES (1); +2; CREATE TABLE copy SELECT * FROM t; DROP TABLE copy",
        "1 2 2",
    ),
];

#[tokio::test]
async fn only_what_was_committed_comes_out() -> Result<()> {
    let mut db = Db::start(&format!("{FULL}\nloose_plugin_load_add = ha_blackhole")).await?;
    db.run(
        "CREATE TABLE t (id int); CREATE TABLE m (id int) ENGINE MyISAM;
         CREATE TABLE hole (id int) ENGINE BLACKHOLE; CREATE TABLE unwanted (id int)",
    )?;
    for is_compressed in [false, true] {
        db.run(&match db.is_mariadb() {
            true => format!("SET GLOBAL log_bin_compress = {is_compressed}, GLOBAL log_bin_compress_min_len = 10"),
            false => format!("SET binlog_transaction_compression = {is_compressed}"),
        })?;
        for (case, expected) in CASES {
            let expand = |step: &str| match step.split_at(1) {
                ("+", id) => format!("INSERT INTO t VALUES ({id})"),
                ("!", id) => format!("INSERT INTO m VALUES ({id})"),
                _ => step.replace("temporary", "CREATE TEMPORARY TABLE scratch (n int)"),
            };
            db.run("DELETE FROM t; DROP TEMPORARY TABLE IF EXISTS scratch")?;
            let from = db.head()?;
            db.run(&Vec::from_iter(case.split("; ").map(expand)).join(";"))?;
            assert_eq!(summary(db.events(&from).context(case)?)?, expected, "{case}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn places_are_those_that_the_server_lists() -> Result<()> {
    let mut db = Db::with_gtids("loose_binlog_rows_query_log_events = ON").await?;
    db.run("CREATE TABLE t (id int); CREATE TABLE unwanted (id int); FLUSH BINARY LOGS")?;
    let statements =
        ["INSERT INTO t VALUES (1), (2)", "INSERT INTO unwanted VALUES (1)", "DELETE FROM t"];
    let script = format!("SET timestamp = 1700000000.25; BEGIN; {}; COMMIT", statements.join(";"));
    let transaction = db.transactions(&script)?.remove(0);
    let head = db.head()?.read;
    let listed = db.session.rows(&format!("SHOW BINLOG EVENTS IN '{}'", head.file.name))?;
    let place = |wanted: &[&str], column: usize| {
        let found = listed.iter().find(|row| wanted.contains(&&*text(&row[2])));
        found.map(|row| format!("{}:{}", text(&row[0]), text(&row[column]))).unwrap_or_default()
    };
    let is_mariadb = db.is_mariadb();
    assert_eq!(
        transaction.begin.to_string(),
        place(&[if is_mariadb { "Gtid" } else { "Query" }], 1)
    );
    assert_eq!(transaction.position.read.file.to_string(), place(&["Xid"], 4));
    assert_eq!(transaction.position.read.gtids, head.gtids);
    assert!(head.gtids.context("no GTIDs")?.contains(&transaction.gtid.context("no GTID")?));
    assert_eq!(
        (transaction.server_id, transaction.thread),
        (1, (!is_mariadb).then_some(db.session.id()))
    );
    assert_eq!(transaction.commit_time_us == 1_700_000_000_000_000, is_mariadb);
    assert_eq!(
        transaction.original_commit_time_us,
        (!is_mariadb).then_some(transaction.commit_time_us)
    );
    let decoder = transaction.parts.tables()[0].decoder(&db.definition("t")?)?;
    let mut found = Vec::new();
    for part in transaction.parts {
        let Part::Rows(rows) = part? else { bail!("no rows") };
        assert_eq!(
            decoder.changes(&rows)?.map(|it| Ok(it?.0)).collect::<Result<Vec<_>>>()?,
            [0, 1]
        );
        assert_eq!(rows.time_seconds, 1_700_000_000);
        found.push((rows.kind, rows.at.to_string(), rows.query.context("no query")?));
    }
    let insert =
        (RowsKind::Insert, place(&["Write_rows", "Write_rows_v1"], 1), statements[0].into());
    let delete =
        (RowsKind::Delete, place(&["Delete_rows", "Delete_rows_v1"], 1), statements[2].into());
    assert_eq!(found, [insert, delete]);
    Ok(())
}

#[tokio::test]
async fn statements_come_with_their_session() -> Result<()> {
    let mut db = Db::start("secure_file_priv = ''").await?;
    let ddl = "CREATE TABLE \"é\" (t timestamp DEFAULT '2024-01-01')";
    let set =
        "SET sql_mode = ANSI_QUOTES, timestamp = 1700000000, explicit_defaults_for_timestamp = ON";
    let statement = db.statements(&format!("{set}; {ddl}"))?.remove(0);
    assert_eq!((&*statement.text, statement.database.as_deref()), (ddl, Some("d")));
    assert_eq!((statement.sql_mode, statement.time_us), (4, 1_700_000_000_000_000));
    assert_eq!(statement.explicit_defaults_for_timestamp, Some(true));
    assert_eq!(
        (statement.server_charset.as_deref(), statement.thread),
        (Some("utf8mb4"), db.session.id())
    );

    let (major, minor, patch) = db.session.server().version();
    assert_eq!(statement.server_version, major * 10_000 + minor * 100 + patch);
    assert!(!statement.is_thread_specific);

    // The server takes the two bytes of `é` for two characters, and writes some statements itself.
    for (charset, name) in [("latin1", "Ã©"), ("cp1251", "Г©")] {
        let script = format!(
            "SET NAMES {charset}; CREATE TABLE `aé` (n int); CREATE TABLE `bé` SELECT 1 n; DROP TABLE `aé`, `bé`"
        );
        let texts = Vec::from_iter(db.statements(&script)?.into_iter().map(|it| it.text));
        assert!(texts.len() == 3 && texts.iter().all(|text| text.contains(name)), "{texts:?}");
    }
    db.run("SET NAMES utf8mb4; CREATE TABLE t (id int); CREATE TABLE m (id int AUTO_INCREMENT KEY) ENGINE MyISAM")?;

    if db.is_mariadb() {
        db.run("INSERT INTO t VALUES (1), (1); SET binlog_alter_two_phase = ON")?;
        let from = db.head()?;
        assert!(db.run("ALTER TABLE t ADD UNIQUE (id)").is_err());
        assert!(
            db.events(&from)?.iter().all(|it| matches!(it, postroom_binlog::Event::Progress(_)))
        );
        assert_eq!(db.statements("ALTER TABLE t ADD KEY (id)")?.len(), 1);
    }

    let file = db.server.data_folder().join("rows.txt").display().to_string();
    let parts = db.parts(&format!(
        "SET binlog_format = STATEMENT, @n = 5; SELECT 6 INTO OUTFILE '{file}';
         /* why */ INSERT INTO t VALUES (@n + RAND()); LOAD DATA INFILE '{file}' INTO TABLE t; TRUNCATE t;
         BEGIN; DELETE FROM t; INSERT INTO t VALUES (1); INSERT INTO m SELECT NULL FROM t; ROLLBACK"
    ))?;
    let describe = |part: &Part| match part {
        Part::StatementWrite(it) => format!("write {:.6} {}", it.text, it.is_rolled_back),
        Part::Statement(it) => it.text.clone(),
        Part::Rows(_) => "rows".into(),
    };
    let expected = [
        "write /* why false",
        "write LOAD D false",
        "TRUNCATE t",
        "write DELETE true",
        "write INSERT true",
        "write INSERT true",
    ];
    assert_eq!(Vec::from_iter(parts.iter().map(describe)), expected);
    let temporary = db.statements("CREATE TEMPORARY TABLE t (n int); ALTER TABLE t ADD m int")?;
    assert_eq!(Vec::from_iter(temporary.iter().map(|it| it.is_thread_specific)), [true, true]);
    Ok(())
}
