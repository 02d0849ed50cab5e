//! How many connections routes hold, and what they do when the server allows few.

use anyhow::Result;
use testkit::{Database, PASSWORD, Postgres, Relay, Sandbox, USER, insert_sql, unique_name};

use crate::consuming::{COOK, Kitchen, Orders};
use crate::fixture::{Outbox, Source, postroom};

with_sources!(a_route_works_with_two_connections: poll Poll, tail Tail, mysql MySql);
with_sources!(a_consumer_works_with_two_connections: postgres Poll, mysql MySql);

/// The URL of a user who may do all that the tests' own may, on only this many connections.
async fn limited_url(database: &Database, limit: u32) -> Result<String> {
    let (name, user) = (database.name(), unique_name("few"));
    if database.is_mysql() {
        let create = format!(
            "CREATE USER {user} IDENTIFIED BY '{PASSWORD}' WITH MAX_USER_CONNECTIONS {limit};
             GRANT ALL ON {name}.* TO {user}"
        );
        database.execute(&create).await?;
        return Ok(database.url().replacen(&format!("//{USER}:"), &format!("//{user}:"), 1));
    }
    let cluster = Postgres::shared().await?;
    let role = cluster.create_role("few").await?;
    let alter = format!(
        "ALTER ROLE {role} REPLICATION CONNECTION LIMIT {limit}; GRANT {USER} TO {role};
         GRANT CREATE ON DATABASE {name} TO {role}; ALTER TABLE IF EXISTS meals OWNER TO {role}"
    );
    database.execute(&alter).await?;
    Ok(cluster.url_as(&role, database))
}

async fn lease(database: &Database, column: &str) -> Result<i64> {
    Ok(database.value(&format!("SELECT max({column}) FROM postroom_leases")).await?.parse()?)
}

async fn wait_for_renewals(database: &Database, relay: &Relay, count: i64) -> Result<()> {
    let goal = lease(database, "expires_ms").await? + count * 1000;
    let is_renewed = async || Ok(lease(database, "expires_ms").await? >= goal);
    relay.wait_until("the lease is renewed", is_renewed).await
}

async fn a_route_works_with_two_connections(source: Source) -> Result<()> {
    let mut outbox = Outbox::absent(source).await?;
    let notify = if source == Source::Poll { "--notify" } else { "" };
    outbox.init().args(notify).succeeds().await?;
    outbox.url = limited_url(&outbox.database, 2).await?;
    outbox.write(3000).await?;
    let relay = outbox.run().args(notify).args(crate::watching::LISTEN).start().await?;
    outbox.wait_until_sent(&relay).await?;

    // Whatever reads the table now waits, with every connection that it can get.
    let mut migration = outbox.database.session().await?;
    let (lock, unlock) = match source {
        Source::MySql | Source::Binlog => ("LOCK TABLES outbox WRITE", "UNLOCK TABLES"),
        _ => ("BEGIN; LOCK TABLE outbox", "COMMIT"),
    };
    migration.execute(lock).await?;
    wait_for_renewals(&outbox.database, &relay, 3).await?;
    migration.execute(unlock).await?;
    outbox.write(10).await?;
    outbox.wait_until_sent(&relay).await?;
    assert_eq!(lease(&outbox.database, "epoch").await?, 1);
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

async fn a_consumer_works_with_two_connections(source: Source) -> Result<()> {
    let (kitchen, mut orders) = (Kitchen::new(source).await?, Orders::new().await?);
    orders.place(2000).await?;
    let consume = postroom("run --once --workers 8")
        .flag("--from", orders.kafka.url())
        .flag("--subscribe", orders.topic())
        .flag("--group", &orders.name)
        .flag("--to", limited_url(&kitchen.database, 2).await?)
        .flag("--apply", COOK);
    assert!(!consume.succeeds().await?.stderr.contains("retrying"));
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn a_capture_into_its_own_database_works_with_two_connections() -> Result<()> {
    let database = Kitchen::new(Source::Poll).await?.database;
    let cook = "INSERT INTO meals (dish) SELECT 'soup' FROM generate_series(1, 500)";
    database.execute(cook).await?;
    let url = limited_url(&database, 2).await?;
    let relay =
        postroom("run --capture meals").flag("--from", &url).flag("--to", &url).start().await?;
    database.execute(cook).await?;
    relay.wait_until("all is stored", async || Ok(database.count("inbox").await? == 1000)).await?;
    assert!(!relay.terminate().await?.stderr.contains("retrying"));
    Ok(())
}

#[tokio::test]
async fn idle_routes_on_one_database_share_two_connections() -> Result<()> {
    let mut outbox = Outbox::absent(Source::Poll).await?;
    let mut routes = String::new();
    for n in 0..6 {
        outbox.init().flag("--table", format!("t{n}")).succeeds().await?;
        let url = &outbox.url;
        routes += &format!("[routes.r{n}]\nfrom = '{url}'\nto = 'stdout'\ntable = 't{n}'\n");
        let rows = [outbox.row(&format!("key{n}"))];
        outbox.database.execute(&insert_sql(&format!("t{n}"), &rows)).await?;
        outbox.ledger.commit(&rows);
    }
    let folder = Sandbox::new("config")?;
    let relay = postroom("run").arg(folder.write("routes.toml", routes)?).spawn()?;
    relay.wait_for_records(6).await?;
    let held =
        "pg_stat_activity WHERE datname = current_database() AND application_name = 'postroom'";
    relay.wait_until("two are left", async || Ok(outbox.database.count(held).await? == 2)).await?;
    outbox.ledger.check_exactly_once(&relay.terminate().await?.records()?)
}

#[tokio::test]
async fn a_connection_limit_is_reported_as_itself() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    outbox.url = limited_url(&outbox.database, 0).await?;
    let text = outbox.command("check").exits(1).await?.text();
    assert!(text.contains("too many connections") && text.contains("CONNECTION LIMIT"), "{text}");
    assert!(!text.contains("the host"), "{text}");
    Ok(())
}
