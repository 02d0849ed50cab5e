// A webhook that cooks each order once, however often it arrives: consumer.js DATABASE_URL PORT

import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import pg from "pg";

/** @typedef {{ order: string, dish: string }} Paid */

const CLAIM = `INSERT INTO inbox (consumer, event_id, processed_at) VALUES ('kitchen', $1, now())
               ON CONFLICT (consumer, event_id) DO NOTHING`;

const [url, port] = process.argv.slice(2);
const pool = new pg.Pool({ connectionString: url });
// An idle connection that the server closes would otherwise end the process.
pool.on("error", console.error);
await pool.query("CREATE TABLE IF NOT EXISTS meals (order_id text, dish text)");

/** @type {(eventId: string, paid: Paid) => Promise<boolean>} */
async function cookOnce(eventId, { order, dish }) {
  const database = await pool.connect();
  try {
    await database.query("BEGIN");
    const isNew = (await database.query(CLAIM, [eventId])).rowCount === 1;
    if (isNew) await database.query("INSERT INTO meals VALUES ($1, $2)", [order, dish]);
    await database.query("COMMIT");
    database.release();
    return isNew;
  } catch (error) {
    // Closing the connection rolls the claim back.
    database.release(true);
    throw error;
  }
}

createServer(async (request, response) => {
  const eventId = request.headers["webhook-id"];
  if (typeof eventId !== "string") return void response.writeHead(400).end();
  try {
    const isNew = await cookOnce(eventId, /** @type {Paid} */ (await json(request)));
    console.log(isNew ? "cooked" : "repeat", eventId);
    // The answer comes last: a crash before it means a repeat, which the claim drops.
    response.writeHead(204).end();
  } catch (error) {
    console.error(error);
    response.writeHead(500).end();
  }
}).listen(Number(port), "127.0.0.1", () => console.log("listening"));
