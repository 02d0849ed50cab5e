// The server's answers, and the requests for them.

/**
 * @typedef {{severity: "warning" | "failure", message: string, fix: string | null}} Finding
 * @typedef {"ok" | "attention" | "behind" | "stalled" | "down" | "broken" | "unknown"} Condition
 *
 * @typedef {object} Report
 * @property {string} route
 * @property {Condition} state
 * @property {string} source
 * @property {string | null} destination
 * @property {string | null} mode
 * @property {{leaders: string[], lanes: number, lanes_led: number} | null} relays
 * @property {{events: number, is_estimate: boolean, oldest_age_seconds: number | null} | null} backlog
 * @property {{rejected: number, waiting: number} | null} parked
 * @property {{name: string, is_lost: boolean, headroom_bytes: number | null} | null} slot
 * @property {Finding[]} findings
 *
 * @typedef {"events_per_second" | "delay_seconds" | "backlog_events" | "wal_bytes"} Measure
 * @typedef {{at_ms: number} & Record<Measure, number | null>} Sample
 *
 * @typedef {object} Route
 * @property {boolean} is_pending Whether the database has yet to answer.
 * @property {Report} report
 * @property {string} activity
 * @property {number | null} delivered
 * @property {Sample[]} history
 *
 * @typedef {object} SearchHit
 * @property {string | null} id
 * @property {string | null} key
 * @property {string | null} event_type
 * @property {"waiting" | "sent" | "parked" | "held" | "dropped" | "written" | "received"} state
 * @property {string | null} reason
 * @property {number | null} age_seconds
 * @property {string | null} payload
 * @property {boolean} is_payload_cut
 *
 * @typedef {{id: string, topic: string, key: string | null, reason: string | null, parked_at: string}} ParkedEvent
 * @typedef {{events: ParkedEvent[], rejected: number, waiting: number}} ParkedList
 */

const POLL_TIME_LIMIT_MS = 5000;
const TIME_LIMIT_MS = 60000;

/**
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {RequestInit} [options]
 */
async function request(path, query, options) {
  // A proxy may serve the page under a prefix, and fetch refuses a URL that holds a password.
  const url = new URL(`api/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(TIME_LIMIT_MS), ...options });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * @param {number} afterMs Only later samples are sent.
 * @returns {Promise<{version: string, routes: Route[]}>}
 */
export function fetchRoutes(afterMs) {
  return request("routes", { after_ms: String(afterMs) }, { signal: AbortSignal.timeout(POLL_TIME_LIMIT_MS) });
}

/** @type {(route: string, text: string) => Promise<SearchHit[]>} */
export const search = (route, text) => request("search", { route, text });

/** @type {(route: string) => Promise<ParkedList>} */
export const fetchParked = (route) => request("parked", { route });

/** @type {(route: string, action: "retry" | "retry_all" | "drop", ids: string[]) => Promise<{count: number}>} */
export function actOnParked(route, action, ids) {
  const headers = { "content-type": "application/json" };
  return request(`parked/${action}`, {}, { method: "POST", headers, body: JSON.stringify({ route, ids }) });
}
