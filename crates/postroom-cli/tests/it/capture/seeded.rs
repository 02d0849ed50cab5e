//! Everything at once, in a seeded order: the stream still adds up to every table.

use std::time::Duration;

use anyhow::Result;
use testkit::{Database, Kafka, Postgres, Postroom, Relay, wait_until};

use super::copy::Copies;
use super::shop::{COLUMNS, LARGE_TEXT, Shop};
use crate::fixture::{Source, postroom};

/// Names another seed, for a longer search.
const SEED_VARIABLE: &str = "TESTKIT_SEED";
const STEPS: usize = 70;
const SETUP: &str = "
    CREATE TABLE notes (id integer, version integer, body text); ALTER TABLE notes REPLICA IDENTITY FULL;
    CREATE TABLE logs (id integer PRIMARY KEY, version integer, body text) PARTITION BY RANGE (id);
    CREATE TABLE logs_low PARTITION OF logs FOR VALUES FROM (0) TO (400)";

pub(super) fn seed() -> Result<u64> {
    Ok(std::env::var(SEED_VARIABLE).map_or(Ok(1), |seed| seed.parse())?)
}

struct World {
    random: fastrand::Rng,
    database: Database,
    url: String,
    tables: Vec<String>,
    /// Each route's flags, and its relay.
    routes: Vec<(String, Option<Relay>)>,
    /// Makes names and bounds that are new.
    counter: usize,
}

impl World {
    fn command(&self, command: &str, route: usize) -> Postroom {
        postroom(command).flag("--from", &self.url).args(&self.routes[route].0)
    }

    fn table(&mut self) -> String {
        self.tables[self.random.usize(..self.tables.len())].clone()
    }

    fn write(&mut self) -> String {
        let (table, id, other) = (self.table(), self.random.usize(..400), self.random.usize(..400));
        match self.random.u8(..10) {
            0..3 => format!(
                "INSERT INTO {table} (id, version) SELECT n, 0 FROM generate_series({id}, least({id} + 20, 399)) n ON CONFLICT DO NOTHING"
            ),
            3 => format!("UPDATE {table} SET body = {LARGE_TEXT} WHERE id = {id}"),
            4..7 => format!("UPDATE {table} SET version = version + 1 WHERE id % 20 = {}", id % 20),
            7..9 => format!("DELETE FROM {table} WHERE id BETWEEN {id} AND {id} + 5"),
            _ => format!(
                "UPDATE {table} SET id = {other} WHERE id = (SELECT max(id) FROM {table} WHERE id < 400
                 AND (body IS NOT NULL OR id < {id})) AND NOT EXISTS (SELECT FROM {table} WHERE id = {other})"
            ),
        }
    }

    fn migration(&mut self) -> String {
        self.counter += 1;
        let (table, n) = (self.table(), self.counter);
        let (low, high) = (1000 * n, 1000 * n + 10);
        match self.random.u8(..9) {
            0 => format!("{}; TRUNCATE {table}; {}", self.write(), self.write()),
            1 => format!("ALTER TABLE {table} ADD c{n} integer DEFAULT {n}"),
            2 => format!("ALTER TABLE {table} ADD c{n} text; UPDATE {table} SET c{n} = 'x' WHERE id < 9; ALTER TABLE {table} RENAME c{n} TO d{n}"),
            3 => format!("ALTER TABLE {table} ALTER version TYPE bigint USING version + 100"),
            4 => String::from(
                "CREATE TABLE next (LIKE orders INCLUDING ALL); INSERT INTO next SELECT * FROM orders WHERE id % 3 > 0;
                 DROP TABLE orders; ALTER TABLE next RENAME TO orders"
            ),
            5 => "ALTER TABLE items RENAME TO t; ALTER TABLE orders RENAME TO items; ALTER TABLE t RENAME TO orders".to_owned(),
            6 => {
                self.tables.push(format!("t{n}"));
                format!("CREATE TABLE t{n} ({COLUMNS}); INSERT INTO t{n} VALUES (1), (2); DELETE FROM t{n} WHERE id = 1")
            }
            7 => format!("CREATE TABLE logs_{n} PARTITION OF logs FOR VALUES FROM ({low}) TO ({high}); INSERT INTO logs VALUES ({low})"),
            _ => format!(
                "CREATE TABLE logs_{n} (LIKE logs); INSERT INTO logs_{n} VALUES ({low});
                 ALTER TABLE logs ATTACH PARTITION logs_{n} FOR VALUES FROM ({low}) TO ({high}); DROP TABLE IF EXISTS logs_{}", n - 1
            ),
        }
    }

    async fn step(&mut self) -> Result<()> {
        for _ in 0..3 {
            let sql = self.write();
            self.database.execute(&sql).await?;
        }
        let route = self.random.usize(..self.routes.len());
        match self.random.u8(..10) {
            0..4 => {
                let sql = self.migration();
                self.database.execute(&sql).await?;
            }
            4..6 => _ = self.command("snapshot start", route).succeeds().await?,
            6..9 => match self.routes[route].1.take() {
                Some(relay) if self.random.bool() => _ = relay.kill().await?,
                Some(relay) => self.routes[route].1 = Some(relay),
                None => self.routes[route].1 = Some(self.command("run", route).spawn()?),
            },
            _ => {}
        }
        tokio::time::sleep(Duration::from_millis(self.random.u64(..200))).await;
        Ok(())
    }
}

