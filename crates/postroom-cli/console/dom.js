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

/**
 * Names an element among its siblings, so that a refresh never turns it into another one.
 *
 * @template {HTMLElement} Made
 * @param {string} key
 * @param {Made} made
 */
export function keyed(key, made) {
  made.dataset.key = key;
  return made;
}

/** @type {(label: string, className: string, onClick: () => unknown) => HTMLButtonElement} */
export function button(label, className, onClick) {
  const made = keyed(className || label, element("button", className, label));
  made.onclick = onClick;
  return made;
}

/** @type {(made: HTMLElement, tone: Tone) => HTMLElement} */
export function toned(made, tone) {
  made.dataset.tone = tone;
  return made;
}

/** @type {(label: string, tone: Tone) => HTMLElement} */
export const pill = (label, tone) => toned(element("span", "pill", label), tone);

/** @type {(...children: Child[]) => HTMLElement} */
export const caption = (...children) => element("span", "caption", ...children);

/** @param {string} text Its parts in backticks are code. */
export const withCode = (text) =>
  text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? element("code", "", part) : part));

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export function errorNote(error) {
  return toned(element("p", "finding", element("span", "", ...withCode(messageOf(error)))), "bad");
}

/**
 * Changes only what differs, so that the focus, a selection, what is unfolded and the scroll all last.
 *
 * @param {Element} parent
 * @param {Child[]} children
 */
export function refill(parent, ...children) {
  keepingFocus(() => patchChildren(parent, element("div", "", ...children)));
}

/** @type {(parent: Element, nodes: Node[]) => void} Makes these very nodes its children. */
export const arrange = (parent, nodes) => keepingFocus(() => place(parent, nodes));

/** @param {() => void} change If it removes what has the focus, that goes to the nearest part around it. */
function keepingFocus(change) {
  const candidates = [];
  for (let at = document.activeElement; at; at = at.parentElement?.closest("[tabindex]") ?? null) candidates.push(at);
  change();
  if (document.activeElement === candidates[0]) return;
  const heir = candidates.find((candidate) => candidate.isConnected && candidate.checkVisibility());
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** @type {(parent: Element, nodes: Node[]) => void} */
function place(parent, nodes) {
  const kept = new Set(nodes);
  [...parent.childNodes].filter((node) => !kept.has(node)).forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof HTMLElement ? (node.dataset.key ?? "") : ""}`;

/** @type {(old: Element, fresh: Element) => void} */
function patchChildren(old, fresh) {
  /** @type {Map<string, Node[]>} */
  const spare = new Map();
  for (const node of old.childNodes) spare.set(identity(node), [...(spare.get(identity(node)) ?? []), node]);
  /** @param {Node} node */
  const reuse = (node) => patch(spare.get(identity(node))?.shift(), node);
  place(old, [...fresh.childNodes].map(reuse));
}

/** @type {(old: Node | undefined, fresh: Node) => Node} */
function patch(old, fresh) {
  if (!old) return fresh;
  if (old instanceof HTMLElement && fresh instanceof HTMLElement) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    old.onclick = fresh.onclick;
    patchChildren(old, fresh);
  } else if (old.nodeValue !== fresh.nodeValue) {
    old.nodeValue = fresh.nodeValue;
  }
  return old;
}
