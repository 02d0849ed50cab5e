// Finding an event by its id or its key, in every route.

import { search } from "./api.js";
import { button, byId, element, errorNote, pill, table } from "./dom.js";
import { counted, seconds } from "./format.js";

/** @import { SearchHit } from "./api.js" */
/** @import { Tone } from "./dom.js" */

const MAX_HITS = 50;

/** @type {Record<SearchHit["state"], [string, Tone, string]>} */
const STATES = {
  waiting: ["Waiting", "info", ""],
  sent: ["Sent", "good", ""],
  parked: ["Parked", "bad", ""],
  held: ["Held", "warn", "It waits behind a parked event of its key, or for its retry."],
  dropped: ["Dropped", "plain", "It was parked and then given up, and was never delivered."],
  written: ["Written", "plain", "This route leaves no mark on rows. If it is healthy, the event was sent."],
  received: ["Received", "good", ""],
};

const input = /** @type {HTMLInputElement} */ (byId("query"));
const results = byId("results");
/** @type {string[]} */
let routes = [];
/** An answer to an earlier search than this one is thrown away. */
let latest = 0;

/** @param {string[]} names */
export function searchIn(names) {
  routes = names;
}

/** @param {string} text Nothing closes the results. */
export async function find(text) {
  const turn = ++latest;
  input.value = text;
  results.hidden = text === "";
  if (results.hidden) return;
  const title = element("h2", "", "Events with id or key ", element("code", "", text));
  const status = element("span", "caption", "searching…");
  results.replaceChildren(
    element(
      "header",
      "",
      title,
      status,
      button("Close", "", () => find("")),
    ),
  );
  results.scrollIntoView({ block: "nearest" });

  const answers = await Promise.allSettled(routes.map((route) => search(route, text)));
  if (turn !== latest) return;
  const found = answers.map((answer) => (answer.status === "fulfilled" ? answer.value : []));
  const errors = answers.flatMap((answer) => (answer.status === "rejected" ? errorNote(answer.reason) : []));
  const total = found.flat().length;
  const isCut = found.some((hits) => hits.length >= MAX_HITS);
  status.textContent = `${isCut ? "the newest " : ""}${counted(total, "event")}`;
  results.append(...errors);
  if (total > 0) {
    const rows = found.flatMap((hits, index) => hits.map((one) => row(routes[index], one, total === 1)));
    results.append(table(["State", "Event", "Key", "Age", "Payload"], rows));
  } else if (errors.length === 0) {
    const why = "None is here. Either it was never committed, or it was sent and its row has since been deleted.";
    results.append(element("p", "caption", why));
  }
}

/** @type {(route: string, hit: SearchHit, isOpen: boolean) => HTMLElement} */
function row(route, { id, key, event_type, state, reason, age_seconds, payload, is_payload_cut }, isOpen) {
  const [label, tone, meaning] = STATES[state];
  const text = payload === null ? null : payload + (is_payload_cut ? " …" : "");
  const details = text !== null && element("details", "", element("summary", "", text), element("pre", "", text));
  if (details) details.open = isOpen;
  const origin = [event_type, routes.length > 1 && `route ${route}`].filter(Boolean).join(" · ");
  const cells = [
    element("td", "", pill(label, tone)),
    element("td", "", element("code", "id", id ?? ""), element("span", "caption", origin)),
    element("td", "", element("code", "", key ?? "")),
    element("td", "when caption", age_seconds === null ? "" : seconds(age_seconds)),
    element("td", "payload", details, element("span", reason === null ? "caption" : "reason", reason ?? meaning)),
  ];
  return element("tr", "", ...cells);
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  void find(input.value.trim());
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && document.activeElement !== input) {
    event.preventDefault();
    input.focus();
  }
});
