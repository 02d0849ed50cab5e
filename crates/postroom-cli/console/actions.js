// What an operator can do to events, wherever they are listed, and what came of it.

import { act } from "./api.js";
import { button, byId, element, messageOf, refill, toned, withCode } from "./dom.js";
import { counted } from "./format.js";

/** @import { Action, EventState, InboxRow, ParkedRow, Selection } from "./api.js" */
/** @import { Tone } from "./dom.js" */

const SUCCESS_SHOWN_MS = 8000;

/** Fires `change` after each action, so that every list reads its events again. */
export const changes = new EventTarget();
let dismissal = 0;

/** @type {(route: string, id: string, state: EventState, place: ParkedRow) => HTMLElement[]} */
export function parkedActions(route, id, state, { row, parked_at }) {
  const selection = { row: { row, parked_at } };
  const retry = state === "parked" ? [retryButton("Retry", route, selection)] : [];
  return state === "parked" || state === "held" ? [...retry, dropButton(route, selection, 1, id)] : [];
}

/** @type {(label: string, route: string, selection: Selection) => HTMLElement} */
export function retryButton(label, route, selection) {
  /** @param {number} count */
  const outcome = (count) =>
    count === 0
      ? "Nothing was retried: none of that is rejected any more."
      : `The route's relay will try ${counted(count, "event")} again. What is rejected again stays parked.`;
  return button(label, "retry", () => perform(route, { retry: selection }, outcome));
}

/** @type {(route: string, selection: Selection, count: number, subject: string) => HTMLElement} */
export function dropButton(route, selection, count, subject) {
  return button(count === 1 ? "Drop" : `Drop all ${counted(count, "event")}`, "drop", async () => {
    const [these, them] = count === 1 ? ["this event", "it"] : [counted(count, "event"), "them"];
    const effect = `Route ${route} will never send ${them}. Later events of the key go on without ${them}.`;
    if (await confirm(`Drop ${these} for good?`, subject, effect, `Drop ${them}`)) {
      await perform(route, { drop: selection }, (dropped) => `Dropped ${counted(dropped, "event")}.`);
    }
  });
}

/** @type {(route: string, id: string) => HTMLElement} */
export function parkButton(route, id) {
  /** @param {number} count */
  const outcome = (count) =>
    count === 0
      ? "It isn't parked yet. A relay will park it on coming to it, unless the sink takes it first."
      : "Parked. It can now be retried or dropped.";
  return button("Park", "park", () => perform(route, { park: id }, outcome));
}

/** @type {(route: string, state: EventState, row: InboxRow) => HTMLElement[]} */
export function inboxActions(route, state, row) {
  /** @param {number} count */
  const hurried = (count) => (count === 0 ? "It isn't failing any more." : "A worker may take it again at once.");
  const retry = button("Retry", "retry", () => perform(route, { hurry: row }, hurried));
  const skip = button("Skip", "drop", async () => {
    const effect = `No worker of consumer ${row.consumer} will take it again. Later events of its key go on without it.`;
    if (await confirm("Skip this event for good?", row.id, effect, "Skip it")) {
      await perform(route, { skip: row }, (skipped) => `Skipped ${counted(skipped, "event")}.`);
    }
  });
  return state === "failing" ? [retry, skip] : state === "received" ? [skip] : [];
}

/** @type {(route: string, action: Action, outcome: (count: number) => string) => Promise<void>} */
async function perform(route, action, outcome) {
  tell("Working…", "plain");
  try {
    tell(outcome(await act(route, action)), "info");
    dismissal = setTimeout(() => refill(byId("outcome")), SUCCESS_SHOWN_MS);
  } catch (error) {
    const wasAnswered = !(error instanceof TypeError || error instanceof DOMException);
    tell(wasAnswered ? messageOf(error) : "No answer came, so it isn't known whether that was done.", "bad");
  }
  changes.dispatchEvent(new Event("change"));
}

/** @type {(text: string, tone: Tone) => void} */
function tell(text, tone) {
  clearTimeout(dismissal);
  const close = button("Dismiss", "", () => refill(byId("outcome")));
  refill(byId("outcome"), toned(element("p", "finding", element("span", "", ...withCode(text)), close), tone));
}

/** @type {(question: string, subject: string, effect: string, yes: string) => Promise<boolean>} */
function confirm(question, subject, effect, yes) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  for (const [part, text] of Object.entries({ question, subject, effect, yes })) refill(byId(`confirm-${part}`), text);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}
