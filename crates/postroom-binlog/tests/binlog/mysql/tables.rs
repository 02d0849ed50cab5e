//! Table maps, against definitions that are right and that are stale.

use anyhow::{Context, Result};
use postroom_binlog::{Error, KeyPart, Storage};
use postroom_model::mysql::ColumnDefault;

use super::{Db, FULL};

#[tokio::test]
async fn a_stale_definition_is_noticed_as_far_as_the_map_can_tell() -> Result<()> {
    let mut db = Db::start("").await?;
    let create = "DROP TABLE IF EXISTS t;
        CREATE TABLE t (id int KEY, n int, s varchar(8) CHARSET latin1, e enum('a', 'b'), d decimal(5,2), w time(1))";
    let levels = ["NO_LOG", "MINIMAL", "FULL"];
    for (level, metadata) in levels.iter().enumerate().skip(usize::from(!db.is_mariadb())) {
        db.run(&format!("SET GLOBAL binlog_row_metadata = {metadata}"))?;
        for (needed_level, change, reason) in [
            (0, "ADD more bigint", "they have 7 columns, not 6"),
            (0, "MODIFY n bigint", "column `n` is no such int"),
            (0, "MODIFY n int NOT NULL", "column `n` is NOT NULL"),
            (0, "MODIFY s varchar(9) CHARSET latin1", "column `s` is no such varchar"),
            (0, "MODIFY d decimal(5,1)", "column `d` is no such decimal"),
            (0, "MODIFY w time(2)", "column `w` is no such time"),
            (1, "MODIFY n int unsigned", "column `n` is unsigned"),
            (1, "MODIFY s varchar(2) CHARSET utf8mb4", "column `s` has the character set utf8mb4"),
            (2, "RENAME COLUMN n TO m", "column `n` is called `m`"),
            (2, "MODIFY e enum('b', 'a')", "column `e` has the labels"),
        ] {
            db.run(create)?;
            let stale = db.definition("t")?;
            let map = db
                .rows(&format!("ALTER TABLE t {change}; INSERT INTO t (id) VALUES (1), (2)"))?
                .remove(0)
                .table;
            map.check(&db.definition("t")?)?;
            match map.decoder(&stale) {
                Err(Error::Mismatch(found)) => assert!(found.reason.starts_with(reason), "{found}"),
                other => {
                    assert!(other.is_ok() && level < needed_level, "{change} under {metadata}")
                }
            }
            let rebuilt = map.definition(Some(&stale))?;
            assert_eq!(rebuilt.is_some(), level == 2);
            rebuilt.iter().try_for_each(|rebuilt| map.check(rebuilt))?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn full_metadata_gives_the_table_as_it_was() -> Result<()> {
    let mut db = Db::start(FULL).await?;
    let rows = db.rows(
        "CREATE TABLE t (flag tinyint(1), s varchar(9) NOT NULL, gone int unsigned, id int NOT NULL,
            e enum('😀'), PRIMARY KEY (id, s(3)));
         INSERT INTO t VALUES (1, 'a', 2, 3, 1);
         ALTER TABLE t DROP gone, MODIFY s text NOT NULL, MODIFY id int NOT NULL FIRST, ADD later date",
    )?;
    let (map, mut later) = (&rows[0].table, db.definition("t")?);
    assert_eq!(map.columns[1].storage, Storage::VarChar { max_bytes: 36, is_compressed: false });
    let part = |column, prefix_length| KeyPart { column, prefix_length };
    assert_eq!(map.primary_key, [part(3, None), part(1, Some(3))]);
    later.columns.iter_mut().for_each(|it| it.default = Some(ColumnDefault::Literal("1".into())));
    let then = map.definition(Some(&later))?.context("no definition")?;
    let columns =
        then.columns.iter().map(|it| (&*it.name, &*it.data_type.name, it.default.is_some()));
    let expected = [
        ("flag", "tinyint", true),
        ("s", "varchar", false),
        ("gone", "int", false),
        ("id", "int", true),
        ("e", "enum", true),
    ];
    assert_eq!(Vec::from_iter(columns), expected);
    assert_eq!(
        (then.columns[0].data_type.length, then.columns[1].data_type.length),
        (Some(1), Some(9))
    );
    assert_eq!(then.columns[4].data_type.labels, ["😀"]);
    assert_eq!(then.primary_key, ["id", "s"]);

    let newer = db.rows("DELETE FROM t")?;
    assert!(matches!(map.decoder(&then)?.changes(&newer[0]), Err(Error::Mismatch(_))));

    db.run("CREATE TABLE i (id int KEY, n int, b blob); INSERT INTO i VALUES (1, 0, 'b')")?;
    for image in ["MINIMAL", "NOBLOB"] {
        let changes =
            db.changes(&format!("SET binlog_row_image = {image}; UPDATE i SET n = n + 1"));
        let error = changes.err().context("decoded")?;
        assert!(
            matches!(error.downcast()?, Error::PartialRowImage { table, .. } if table == "d.i")
        );
    }
    Ok(())
}

#[tokio::test]
async fn what_the_catalog_hides_is_left_out_of_rows() -> Result<()> {
    let mut db = Db::start("").await?;
    let generated = "v int AS (n + 1) VIRTUAL, s int AS (n * 2) STORED, i int DEFAULT 7 INVISIBLE";
    let mut tables = vec![
        format!("(id int KEY, n int, t text, {generated})"),
        "(id int KEY, n int, t text) PARTITION BY HASH (id) PARTITIONS 2".into(),
    ];
    let own: &[&str] = match db.is_mariadb() {
        true => &[
            "(id int KEY, n int, t text NOT NULL, UNIQUE (t), UNIQUE (id, n) USING HASH)",
            "(id int KEY, n int, t text) WITH SYSTEM VERSIONING",
            "(id int, n int, t text UNIQUE) WITH SYSTEM VERSIONING",
            "(id int KEY, n int, t text, a timestamp(6) AS ROW START, z timestamp(6) AS ROW END,
              PERIOD FOR SYSTEM_TIME (a, z)) WITH SYSTEM VERSIONING",
        ],
        false => &[
            "(id int KEY, n int, t text, j json, KEY ((n + 1)), KEY ((CAST(j AS UNSIGNED ARRAY))))",
        ],
    };
    if db.is_mariadb() {
        db.run("SET system_versioning_alter_history = KEEP")?;
    }
    tables.extend(own.iter().map(|it| it.to_string()));
    for metadata in ["MINIMAL", "FULL"] {
        for table in &tables {
            db.run(&format!(
                "SET GLOBAL binlog_row_metadata = {metadata}; DROP TABLE IF EXISTS t; CREATE TABLE t {table}"
            ))?;
            db.run("ALTER TABLE t ADD added char(3) DEFAULT 'new'")?;
            let script = "INSERT INTO t (id, n, t) VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c');
                          UPDATE t SET n = 5 WHERE id < 3; DELETE FROM t WHERE id = 2";
            db.compare("t", script).with_context(|| format!("{table}, {metadata}"))?;
            let (map, known) = (db.rows("DELETE FROM t")?.remove(0).table, db.definition("t")?);
            for given in [None, Some(&known)] {
                let Some(rebuilt) = map.definition(given)? else { continue };
                map.check(&rebuilt)?;
                assert!(
                    rebuilt
                        .columns
                        .iter()
                        .map(|it| &it.name)
                        .eq(known.columns.iter().map(|it| &it.name))
                );
            }
        }
    }
    Ok(())
}
