// Building the page. Strings only ever become text nodes, so no event can add markup to it.

/** @typedef {Node | string | null | false} Child */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child !== null && child !== false));
  return made;
}

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
export function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @type {(label: string, className: string, onClick: () => unknown) => HTMLButtonElement} */
export function button(label, className, onClick) {
  const made = element("button", className, label);
  made.addEventListener("click", onClick);
  return made;
}

/** @type {(made: HTMLElement, tone: Tone) => HTMLElement} */
export function toned(made, tone) {
  made.dataset.tone = tone;
  return made;
}

/** @type {(label: string, tone: Tone) => HTMLElement} */
export const pill = (label, tone) => toned(element("span", "pill", label), tone);

/** @type {(headings: string[], rows: HTMLElement[]) => HTMLElement} */
export function table(headings, rows) {
  const head = element("thead", "", element("tr", "", ...headings.map((text) => element("th", "", text))));
  return element("div", "scroll", element("table", "", head, element("tbody", "", ...rows)));
}

/** @param {unknown} error */
export function errorNote(error) {
  return toned(element("p", "finding", error instanceof Error ? error.message : String(error)), "bad");
}

/**
 * Leaves what hasn't changed alone, so that a selection or the focus in it lasts.
 *
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function refill(parent, ...children) {
  const fresh = [...element("div", "", ...children).childNodes];
  if (fresh.length !== parent.childNodes.length) return parent.replaceChildren(...fresh);
  [...parent.childNodes].forEach((old, index) => {
    if (!old.isEqualNode(fresh[index])) old.replaceWith(fresh[index]);
  });
}
