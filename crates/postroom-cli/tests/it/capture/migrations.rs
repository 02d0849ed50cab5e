//! What the log doesn't tell: whatever a migration does to a table, its copy ends up right.

use anyhow::Result;
use testkit::{Postgres, Postroom, Record};

use super::copy::Copies;
use super::shop::{COLUMNS, LARGE_TEXT, Shop, drain, outline, records, seen, value};
use crate::fixture::postroom;

const PARTS: &str = "
    CREATE TABLE logs (id integer PRIMARY KEY, body text) PARTITION BY RANGE (id);
    CREATE TABLE logs_a PARTITION OF logs FOR VALUES FROM (0) TO (10);
    CREATE TABLE logs_b PARTITION OF logs FOR VALUES FROM (10) TO (20);
    INSERT INTO logs VALUES (1, 'a'), (11, 'b')";

/// Runs each script with no relay, and checks the copies after each.
async fn stays_right(
    shop: &Shop,
    run: &Postroom,
    tables: &[&str],
    scripts: &[&str],
) -> Result<Vec<Record>> {
    let mut all = records(run).await?;
    for script in scripts {
        for statement in script.split(" ; ") {
            shop.execute(statement).await?;
        }
        all.extend(records(run).await?);
        for copies in [Copies::of(&all)?, Copies::without_repeats(&all)?] {
            copies
                .check(&shop.database, tables)
                .await
                .map_err(|error| error.context(script.to_string()))?;
        }
    }
    assert_eq!(outline(&drain(run).await?), "");
    Ok(all)
}

#[tokio::test]
async fn what_comes_and_goes_between_two_looks() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 3).await?;
    let setup = "CREATE TYPE mood AS ENUM ('a'); ALTER TABLE items ADD mood mood;
        ALTER TABLE orders ADD n serial; CREATE UNIQUE INDEX by_n ON orders (n)";
    shop.execute(&format!("{PARTS}; {setup}")).await?;
    let part = "CREATE TABLE logs_c PARTITION OF logs FOR VALUES FROM (20) TO (30) ; INSERT INTO logs VALUES (21)";
    let scripts = [
        "ALTER TABLE orders ADD w text ; UPDATE orders SET w = 'w' ; ALTER TABLE orders RENAME w TO z",
        "ALTER TABLE orders ADD w text ; UPDATE orders SET w = 'w' ; ALTER TABLE orders DROP w, ADD w text",
        "ALTER TABLE orders RENAME z TO y ; UPDATE orders SET y = 'y' ; ALTER TABLE orders RENAME y TO z",
        "ALTER TABLE orders RENAME id TO k ; DELETE FROM orders WHERE k = 1 ; ALTER TABLE orders RENAME k TO id",
        "ALTER TABLE orders REPLICA IDENTITY USING INDEX by_n ; DELETE FROM orders WHERE id = 2 ; \
         ALTER TABLE orders REPLICA IDENTITY DEFAULT",
        "ALTER TYPE mood RENAME VALUE 'a' TO 'b' ; INSERT INTO items (id, mood) VALUES (1, 'b') ; \
         ALTER TYPE mood RENAME VALUE 'b' TO 'a'",
        &format!("{part} ; DROP TABLE logs_c"),
        &format!("{part} ; TRUNCATE logs_c"),
        "ALTER TABLE logs DETACH PARTITION logs_a ; DELETE FROM logs_a ; \
         ALTER TABLE logs ATTACH PARTITION logs_a FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE logs_d PARTITION OF logs FOR VALUES FROM (30) TO (40) ; INSERT INTO logs VALUES (31) ; \
         ALTER TABLE logs DETACH PARTITION logs_d ; DELETE FROM logs_d ; \
         ALTER TABLE logs ATTACH PARTITION logs_d FOR VALUES FROM (30) TO (40)",
    ];
    stays_right(&shop, &shop.capture("public.*"), &["orders", "items", "logs"], &scripts)
        .await
        .map(drop)
}

