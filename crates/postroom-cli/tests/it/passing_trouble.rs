//! Conditions of a database that pass, and limits that it puts on sessions. None ends a route,
//! parks an event or cuts long work short.

use anyhow::Result;
use testkit::{Database, MySql, PASSWORD, Postgres, Sandbox, USER};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::consuming::{COOK, Kitchen};
use crate::fixture::{BARE_COLUMNS, Outbox, Source, postroom};

/// A lock on the catalog keeps the server as silent as a rewrite does, and needs no gigabytes.
#[tokio::test]
async fn a_server_that_is_silent_at_work_keeps_its_stream() -> Result<()> {
    let cluster = Postgres::private().await?;
    let mut outbox = Outbox::on(&cluster, Source::Tail).await?;
    let relay = outbox.run().start().await?;
    outbox.wait_until_confirmed(&relay).await?;
    let (mut locker, mut writer) =
        (outbox.database.session().await?, outbox.database.session().await?);
    let rows = outbox.rows(1);
    writer.execute(&format!("BEGIN; {}", testkit::insert_sql("outbox", &rows))).await?;
    locker.execute("BEGIN; LOCK pg_publication_rel").await?;
    writer.execute("COMMIT").await?;
    outbox.ledger.commit(&rows);

    let stuck = "pg_stat_activity JOIN pg_locks USING (pid)
                 WHERE backend_type = 'walsender' AND waitstart < now() - interval '23 s'";
    let is_stuck = async || Ok(outbox.database.count(stuck).await? == 1);
    relay.wait_until("the server has been silent for long", is_stuck).await?;
    locker.execute("ROLLBACK").await?;
    outbox.wait_until_sent(&relay).await?;
    let exit = relay.terminate().await?;
    assert!(!exit.stderr.contains("gone silent"));
    outbox.ledger.check_exactly_once(&exit.records()?)
}