#[tokio::test]
async fn with_failover_slots_every_copy_ends_up_as_its_table() -> Result<()> {
    let (primary, kafka) = (Postgres::with_failover_slots().await?, Kafka::shared().await?);
    let (shop, inbox) = (Shop::on(&primary).await?, Source::Poll.database().await?);
    postroom("init --inbox").arg(inbox.url()).succeeds().await?;
    shop.execute(SETUP).await?;
    let tables = ["orders", "items", "notes", "logs"].map(str::to_owned).to_vec();
    for table in &tables {
        shop.execute(&format!("INSERT INTO {table} SELECT n, 0 FROM generate_series(1, 300) n"))
            .await?;
    }
    let (standby, name) = (primary.standby(&shop.database).await?, shop.database.name());
    let copy = standby.database(name);
    for (server, setting) in [
        (&copy, "sync_replication_slots = on"),
        (&shop.database, "synchronized_standby_slots = standby"),
    ] {
        server.execute(&format!("ALTER SYSTEM SET {setting}")).await?;
        server.execute("SELECT pg_reload_conf()").await?;
    }
    let routes = [
        format!("--name a --to {} --create-topics 3 --topic {name}.{{table}}", kafka.url()),
        format!("--name b --to {}", inbox.url()),
    ];
    let mut world = World {
        random: fastrand::Rng::with_seed(seed()?),
        database: shop.database.clone(),
        url: shop.url.replace('@', &format!("@127.0.0.1:{},", standby.port())),
        tables,
        routes: routes.map(|flags| (flags + " --capture public.*", None)).into(),
        counter: 0,
    };
    for route in 0..2 {
        world.command("run --once", route).succeeds().await?;
        world.routes[route].1 = Some(world.command("run", route).start().await?);
    }
    // A standby keeps its copy of a slot only once the slot has moved past the point where it made that.
    wait_until("the standby has the slots", async || {
        shop.execute("SELECT pg_current_xact_id(), pg_log_standby_snapshot()").await?;
        Ok(copy.count("pg_replication_slots WHERE synced AND NOT temporary").await? == 2)
    })
    .await?;

    for step in 0..STEPS {
        if step == STEPS / 2 {
            standby.wait_until_level_with(&primary).await?;
            primary.crash().await?;
            standby.promote().await?;
            world.database = copy.clone();
        }
        world.step().await?;
    }
    for route in 0..2 {
        if let Some(relay) = world.routes[route].1.take() {
            relay.kill().await?;
        }
        world.command("run --once", route).succeeds().await?;
    }

    let mut all = Vec::new();
    for table in &world.tables {
        all.extend(kafka.read(&format!("{name}.{table}")).await?);
    }
    let mut tables = Vec::from_iter(world.tables.iter().map(String::as_str));
    Copies::in_inbox(&inbox).await?.check(&copy, &tables).await?;
    Copies::without_repeats(&all)?.check(&copy, &tables).await?;
    tables.retain(|table| *table != "notes");
    Copies::of(&all)?.check(&copy, &tables).await
}

#[tokio::test]
async fn with_failover_slots_a_promotion_that_loses_sent_changes_is_made_good() -> Result<()> {
    let primary = Postgres::with_failover_slots().await?;
    let shop = Shop::on(&primary).await?;
    shop.fill("orders", 2).await?;
    let standby = primary.standby(&shop.database).await?;
    let copy = standby.database(shop.database.name());
    copy.execute("ALTER SYSTEM SET sync_replication_slots = on").await?;
    copy.execute("SELECT pg_reload_conf()").await?;
    let url = shop.url.replace('@', &format!("@127.0.0.1:{},", standby.port()));
    let run = postroom("run --capture orders,lost* --to stdout").flag("--from", url);
    let relay = run.start().await?;
    wait_until("the standby has the slot", async || {
        shop.execute("SELECT pg_current_xact_id(), pg_log_standby_snapshot()").await?;
        Ok(copy.count("pg_replication_slots WHERE synced AND NOT temporary").await? == 1)
    })
    .await?;
    standby.stop().await?;
    shop.execute("INSERT INTO orders VALUES (3)").await?;
    let lost = format!("CREATE TABLE lost ({COLUMNS}); INSERT INTO lost VALUES");
    shop.execute(&format!("{lost} (1)")).await?;
    relay.wait_for_records(4).await?;
    let mut all = relay.terminate().await?.records()?;
    primary.crash().await?;
    standby.start().await?;
    standby.promote().await?;
    all.extend(super::shop::records(&run).await?);
    assert_eq!(copy.count("orders").await?, 2);
    copy.execute(&format!("{lost} (2)")).await?;
    all.extend(super::shop::records(&run).await?);
    Copies::without_repeats(&all)?.check(&copy, &["orders", "lost"]).await
}
