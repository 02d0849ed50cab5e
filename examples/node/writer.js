// Saves a paid order and its event in one transaction: writer.js DATABASE_URL ORDER DISH

import pg from "pg";

const [url, order, dish] = process.argv.slice(2);
// One client, not a pool: both statements must be in the same transaction.
const database = new pg.Client(url);
await database.connect();
try {
  await database.query("CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, dish text)");
  await database.query("BEGIN");
  // The order's row comes first. Its lock makes writers of one order take turns.
  await database.query("INSERT INTO orders VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET dish = $2", [order, dish]);
  await database.query(
    "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload) VALUES ('order', $1, 'order.paid', $2)",
    [order, JSON.stringify({ order, dish })],
  );
  await database.query("COMMIT");
} finally {
  await database.end();
}
