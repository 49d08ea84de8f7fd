// Switches between the views. A wide window shows the photos beside any other view.

import { byId } from "./dom.js";

const tabs = [...byId("tabs").children];
const wide = matchMedia("(min-width: 60rem)"); // As in style.css.
let side = "teach";

export function showView(view) {
  document.body.dataset.view = view;
  if (view !== "photos") side = view;
  for (const tab of tabs) {
    tab.ariaCurrent = tab.value === (wide.matches ? side : view) ? "true" : null;
    byId(`${tab.value}-view`).hidden = tab.value !== "photos" && tab.value !== side;
  }
}

for (const tab of tabs) tab.onclick = () => showView(tab.value);
wide.onchange = () => showView(document.body.dataset.view);
showView("photos");
