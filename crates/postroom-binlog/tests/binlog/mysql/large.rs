//! Events that take several packets, and transactions that don't fit in memory.

use anyhow::Result;
use postroom_model::Change;

use super::{Db, FULL, inserted, run};

#[tokio::test]
async fn large_events_and_transactions_come_out_whole() -> Result<()> {
    let mut db = Db::start(&format!("{FULL}\nmax_allowed_packet = 64M")).await?;
    db.run("CREATE TABLE t (id int, b longblob); CREATE TABLE m (id int) ENGINE MyISAM")?;
    if db.is_mariadb() {
        db.run("SET binlog_annotate_row_events = OFF")?;
    }
    // The first has an event that just fills a packet, so that an empty one follows.
    let overhead = 1 + 19 + if db.is_mariadb() { 10 } else { 12 } + 1 + 4 + 4 + 4;
    for size in [0xff_ffff - overhead, 17 << 20] {
        let changes = db.changes(&format!("INSERT INTO t VALUES (1, REPEAT('x', {size}))"))?;
        let selected = db.session.rows("SELECT * FROM t")?.remove(0);
        assert!(changes == [Change::Insert { after: selected }], "{size}");
        db.run("TRUNCATE t")?;
    }

    // Five megabytes, of which the middle is rolled back.
    let insert = |ids: std::ops::Range<u32>| {
        let rows = ids.map(|id| format!("({id}, CONCAT(RANDOM_BYTES(1000), REPEAT('x', 9000)))"));
        format!("INSERT INTO t VALUES {}", Vec::from_iter(rows).join(","))
    };
    let body = format!(
        "{}; SAVEPOINT s; {}; INSERT INTO m VALUES (0); ROLLBACK TO s; {}",
        insert(1..100),
        insert(500..800),
        insert(100..200)
    );
    let expected = Vec::from_iter((0..200).map(|id| id.to_string()));
    for is_compressed in [false, true] {
        db.run(&match db.is_mariadb() {
            true => format!("SET GLOBAL log_bin_compress = {is_compressed}"),
            false => format!("SET binlog_transaction_compression = {is_compressed}"),
        })?;
        let from = db.head()?;
        db.run(&format!("BEGIN; {body}; COMMIT"))?;
        let found = db.events(&from)?.into_iter().map(inserted).collect::<Result<Vec<_>>>()?;
        assert_eq!(found.concat(), expected);

        db.run("TRUNCATE t")?;
        let from = db.head()?.read.file.offset;
        db.compare(
            "t",
            &format!(
                "{}; UPDATE t SET id = id + 1000; DELETE FROM t WHERE id > 1050",
                insert(1..150)
            ),
        )?;
        assert_eq!(db.head()?.read.file.offset - from < 1 << 20, is_compressed);
    }

    // Together these are more than prepared transactions may keep in memory.
    let (from, mut sessions) = (db.head()?, Vec::new());
    for xid in 0..4 {
        let (mut session, rows) = (db.connect()?, insert(xid * 150..(xid + 1) * 150));
        run(
            &mut session,
            &format!("XA START '{xid}'; {rows}; XA END '{xid}'; XA PREPARE '{xid}'"),
        )?;
        sessions.push(session);
    }
    for (xid, session) in sessions.iter_mut().enumerate() {
        run(session, &format!("XA COMMIT '{xid}'"))?;
    }
    let found = db.events(&from)?.into_iter().map(inserted).collect::<Result<Vec<_>>>()?;
    assert_eq!(found.concat(), Vec::from_iter((0..600).map(|id| id.to_string())));
    Ok(())
}
