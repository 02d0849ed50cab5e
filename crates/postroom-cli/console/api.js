// The server's answers, and the requests for them.

/**
 * @typedef {{severity: "warning" | "failure", message: string, fix: string | null}} Finding
 * @typedef {"ok" | "unverified" | "attention" | "behind" | "stalled" | "down" | "broken" | "unknown"} Condition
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
 * @property {{is_lost: boolean, lag_seconds: number, headroom_seconds: number | null} | null} binlog
 * @property {StuckEvent[]} stuck
 * @property {Inbox | null} inbox
 * @property {Snapshot[]} snapshots
 * @property {Finding[]} findings
 *
 * @typedef {object} Snapshot
 * @property {string} table
 * @property {"requested" | "waiting" | "reading" | "paused" | "held_up"} state
 * @property {string} reason
 * @property {string | null} condition
 * @property {number} rows
 * @property {number | null} estimated_rows
 * @property {number | null} seconds_left
 * @property {string | null} problem
 *
 * @typedef {object} StuckEvent
 * @property {string | null} id
 * @property {string} topic
 * @property {string | null} key
 * @property {number} age_seconds
 * @property {string | null} answer
 * @property {number} waiting
 *
 * @typedef {object} Inbox
 * @property {number} unprocessed
 * @property {boolean} is_estimate
 * @property {InboxEvent | null} oldest
 * @property {number} failing
 * @property {InboxEvent[]} failing_events
 *
 * @typedef {object} InboxEvent
 * @property {string} consumer
 * @property {string} id
 * @property {string | null} key
 * @property {string | null} event_type
 * @property {"waiting" | "failing" | "processed" | "skipped"} state
 * @property {number | null} age_seconds
 * @property {number} attempts
 * @property {number | null} retry_in_seconds
 * @property {string | null} last_error
 *
 * @typedef {"events_per_second" | "delay_seconds" | "backlog_events" | "wal_bytes" | "binlog_bytes"} Measure
 * @typedef {{at_ms: number} & Record<Measure, number | null>} Sample
 *
 * @typedef {object} Route
 * @property {boolean} is_pending Whether the database has yet to answer.
 * @property {boolean} is_overdue Whether it is slow to answer again, so that the report is old.
 * @property {Report} report
 * @property {string} activity
 * @property {number | null} delivered
 * @property {Sample[]} history
 *
 * @typedef {"waiting" | "scheduled" | "excluded" | "sent" | "marked" | "written"} OutboxState
 * @typedef {"parked" | "held" | "retrying" | "dropped" | "stuck" | "deferred"} ParkedState
 * @typedef {"received" | "failing" | "processed" | "skipped"} InboxState
 * @typedef {OutboxState | ParkedState | InboxState} EventState
 * @typedef {{row: number, parked_at: string}} ParkedRow
 * @typedef {{consumer: string, id: string}} InboxRow
 *
 * @typedef {object} SearchHit
 * @property {string | null} id
 * @property {string | null} claim The same for one event in every route.
 * @property {string | null} key
 * @property {string | null} event_type
 * @property {EventState} state
 * @property {string | null} reason
 * @property {number | null} age_seconds
 * @property {string | null} payload
 * @property {boolean} is_payload_cut
 * @property {ParkedRow | null} parked
 * @property {InboxRow | null} stored
 * @property {boolean} is_in_outbox
 *
 * @typedef {object} SearchAnswer
 * @property {string} route
 * @property {"source" | "inbox"} place
 * @property {SearchHit[]} hits
 * @property {boolean} is_cut
 * @property {string[]} blind_spots
 * @property {string | null} error
 *
 * @typedef {ParkedRow & {id: string, state: ParkedState, topic: string, key: string | null, reason: string | null}} ParkedEvent
 * @typedef {{events: ParkedEvent[], rejected: number, waiting: number}} ParkedList
 * @typedef {{topic: string, key_hex: string | null, last_row: number}} GroupBounds
 * @typedef {{bounds: GroupBounds, oldest: ParkedEvent, rejected: number, waiting: number}} ParkedGroup
 * @typedef {{groups: ParkedGroup[], total: number}} ParkedGroups
 *
 * @typedef {{offset: number, limit: number}} Page
 * @typedef {{row: ParkedRow} | {group: GroupBounds} | "all"} Selection
 * @typedef {{retry: Selection} | {drop: Selection} | {park: string} | {hurry: InboxRow} | {skip: InboxRow}} Action
 */

const POLL_TIME_LIMIT_MS = 5000;
const TIME_LIMIT_MS = 60000;
/** Dropping a whole key may take long, and stops if its request does. */
const ACTION_TIME_LIMIT_MS = 15 * 60000;

/**
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {number} limitMs
 * @param {RequestInit} [options]
 */
async function request(path, query, limitMs, options) {
  // A proxy may serve the page under a prefix, and fetch refuses a URL that holds a password.
  const url = new URL(`api/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(limitMs), ...options });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @type {(path: string, body: object, limitMs?: number) => Promise<any>} */
function post(path, body, limitMs = TIME_LIMIT_MS) {
  const headers = { "content-type": "application/json" };
  return request(path, {}, limitMs, { method: "POST", headers, body: JSON.stringify(body) });
}

/**
 * @param {string[]} open Only these routes' samples are sent.
 * @param {number} afterMs And only later ones.
 * @returns {Promise<{version: string, routes: Route[]}>}
 */
export function fetchRoutes(open, afterMs) {
  return request("routes", { open: open.join("\n"), after_ms: String(afterMs) }, POLL_TIME_LIMIT_MS);
}

/** @type {(text: string) => Promise<SearchAnswer[]>} */
export const search = (text) => request("search", { text }, TIME_LIMIT_MS);

/** @type {(route: string, page: Page) => Promise<ParkedGroups>} */
export const fetchGroups = (route, page) => post("parked/groups", { route, page });

/** @type {(route: string, selection: Selection, page: Page) => Promise<ParkedList>} */
export const fetchParked = (route, selection, page) => post("parked/events", { route, selection, page });

/** @type {(route: string, action: Action) => Promise<number>} */
export const act = (route, action) => post("act", { route, action }, ACTION_TIME_LIMIT_MS);
