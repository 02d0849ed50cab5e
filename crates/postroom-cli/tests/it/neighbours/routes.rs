//! The application at work beside each kind of route, with the sink down and then up.

use anyhow::Result;
use testkit::{Pipe, Postroom, Proxy, Record, Relay, Row, insert_sql};

use super::application::Application;
use crate::capture::shop::{Shop, seen};
use crate::consuming::{COOK, Kitchen, Orders};
use crate::fixture::{Outbox, Source, postroom};

from_every_source!(an_outboxs_route_is_never_in_the_way);
on_every_database!(a_consumer_is_never_in_the_way);

/// Together they are more than a relay's window and its sockets hold.
const BACKLOG_ROWS: usize = 400;
const ROW_BYTES: usize = 60_000;

/// A relay whose sink has taken one record, and hangs.
async fn stalled(run: &Postroom) -> Result<(Relay, Pipe, Vec<Record>)> {
    let (relay, mut pipe) = run.spawn_piped()?;
    let records = pipe.read(1).await?;
    Ok((relay, pipe, records))
}

async fn an_outboxs_route_is_never_in_the_way(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let payload = outbox.row("").with_size(ROW_BYTES).payload;
    let large = |row| Row { payload: payload.clone(), ..row };
    for _ in 0..4 {
        outbox
            .commit(&Vec::from_iter(outbox.rows(BACKLOG_ROWS / 4).into_iter().map(large)))
            .await?;
    }
    let (application, mut written) = (Application::new(source, &outbox.database), Vec::new());
    let mut writes = || {
        let rows = outbox.rows(3);
        let (insert, id) = (insert_sql("outbox", &rows), rows[0].id.clone());
        written.extend(rows);
        format!("{insert}; UPDATE outbox SET created_at = created_at WHERE id = '{id}'")
    };

    let (relay, pipe, mut records) = stalled(&outbox.run()).await?;
    application.work("outbox", &mut writes).await?;
    let work = async {
        application.work("outbox", &mut writes).await?;
        outbox.wait_until_sent(&relay).await?;
        relay.terminate().await
    };
    records.extend(tokio::try_join!(work, pipe.read_to_end())?.1);
    outbox.ledger.commit(&written);
    outbox.ledger.check(&records).map(drop)
}

async fn shop_with_a_backlog() -> Result<Shop> {
    let shop = Shop::new().await?;
    let rows = format!("n, 0, repeat('x', {ROW_BYTES}) FROM generate_series(1, {BACKLOG_ROWS}) n");
    shop.execute(&format!("INSERT INTO orders SELECT {rows}")).await.map(|()| shop)
}

fn capture(shop: &Shop) -> Postroom {
    postroom("run --capture orders --to stdout").flag("--from", &shop.url)
}

/// Goes on with the sink up, and checks that the records add up to the table.
async fn finish(shop: &Shop, (relay, pipe, mut records): (Relay, Pipe, Vec<Record>)) -> Result<()> {
    let work = async {
        Application::new(Source::Tail, &shop.database).work("orders", new_orders(2000)).await?;
        shop.wait_until_confirmed(&relay).await?;
        relay.terminate().await
    };
    records.extend(tokio::try_join!(work, pipe.read_to_end())?.1);
    // For what is left of a snapshot that had to go on in chunks.
    records.extend(capture(shop).arg("--once").succeeds().await?.records()?);
    let mut seen = seen(&records)?;
    seen.iter_mut().for_each(|seen| seen.forget_column("extra"));
    shop.check_fold(&["orders"], &seen).await
}

fn new_orders(mut id: usize) -> impl FnMut() -> String {
    move || {
        id += 1;
        format!(
            "INSERT INTO orders VALUES ({id}, 0, ''); UPDATE orders SET body = 'b' WHERE id = {id}"
        )
    }
}

#[tokio::test]
async fn a_capture_is_never_in_the_way() -> Result<()> {
    let shop = shop_with_a_backlog().await?;
    let stalled = stalled(&capture(&shop)).await?;
    wait_for_no_snapshot(&shop, &stalled.0).await?;
    Application::new(Source::Tail, &shop.database).work("orders", new_orders(1000)).await?;
    assert!(!stalled.0.log().contains("ended the transaction"), "the rows should be spooled");
    finish(&shop, stalled).await
}

#[tokio::test]
async fn a_snapshot_that_has_no_spool_gives_way_to_a_migration() -> Result<()> {
    let shop = shop_with_a_backlog().await?;
    let stalled = stalled(&capture(&shop).env("TMPDIR", "/nonexistent")).await?;
    Application::new(Source::Tail, &shop.database).work("orders", new_orders(1000)).await?;
    finish(&shop, stalled).await
}

#[tokio::test]
async fn a_snapshot_that_has_no_spool_ends_its_transaction_while_the_sink_is_down() -> Result<()> {
    let shop = shop_with_a_backlog().await?;
    let stalled = stalled(&capture(&shop).env("TMPDIR", "/nonexistent")).await?;
    stalled.0.wait_for_log("ended the transaction").await?;
    wait_for_no_snapshot(&shop, &stalled.0).await?;
    finish(&shop, stalled).await
}

async fn wait_for_no_snapshot(shop: &Shop, relay: &Relay) -> Result<()> {
    let open = "pg_stat_activity WHERE datname = current_database() AND backend_type = 'walsender'
                AND backend_xmin IS NOT NULL";
    relay
        .wait_until("no snapshot is open", async || Ok(shop.database.count(open).await? == 0))
        .await
}

async fn a_consumer_is_never_in_the_way(source: Source) -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(source).await?);
    let (database, mut url) = (&kitchen.database, kitchen.database.url().to_owned());
    // A file can't be down.
    let port = url.rsplit_once(':').and_then(|(_, rest)| rest.split('/').next()?.parse().ok());
    let mut proxy = None;
    if let Some(port) = port {
        let front = proxy.insert(Proxy::start(port).await?).port();
        url = url.replace(&format!(":{port}/"), &format!(":{front}/"));
    }
    let run = postroom("run").flag("--from", orders.kafka.url()).flag("--to", url);
    let run = run.flag("--subscribe", orders.topic()).flag("--group", database.name());
    let consumer = run.flag("--apply", COOK).start().await?;

    database.create_table("notes", "n integer").await?;
    let application = Application::new(source, database);
    let writes =
        || "INSERT INTO notes VALUES (1); UPDATE meals SET topic = topic WHERE n = 1".into();
    let mut work_on =
        async |table| tokio::try_join!(orders.place(300), application.work(table, writes));
    work_on("meals").await?;
    proxy.iter().for_each(Proxy::cut);
    work_on("inbox").await?;
    proxy.iter().for_each(Proxy::heal);
    work_on("inbox").await?;
    let are_cooked = async || Ok(database.count("meals").await? >= 900);
    consumer.wait_until("all meals are cooked", are_cooked).await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}
