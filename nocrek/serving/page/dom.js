// Builds the page from nodes, never from markup, so that users' text stays text.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.filter((child) => child || child === 0);

export function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...present(children));
  return node;
}

export const quiet = (...children) => make("p", { className: "quiet" }, ...children);
export const row = (...children) => make("div", { className: "row" }, ...children);

// Replaces a node's children. If one of them had the focus, its successor of the same label gets it.
export function refill(node, ...children) {
  const label = node.contains(document.activeElement) && document.activeElement.ariaLabel;
  node.replaceChildren(...present(children));
  if (label) focusLabelled(node, label);
}

export function focusLabelled(node, label) {
  [...node.querySelectorAll("[aria-label]")].find((each) => each.ariaLabel === label)?.focus({ preventScroll: true });
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.min(99, Math.floor(100 * share + 1e-9))}%`;
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

// Has the browser ask before the page is left while `isUnsaved()`.
export function warnOnLeaving(isUnsaved) {
  addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());
}
