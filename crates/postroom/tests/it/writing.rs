//! Enqueueing.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use postroom::{Error, Event, IntoOutgoing, Outbox, Outgoing, TraceContext, testing};
use serde::Serialize;
use serde_json::json;

use crate::database::{AWKWARD, Db, Kind, paid};

on_every_database!(
    an_event_shares_the_fate_of_its_transaction,
    every_part_of_an_event_is_kept,
    a_large_mixed_batch_keeps_its_order,
    one_bad_event_keeps_its_whole_batch_out,
);

#[derive(Serialize)]
struct OrderPaid {
    order: u64,
    note: &'static str,
}

impl Event for OrderPaid {
    fn aggregate_type(&self) -> &str {
        "order"
    }

    fn key(&self) -> String {
        self.order.to_string()
    }

    fn event_type(&self) -> &str {
        "order.paid"
    }

    fn schema_version(&self) -> Option<u32> {
        Some(2)
    }
}

async fn an_event_shares_the_fate_of_its_transaction<DB: Kind>(db: Db<DB>) -> Result<()> {
    let outbox = Outbox::new();
    let mut tx = db.begin().await?;
    outbox.enqueue(&mut tx, paid("undone")).await?;
    testing::assert_enqueued(&mut tx, &outbox, [paid("undone")]).await;
    assert_eq!(db.count("outbox").await?, 0);
    tx.rollback().await?;

    // Spawning shows that the futures are Send.
    let mut tx = db.begin().await?;
    let write = async move {
        let id = outbox.enqueue(&mut tx, &OrderPaid { order: 8812, note: AWKWARD }).await?;
        tx.commit().await?;
        anyhow::Ok(id)
    };
    let id = tokio::spawn(write).await??;
    assert_eq!(id.get_version_num(), 7);
    assert_eq!(db.column("SELECT id FROM outbox").await?, [id.to_string()]);
    let payload = json!({"note": AWKWARD, "order": 8812});
    let expected = paid("8812").with_json(&payload)?.with_schema_version(2);
    testing::assert_enqueued(&mut db.begin().await?, &Outbox::new(), [expected]).await;
    Ok(())
}

async fn every_part_of_an_event_is_kept<DB: Kind>(db: Db<DB>) -> Result<()> {
    let trace = TraceContext::new("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")?;
    let trace = trace.with_state("shop=eu");
    let events = [
        Outgoing::new(AWKWARD, AWKWARD, AWKWARD)
            .with_bytes((0..=u8::MAX).collect::<Vec<_>>())
            .with_header(AWKWARD, AWKWARD)
            .with_trace_context(&trace)
            .with_schema_version(7),
        paid("").with_bytes([]),
        paid("later").with_not_before(UNIX_EPOCH + Duration::from_millis(2_000_000_000_123)),
        paid("1").with_json(&json!(null))?,
        paid("1"),
    ];
    let mut tx = db.begin().await?;
    Outbox::new().enqueue_all(&mut tx, &events).await?;
    tx.commit().await?;

    let found = db.enqueued().await?;
    assert_eq!(found, events);
    let received = testing::received(&found[0])?;
    assert_eq!((received.trace_context(), received.schema_version()), (Some(trace), Some(7)));
    Ok(())
}

async fn a_large_mixed_batch_keeps_its_order<DB: Kind>(db: Db<DB>) -> Result<()> {
    // More parameters than any database takes, and more bytes than MariaDB does, in one statement.
    let event = |n: u32| match n {
        0..20 => Ok(paid("big").with_bytes(vec![b'x'; 900_000])),
        _ if n.is_multiple_of(7) => Ok(paid("bare")),
        _ => paid(&n.to_string()).with_header("n", "v").with_schema_version(n).with_json(&n),
    };
    // Backwards, so that the order of ids is not the order of rows.
    let mut events = (0..11_000).map(event).collect::<Result<Vec<_>, _>>()?;
    events.reverse();
    let mut tx = db.begin().await?;
    let ids = Outbox::new().enqueue_all(&mut tx, &events).await?;
    assert!(Outbox::new().enqueue_all(&mut tx, &events[..0]).await?.is_empty());
    tx.commit().await?;
    assert!(ids.into_iter().eq(events.iter().map(Outgoing::id)));
    assert!(db.enqueued().await? == events);
    Ok(())
}

async fn one_bad_event_keeps_its_whole_batch_out<DB: Kind>(db: Db<DB>) -> Result<()> {
    let reserved = ["id", "Type", "source", "schema-version"];
    let reserved = reserved.map(|name| paid("1").with_header(name, "mine"));
    let others = [paid("\0"), paid("1").with_schema_version(u32::MAX), Outgoing::new("", "1", "")];
    let mut tx = db.begin().await?;
    for bad in reserved.into_iter().chain(others) {
        let outcome = Outbox::new().enqueue_all(&mut tx, [paid("good"), bad]).await;
        assert!(matches!(outcome, Err(Error::Invalid(_))), "{outcome:?}");
    }
    tx.commit().await?;
    assert_eq!(db.count("outbox").await?, 0);
    Ok(())
}

#[tokio::test]
#[should_panic(expected = r#"order.paid version 2 of order "1": {"order":1,"note":"rice"}"#)]
async fn a_failed_assertion_shows_what_was_enqueued() {
    let db = Db::<sqlx::Sqlite>::new().await.unwrap();
    let [rice, soup] = ["rice", "soup"].map(|note| OrderPaid { order: 1, note });
    let mut tx = db.begin().await.unwrap();
    Outbox::new().enqueue(&mut tx, rice.into_outgoing().unwrap()).await.unwrap();
    testing::assert_enqueued(&mut tx, &Outbox::new(), [&soup]).await;
}