#[tokio::test]
async fn a_proxys_internal_error_is_waited_out() -> Result<()> {
    let proxy = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("postgres://me@{}/db?sslmode=disable", proxy.local_addr()?);
    let relay = postroom("run --to stdout --from").arg(url).spawn()?;
    let refuse = async {
        let fields = b"SFATAL\0CXX000\0MMax client connections reached\0\0";
        for _ in 0..5 {
            let (mut client, _) = proxy.accept().await?;
            let mut startup = vec![0; client.read_u32().await? as usize - 4];
            client.read_exact(&mut startup).await?;
            let size = (fields.len() as u32 + 4).to_be_bytes();
            client.write_all(&[&b"E"[..], &size, fields].concat()).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        refused = refuse => refused?,
        ended = relay.end() => anyhow::bail!("the relay gave up: {}", ended?.stderr),
    }
    assert!(relay.terminate().await?.stderr.contains("Max client connections"));
    Ok(())
}

#[tokio::test]
async fn a_password_that_is_rotated_in_its_file_is_followed() -> Result<()> {
    let (mut outbox, cluster) = (Outbox::new(Source::Tail).await?, Postgres::shared().await?);
    let (role, files) = (cluster.create_role("relay").await?, Sandbox::new("passwords")?);
    outbox.init().flag("--relay-role", &role).succeeds().await?;
    outbox.url = cluster.url_as(&role, &outbox.database).replace(&format!(":{PASSWORD}"), "");
    let write = |password: &str| files.write("pgpass", format!("*:*:*:{role}:{password}\n"));
    let wrong = outbox.run().env("PGPASSFILE", write("wrong")?);
    wrong.exits(1).await?.explains(&["password"])?;

    let relay = outbox.run().env("PGPASSFILE", write(PASSWORD)?).start().await?;
    outbox.database.execute(&format!("ALTER ROLE {role} PASSWORD 'new {PASSWORD}'")).await?;
    let cut =
        format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'");
    outbox.database.execute(&cut).await?;
    // The log has only an outage's first face, so the server is asked.
    let refusal = format!("authentication failed for user \"{role}\"");
    let more = async || Ok(cluster.log().matches(&refusal).count() > 3);
    relay.wait_until("the relay has tried the old password again", more).await?;
    write(&format!("new {PASSWORD}"))?;
    outbox.write(5).await?;
    outbox.ledger.check(&outbox.finish(relay).await?).map(drop)
}

#[tokio::test]
async fn an_inbox_moves_to_the_other_host() -> Result<()> {
    let primary = Postgres::private().await?;
    let (mut outbox, database) =
        (Outbox::new(Source::Sqlite).await?, primary.create_database().await?);
    postroom("init --inbox").arg(database.url()).succeeds().await?;
    let standby = primary.standby(&database).await?;
    let both = format!(":{},127.0.0.1:{}/", primary.port(), standby.port());
    let to = database.url().replace(&format!(":{}/", primary.port()), &both);
    let relay = outbox.run_to(&to).start().await?;
    outbox.write(20).await?;
    outbox.wait_until_sent(&relay).await?;
    standby.wait_until_level_with(&primary).await?;
    primary.crash().await?;
    outbox.write(20).await?;
    standby.promote().await?;
    outbox.wait_until_sent(&relay).await?;
    let kitchen = Kitchen { database: standby.database(database.name()) };
    outbox.ledger.check_exactly_once(&kitchen.stored().await?)
}

#[tokio::test]
async fn on_postgres_18_limits_on_sessions_cut_nothing_short() -> Result<()> {
    let cluster = Postgres::with_failover_slots().await?;
    let mut outbox = Outbox::in_database(cluster.create_database().await?, Source::Tail);
    let database = &outbox.database.clone();
    database.create_table("outbox", BARE_COLUMNS).await?;
    outbox.write(5).await?;
    for limit in ["statement", "transaction", "idle_session", "idle_in_transaction_session", "lock"]
    {
        database.execute(&format!("ALTER ROLE {USER} SET {limit}_timeout = '1s'")).await?;
    }

    // Building an index waits for older snapshots, and creating a slot for writers.
    let mut older = database.session().await?;
    older.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT").await?;
    let init = outbox.init().spawn()?;
    init.wait_until("it has waited for long", async || has_waited(database).await).await?;
    older.execute("COMMIT").await?;
    init.exits(0).await?;
    older.execute("BEGIN; SELECT pg_current_xact_id()").await?;
    let relay = outbox.run().spawn()?;
    relay.wait_until("it has waited for long", async || has_waited(database).await).await?;
    older.execute("COMMIT").await?;
    outbox.wait_until_sent(&relay).await?;
    let exit = relay.terminate().await?;
    outbox.ledger.check_exactly_once(&exit.records()?)?;

    let slow = outbox.command("peek").flag("--where", "(SELECT pg_sleep(1.2)::text = '')");
    database.execute("UPDATE outbox SET published_at = NULL").await?;
    assert_eq!(slow.succeeds().await?.records()?.len(), 5);
    Ok(())
}

async fn has_waited(database: &Database) -> Result<bool> {
    Ok(database.count("pg_locks WHERE waitstart < now() - interval '1.5 s'").await? > 0)
}

#[tokio::test]
async fn mysql_offline_and_its_time_limits_park_nothing() -> Result<()> {
    let server = MySql::private().await?;
    let (database, mut outbox) =
        (server.create_database().await?, Outbox::new(Source::Sqlite).await?);
    postroom("init --inbox").arg(database.url()).succeeds().await?;
    let kitchen = Kitchen::without_inbox(database.clone()).await?;
    let (name, mut admin) = (database.name(), database.session().await?);
    let account =
        format!("CREATE USER cook IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON {name}.* TO cook");
    let limits = "SET GLOBAL wait_timeout = 1, GLOBAL /*M! max_statement_time = 1 */ /*!50708 max_execution_time = 1000 */";
    admin.execute(&format!("{account}; {limits}")).await?;
    let url = database.url().replacen(&format!("//{USER}:"), "//cook:", 1);
    let relay = outbox.run_to(&url).flag("--apply", COOK).args("--attempts 2").start().await?;

    // MariaDB has no offline mode, and MySQL limits only the time of queries.
    let (trouble, cure, words) =
        match admin.rows("SELECT version()").await?[0][0].contains("MariaDB") {
            true => ("LOCK TABLES meals WRITE", "UNLOCK TABLES", "max_statement_time"),
            false => ("SET GLOBAL offline_mode = ON", "SET GLOBAL offline_mode = OFF", "offline"),
        };
    admin.execute(trouble).await?;
    outbox.write(1).await?;
    relay.wait_for_log(words).await?;
    admin.execute(cure).await?;
    outbox.wait_until_sent(&relay).await?;
    assert_eq!(outbox.parked().await?, 0);
    outbox.ledger.check_exactly_once(&kitchen.meals().await?)?;

    let mut limited = Outbox::in_database(database, Source::MySql).initialised().await?;
    limited.write(1).await?;
    let slow = limited.command("peek").flag("--where", "sleep(1.2) = 0");
    assert_eq!(slow.succeeds().await?.records()?.len(), 1);
    Ok(())
}
