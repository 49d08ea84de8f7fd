// Switches between the views. A wide window shows the photos beside any other view but the library.

import { byId } from "./dom.js";

const tabs = [...byId("tabs").children];
const wide = matchMedia("(min-width: 60rem)"); // As in style.css.
const scrolled = {}; // How far down each view was left, in a narrow window.
let side = "teach";

export function showView(view) {
  const last = document.body.dataset.view;
  scrolled[last] = scrollY;
  document.body.dataset.view = view;
  if (!["photos", "library"].includes(view)) side = view;
  for (const tab of tabs) {
    tab.ariaCurrent = tab.value === (wide.matches && view !== "library" ? side : view) ? "true" : null;
    byId(`${tab.value}-view`).hidden = view === "library" ? tab.value !== view : !["photos", side].includes(tab.value);
  }
  if (!wide.matches && view !== last) scrollTo(0, scrolled[view] ?? 0);
}

for (const tab of tabs) {
  tab.onclick = () => {
    showView(tab.value);
    byId(`${tab.value}-title`).focus({ preventScroll: true }); // Or the keyboard would have to pass every photo.
  };
}
wide.onchange = () => showView(document.body.dataset.view);
showView("photos");
