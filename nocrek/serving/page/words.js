// The list of words, with search and pages.

import { ask, change, entryPath } from "./api.js";
import { button, byId, counted, make, reporting, tell } from "./dom.js";
import { edit } from "./form.js";

const PAGE = 6;
let offset = 0;
let total = 0;
let latest = 0;

export async function showWords() {
  const turn = ++latest;
  const page = await ask("GET", `knowledge?${new URLSearchParams({ search: byId("search").value, offset, limit: PAGE })}`);
  if (turn !== latest) return; // A later search has been typed.
  total = page.total;
  if (offset && offset >= total) return turnBy(-1);
  byId("words").replaceChildren(...page.entries.map(line));
  byId("range").textContent = total ? `${offset + 1}–${offset + page.entries.length} of ${counted(total, "word")}` : "No words found";
  // Not `disabled`, which would drop the keyboard's focus.
  byId("previous").ariaDisabled = String(!offset);
  byId("next").ariaDisabled = String(offset + PAGE >= total);
}

function turnBy(pages) {
  offset = Math.max(0, Math.min(offset + pages * PAGE, Math.floor((total - 1) / PAGE) * PAGE));
  return showWords();
}

function line({ name, definition, attribution, photo_count: photos }) {
  const remove = async () => {
    await change("DELETE", entryPath(name));
    tell(`Removed ${name}. The history can bring it back.`);
    byId("words-title").focus();
  };
  const details = [definition, photos && counted(photos, "photo"), attribution].filter(Boolean).join(" · ");
  const text = make("div", {}, make("strong", {}, name), make("p", { className: "quiet" }, details));
  return make("li", {}, text, button("Edit", name, () => edit(name)), button("Remove", name, remove));
}

byId("previous").onclick = reporting(() => turnBy(-1));
byId("next").onclick = reporting(() => turnBy(1));
byId("search").oninput = () => {
  offset = 0;
  showWords().catch((error) => tell(error.message, "problem"));
};