#[tokio::test]
async fn tables_that_are_altered_before_the_first_look() -> Result<()> {
    let migrations = [
        "ALTER TABLE T ADD w integer DEFAULT 5",
        "ALTER TABLE T ADD w serial",
        "ALTER TABLE T RENAME id TO k; UPDATE T SET version = 1",
        "ALTER TABLE T ALTER id TYPE integer USING id + 1",
        "ALTER TABLE T DROP body",
    ];
    for is_running in [false, true] {
        let shop = Shop::new().await?;
        let run = shop.capture("public.*");
        drain(&run).await?;
        let relay = if is_running { Some(run.start().await?) } else { None };
        let tables = ["t0", "t1", "t2", "t3", "t4"];
        for (table, migration) in tables.iter().zip(migrations) {
            shop.execute(&format!(
                "CREATE TABLE {table} ({COLUMNS}); INSERT INTO {table} VALUES (1, 0, 'a')"
            ))
            .await?;
            shop.execute(&migration.replace(" T ", &format!(" {table} "))).await?;
        }
        let mut all = Vec::new();
        if let Some(relay) = relay {
            shop.wait_until_confirmed(&relay).await?;
            all = relay.terminate().await?.records()?;
        }
        all.extend(records(&run).await?);
        Copies::without_repeats(&all)?.check(&shop.database, &tables).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_table_that_loses_its_identity_in_any_way_still_takes_updates() -> Result<()> {
    let shop = Shop::new().await?;
    let setup = "CREATE UNIQUE INDEX by_id ON orders (id); ALTER TABLE orders REPLICA IDENTITY USING INDEX by_id";
    shop.execute(&format!("{PARTS}; {setup}")).await?;
    drain(&shop.capture("public.*")).await?;
    shop.execute("DROP INDEX by_id; DELETE FROM orders").await?;
    shop.execute("ALTER TABLE logs_a REPLICA IDENTITY NOTHING; DELETE FROM logs").await?;
    assert_eq!(
        shop.database
            .column(
                "SELECT tablename FROM pg_publication_tables WHERE pubname = 'postroom_capture'"
            )
            .await?,
        ["items"]
    );
    Ok(())
}

#[tokio::test]
async fn a_table_that_is_created_during_another_migration_is_found() -> Result<()> {
    let shop = Shop::new().await?;
    let relay = shop.capture("public.*").start().await?;
    shop.wait_until_confirmed(&relay).await?;
    let mut session = shop.database.session().await?;
    session
        .execute(&format!("BEGIN; ALTER TABLE orders ADD w integer; CREATE TABLE one ({COLUMNS})"))
        .await?;
    shop.execute(&format!(
        "SELECT pg_sleep(1); CREATE TABLE two ({COLUMNS}); INSERT INTO two VALUES (1)"
    ))
    .await?;
    session.execute("SELECT pg_sleep(2); COMMIT").await?;
    relay.wait_for_records(1).await?;
    Copies::of(&relay.terminate().await?.records()?)?.check(&shop.database, &["two"]).await
}

#[tokio::test]
async fn changes_of_types() -> Result<()> {
    let shop = Shop::new().await?;
    let setup = "CREATE TYPE mood AS ENUM ('a'); CREATE DOMAIN moods AS mood[]; CREATE TYPE pair AS (n integer);
        CREATE TABLE t (id mood PRIMARY KEY); INSERT INTO t VALUES ('a');
        ALTER TABLE orders ADD moods moods; INSERT INTO orders (id, moods) VALUES (1, '{a}')";
    shop.execute(setup).await?;
    let run = shop.capture("orders,items,t");
    stays_right(&shop, &run, &["orders", "t"], &["ALTER TYPE mood RENAME VALUE 'a' TO 'b'"])
        .await?;
    shop.execute("ALTER TYPE mood ADD VALUE 'c' BEFORE 'b'; ALTER TABLE items ADD pair pair")
        .await?;
    shop.fill("items", 1).await?;
    assert_eq!(outline(&drain(&run).await?), "insert items 1");
    shop.execute("ALTER TYPE pair ADD ATTRIBUTE m integer").await?;
    assert_eq!(outline(&drain(&run).await?), "snapshot items 1");
    Ok(())
}

#[tokio::test]
async fn changes_of_columns_and_keys() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 3).await?;
    let scripts = [
        "ALTER TABLE orders ADD colour text DEFAULT 'red'",
        "ALTER TABLE orders RENAME body TO note",
        "ALTER TABLE orders RENAME note TO body",
        "ALTER TABLE orders ALTER version TYPE integer USING version + id",
        "ALTER TABLE orders DROP colour, ADD colour text",
        "ALTER TABLE orders ADD n serial",
        "ALTER TABLE orders ALTER id TYPE bigint USING id + 10",
        "ALTER TABLE orders RENAME id TO code",
        "ALTER TABLE orders DROP CONSTRAINT orders_pkey, REPLICA IDENTITY FULL ; UPDATE orders SET code = 1",
        "UPDATE orders SET code = n ; ALTER TABLE orders ADD PRIMARY KEY (code), REPLICA IDENTITY DEFAULT",
    ];
    stays_right(&shop, &shop.capture("orders"), &["orders"], &scripts).await?;
    let harmless = "ALTER TABLE orders ADD more varchar(5), ALTER body SET NOT NULL ; ALTER TABLE orders ALTER more TYPE text";
    for statement in harmless.split(" ; ") {
        shop.execute(statement).await?;
    }
    assert_eq!(outline(&drain(&shop.capture("orders")).await?), "");
    shop.execute("VACUUM FULL orders").await?;
    assert_eq!(outline(&drain(&shop.capture("orders")).await?), "");
    shop.execute("ALTER TABLE orders DROP more").await?;
    assert_eq!(
        outline(&drain(&shop.capture("orders").args("--accept-risk stale-copies")).await?),
        ""
    );
    Ok(())
}

