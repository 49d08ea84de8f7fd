// Starts the page, and brings it up to date when anyone changes the knowledge.

import { ask } from "./api.js";
import { byId, counted, joined } from "./dom.js";
import { showHistory } from "./history.js";
import "./import.js";
import { captionAgain } from "./photos.js";
import { showWords } from "./words.js";

const POLL_MILLISECONDS = 3000;
let shownVersion;

async function refresh() {
  try {
    const { entries, unusable, knowledge_version: version, store_problem: problem } = await ask("GET", "status");
    const words = counted(entries, "word") + (unusable ? ` (${unusable} that this model can't use)` : "");
    byId("summary").textContent = joined(words, `version ${version}`, problem);
    if (shownVersion === version) return;
    if (shownVersion !== undefined) captionAgain();
    shownVersion = version;
    await Promise.all([showWords(), showHistory()]);
  } catch (error) {
    byId("summary").textContent = error.message;
    shownVersion = null; // So that all is loaded again once the server is back.
  }
}

async function poll() {
  if (!document.hidden || !shownVersion) await refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

document.addEventListener("knowledge", refresh);
poll();
