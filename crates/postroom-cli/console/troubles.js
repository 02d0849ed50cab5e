// The events that a route's report names: those that are stuck, and those that wait in its inbox.

import { inboxActions, parkButton } from "./actions.js";
import { caption, element } from "./dom.js";
import { eventLine, searchLink } from "./events.js";
import { count, counted, seconds } from "./format.js";

/** @import { InboxEvent, Report, StuckEvent } from "./api.js" */
/** @import { Child } from "./dom.js" */

/** In a busy inbox the oldest event is another at each look, and isn't worth a line. */
const NOTABLE_WAIT_SECONDS = 5;

/** @param {(string | false)[]} parts */
const facts = (...parts) => parts.filter(Boolean).join(" · ");

/** @type {(title: string, totals: string, lines: HTMLElement[]) => Child[]} */
const panel = (title, totals, lines) => [
  element("header", "", element("h3", "", title), caption(totals)),
  lines.length > 0 && element("ul", "group", ...lines),
];

/** @param {Report} report */
export function stuckEvents({ route, stuck }) {
  if (stuck.length === 0) return [];
  /** @param {StuckEvent} event */
  const line = ({ id, topic, key, age_seconds, answer, waiting }) =>
    eventLine({
      key: JSON.stringify([id, topic, key]),
      state: "stuck",
      what: [id === null ? "no id" : searchLink(id), caption(facts(key !== null && `key ${key}`, topic))],
      reason: answer ?? "The sink is slow to take it, or has yet to answer.",
      note: facts(`${seconds(age_seconds)} old`, waiting > 0 && `${counted(waiting, "event")} behind it`),
      actions: [id !== null && parkButton(route, id)],
    });
  return panel("Stuck events", "the oldest that the relay keeps trying", stuck.map(line));
}

/** @param {Report} report */
export function inboxEvents({ route, inbox }) {
  if (!inbox) return [];
  const { unprocessed, is_estimate, oldest, failing, failing_events } = inbox;
  /** @param {InboxEvent} event */
  const line = ({ consumer, id, key, event_type, state, age_seconds, attempts, retry_in_seconds, last_error }) => {
    const shown = state === "failing" ? "failing" : "received";
    return eventLine({
      key: id,
      state: shown,
      what: [searchLink(id), caption(facts(key !== null && `key ${key}`, event_type ?? false))],
      reason: last_error,
      note: facts(
        age_seconds !== null && `${seconds(age_seconds)} old`,
        attempts > 0 && counted(attempts, "attempt"),
        retry_in_seconds !== null && (retry_in_seconds > 0 ? `due in ${seconds(retry_in_seconds)}` : "due now"),
      ),
      actions: inboxActions(route, shown, { consumer, id }),
    });
  };
  const age = oldest?.age_seconds ?? null;
  const waits = oldest?.state === "waiting" && (age === null || age > NOTABLE_WAIT_SECONDS);
  const totals = facts(
    unprocessed === 0 ? "all processed" : `${is_estimate ? "at least " : ""}${count(unprocessed)} unprocessed`,
    age !== null && `the oldest for ${seconds(age)}`,
    failing > 0 && `${count(failing)} failing`,
    failing > failing_events.length && `the oldest ${failing_events.length} are shown`,
  );
  return panel("Inbox", totals, [...(waits ? [oldest] : []), ...failing_events].map(line));
}