#[tokio::test]
async fn swapped_renamed_and_recreated_tables() -> Result<()> {
    for tables in ["orders,items", "public.*"] {
        let shop = Shop::new().await?;
        shop.fill("orders", 3).await?;
        let recreate = format!(
            "DROP TABLE orders ; CREATE TABLE orders ({COLUMNS}) ; INSERT INTO orders VALUES (8)"
        );
        let scripts = [
            "CREATE TABLE next (LIKE orders INCLUDING ALL) ; INSERT INTO next VALUES (7) ; UPDATE orders SET version = 1 ; \
             ALTER TABLE orders RENAME TO old; ALTER TABLE next RENAME TO orders ; INSERT INTO old VALUES (9)",
            &format!("{recreate} ; UPDATE orders SET id = 5 ; {recreate}"),
            "INSERT INTO items VALUES (4) ; ALTER TABLE items RENAME TO t; ALTER TABLE orders RENAME TO items; ALTER TABLE t RENAME TO orders",
            "ALTER TABLE orders RENAME TO away ; INSERT INTO away VALUES (6) ; ALTER TABLE away RENAME TO orders",
        ];
        stays_right(&shop, &shop.capture(tables), &["orders", "items"], &scripts).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_publication_that_was_narrowed_for_a_while() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 9).await?;
    let alter = "ALTER PUBLICATION postroom_capture";
    let scripts = [
        format!(
            "{alter} SET (publish = 'insert') ; DELETE FROM orders WHERE id = 1 ; {alter} SET (publish = 'insert, update, delete, truncate')"
        ),
        format!("{alter} DROP TABLE orders ; DELETE FROM orders WHERE id = 2"),
        format!(
            "{alter} SET TABLE orders WHERE (id > 5) ; DELETE FROM orders WHERE id = 3 ; {alter} SET TABLE orders"
        ),
    ];
    stays_right(
        &shop,
        &shop.capture("orders"),
        &["orders"],
        &scripts.each_ref().map(String::as_str),
    )
    .await?;
    shop.execute(&format!("{alter} SET (publish = 'insert, update, delete')")).await?;
    shop.capture("orders").exits(1).await?.explains(&["leaves out", "truncate"])
}

