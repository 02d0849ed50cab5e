// A route's parked events, by key.

import { changes, dropButton, parkedActions, retryButton } from "./actions.js";
import { fetchGroups, fetchParked } from "./api.js";
import { button, caption, element, errorNote, keyed, refill } from "./dom.js";
import { eventLine, lastOffset, pager, searchLink } from "./events.js";
import { count, counted } from "./format.js";

/** @import { ParkedEvent, ParkedGroup, Report } from "./api.js" */

/** The list is fetched when its counts change, and otherwise this often. */
const REFRESH_MS = 5000;
/** A long list is slow to group, which may take this share of the time. */
const SHARE_OF_TIME = 0.1;
const PAGE_KEYS = 10;
const PAGE_EVENTS = 20;

/** @param {ParkedGroup} group */
const nameOf = ({ bounds }) => JSON.stringify([bounds.topic, bounds.key_hex]);

/** @param {{rejected: number, waiting: number}} counts */
const totals = ({ rejected, waiting }) => `${count(rejected)} rejected, ${count(waiting)} waiting`;

export class ParkedPanel {
  root = element("section", "panel parked");
  #offset = 0;
  /** @type {Map<string, number>} The unfolded keys, each with the offset of its page. */
  #unfolded = new Map();
  #counts = { rejected: 0, waiting: 0 };
  #loaded = { counts: "", atMs: 0, tookMs: 0 };
  /** An answer to an earlier request than this one is thrown away. */
  #turn = 0;
  #isLoading = false;

  /** @param {string} route */
  constructor(route) {
    this.route = route;
    this.root.tabIndex = -1;
    changes.addEventListener("change", () => this.root.checkVisibility() && this.#load());
  }

  /** @param {Report["parked"]} parked */
  update(parked) {
    this.#counts = { rejected: parked?.rejected ?? 0, waiting: parked?.waiting ?? 0 };
    if (this.#counts.rejected + this.#counts.waiting === 0) {
      [this.#turn, this.#isLoading, this.#loaded.counts] = [this.#turn + 1, false, ""];
      return refill(this.root);
    }
    const { counts, atMs, tookMs } = this.#loaded;
    const restMs = Math.max(counts === totals(this.#counts) ? REFRESH_MS : 0, counts ? tookMs / SHARE_OF_TIME : 0);
    if (!this.#isLoading && Date.now() - atMs >= restMs) void this.#load();
  }

  async #load() {
    const [turn, beganMs, counts] = [++this.#turn, Date.now(), totals(this.#counts)];
    this.#isLoading = true;
    const parts = await this.#parts().catch((error) => [errorNote(error)]);
    if (turn !== this.#turn) return;
    const retryAll = this.#counts.rejected > 1 && retryButton("Retry all", this.route, "all");
    const heading = element("header", "", element("h3", "", "Parked events"), caption(totals(this.#counts)), retryAll);
    refill(this.root, heading, ...parts);
    this.#isLoading = false;
    this.#loaded = { counts, atMs: Date.now(), tookMs: Date.now() - beganMs };
  }

  async #parts() {
    let { groups, total } = await fetchGroups(this.route, { offset: this.#offset, limit: PAGE_KEYS });
    if (groups.length === 0 && this.#offset > 0) {
      this.#offset = 0;
      ({ groups, total } = await fetchGroups(this.route, { offset: 0, limit: PAGE_KEYS }));
    }
    const pages = pager("Keys", { offset: this.#offset, limit: PAGE_KEYS }, total, (offset) => {
      this.#offset = offset;
      void this.#load();
    });
    return [...(await Promise.all(groups.map((group) => this.#group(group)))), pages];
  }

  /** @param {ParkedGroup} group */
  async #group(group) {
    const { bounds, oldest, rejected, waiting } = group;
    const [name, size, selection] = [nameOf(group), rejected + waiting, { group: bounds }];
    const isUnfolded = size > 1 && this.#unfolded.has(name);
    const offset = Math.min(this.#unfolded.get(name) ?? 0, lastOffset(size, PAGE_EVENTS));
    const page = { offset, limit: PAGE_EVENTS };
    const events = isUnfolded ? (await fetchParked(this.route, selection, page)).events : [oldest];

    /** @param {number | undefined} offset None folds it. */
    const turn = (offset) => {
      if (offset === undefined) this.#unfolded.delete(name);
      else this.#unfolded.set(name, offset);
      void this.#load();
    };
    const label = isUnfolded ? "Show only the oldest" : `Show all ${counted(size, "event")}`;
    const unfold = button(label, "unfold", () => turn(isUnfolded ? undefined : 0));
    unfold.ariaExpanded = String(isUnfolded);

    const key = oldest.key === null ? "No key" : element("span", "", "Key ", element("code", "", oldest.key));
    const actions = [
      rejected > 1 && retryButton(`Retry ${counted(rejected, "event")}`, this.route, selection),
      rejected > 0 &&
        size > 1 &&
        dropButton(this.route, selection, size, `${oldest.key ?? "no key"} in ${oldest.topic}`),
    ];
    const facts = caption([oldest.topic, size > 1 && totals(group)].filter(Boolean).join(" · "));
    const made = element(
      "div",
      "group",
      element("header", "", key, facts, element("div", "actions", ...actions)),
      element("ul", "", ...events.map((event) => this.#line(event))),
      size > 1 && element("footer", "", unfold, isUnfolded && pager("Events", page, size, turn)),
    );
    made.tabIndex = -1;
    return keyed(name, made);
  }

  /** @param {ParkedEvent} event */
  #line(event) {
    const { id, row, state, reason, parked_at } = event;
    const when = new Date(parked_at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
    const what = [searchLink(id), caption(`row ${row} · ${when}`)];
    return eventLine({
      key: `${row} ${parked_at}`,
      state,
      what,
      reason,
      actions: parkedActions(this.route, id, state, event),
    });
  }
}
