// The list of words. The server searches and pages it, so its length does not matter.

import { ask, change, entryPath, undo } from "./api.js";
import { summaryOf } from "./differences.js";
import { byId, counted, make, quiet, refill } from "./dom.js";
import { button, showProblem } from "./messages.js";
import { openWord } from "./word.js";

const PAGE = 10;
const TYPING_MILLISECONDS = 150;
// A removed word keeps its row until the page is turned, so that no other word's Remove moves under the pointer.
const removedRows = new Map();
let offset = 0;
let total = 0;
let latest = 0;
let typing;

export async function showWords() {
  const turn = ++latest;
  const page = await ask("GET", `knowledge?${new URLSearchParams({ search: byId("search").value, offset, limit: PAGE })}`);
  if (turn !== latest) return; // A later search has been typed.
  total = page.total;
  if (offset && offset >= total && !removedRows.size) return turnTo(offset);
  const listed = page.entries.filter(({ name }) => !removedRows.get(name)?.pending);
  for (const { name } of listed) removedRows.delete(name);
  const rows = listed.map(wordRow);
  for (const { index, node } of [...removedRows.values()].sort((one, two) => one.index - two.index)) rows.splice(index, 0, node);
  refill(byId("words"), ...rows);
  const shown = page.entries.length;
  byId("range").textContent = shown ? `${offset + 1}–${offset + shown} of ${counted(total, "word")}` : "No words found";
  // Not `disabled`, which would drop the keyboard's focus.
  byId("previous").ariaDisabled = String(!offset);
  byId("next").ariaDisabled = String(offset + PAGE >= total);
}

function turnTo(wanted) {
  offset = Math.max(0, Math.min(wanted, Math.floor((total - 1) / PAGE) * PAGE));
  removedRows.clear();
  return showWords().catch((error) => showProblem(byId("search"), error.message));
}

function wordRow(entry) {
  const { name } = entry;
  const text = make("div", {}, make("strong", {}, name), quiet(summaryOf(entry)));
  const node = make("li", {}, text, button("Edit", name, () => openWord(name)));
  node.append(button("Remove", name, () => remove(name, node)));
  return node;
}

async function remove(name, node) {
  const removal = { node, index: [...node.parentNode.children].indexOf(node), pending: true };
  removedRows.set(name, removal);
  const written = await change("DELETE", entryPath(name)).catch((error) => {
    removedRows.delete(name);
    throw error;
  });
  const back = button("Undo", `removing ${name}`, () => undo(written.version).then(() => byId("words-title").focus()));
  node.className = "removed";
  node.replaceChildren(node.firstChild, back, make("span", { className: "badge removed" }, "removed"));
  back.focus();
  removal.pending = false;
  await showWords(); // This outdates any page that was asked for before the removal.
}

byId("previous").onclick = () => turnTo(offset - PAGE);
byId("next").onclick = () => turnTo(offset + PAGE);
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => turnTo(0), TYPING_MILLISECONDS);
};
