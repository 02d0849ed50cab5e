// One route's card: source → sink, what is wrong with it, and its charts.

import { Chart } from "./chart.js";
import { element, pill, refill, toned } from "./dom.js";
import { bytes, count, seconds } from "./format.js";
import { ParkedPanel } from "./parked.js";

/** @import { Condition, Finding, Report, Route, Sample } from "./api.js" */
/** @import { Tone } from "./dom.js" */

const HISTORY_MS = 15 * 60 * 1000;

/** @type {Record<Condition, [string, Tone]>} */
const CONDITIONS = {
  ok: ["Healthy", "good"],
  attention: ["Needs attention", "warn"],
  behind: ["Behind", "warn"],
  stalled: ["Stalled", "bad"],
  down: ["Down", "bad"],
  broken: ["Broken", "bad"],
  unknown: ["Database unreachable", "bad"],
};

/** @type {Record<string, string | undefined>} */
const MODES = { poll: "polling", tail: "tailing the WAL", capture: "capturing changes", consume: "consuming" };

/** @type {Record<string, string | undefined>} */
const SYSTEMS = {
  postgres: "PostgreSQL",
  mysql: "MySQL",
  sqlite: "SQLite",
  kafka: "Kafka",
  nats: "NATS",
  amqp: "RabbitMQ",
  amqps: "RabbitMQ",
  redis: "Redis",
  rediss: "Redis",
  http: "Webhook",
  https: "Webhook",
};

/** @type {(route: Route) => [string, Tone]} */
export const verdict = (route) => (route.is_pending ? ["Starting", "plain"] : CONDITIONS[route.report.state]);

export class RouteCard {
  /** @type {Sample[]} */
  #history = [];
  #heading = element("header");
  #source = element("div", "end");
  #link = element("div", "link");
  #linkLabel = element("span");
  #sink = element("div", "end");
  #findings = element("div", "findings");
  #rate = new Chart("Rate", "events_per_second", (value) => `${count(value)}/s`, 10);
  #delay = new Chart("Delay", "delay_seconds", seconds, 0.05);
  #backlog = new Chart("Backlog", "backlog_events", count, 100);
  #wal = new Chart("WAL held back", "wal_bytes", bytes, 16 * 1024 * 1024);
  #parked;

  /** @param {string} name */
  constructor(name) {
    this.#parked = new ParkedPanel(name);
    this.#link.append(this.#linkLabel, element("i"));
    const flow = element("div", "flow", this.#source, this.#link, this.#sink);
    const charts = [this.#rate, this.#delay, this.#backlog, this.#wal].map((chart) => chart.root);
    const parts = [this.#heading, flow, this.#findings, element("div", "charts", ...charts), this.#parked.root];
    this.root = element("section", "card route", ...parts);
  }

  get latestMs() {
    return this.#history.at(-1)?.at_ms ?? 0;
  }

  /** @param {Route} route */
  update(route) {
    const { report, activity, delivered } = route;
    this.#history.push(...route.history.filter((sample) => sample.at_ms > this.latestMs));
    this.#history = this.#history.filter((sample) => this.latestMs - sample.at_ms < HISTORY_MS);

    const [label, tone] = verdict(route);
    const relays = element("span", "caption", describeRelays(report, activity));
    refill(this.#heading, element("h2", "", report.route), pill(label, tone), relays);
    refill(this.#source, ...end("Source", report.source));
    refill(this.#sink, ...end("Sink", report.destination ?? "not known yet"));
    refill(this.#linkLabel, MODES[report.mode ?? ""] ?? "");
    toned(this.#link, tone === "warn" ? "good" : tone).classList.toggle("moving", activity === "relaying");
    refill(this.#findings, ...report.findings.map(finding));

    const total = delivered === null ? "known only to a relay" : `${count(delivered)} delivered since the start`;
    this.#rate.update(this.#history, total);
    this.#delay.update(this.#history, "how long events wait");
    this.#backlog.update(this.#history, describeBacklog(report));
    this.#wal.update(this.#history, describeSlot(report));
    void this.#parked.update(report.parked);
  }
}

/** @type {(role: string, place: string) => HTMLElement[]} */
function end(role, place) {
  const system = SYSTEMS[/(\w+):\/\//.exec(place)?.[1] ?? ""];
  return [element("span", "label", system ? `${role} · ${system}` : role), element("code", "", place)];
}

/** @param {Finding} found */
function finding({ severity, message, fix }) {
  const help = fix !== null && element("span", "fix", element("b", "", "Fix"), element("span", "", ...withCode(fix)));
  const text = element("strong", "", ...withCode(message));
  return toned(element("p", "finding", text, help), severity === "failure" ? "bad" : "warn");
}

/** @param {string} text */
const withCode = (text) => text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? element("code", "", part) : part));

/** @type {(report: Report, activity: string) => string} */
function describeRelays({ relays }, activity) {
  const here = activity === "standby" ? "this relay stands by" : "";
  if (!relays) return here;
  const lanes = relays.lanes > 1 ? `${relays.lanes_led} of ${relays.lanes} lanes ` : "";
  const leaders = relays.leaders.length > 0 ? `${lanes}led by ${relays.leaders.join(", ")}` : "no leader";
  return here ? `${leaders} · ${here}` : leaders;
}

/** @param {Report} report */
function describeBacklog({ backlog, state }) {
  if (!backlog) return state === "unknown" ? "not known" : "this route marks no rows";
  if (backlog.events === 0) return "nothing is waiting";
  const events = backlog.is_estimate ? "unsent, roughly" : "unsent";
  return backlog.oldest_age_seconds === null
    ? events
    : `${events}, the oldest for ${seconds(backlog.oldest_age_seconds)}`;
}

/** @param {Report} report */
function describeSlot({ slot, state }) {
  if (!slot) return state === "unknown" ? "not known" : "this route has no slot";
  if (slot.is_lost) return "the slot is lost";
  return slot.headroom_bytes === null ? "no cap is set" : `${bytes(slot.headroom_bytes)} of headroom`;
}
