// The options of every caption on the page. The browser remembers them.

import { byId } from "./dom.js";

const KEY = "nocrek-settings";
const confidence = byId("confidence");
const forceNothing = byId("force-nothing");

export function captionQuery() {
  const query = new URLSearchParams({ force: !forceNothing.checked });
  // At its first place the slider leaves the choice to the server, whose default spares words without photos.
  if (confidence.value !== confidence.defaultValue) query.set("min_confidence", confidence.value / 100);
  return query;
}

function showConfidence() {
  byId("confidence-text").textContent = confidence.ariaValueText = `${confidence.value}%`;
}

const stored = JSON.parse(localStorage.getItem(KEY)) ?? {};
confidence.value = stored.confidence ?? confidence.defaultValue;
forceNothing.checked = stored.forceNothing ?? false;
showConfidence();
confidence.oninput = showConfidence;
byId("settings").addEventListener("change", () => {
  localStorage.setItem(KEY, JSON.stringify({ confidence: confidence.value, forceNothing: forceNothing.checked }));
});
