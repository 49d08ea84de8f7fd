// Wires the parts together, and notices changes that others make.

import { ask } from "./api.js";
import { byId, counted, tell } from "./dom.js";
import { showHistory } from "./history.js";
import { addPhotos, captionAgain } from "./photos.js";
import { showWords } from "./words.js";

const POLL_MILLISECONDS = 3000;
let shownVersion;

async function refresh() {
  const status = await ask("GET", "status");
  byId("token-field").hidden = !status.needs_token;
  const unusable = status.unusable ? ` (${status.unusable} that this model can't use)` : "";
  const parts = [counted(status.entries, "word") + unusable, `version ${status.knowledge_version}`, status.store_problem];
  byId("summary").textContent = parts.filter(Boolean).join(" · ");
  if (shownVersion === status.knowledge_version) return;
  if (shownVersion) captionAgain();
  shownVersion = status.knowledge_version;
  await Promise.all([showWords(), showHistory()]);
}

async function poll() {
  if (!document.hidden || !shownVersion) await refresh().catch((error) => (byId("summary").textContent = error.message));
  setTimeout(poll, POLL_MILLISECONDS);
}

document.addEventListener("knowledge", () => refresh().catch((error) => tell(error.message, "problem")));
byId("photos").onchange = ({ target }) => {
  addPhotos(target.files);
  target.value = "";
};
document.onpaste = ({ clipboardData }) => addPhotos(clipboardData.files);
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    const ours = event.dataTransfer.types.includes("Files") && event.target !== byId("examples");
    document.body.classList.toggle("dragging", ours && type === "dragover");
    if (!ours) return;
    event.preventDefault();
    if (type === "drop") addPhotos(event.dataTransfer.files);
  });
}
poll();
