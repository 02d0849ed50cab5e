// Joining what each route has found into events, each with its way from outbox to inbox.

/** @import { SearchAnswer, SearchHit } from "./api.js" */

/** @typedef {SearchHit & {route: string, place: "outbox" | "relay" | "inbox"}} Step */

const PLACES = ["outbox", "relay", "inbox"];

/** @type {(answers: SearchAnswer[]) => Step[][]} Newest first. */
export function journeys(answers) {
  /** @type {Step[][]} */
  const all = [];
  for (const { route, place, hits } of answers) {
    for (const hit of hits) {
      /** @type {Step} */
      const step = { ...hit, route, place: place === "inbox" ? "inbox" : hit.is_in_outbox ? "outbox" : "relay" };
      const journey = all.find((steps) => steps.every((other) => isSameEvent(step, other)));
      if (journey) journey.push(step);
      else all.push([step]);
    }
  }
  all.forEach((steps) => steps.sort((a, b) => PLACES.indexOf(a.place) - PLACES.indexOf(b.place)));
  return all.sort(([a], [b]) => (a.age_seconds ?? 0) - (b.age_seconds ?? 0));
}

/**
 * Shards, and a table before and after a restore, give one id to several events. Their contents differ.
 *
 * @type {(a: Step, b: Step) => boolean}
 */
function isSameEvent(a, b) {
  if (a.claim === null || a.claim !== b.claim || (a.route === b.route && a.place === b.place)) return false;
  const isUuid = !a.claim.includes(":");
  /** @param {"key" | "payload"} field */
  const agrees = (field) => a[field] === null || b[field] === null || a[field] === b[field];
  return isUuid || (agrees("key") && agrees("payload"));
}
