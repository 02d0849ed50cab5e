// A capture's snapshots that are not finished.

import { caption, element, pill } from "./dom.js";
import { count, counted, seconds } from "./format.js";

/** @import { Report, Snapshot } from "./api.js" */
/** @import { Child, Tone } from "./dom.js" */

const MOST_SHOWN = 10;

/** @type {Record<Snapshot["state"], [string, Tone]>} */
const STATES = {
  requested: ["Requested", "plain"],
  waiting: ["Waiting", "plain"],
  reading: ["Reading", "info"],
  paused: ["Paused", "warn"],
  held_up: ["Held up", "bad"],
};

/** @param {Snapshot} snapshot */
function line({ table, state, reason, condition, rows, estimated_rows, seconds_left, problem }) {
  const amount =
    estimated_rows === null ? counted(rows, "row") : `${count(rows)} of about ${count(estimated_rows)} rows`;
  const facts = [amount, seconds_left !== null && `${seconds(seconds_left)} left`, problem ?? `because ${reason}`];
  const bar = estimated_rows !== null && element("progress");
  if (bar) {
    bar.setAttribute("value", String(rows / Math.max(estimated_rows, 1)));
    bar.ariaLabel = `Snapshot of ${table}`;
  }
  const name = element("code", "", condition === null ? table : `${table} where ${condition}`);
  return element("li", "snapshot", pill(...STATES[state]), name, bar, caption(facts.filter(Boolean).join(" · ")));
}

/** @type {(report: Report) => Child[]} */
export function pendingSnapshots({ snapshots }) {
  if (snapshots.length === 0) return [];
  const shown = snapshots.toSorted((one, other) => other.rows - one.rows).slice(0, MOST_SHOWN);
  return [
    element("header", "", element("h3", "", "Snapshots"), caption(`${count(snapshots.length)} unfinished`)),
    element("ul", "group", ...shown.map(line)),
  ];
}
