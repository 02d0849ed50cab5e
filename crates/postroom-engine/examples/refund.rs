//! Two services that answer each other. The shop takes payments; a kitchen that can't cook an order
//! says so with an event, and the shop refunds it. Each has a SQLite file, and there is no broker.
//!
//!     cargo run -p postroom-engine --no-default-features --example refund

use std::path::Path;
use std::time::Duration;

use postroom::{Dialect, HandlerError, Outbox, Outgoing, Received, ddl};
use postroom_engine::Route;
use serde::{Deserialize, Serialize};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{AssertSqlSafe, Sqlite, SqlitePool};

type Transaction = sqlx::Transaction<'static, Sqlite>;

#[derive(Serialize, Deserialize)]
struct Order {
    id: i64,
    dish: String,
}

async fn announce(tx: &mut Transaction, what: &str, order: &Order) -> Result<(), postroom::Error> {
    let event = Outgoing::new("order", order.id.to_string(), what).with_json(order)?;
    Outbox::new().enqueue(tx, event).await.map(|_| ())
}

/// The kitchen's handler. Being sold out is an answer and not an error: trying again wouldn't help.
async fn cook(tx: &mut Transaction, event: &Received) -> Result<(), HandlerError> {
    let order: Order = event.json()?;
    let taken =
        sqlx::query("UPDATE stock SET portions = portions - 1 WHERE dish = ? AND portions > 0")
            .bind(&order.dish)
            .execute(&mut **tx)
            .await?;
    let answer = if taken.rows_affected() == 1 { "meal.cooked" } else { "meal.unavailable" };
    Ok(announce(tx, answer, &order).await?)
}

/// The shop's handler. Its inbox is why no order is refunded twice.
async fn settle(tx: &mut Transaction, event: &Received) -> Result<(), HandlerError> {
    let order: Order = event.json()?;
    let update = match event.event_type() {
        Some("meal.unavailable") => "UPDATE orders SET state = 'refunded', paid = 0 WHERE id = ?",
        _ => "UPDATE orders SET state = 'served' WHERE id = ?",
    };
    sqlx::query(update).bind(order.id).execute(&mut **tx).await?;
    Ok(())
}

#[tokio::main]
pub(crate) async fn main() -> Result<(), HandlerError> {
    let folder = tempfile::tempdir()?;
    let shop = "CREATE TABLE orders (id INTEGER PRIMARY KEY, paid INTEGER, state TEXT);";
    let shop = database(&folder.path().join("shop.db"), shop).await?;
    let kitchen = "CREATE TABLE stock AS SELECT 'dal' AS dish, 2 AS portions;";
    let kitchen = database(&folder.path().join("kitchen.db"), kitchen).await?;

    let orders = Route::from_pool(shop.clone()).to_handler(kitchen.clone(), cook).start()?;
    let answers = Route::from_pool(kitchen).to_handler(shop.clone(), settle).start()?;

    for id in 1..=3 {
        let mut tx = shop.begin().await?;
        sqlx::query("INSERT INTO orders VALUES (?, 240, 'paid')")
            .bind(id)
            .execute(&mut *tx)
            .await?;
        announce(&mut tx, "order.paid", &Order { id, dish: "dal".to_owned() }).await?;
        tx.commit().await?;
        orders.wake();
    }

    while answers.status().delivered < 3 {
        if let Some(problem) = orders.status().problem.or(answers.status().problem) {
            return Err(problem.into());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    orders.stop().await?;
    answers.stop().await?;

    let states: Vec<String> =
        sqlx::query_scalar("SELECT state FROM orders ORDER BY id").fetch_all(&shop).await?;
    println!("three orders for two portions: {}", states.join(", "));
    assert_eq!(states, ["served", "served", "refunded"]);
    Ok(())
}

/// A new file with an outbox, an inbox and the service's own tables.
async fn database(file: &Path, tables: &str) -> Result<SqlitePool, HandlerError> {
    let options = SqliteConnectOptions::new().filename(file).create_if_missing(true);
    let pool = SqlitePool::connect_with(options.journal_mode(SqliteJournalMode::Wal)).await?;
    let outbox = ddl::outbox(Dialect::Sqlite, &"outbox".parse()?);
    let inbox = ddl::inbox(Dialect::Sqlite, &"inbox".parse()?);
    sqlx::raw_sql(AssertSqlSafe(format!("{outbox}{inbox}{tables}"))).execute(&pool).await?;
    Ok(pool)
}
