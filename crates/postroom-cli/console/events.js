// One event as a line of a list, and the paging of such lists.

import { button, caption, element, keyed, pill } from "./dom.js";
import { count } from "./format.js";

/** @import { EventState, Page } from "./api.js" */
/** @import { Child, Tone } from "./dom.js" */

/** @type {Record<EventState, [string, Tone, string]>} Each says no more than is known. */
const STATES = {
  waiting: ["Waiting", "info", "Committed, and not yet marked as sent."],
  scheduled: ["Scheduled", "info", "Its time has yet to come."],
  excluded: ["Left out", "plain", "Its status, or the route's --where, keeps it from being sent."],
  sent: ["Sent", "good", "Its row was marked as sent."],
  marked: [
    "Marked",
    "plain",
    "Its row is marked, but perhaps not for being sent by this route: --start now and other relays mark rows too.",
  ],
  written: ["Written", "plain", "This route leaves no mark on rows, so it isn't known whether it was sent."],
  parked: ["Parked", "bad", ""],
  held: ["Held", "warn", "It waits behind a parked event of its key."],
  retrying: ["Retrying", "info", "A relay is to send it, and may be doing so. It is too late to drop it."],
  stuck: ["Stuck", "bad", "The relay keeps trying it."],
  deferred: ["Set aside", "warn", "Its key or its topic is stuck or slow. The relay sends it in its turn."],
  dropped: ["Dropped", "plain", "It was given up, and won't be sent."],
  received: ["Received", "info", "It is in the inbox, and isn't marked as processed."],
  failing: ["Failing", "bad", "A worker has failed on it."],
  processed: ["Processed", "good", "The inbox has it as done."],
  skipped: ["Skipped", "plain", "It was given up in the inbox, and no worker will take it."],
};

/**
 * @param {object} event
 * @param {string} event.key Tells it from the others of its list.
 * @param {EventState} event.state
 * @param {Child[]} event.what
 * @param {string | null} event.reason
 * @param {string} [event.note] In place of what its state means.
 * @param {Child[]} event.actions
 */
export function eventLine({ key, state, what, reason, note, actions }) {
  const [label, tone, meaning] = STATES[state];
  const why = element("div", "why", reason, caption(note ?? meaning));
  const parts = [pill(label, tone), element("div", "what", ...what), why, element("div", "actions", ...actions)];
  return keyed(key, element("li", "event", ...parts));
}

/** @param {string} id */
export const searchLink = (id) =>
  button(id, "id", () => document.dispatchEvent(new CustomEvent("find", { detail: id })));

/** @type {(total: number, limit: number) => number} */
export const lastOffset = (total, limit) => Math.max(Math.ceil(total / limit) - 1, 0) * limit;

/** @type {(noun: string, page: Page, total: number, turn: (offset: number) => void) => HTMLElement | false} */
export function pager(noun, { offset, limit }, total, turn) {
  if (total <= limit) return false;
  const last = lastOffset(total, limit);
  const targets = { First: 0, Previous: Math.max(offset - limit, 0), Next: Math.min(offset + limit, last), Last: last };
  const buttons = Object.entries(targets).map(([label, target]) => {
    // A button that is really disabled would lose the focus.
    const made = button(label, "", () => target !== offset && turn(target));
    made.ariaDisabled = String(target === offset);
    return made;
  });
  const range = caption(`${noun} ${count(offset + 1)}–${count(Math.min(offset + limit, total))} of ${count(total)}`);
  const made = element("nav", "pager", range, element("div", "actions", ...buttons));
  made.ariaLabel = `Pages of ${noun.toLowerCase()}`;
  return made;
}