#[tokio::test]
async fn partitions_that_come_and_go() -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute(PARTS).await?;
    let filled = |name: &str, low: u8| {
        format!(
            "CREATE TABLE {name} (LIKE logs) ; INSERT INTO {name} VALUES ({low}, 'old') ; \
             ALTER TABLE logs ATTACH PARTITION {name} FOR VALUES FROM ({low}) TO ({low} + 10)"
        )
    };
    let scripts = [
        &filled("logs_c", 20),
        &filled("logs_d", 30).replace(" ; ", "; "),
        "TRUNCATE logs_a",
        "ALTER TABLE logs DETACH PARTITION logs_b",
        "DROP TABLE logs_c",
    ];
    stays_right(&shop, &shop.capture("logs"), &["logs"], &scripts).await.map(drop)
}

#[tokio::test]
async fn a_running_route_notices_a_lost_table_and_goes_on_with_the_others() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 2).await?;
    let relay = shop.capture("orders,items").start().await?;
    shop.wait_until_confirmed(&relay).await?;
    let status = postroom("status --capture orders,items").flag("--from", &shop.url);
    shop.execute("ALTER TABLE orders RENAME TO away").await?;
    relay.wait_for_log("renamed or dropped").await?;
    shop.execute("DELETE FROM away WHERE id = 1; INSERT INTO items VALUES (1)").await?;
    relay.wait_for_records(3).await?;
    assert!(status.exits(1).await?.text().contains("there is no table \"public.orders\""));

    // The application's updates must work again soon after a migration that drops the key.
    shop.execute("ALTER TABLE away RENAME TO orders; ALTER TABLE items DROP CONSTRAINT items_pkey")
        .await?;
    relay
        .wait_until("updates work", async || {
            Ok(shop.execute("UPDATE items SET id = 2").await.is_ok())
        })
        .await?;
    assert!(status.exits(1).await?.text().contains("\"public.items\" is not being captured"));
    shop.execute("ALTER TABLE items ADD PRIMARY KEY (id)").await?;
    relay.wait_for_log("read 1 rows of \"public.items\"").await?;
    relay.wait_for_log("read 1 rows of \"public.orders\"").await?;
    shop.wait_until_confirmed(&relay).await?;
    status.succeeds().await?;
    Copies::of(&relay.terminate().await?.records()?)?
        .check(&shop.database, &["orders", "items"])
        .await
}

#[tokio::test]
async fn a_key_that_fails_to_tell_rows_apart_is_no_key() -> Result<()> {
    let shop = Shop::new().await?;
    let setup = "CREATE TABLE places (place integer PRIMARY KEY DEFERRABLE, n integer); ALTER TABLE places REPLICA IDENTITY FULL;
        CREATE TABLE codes (code text UNIQUE, n integer); ALTER TABLE codes REPLICA IDENTITY FULL;
        INSERT INTO places VALUES (1, 1), (2, 2), (3, 3); INSERT INTO codes VALUES (NULL, 1), (NULL, 2)";
    shop.execute(setup).await?;
    let mut all = records(&shop.capture("places,codes")).await?;
    shop.execute("UPDATE places SET place = place + 1; UPDATE codes SET n = n + 1").await?;
    all.extend(records(&shop.capture("places,codes")).await?);
    assert!(all.iter().all(|record| record.key.is_none()));
    Copies::of(&all)?.check(&shop.database, &["places", "codes"]).await
}

