//! What the order trigger costs writers that never meet.

use anyhow::Result;

use super::Bench;
use super::figures::{at_most, median};

const WRITERS: usize = 8;
const SECONDS: u32 = 3;
const PAIRS_PER_RUN: usize = 3;
const MOST_COST_PERCENT: f64 = 10.0;
const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, version int NOT NULL DEFAULT 0);
    INSERT INTO orders SELECT generate_series(1, 100000); ANALYZE orders";
/// As an ORM sends it.
const TRANSACTION: &str = r#"\set id random(1, 100000)
BEGIN;
SELECT version FROM orders WHERE id = :id;
INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload) VALUES ('order', :id, 'order.paid', '{"total": 240}');
UPDATE orders SET version = version + 1 WHERE id = :id;
COMMIT;
"#;

pub(super) async fn run(bench: &Bench, runs: usize) -> Result<()> {
    let databases = [bench.empty_outbox().await?, bench.empty_outbox().await?];
    databases[0].execute("DROP FUNCTION outbox_postroom_order CASCADE").await?;
    for database in &databases {
        database.execute(ORDERS).await?;
    }
    let mut pairs = Vec::new();
    for pair in 0..runs * PAIRS_PER_RUN {
        let mut rates = [0.0; 2];
        // Each goes first in turn.
        for index in [pair % 2, 1 - pair % 2] {
            rates[index] =
                bench.cluster.pgbench(&databases[index], TRANSACTION, WRITERS, SECONDS).await?;
        }
        pairs.push(rates);
    }
    println!(
        "\nCommits/s of {WRITERS} writers that insert first; median of {} runs.\n",
        pairs.len()
    );
    for (index, name) in ["no trigger", "order trigger"].into_iter().enumerate() {
        println!("{name:24}{:>12.0}", median(pairs.iter().map(|rates| rates[index])));
    }
    let cost = median(pairs.iter().map(|[without, with]| 100.0 * (1.0 - with / without)));
    at_most("cost of the order trigger, %", cost, MOST_COST_PERCENT);
    for database in databases {
        bench.cluster.drop_database(database).await?;
    }
    Ok(())
}
