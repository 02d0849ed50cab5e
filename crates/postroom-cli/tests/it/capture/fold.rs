//! Whatever happens to the relay, its stream adds up to the tables.

use anyhow::Result;
use testkit::{Postgres, Postroom, Proxy};

use super::shop::{COLUMNS, Churn, ROWS, Seen, Shop, drain, outline, seen};

const BOTH: &[&str] = &["items", "orders"];

/// Kills the relay once it has printed `count` records that `counts`.
async fn killed_after(
    run: &Postroom,
    count: usize,
    counts: fn(&Seen) -> bool,
) -> Result<Vec<Seen>> {
    let (relay, mut pipe) = run.spawn_piped()?;
    let (mut all, mut counted) = (Vec::new(), 0);
    while counted < count {
        let records = pipe.read(1).await?;
        anyhow::ensure!(!records.is_empty(), "the relay has ended");
        let next = seen(&records)?;
        counted += next.iter().filter(|seen| counts(seen)).count();
        all.extend(next);
    }
    relay.kill().await?;
    all.extend(seen(&pipe.read_to_end().await?)?);
    Ok(all)
}

fn is_snapshot(seen: &Seen) -> bool {
    seen.op == "snapshot"
}

async fn folds_through_kills(shop: &Shop, run: Postroom) -> Result<()> {
    shop.fill("items", ROWS).await?;
    shop.fill("orders", ROWS).await?;
    let churn = Churn::start(&shop.database, BOTH);
    let mut all = Vec::new();
    for count in [100, ROWS + 100] {
        all.extend(killed_after(&run, count, is_snapshot).await?);
        churn.wait_for_more(60).await?;
    }
    let relay = run.start().await?;
    shop.wait_until_confirmed(&relay).await?;
    all.extend(seen(&relay.kill().await?.records()?)?);
    for count in [5, 150] {
        churn.wait_for_more(30).await?;
        let streamed = killed_after(&run, count, |_| true).await?;
        assert!(!streamed.iter().any(is_snapshot));
        all.extend(streamed);
    }
    churn.finish().await?;
    all.extend(drain(&run).await?);
    assert_eq!(outline(&drain(&run).await?), "");
    assert_eq!(shop.slots().await?.len(), 1);
    shop.check_fold(BOTH, &all).await
}

#[tokio::test]
async fn plain_changes_fold_through_kills() -> Result<()> {
    let shop = Shop::new().await?;
    folds_through_kills(&shop, shop.capture("orders,public.items")).await
}

#[tokio::test]
async fn a_connector_folds_through_kills_with_pgoutput() -> Result<()> {
    let shop = Shop::new().await?;
    folds_through_kills(&shop, shop.connector(&[("plugin.name", "pgoutput")])?).await
}

#[tokio::test]
async fn a_connector_folds_through_kills_with_decoderbufs() -> Result<()> {
    let shop = Shop::new().await?;
    folds_through_kills(&shop, shop.connector(&[("plugin.name", "decoderbufs")])?).await
}

#[tokio::test]
async fn a_row_deleted_between_two_attempts_at_the_snapshot_is_seen_to_go() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", ROWS).await?;
    let mut all = killed_after(&shop.capture("orders"), 10, is_snapshot).await?;
    assert_eq!(shop.slots().await?, ["postroom_DB_capture_unfinished pgoutput"]);
    shop.execute("DELETE FROM orders WHERE id = 1").await?;
    let again = drain(&shop.capture("orders")).await?;
    assert_eq!(outline(&again[..2]), "delete orders 1, snapshot orders 2");
    assert_eq!(shop.slots().await?, ["postroom_DB_capture pgoutput"]);
    all.extend(again);
    shop.check_fold(&["orders"], &all).await
}

#[tokio::test]
async fn an_added_table_gets_its_own_snapshot_even_through_a_kill() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("items", ROWS).await?;
    shop.fill("orders", 100).await?;
    let churn = Churn::start(&shop.database, BOTH);
    let mut all = drain(&shop.capture("orders")).await?;
    churn.wait_for_more(30).await?;

    let run = shop.capture("orders,items");
    let mut later = killed_after(&run, 50, is_snapshot).await?;
    churn.wait_for_more(60).await?;
    later.extend(drain(&run).await?);
    churn.finish().await?;
    assert!(later.iter().all(|seen| !is_snapshot(seen) || seen.table == "items"));
    let last = drain(&run).await?;
    assert!(!last.iter().any(is_snapshot));
    all.extend([later, last].concat());
    shop.check_fold(BOTH, &all).await
}

#[tokio::test]
async fn a_later_snapshot_has_its_place_among_the_changes() -> Result<()> {
    check_a_later_snapshot("pgoutput").await
}

#[tokio::test]
async fn a_later_snapshot_has_its_place_with_decoderbufs_too() -> Result<()> {
    check_a_later_snapshot("decoderbufs").await
}

