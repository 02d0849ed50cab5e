//! Random statements, of which the server refuses about half.

use anyhow::{Result, ensure};
use fastrand::Rng;
use postroom_mysql_ddl::Change;

use crate::follower::Follower;
use crate::random_sql::{RandomSql, TYPES, pick};
use crate::seeds;

const STATEMENTS: usize = 400;

#[tokio::test]
async fn random_statements_give_the_servers_definitions() -> Result<()> {
    let (mut understood, mut unclear, mut failures) = (0, Vec::new(), Vec::new());
    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let mut follower = Follower::new().await?;
        let is_mariadb = follower.is_mariadb();
        follower.run("CREATE TABLE parent (id int PRIMARY KEY)").await??;
        if is_mariadb {
            follower.run("SET system_versioning_alter_history = KEEP").await??;
        }
        for _ in 0..STATEMENTS {
            let table = follower.set.get(&follower.database, "t").cloned();
            let statement = RandomSql { rng: &mut rng, is_mariadb, table }.statement();
            let before = follower.session.rows("SHOW CREATE TABLE t").await.unwrap_or_default();
            let Ok(events) = follower.run(&statement).await? else {
                // MariaDB can lose a foreign key to a statement that fails, which no log shows.
                if is_mariadb
                    && follower.session.rows("SHOW CREATE TABLE t").await.unwrap_or_default()
                        != before
                {
                    println!("failed, and yet changed the table: {statement}");
                    follower.start_from_catalog().await?;
                }
                continue;
            };
            match events.first().map(|event| &event.change) {
                Some(Change::NotUnderstood(reason)) => {
                    unclear.push(format!("{reason}: {statement}"))
                }
                _ => understood += 1,
            }
            let checked = follower.check(&events).await;
            if let Err(error) = &checked {
                let before = before.concat().pop().unwrap_or_default().replace(['\n', '`'], "");
                failures.push(format!("seed {seed}: {before}\n{statement}\n  => {error:#}\n"));
                follower.run("DROP TABLE t").await??;
            }
            // A definition from the catalog knows less about its indexes.
            if rng.u32(..20) == 0 {
                follower.start_from_catalog().await?;
            }
        }
    }
    println!("{understood} understood, and not:\n{}", unclear.join("\n"));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    ensure!(understood > STATEMENTS / 4 && unclear.len() < understood / 20);
    Ok(())
}

#[tokio::test]
async fn values_change_only_where_that_is_reported() -> Result<()> {
    const VALUES: &str = "(NULL), (0), (-1), (1.256), (200), (99999999999), ('b'), ('1,b'), ('é  '), \
        ('😀'), ('2020-01-02 03:04:05.678'), (repeat('é', 400))";
    let mut follower = Follower::new().await?;
    let mut kept = 0;
    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let types: Vec<_> = TYPES.split('|').collect();
        for _ in 0..25 {
            // Neighbours in the list are the types most likely to hold each other's values.
            let from = rng.usize(..types.len());
            let to = rng.usize(from.saturating_sub(3)..types.len().min(from + 4));
            let [old, new] =
                [from, to].map(|at| format!("{} {}", types[at], pick(&mut rng, "||NOT NULL")));
            let [old_charset, new_charset] =
                [(); 2].map(|()| pick(&mut rng, "latin1|utf8mb4|utf8mb4"));
            follower
                .run(&pick(&mut rng, "SET sql_mode = ''|SET sql_mode = 'STRICT_TRANS_TABLES'"))
                .await??;
            follower.run(&format!("CREATE TABLE t (v {old}) CHARSET {old_charset}")).await??;
            let values = if types[from] == "json" { "('[1,  2]')" } else { VALUES };
            follower.run(&format!("INSERT IGNORE INTO t VALUES {values}")).await??;
            let select = "SELECT hex(convert(concat(v) USING utf8mb4)), length(v) > 0 FROM t";
            let select = match types[from].contains("binary") || types[from].contains("blob") {
                true => "SELECT hex(v) FROM t",
                false => select,
            };
            let before = follower.session.rows(select).await?;
            let alter = format!("ALTER TABLE t MODIFY v {new}, CHARSET {new_charset}");
            if let Ok(events) = follower.run(&alter).await?
                && let Change::Altered { may_change_values: false, .. } = events[0].change
            {
                let after = follower.session.rows(select).await?;
                ensure!(before == after, "seed {seed}, from {old} in {old_charset}: {alter}");
                kept += 1;
            }
            follower.run("DROP TABLE t").await??;
        }
    }
    ensure!(kept > 0);
    Ok(())
}
