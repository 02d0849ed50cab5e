//! The lock that makes a key's writers take turns.

use anyhow::Result;
use futures_util::future::try_join_all;
use postroom::{Dialect, Outgoing};
use testkit::wait_until;

use crate::database::{Db, Kind, paid};

on_every_database!(each_key_is_numbered_in_commit_order);

/// Writers lock two keys in opposite orders, and some roll back.
pub(crate) async fn each_key_is_numbered_in_commit_order<DB: Kind>(db: Db<DB>) -> Result<()> {
    let outbox = db.locking_outbox().await?;
    db.execute("CREATE TABLE commits (so_far integer); INSERT INTO commits VALUES (0)").await?;
    let writer = async |number: usize| {
        let keys = if number.is_multiple_of(2) { ["a", "b"] } else { ["b", "a"] };
        let mut committed = Vec::new();
        for round in 0..15 {
            let mut tx = db.begin().await?;
            let ids = outbox.enqueue_all(&mut tx, keys.map(paid)).await?;
            // The row's lock is held until the commit, so this count is the order of commits.
            DB::rows(&mut tx, "UPDATE commits SET so_far = so_far + 1").await?;
            let turn: usize = DB::rows(&mut tx, "SELECT so_far FROM commits").await?[0].parse()?;
            if (number + round).is_multiple_of(5) {
                tx.rollback().await?;
            } else {
                tx.commit().await?;
                committed.push((turn, ids));
            }
        }
        anyhow::Ok(committed)
    };
    let mut committed = try_join_all((0..6).map(writer)).await?.concat();
    committed.sort();
    let by_seq: Vec<_> = db.enqueued().await?.iter().map(Outgoing::id).collect();
    assert_eq!(by_seq, committed.into_iter().flat_map(|(_, ids)| ids).collect::<Vec<_>>());
    Ok(())
}

#[tokio::test]
async fn only_the_same_key_waits_on_postgres() -> Result<()> {
    only_the_same_key_waits(Db::<sqlx::Postgres>::new().await?).await
}

#[tokio::test]
async fn only_the_same_key_waits_on_mysql() -> Result<()> {
    only_the_same_key_waits(Db::<sqlx::MySql>::new().await?).await
}

async fn only_the_same_key_waits<DB: Kind>(db: Db<DB>) -> Result<()> {
    let outbox = db.locking_outbox().await?;
    let write = async |event: Outgoing| {
        let mut tx = db.begin().await?;
        outbox.enqueue(&mut tx, event).await?;
        anyhow::Ok(tx.commit().await?)
    };
    let events = [paid("a"), paid("b"), paid("a"), paid("a")];
    let mut holder = db.begin().await?;
    outbox.enqueue(&mut holder, &events[0]).await?;
    write(events[1].clone()).await?;

    let waiters = match DB::DIALECT {
        Dialect::Postgres => {
            "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
        }
        _ => "information_schema.processlist WHERE db = database() AND info LIKE 'INSERT%_locks%'",
    };
    let overtake = async {
        wait_until("the second writer waits", async || Ok(db.count(waiters).await? == 1)).await?;
        outbox.enqueue(&mut holder, &events[2]).await?;
        anyhow::Ok(holder.commit().await?)
    };
    tokio::try_join!(write(events[3].clone()), overtake)?;
    assert_eq!(db.enqueued().await?, events);
    Ok(())
}