async fn check_a_later_snapshot(plugin: &str) -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 2).await?;
    for run in [shop.capture("orders"), shop.connector(&[("plugin.name", plugin)])?] {
        drain(&run).await?;
        let mut session = shop.database.session().await?;
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let writer = tokio::spawn(async move {
            while stopped.is_empty() {
                session
                    .execute("UPDATE orders SET version = version + 1 WHERE id = 1; SELECT pg_sleep(0.002)")
                    .await?;
            }
            anyhow::Ok(())
        });
        let mut all = drain(&run.clone().args("--snapshot orders")).await?;
        _ = stop.send(());
        writer.await??;
        all.extend(drain(&run).await?);

        // The busy row's changes may make its snapshot needless.
        let (all, quiet): (Vec<_>, Vec<_>) = all.into_iter().partition(|seen| seen.id == 1);
        assert_eq!(outline(&quiet), "snapshot orders 2");
        for pair in all.windows(2).filter(|pair| pair.iter().any(is_snapshot)) {
            let version = |seen: &Seen| seen.after["version"].as_i64().unwrap_or_default();
            let step = if is_snapshot(&pair[1]) { 0 } else { 1 };
            assert_eq!(version(&pair[1]), version(&pair[0]) + step, "{pair:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_table_that_was_left_out_for_a_while_is_read_again() -> Result<()> {
    let shop = Shop::new().await?;
    drain(&shop.capture("orders,items")).await?;
    shop.fill("items", 1).await?;
    assert_eq!(outline(&drain(&shop.capture("orders")).await?), "");
    let again = async || anyhow::Ok(outline(&drain(&shop.capture("orders,items")).await?));
    assert_eq!(again().await?, "truncate items 0, snapshot items 1");

    shop.execute("ALTER PUBLICATION postroom_capture DROP TABLE orders").await?;
    shop.fill("orders", 1).await?;
    shop.execute("ALTER PUBLICATION postroom_capture ADD TABLE orders").await?;
    assert_eq!(again().await?, "truncate orders 0, snapshot orders 1");
    Ok(())
}

#[tokio::test]
async fn a_running_connector_takes_up_a_new_table() -> Result<()> {
    let shop = Shop::new().await?;
    let relay = shop.connector(&[])?.start().await?;
    shop.wait_until_confirmed(&relay).await?;
    shop.execute(&format!("CREATE TABLE late ({COLUMNS}); INSERT INTO late VALUES (1)")).await?;
    relay.wait_for_records(1).await?;
    shop.execute("INSERT INTO late VALUES (2)").await?;
    relay.wait_for_records(2).await?;
    let all = seen(&relay.terminate().await?.records()?)?;
    assert_eq!(outline(&all), "insert late 1, insert late 2");
    Ok(())
}

#[tokio::test]
async fn it_reconnects_through_a_cut_in_the_snapshot_and_a_crash_of_the_server() -> Result<()> {
    let cluster = Postgres::private().await?;
    let proxy = Proxy::start(cluster.port()).await?;
    let mut shop = Shop::on(&cluster).await?;
    shop.url = shop.url.replace(&format!(":{}/", cluster.port()), &format!(":{}/", proxy.port()));
    shop.fill("orders", ROWS).await?;
    let (relay, mut pipe) = shop.capture("orders").spawn_piped()?;
    let mut records = pipe.read(10).await?;
    proxy.cut();
    relay.wait_for_log("retrying").await?;
    shop.execute("DELETE FROM orders WHERE id % 2 = 0").await?;
    proxy.heal();
    let rest = tokio::spawn(pipe.read_to_end());
    shop.wait_until_confirmed(&relay).await?;

    cluster.crash().await?;
    cluster.start().await?;
    shop.execute("UPDATE orders SET version = 1 WHERE id < 100").await?;
    shop.wait_until_confirmed(&relay).await?;
    relay.terminate().await?;
    records.extend(rest.await??);
    let all = [seen(&records)?, drain(&shop.capture("orders")).await?].concat();
    shop.check_fold(&["orders"], &all).await
}

#[tokio::test]
async fn a_table_that_is_rewritten_during_the_snapshot_is_not_taken_for_empty() -> Result<()> {
    let shop = Shop::new().await?;
    // More than the route holds at once, so that the reader is still at the first table.
    shop.fill("items", 30 * ROWS).await?;
    shop.fill("orders", 3).await?;
    let (relay, mut pipe) = shop.capture("items,orders").arg("--once").spawn_piped()?;
    let mut records = pipe.read(1).await?;
    shop.execute("ALTER TABLE orders ALTER version TYPE bigint; DELETE FROM items WHERE id > 1")
        .await?;
    records.extend(pipe.read_to_end().await?);
    assert!(relay.exits(0).await?.stderr.contains("has been altered"));
    shop.check_fold(BOTH, &seen(&records)?).await
}
