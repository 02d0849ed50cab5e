// A route's parked events, with the means to retry or drop them.

import { actOnParked, fetchParked } from "./api.js";
import { button, byId, element, errorNote, pill, refill, table } from "./dom.js";
import { count, counted } from "./format.js";
import { find } from "./search.js";

/** @import { ParkedEvent, ParkedList, Report } from "./api.js" */

/** The list is fetched when its counts change, and otherwise this often. */
const REFRESH_MS = 5000;

export class ParkedPanel {
  root = element("div", "parked");
  #list = element("div");
  #outcome = element("div");
  #counts = "";
  #fetchedAtMs = 0;
  #isFetching = false;

  /** @param {string} route */
  constructor(route) {
    this.route = route;
    this.#outcome.role = "status";
    this.root.append(this.#list, this.#outcome);
    this.root.hidden = true;
  }

  /** @param {Report["parked"]} parked */
  async update(parked) {
    this.root.hidden = !parked || parked.rejected + parked.waiting === 0;
    if (this.root.hidden) {
      this.#counts = "";
      return [this.#list, this.#outcome].forEach((part) => refill(part));
    }
    const counts = JSON.stringify(parked);
    if (this.#isFetching || (counts === this.#counts && Date.now() - this.#fetchedAtMs < REFRESH_MS)) return;
    [this.#counts, this.#isFetching] = [counts, true];
    refill(
      this.#list,
      ...(await fetchParked(this.route).then(
        (list) => this.#show(list),
        (error) => [errorNote(error)],
      )),
    );
    [this.#fetchedAtMs, this.#isFetching] = [Date.now(), false];
  }

  /** @param {ParkedList} list */
  #show({ events, rejected, waiting }) {
    const shown = events.length < rejected + waiting ? `; the oldest ${events.length} are shown` : "";
    const totals = element("span", "caption", `${count(rejected)} rejected, ${count(waiting)} waiting behind${shown}`);
    const retryAll = rejected > 1 && button("Retry all", "", () => this.#act("retry_all", []));
    return [
      element("header", "", element("h3", "", "Parked events"), totals, retryAll),
      table(
        ["State", "Event", "Key", "Why", "Parked", ""],
        events.map((event) => this.#row(event)),
      ),
    ];
  }

  /** @param {ParkedEvent} event */
  #row({ id, key, topic, reason, parked_at }) {
    const retry = reason !== null && button("Retry", "retry", () => this.#act("retry", [id]));
    const drop = button("Drop", "drop", async () => (await confirmDrop(id)) && this.#act("drop", [id]));
    const when = new Date(parked_at).toLocaleString(undefined, { dateStyle: "short", timeStyle: "medium" });
    const cells = [
      element("td", "", reason === null ? pill("Held", "warn") : pill("Parked", "bad")),
      element(
        "td",
        "",
        button(id, "id", () => find(id)),
        element("span", "caption", topic),
      ),
      element("td", "", element("code", "", key ?? "")),
      element("td", reason === null ? "why caption" : "why", reason ?? "waits for its turn"),
      element("td", "when caption", when),
      element("td", "", element("div", "actions", retry, drop)),
    ];
    return element("tr", "", ...cells);
  }

  /**
   * @param {Parameters<typeof actOnParked>[1]} action
   * @param {string[]} ids
   */
  async #act(action, ids) {
    try {
      const events = counted((await actOnParked(this.route, action, ids)).count, "event");
      const retried = `The leader will try ${events} again. What is rejected again stays here.`;
      refill(this.#outcome, element("p", "caption", action === "drop" ? `Dropped ${events}.` : retried));
    } catch (error) {
      refill(this.#outcome, errorNote(error));
    }
    this.#counts = "";
  }
}

/** @type {(id: string) => Promise<boolean>} */
function confirmDrop(id) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  byId("confirm-id").textContent = id;
  byId("confirm-no").onclick = () => dialog.close();
  byId("confirm-yes").onclick = () => dialog.close("drop");
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "drop");
  });
}
