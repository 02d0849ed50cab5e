// Keeps the page up to date, and says so when it can't.

import { fetchRoutes } from "./api.js";
import { openCards, showRoutes } from "./board.js";
import { byId, refill, toned } from "./dom.js";
import { counted } from "./format.js";
import { verdict } from "./route.js";
import "./search.js";

/** @import { Route } from "./api.js" */
/** @import { Tone } from "./dom.js" */

const POLL_MS = 1000;
const THEME_KEY = "postroom-theme";

let updatedAt = new Date();

/** @param {Route[]} routes */
function show(routes) {
  showRoutes(routes);
  const tones = routes.map((route) => verdict(route)[1]);
  const unwell = tones.filter((tone) => tone === "warn" || tone === "bad").length;
  const needs = `${counted(unwell, "route")} ${unwell === 1 ? "needs" : "need"} attention`;
  if (unwell > 0) summarise(needs, tones.includes("bad") ? "bad" : "warn");
  else if (routes.length === 0) summarise("No routes", "plain");
  else if (tones.includes("plain")) summarise("Starting", "plain");
  else summarise("All is well", "good");
}

/** @type {(text: string, tone: Tone) => void} */
function summarise(text, tone) {
  refill(toned(byId("summary"), tone), text);
  document.title = `${text} · postroom`;
}

async function poll() {
  const open = openCards();
  const [names, latest] = [open.map((card) => card.name), open.map((card) => card.latestMs)];
  const answer = await fetchRoutes(names, open.length === 0 ? 0 : Math.min(...latest)).catch(() => null);
  setTimeout(poll, POLL_MS);
  byId("offline").hidden = answer !== null;
  byId("routes").classList.toggle("stale", answer === null);
  if (answer) {
    updatedAt = new Date();
    refill(byId("version"), answer.version);
    show(answer.routes);
  } else {
    summarise("No answer", "bad");
    const since = `This postroom has not answered since ${updatedAt.toLocaleTimeString()}, so what follows is old.`;
    refill(byId("offline"), `${since} If it has stopped, "postroom console" and "postroom status" work without it.`);
  }
}

const root = document.documentElement;
byId("theme").addEventListener("click", () => {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || usual) === "dark" ? "light" : "dark";
  localStorage.setItem(THEME_KEY, root.dataset.theme === usual ? "" : root.dataset.theme);
});
void poll();
root.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
