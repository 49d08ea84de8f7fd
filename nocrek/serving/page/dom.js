// Builds the page from nodes, never from markup, so that users' text stays text.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export function button(text, about, onclick) {
  return make("button", { type: "button", ariaLabel: `${text}: ${about}`, onclick: reporting(onclick) }, text);
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

let fading;

export function tell(text, where = "notice") {
  byId("notice").textContent = byId("problem").textContent = "";
  byId(where).textContent = text;
  clearTimeout(fading);
  if (where === "notice") fading = setTimeout(() => (byId("notice").textContent = ""), 8000);
}

// An event handler that shows its failure, and ignores a second click while it runs.
export function reporting(action) {
  let running = false;
  return async (event) => {
    event?.preventDefault();
    if (running) return;
    running = true;
    try {
      await action(event);
    } catch (error) {
      tell(error.message, "problem");
    } finally {
      running = false;
    }
  };
}
