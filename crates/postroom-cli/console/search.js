// Finding an event by its id or its key, in every route, and keeping what was found up to date.

import { changes, inboxActions, parkButton, parkedActions } from "./actions.js";
import { search } from "./api.js";
import { button, byId, caption, element, errorNote, keyed, refill } from "./dom.js";
import { eventLine } from "./events.js";
import { counted, seconds } from "./format.js";
import { journeys } from "./journeys.js";

/** @import { SearchAnswer } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Step } from "./journeys.js" */

const REFRESH_MS = 2000;
/** A key may take a scan, so searching again takes at most this share of the time. */
const SHARE_OF_TIME = 0.1;
const MAX_EVENTS_SHOWN = 200;
const MAX_ROUTES_NAMED = 3;
const PLACES = { outbox: "Outbox", relay: "Relay", inbox: "Inbox" };

const input = /** @type {HTMLInputElement} */ (byId("query"));
const results = byId("results");
let sought = "";
/** An answer to an earlier search than this one is thrown away. */
let latest = 0;
let timer = 0;

/** @param {string} text Nothing closes the results. */
function find(text) {
  input.value = sought = text;
  if (text === "" && results.contains(document.activeElement)) input.focus();
  results.hidden = text === "";
  show("searching…", []);
  results.scrollIntoView({ block: "nearest" });
  void refresh();
}

async function refresh() {
  const [turn, beganMs] = [++latest, Date.now()];
  clearTimeout(timer);
  if (sought === "") return;
  const answer = await search(sought).then(
    (answers) => () => showAnswers(answers),
    (error) => () => show("not searched", [errorNote(error)]),
  );
  if (turn !== latest) return;
  answer();
  const restMs = Math.max(REFRESH_MS, (Date.now() - beganMs) / SHARE_OF_TIME);
  timer = setTimeout(() => document.hidden || refresh(), restMs);
}

/** @type {(status: string, parts: Child[]) => void} */
function show(status, parts) {
  const title = element("h2", "", "Events with id or key ", element("code", "", sought));
  const [summary, close] = [caption(status), button("Close", "", () => find(""))];
  summary.role = "status";
  refill(results, element("header", "", title, summary, close), ...parts);
}

/** @param {SearchAnswer[]} answers */
function showAnswers(answers) {
  const found = journeys(answers);
  const shown = found.slice(0, MAX_EVENTS_SHOWN);
  const isCut = found.length > shown.length || answers.some((answer) => answer.is_cut);
  const errors = byText(answers, ({ error }) => (error === null ? [] : [error]));
  const spots = byText(answers, (answer) => answer.blind_spots).map((text) => element("li", "caption", text));
  const blind = element(
    "details",
    "blind",
    element("summary", "", "What a search can't see"),
    element("ul", "", ...spots),
  );
  blind.open = found.length === 0;
  show(`${counted(shown.length, "event")}${isCut ? ", and older ones that aren't shown" : ""}`, [
    ...errors.map((text) => errorNote(`No search was made in ${text}`)),
    ...shown.map((steps) => journey(steps, found.length === 1)),
    found.length === 0 && element("p", "", "None was found. That doesn't show that there never was one."),
    spots.length > 0 && keyed(String(blind.open), blind),
  ]);
}

/** @type {(answers: SearchAnswer[], textsOf: (answer: SearchAnswer) => string[]) => string[]} Each once, with its routes. */
function byText(answers, textsOf) {
  /** @type {Map<string, Set<string>>} */
  const routes = new Map();
  for (const answer of answers) {
    for (const text of textsOf(answer)) routes.set(text, (routes.get(text) ?? new Set()).add(answer.route));
  }
  return [...routes].map(([text, names]) => {
    const who = names.size > MAX_ROUTES_NAMED ? counted(names.size, "route") : `route ${[...names].join(", ")}`;
    return `${who}: ${text}`;
  });
}

/** @type {(steps: Step[], isOnly: boolean) => HTMLElement} */
function journey(steps, isOnly) {
  /** @param {"id" | "key" | "event_type"} field */
  const known = (field) => steps.find((step) => step[field] !== null)?.[field] ?? null;
  const facts = [known("key") !== null && `key ${known("key")}`, known("event_type")].filter(Boolean).join(" · ");
  const heading = element("header", "", element("code", "", known("id") ?? "no id"), caption(facts));
  const made = element("div", "journey", heading, element("ol", "", ...steps.map(line)), payload(steps, isOnly));
  made.tabIndex = -1;
  return keyed(JSON.stringify([sought, steps[0].route, steps[0].claim ?? steps[0].id]), made);
}

/** @param {Step} step */
function line({ route, place, id, state, reason, age_seconds, parked, stored }) {
  const facts = [
    `route ${route}`,
    age_seconds !== null && `${seconds(age_seconds)} ago`,
    parked && `row ${parked.row}`,
  ];
  const what = [element("b", "", PLACES[place]), caption(facts.filter(Boolean).join(" · "))];
  const actions = [
    ...(parked ? parkedActions(route, id ?? "", state, parked) : []),
    ...(stored ? inboxActions(route, state, stored) : []),
    state === "stuck" && id !== null && parkButton(route, id),
  ];
  return eventLine({ key: JSON.stringify([route, place, parked]), state, what, reason, actions });
}

/** @type {(steps: Step[], isOpen: boolean) => HTMLElement | false} */
function payload(steps, isOpen) {
  const step = steps.find((step) => step.payload !== null);
  if (!step) return false;
  const text = step.payload + (step.is_payload_cut ? " …" : "");
  const made = element(
    "details",
    "",
    element("summary", "", "Payload", element("code", "", text)),
    element("pre", "", text),
  );
  made.open = isOpen;
  return made;
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  find(input.value.trim());
});

document.addEventListener("find", (event) => {
  find(/** @type {CustomEvent<string>} */ (event).detail);
  results.focus();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    input.focus();
  }
});

results.addEventListener("keydown", (event) => event.key === "Escape" && find(""));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
changes.addEventListener("change", refresh);
