//! Delivering events to handlers.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use futures_util::future::try_join_all;
use postroom::testing::{self, Delivery};
use postroom::{Handler, HandlerError, Inbox, Outbox, Outgoing, Received};
use sqlx::{Postgres, Transaction};

use crate::database::{Db, Kind, paid};

on_every_database!(twenty_consumers_run_the_handler_once, a_failure_rolls_back_claim_and_effects);

async fn cook<DB: Kind>(
    tx: &mut Transaction<'static, DB>,
    event: &Received,
) -> Result<(), HandlerError> {
    Outbox::new().enqueue(tx, Outgoing::new("meal", event.id(), "meal.cooked")).await?;
    Ok(())
}

#[derive(Default)]
struct Kitchen {
    calls: AtomicUsize,
    burns_meals: bool,
}

impl<DB: Kind> Handler<DB> for Kitchen {
    async fn handle(
        &self,
        tx: &mut Transaction<'static, DB>,
        event: &Received,
    ) -> Result<(), HandlerError> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        cook(tx, event).await?;
        if self.burns_meals { Err("burnt".into()) } else { Ok(()) }
    }
}

pub(crate) async fn twenty_consumers_run_the_handler_once<DB: Kind>(db: Db<DB>) -> Result<()> {
    let (inbox, kitchen) = (Inbox::new("kitchen"), Kitchen::default());
    for round in 1..=5 {
        let event = testing::received(paid("8812"))?;
        let consumers = (0..20).map(|_| testing::deliver(&db.pool, &inbox, &kitchen, &event));
        let deliveries = try_join_all(consumers).await?;
        let duplicates = deliveries.iter().filter(|d| matches!(d, Delivery::Duplicate)).count();
        assert_eq!(duplicates, 19);
        assert_eq!(kitchen.calls.load(Ordering::Relaxed), round);
        assert_eq!(db.count("outbox").await?, round);
    }
    Ok(())
}

async fn a_failure_rolls_back_claim_and_effects<DB: Kind>(db: Db<DB>) -> Result<()> {
    let (inbox, event) = (Inbox::new("kitchen"), Received::new("17", "orders"));
    let burning = Kitchen { burns_meals: true, ..Kitchen::default() };
    let delivery = testing::deliver(&db.pool, &inbox, &burning, &event).await?;
    assert!(matches!(delivery, Delivery::Failed(error) if error.to_string() == "burnt"));
    assert_eq!((db.count("inbox").await?, db.count("outbox").await?), (0, 0));

    let delivery = testing::deliver(&db.pool, &inbox, &cook::<DB>, &event).await?;
    assert!(matches!(delivery, Delivery::Applied));
    assert_eq!((db.count("inbox").await?, db.count("outbox").await?), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_swallowed_error_that_aborts_the_transaction_is_a_failure() -> Result<()> {
    async fn careless(
        tx: &mut Transaction<'static, Postgres>,
        _: &Received,
    ) -> Result<(), HandlerError> {
        let _ = sqlx::query("SELECT 1 / 0").execute(&mut **tx).await;
        Ok(())
    }
    let db = Db::<Postgres>::new().await?;
    let (inbox, event) = (Inbox::new("kitchen"), Received::new("17", "orders"));
    let delivery = testing::deliver(&db.pool, &inbox, &careless, &event).await?;
    assert!(matches!(delivery, Delivery::Failed(_)));
    Ok(())
}
