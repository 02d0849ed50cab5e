//! Both ends of an event with the library alone: a shop writes it, and a kitchen claims it.
//!
//!     cargo run -p postroom --example write_and_claim

use postroom::{Dialect, Event, HandlerError, Inbox, Outbox, Received, ddl};
use serde::Serialize;
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

#[derive(Serialize)]
struct OrderPaid {
    order: i64,
    total: u32,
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
}

#[tokio::main]
pub(crate) async fn main() -> Result<(), HandlerError> {
    let mut db = SqliteConnection::connect("sqlite::memory:").await?;
    let tables = [
        ddl::outbox(Dialect::Sqlite, &"outbox".parse()?),
        ddl::inbox(Dialect::Sqlite, &"inbox".parse()?),
        "CREATE TABLE orders (id INTEGER); CREATE TABLE meals (order_id INTEGER);".to_owned(),
    ];
    sqlx::raw_sql(AssertSqlSafe(tables.concat())).execute(&mut db).await?;

    // The order and its event are committed together, or not at all.
    let mut tx = db.begin().await?;
    sqlx::query("INSERT INTO orders VALUES (8812)").execute(&mut *tx).await?;
    let id = Outbox::new().enqueue(&mut tx, &OrderPaid { order: 8812, total: 240 }).await?;
    tx.commit().await?;

    // A broker may deliver it twice. The claim and the meal are committed together too.
    let (inbox, event) = (Inbox::new("kitchen"), Received::new(id, "outbox.event.order"));
    for delivery in 1..=2 {
        let mut tx = db.begin().await?;
        let is_new = inbox.claim(&mut tx, &event.claim_id()).await?;
        if is_new {
            sqlx::query("INSERT INTO meals VALUES (8812)").execute(&mut *tx).await?;
        }
        tx.commit().await?;
        println!("delivery {delivery}: {}", if is_new { "cooked" } else { "a repeat" });
    }

    let meals: i64 = sqlx::query_scalar("SELECT count(*) FROM meals").fetch_one(&mut db).await?;
    assert_eq!(meals, 1);
    Ok(())
}
