// The list of routes, with those in trouble first.

import { arrange, button, byId, pill, refill } from "./dom.js";
import { count, counted } from "./format.js";
import { RouteCard, gravity, verdict } from "./route.js";

/** @import { Route } from "./api.js" */
/** @import { Tone } from "./dom.js" */

/** With more, only the worst route starts out open. */
const FEW_ROUTES = 3;
const PAGE_ROUTES = 50;

const byName = new Intl.Collator("en", { numeric: true }).compare;
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
/** @type {Map<string, RouteCard>} */
let cards = new Map();
/** @type {Route[]} */
let latest = [];
let limit = PAGE_ROUTES;

export const openCards = () => [...cards.values()].filter((card) => card.isOpen && card.root.isConnected);

/** @param {Route[]} routes */
export function showRoutes(routes) {
  latest = routes;
  const names = routes.map((route) => route.report.route);
  cards = new Map(names.map((name) => [name, cards.get(name) ?? new RouteCard(name)]));

  const isMany = routes.length > FEW_ROUTES;
  const wanted = isMany ? filter.value.trim().toLowerCase() : "";
  const matching = routes.filter((route) => route.report.route.toLowerCase().includes(wanted));
  matching.sort((a, b) => gravity(b) - gravity(a) || byName(a.report.route, b.report.route));
  const roots = matching.flatMap((route, index) => {
    const card = cards.get(route.report.route);
    // A card that the operator is using stays, wherever it belongs by now.
    if (!card || (index >= limit && !card.choice)) return [];
    const isTroubled = ["warn", "bad"].includes(verdict(route)[1]);
    card.update(route, !isMany || matching.length === 1 || (index === 0 && isTroubled));
    return card.root;
  });
  arrange(byId("routes"), roots);
  byId("routes").classList.toggle("many", isMany);
  byId("overview").hidden = !isMany;
  refill(byId("tally"), ...tally(routes));

  const more = button(`Show more of the other ${counted(matching.length - roots.length, "route")}`, "more", () => {
    limit += PAGE_ROUTES;
    showRoutes(latest);
  });
  refill(byId("more"), matching.length > roots.length && more, matching.length === 0 && "No route is shown.");
}

/** @param {Route[]} routes */
function tally(routes) {
  /** @type {Map<string, [number, Tone]>} */
  const counts = new Map();
  for (const [label, tone] of routes.toSorted((a, b) => gravity(b) - gravity(a)).map(verdict)) {
    counts.set(label, [(counts.get(label)?.[0] ?? 0) + 1, tone]);
  }
  return [...counts].map(([label, [number, tone]]) => pill(`${label}: ${count(number)}`, tone));
}

filter.addEventListener("input", () => showRoutes(latest));