#[tokio::test]
async fn a_generated_key_is_in_the_log_or_refused() -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute(
        "CREATE TABLE twice (n integer, id integer GENERATED ALWAYS AS (n * 2) STORED PRIMARY KEY)",
    )
    .await?;
    let run = shop.capture("twice");
    if shop.database.value("SHOW server_version_num").await?.parse::<u32>()? < 180_000 {
        return run.exits(1).await?.explains(&["which row", "\"id\"", "REPLICA IDENTITY FULL"]);
    }
    drain(&run).await?;
    shop.execute("INSERT INTO twice VALUES (4); DELETE FROM twice").await?;
    assert_eq!(outline(&drain(&run).await?), "insert twice 8, delete twice 8");
    Ok(())
}

#[tokio::test]
async fn a_value_that_a_partitions_log_lacks_is_not_sent_as_null() -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute(&format!("{PARTS}; ALTER TABLE logs REPLICA IDENTITY FULL")).await?;
    drain(&shop.capture("logs")).await?;
    shop.execute("DELETE FROM logs WHERE id = 1").await?;
    assert_eq!(
        value(&records(&shop.capture("logs")).await?[0])?["before"],
        serde_json::json!({ "id": 1 })
    );
    Ok(())
}

#[tokio::test]
async fn a_large_value_follows_its_row_to_a_new_key() -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute(&format!("INSERT INTO orders VALUES (1, 0, {LARGE_TEXT})")).await?;
    let scripts = [
        "UPDATE orders SET id = 2",
        "UPDATE orders SET id = 3 ; UPDATE orders SET id = 4 ; UPDATE orders SET version = 1",
    ];
    stays_right(&shop, &shop.capture("orders"), &["orders"], &scripts).await.map(drop)
}

#[tokio::test]
async fn heirs_and_partitions_with_keys_of_their_own_are_tables_by_themselves() -> Result<()> {
    let shop = Shop::new().await?;
    let setup = "CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (orders); INSERT INTO heir VALUES (1); INSERT INTO orders VALUES (1);
        CREATE TABLE days (id integer, day integer) PARTITION BY LIST (day);
        CREATE TABLE day1 PARTITION OF days (PRIMARY KEY (id)) FOR VALUES IN (1); INSERT INTO days VALUES (1, 1)";
    shop.execute(setup).await?;
    let scripts = [
        "CREATE TABLE day2 PARTITION OF days (PRIMARY KEY (id)) FOR VALUES IN (2) ; INSERT INTO days VALUES (1, 2) ; \
         CREATE TABLE day3 PARTITION OF days FOR VALUES IN (3) ; UPDATE days SET id = 2 ; UPDATE orders SET version = 1",
    ];
    let tables = ["ONLY orders", "heir", "day1", "day2"];
    stays_right(&shop, &shop.capture("orders,days"), &tables, &scripts).await.map(drop)
}

#[tokio::test]
async fn tables_whose_names_are_spelt_alike_get_a_topic_each() -> Result<()> {
    let shop = Shop::new().await?;
    let create = |name| format!("CREATE TABLE {name} ({COLUMNS}); INSERT INTO {name} VALUES (1);");
    shop.execute(&(create("注文") + &create("商品"))).await?;
    let topics = async || {
        let all = records(&shop.capture("public.*")).await?;
        let mut topics = Vec::from_iter(
            all.iter().map(|it| (it.header("source").map(str::to_owned), it.topic.clone())),
        );
        topics.sort();
        anyhow::Ok(Vec::from_iter(topics.into_iter().map(|(_, topic)| topic)))
    };
    let first = topics().await?;
    assert!(first[0].starts_with("public.___") && first[1] == "public.__", "{first:?}");
    shop.execute("DELETE FROM 商品; DELETE FROM 注文").await?;
    assert_eq!(topics().await?, first);
    Ok(())
}

