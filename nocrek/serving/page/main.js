// Starts the page, and brings it up to date when anyone changes the knowledge.

import { ask } from "./api.js";
import "./check.js";
import { byId, counted, joined, refill } from "./dom.js";
import { showHistory } from "./history.js";
import "./import.js";
import { showLibrary } from "./library.js";
import { button, notify } from "./messages.js";
import { captionAgain } from "./photos.js";
import { showView } from "./tabs.js";
import { showWords } from "./words.js";

const POLL_MILLISECONDS = 3000;
const libraryTab = byId("tabs").querySelector("[value=library]");
let shownRevision;

async function refresh(quietly = true) {
  try {
    const status = await ask("GET", "status", { quietly });
    const words = counted(status.entries, "word") + (status.unusable ? ` (${status.unusable} that this model can't use)` : "");
    byId("summary").textContent = joined(words, `version ${status.knowledge_version}`, status.store_problem);
    if (status.has_library && libraryTab.hidden) {
      libraryTab.hidden = false;
      showView("library");
      await showLibrary().catch((error) => notify(error.message));
    }
    if (shownRevision === status.revision) return;
    if (shownRevision !== undefined) captionAgain();
    shownRevision = status.revision;
    await Promise.all([showWords(), showHistory()]);
  } catch (error) {
    refill(byId("summary"), error.status === 401 ? button("Enter the token", "", () => refresh(false), "link") : error.message);
    shownRevision = null; // So that all is loaded again once the server is back.
  }
}

async function poll() {
  if (!document.hidden || !shownRevision) await refresh(shownRevision !== undefined);
  setTimeout(poll, POLL_MILLISECONDS);
}

document.addEventListener("knowledge", () => refresh());
poll();
