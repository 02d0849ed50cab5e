// A webhook that cooks each order once, however often it arrives: consumer.js DATABASE_URL PORT

import { createHash } from "node:crypto";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import pg from "pg";

/** @typedef {{ order: string, dish: string }} Paid */

const CLAIM = `
  INSERT INTO inbox (consumer, event_id, fingerprint, processed_at) VALUES ('kitchen', $1, $2, now())
  ON CONFLICT (consumer, event_id) DO UPDATE
  SET fingerprint = inbox.fingerprint || ' ' || excluded.fingerprint, processed_at = now()
  WHERE strpos(inbox.fingerprint, excluded.fingerprint) = 0`;
const BEGIN_DURABLY = `BEGIN; SELECT set_config('synchronous_commit', 'on', true)
                       WHERE current_setting('synchronous_commit') = 'off'`;

const [url, port] = process.argv.slice(2);
const pool = new pg.Pool({ connectionString: url });
// An idle connection that the server closes would otherwise end the process.
pool.on("error", console.error);
await pool.query("CREATE TABLE IF NOT EXISTS meals (order_id text, dish text)");

/** A header's bytes. @type {(value: string | string[] | undefined) => Buffer} */
function decoded(value = "") {
  const text = String(value);
  return text.startsWith("=?") ? Buffer.from(text.split("?")[3] ?? "", "base64") : Buffer.from(text);
}

/** @type {(parts: Buffer[]) => string} */
function fingerprint(parts) {
  const hash = createHash("sha256");
  for (const part of parts) {
    const length = Buffer.alloc(8);
    length.writeBigUInt64BE(BigInt(part.length));
    hash.update(length).update(part);
  }
  return hash.digest("hex").slice(0, 16);
}

/** @type {(claim: string[], paid: Paid) => Promise<boolean>} */
async function cookOnce(claim, { order, dish }) {
  const database = await pool.connect();
  try {
    await database.query(BEGIN_DURABLY);
    const isNew = (await database.query(CLAIM, claim)).rowCount === 1;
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
  const { "webhook-id": scopedId, "event-id": id, "event-type": type, "postroom-key": key } = request.headers;
  if (typeof scopedId !== "string") return void response.writeHead(400).end();
  try {
    // A UUID comes in lower case, and any other id with its source.
    const eventId = decodeURIComponent(scopedId);
    const body = await buffer(request);
    const print = fingerprint([...[eventId.includes(":") ? id : eventId, key, type].map(decoded), body]);
    const isNew = await cookOnce([eventId, print], /** @type {Paid} */ (JSON.parse(body.toString())));
    console.log(isNew ? "cooked" : "repeat", eventId);
    // The answer comes last: a crash before it means a repeat, which the claim drops.
    response.writeHead(204).end();
  } catch (error) {
    console.error(error);
    response.writeHead(500).end();
  }
}).listen(Number(port), "127.0.0.1", () => console.log("listening"));