#[tokio::test]
async fn a_lost_slot_is_made_good() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 2).await?;
    let (run, connector) =
        (shop.capture("orders"), shop.connector(&[("snapshot.mode", "when_needed")])?);
    let mut all = records(&run).await?;
    drain(&connector).await?;
    shop.drop_slots().await?;
    shop.execute("DELETE FROM orders WHERE id = 1").await?;
    assert_eq!(outline(&drain(&connector).await?), "snapshot orders 2");
    let refused = run.exits(1).await?.stderr;
    let gap = refused.split("--accept-gap ").nth(1).and_then(|rest| rest.split(';').next());
    all.extend(records(&run.flag("--accept-gap", gap.unwrap_or_default())).await?);
    assert_eq!(outline(&seen(&all[2..])?), "truncate orders 0, snapshot orders 2");
    Copies::without_repeats(&all)?.check(&shop.database, &["orders"]).await
}

#[tokio::test]
async fn a_role_that_cannot_publish_new_tables_at_once_makes_their_copies_right() -> Result<()> {
    let cluster = Postgres::shared().await?;
    let (mut shop, role) = (Shop::new().await?, cluster.create_role("owner").await?);
    let setup = format!(
        "ALTER ROLE {role} REPLICATION; ALTER DATABASE {} OWNER TO {role}; DROP TABLE items; ALTER TABLE orders OWNER TO {role}",
        shop.database.name()
    );
    shop.execute(&setup).await?;
    shop.url = cluster.url_as(&role, &shop.database);
    let late = format!(
        "SET ROLE {role}; CREATE TABLE late ({COLUMNS}); INSERT INTO late VALUES (1), (2); DELETE FROM late WHERE id = 1"
    );
    stays_right(&shop, &shop.capture("public.*"), &["late"], &[&late]).await?;

    let outbox = |schema| {
        format!("SET ROLE {role}; CREATE SCHEMA {schema};
            CREATE TABLE {schema}.outbox (id integer PRIMARY KEY, aggregatetype text, aggregateid text, payload jsonb)")
    };
    shop.execute(&outbox("t1")).await?;
    let router = shop.connector(&[
        ("table.include.list", r"t\d+\.outbox"),
        ("transforms", "outbox"),
        ("transforms.outbox.type", "io.debezium.transforms.outbox.EventRouter"),
    ])?;
    let refused = router.exits(1).await?.stderr;
    let sql = refused
        .split("as a superuser, run ")
        .nth(1)
        .and_then(|rest| rest.split("; to go on").next());
    shop.execute(sql.unwrap_or(&refused)).await?;
    records(&router).await?;
    shop.execute(&format!(
        "{}; INSERT INTO t2.outbox VALUES (1, 'a', 'b', '{{}}'); DELETE FROM t2.outbox",
        outbox("t2")
    ))
    .await?;
    assert_eq!(records(&router).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_table_that_is_created_with_no_relay_running_loses_no_change() -> Result<()> {
    let shop = Shop::new().await?;
    let run = shop.capture("public.*");
    drain(&run).await?;
    let migration = "CREATE TABLE late (id integer); ALTER TABLE late ADD PRIMARY KEY (id); INSERT INTO late VALUES (1);
        UPDATE late SET id = id; DELETE FROM late; CREATE TABLE loose (n integer); INSERT INTO loose VALUES (1); UPDATE loose SET n = 2;
        ALTER TABLE items DROP CONSTRAINT items_pkey; DELETE FROM items";
    shop.execute(migration).await?;
    let exit = run.arg("--once").succeeds().await?;
    assert_eq!(outline(&seen(&exit.records()?)?), "insert late 1, update late 1, delete late 1");
    assert!(exit.stderr.contains("\"loose\" has no replica identity"), "{}", exit.stderr);

    postroom("teardown --yes --capture public.*").flag("--from", &shop.url).succeeds().await?;
    for objects in
        ["pg_event_trigger", "pg_publication", "pg_namespace WHERE nspname LIKE 'postroom%'"]
    {
        assert_eq!(shop.database.count(objects).await?, 0, "{objects}");
    }
    Ok(())
}
