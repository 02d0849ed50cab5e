// Cooks the orders that a route has stored in the inbox: worker.js DATABASE_URL

import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

/** @typedef {{ order: string, dish: string }} Paid */
/** @typedef {{ event_id: string, payload: string }} Taken */

// One client, not a pool: an event's statements must be in the same transaction.
const database = new pg.Client(process.argv[2]);
await database.connect();
await database.query("CREATE TABLE IF NOT EXISTS meals (order_id text, dish text)");

/** @type {(paid: Paid) => Promise<void>} */
async function cook({ order, dish }) {
  await database.query("INSERT INTO meals VALUES ($1, $2)", [order, dish]);
}

/** Says what became of the event. @type {(event: Taken) => Promise<string>} */
async function workOn({ event_id: id, payload }) {
  // A failure undoes the work back to here, and the event stays this worker's.
  await database.query("SAVEPOINT taken");
  try {
    await cook(/** @type {Paid} */ (JSON.parse(payload)));
  } catch (error) {
    await database.query("ROLLBACK TO taken");
    await database.query("SELECT inbox_fail('kitchen', $1, $2)", [id, String(error)]);
    return `failed ${id}`;
  }
  await database.query("SELECT inbox_finish('kitchen', $1)", [id]);
  return `cooked ${id}`;
}

for (;;) {
  await database.query("BEGIN");
  const { rows } = await database.query("SELECT event_id, payload FROM inbox_take('kitchen')");
  const outcome = rows[0] && (await workOn(/** @type {Taken} */ (rows[0])));
  await database.query("COMMIT");
  if (outcome) console.log(outcome);
  else await sleep(200);
}
