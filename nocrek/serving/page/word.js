// A word's own view: its fields, its photos, and the words that it may be confused with.

import { CONFLICT, ask, detailsOf, saveWord } from "./api.js";
import { fieldChanges, titleOf } from "./differences.js";
import { byId, focusLabelled, make, quiet, refill, row, warnOnLeaving } from "./dom.js";
import { Fields, TEXTS, textOf } from "./fields.js";
import { button, confirmed, reporting, warnings } from "./messages.js";

const NAME_TAKEN = 409;
const dialog = byId("word");
const form = byId("word-form");
const fields = new Fields(form);
let shown;
let opener;
let saving = false;

export async function openWord(name) {
  if (!(await mayLeave())) return;
  const details = await detailsOf(name);
  if (!details) throw new Error(`There is no word ${name} any more.`);
  show(details);
  if (dialog.open) return byId("word-title").focus();
  opener = document.activeElement.ariaLabel;
  dialog.showModal();
  dialog.scrollTop = 0;
}

// Returns nodes with what the server says of a word: its warnings, its kind, and its look-alikes of that kind.
export function review({ usable, warnings: texts, kind, kind_inferred: inferred, nearest }) {
  const unusable = usable || texts.length ? [] : ["The model can't use this word. Add a definition or photos."];
  const alike = nearest.filter((other) => kind && other.kind.toLowerCase() === kind.toLowerCase());
  const links = alike.map(({ name, similarity }) => {
    const link = button(name, "open this word", () => openWord(name), "link");
    link.title = `Similarity ${similarity.toFixed(2)}`;
    return link;
  });
  return [
    warnings([...unusable, ...texts]),
    inferred && kind && quiet(`It has no kind, so it is taken for: ${kind}`),
    links.length > 0 && row(make("span", { className: "quiet" }, "May be confused with"), ...links),
  ];
}

function show(details, state = "") {
  shown = details;
  byId("word-title").textContent = details.entry.name;
  byId("word-state").textContent = state;
  byId("conflict").replaceChildren();
  refill(byId("word-review"), ...review(details));
  fields.show(details);
}

async function mayLeave() {
  if (!dialog.open || !fields.changed) return true;
  return confirmed("Drop your changes?", "Drop them", make("p", {}, `Your changes to ${shown.entry.name} are not saved.`));
}

async function save(write) {
  if (saving || !fields.checkName()) return;
  saving = true;
  byId("word-state").textContent = "Saving…";
  const sent = fields.changes();
  try {
    const saved = await write(sent);
    const details = await detailsOf(saved.name);
    const later = enteredSince(sent);
    show(details ?? shown, `Saved as version ${saved.version}.`);
    fields.enter(later);
  } catch (error) {
    byId("word-state").textContent = "Not saved.";
    const latest = error.status === CONFLICT ? await latestState().catch(() => undefined) : undefined;
    if (latest === undefined) fields.showProblem(error.message, error.status === NAME_TAKEN ? "name" : undefined);
    else showConflict(latest);
  } finally {
    saving = false;
  }
}

// Resolves to the shown word's details as they are now, under a new name too, or to null if it was removed.
async function latestState() {
  let { name } = shown.entry;
  const { changes } = await ask("GET", "history?limit=1000");
  for (const { version } of changes.filter((item) => item.version > shown.version && item.action === "rename").reverse()) {
    const { differences } = await ask("GET", `history/${version}`);
    if (differences.some(({ before }) => before?.name === name)) name = differences.find(({ after }) => after).after.name;
  }
  return detailsOf(name);
}

// Returns what the user entered while `sent` was being saved.
function enteredSince(sent) {
  const unsent = Object.entries(fields.changes()).map(([field, value]) => {
    if (TEXTS.includes(field)) return textOf(value) !== textOf(sent[field] ?? shown.entry[field]) && [field, value];
    return [field, value.filter((photo) => !sent[field]?.includes(photo))];
  });
  return Object.fromEntries(unsent.filter(Boolean));
}

// Returns a function that writes changes onto that state of the word.
function onto({ entry, etag, photos, not_photos: notPhotos }) {
  return ({ name, remove_photos: removed = [], ...values }) => {
    const present = [...photos, ...notPhotos].map(({ id }) => id).filter((id) => removed.includes(id));
    if (present.length) values.remove_photos = present;
    return saveWord(entry.name, name ? { ...values, rename_to: name } : values, etag);
  };
}

function asNewWord({ remove_photos: _, ...changes }) {
  const values = { ...Object.fromEntries(TEXTS.map((field) => [field, shown.entry[field]])), ...changes };
  return saveWord(values.name, values, null);
}

// Returns the buttons that save the user's changes onto someone else's. Where both changed a field, the user chooses.
function mergeButtons(latest) {
  const [base, theirs] = [shown.entry, latest.entry];
  const clashesIn = (mine) =>
    TEXTS.filter((field) => field !== "synonyms" && field in mine && ![base[field], mine[field]].includes(theirs[field]));
  const clashes = clashesIn(fields.changes());
  const merged = (replaced) => (mine) => {
    const values = { ...mine };
    // The form can still be edited, so there may be more clashes by now than the buttons name.
    if (clashesIn(mine).some((field) => !clashes.includes(field))) return onto(shown)(mine);
    for (const field of replaced ? [] : clashes) delete values[field];
    if (!replaced && clashes.includes("definition")) delete values.attribution;
    if (mine.synonyms) {
      const kept = theirs.synonyms.filter((word) => mine.synonyms.includes(word) || !base.synonyms.includes(word));
      values.synonyms = [...kept, ...mine.synonyms.filter((word) => !base.synonyms.includes(word))];
    }
    return onto(latest)(values);
  };
  if (!clashes.length) return [button("Save my changes on top", "", () => save(merged(false)))];
  const parts = clashes.map(titleOf).join(" and ");
  return [
    make("p", {}, `You both changed the ${parts}.`),
    button(`Keep their ${parts}, and save the rest`, "", () => save(merged(false))),
    button(`Replace their ${parts} with mine`, "", () => save(merged(true))),
  ];
}

function showConflict(latest) {
  const { name } = shown.entry;
  const content = latest
    ? [
        make("strong", {}, `${name} was ${latest.entry.name === name ? "changed" : "renamed"} elsewhere while you edited it.`),
        fieldChanges(shown.entry, latest.entry),
        row(...mergeButtons(latest), button("Drop mine and show theirs", "", () => (show(latest), byId("word-title").focus()))),
      ]
    : [
        make("strong", {}, `${name} was removed elsewhere while you edited it.`),
        quiet("Saving it as a new word leaves out its old photos. The history can bring those back."),
        row(button("Save as a new word", "", () => save(asNewWord)), button("Leave it removed", "", () => dialog.close())),
      ];
  refill(byId("conflict"), ...content);
  byId("conflict").scrollIntoView({ block: "center" });
}

async function close() {
  if (await mayLeave()) dialog.close();
}

form.querySelector("details").open = true;
form.oninput = () => (byId("word-state").textContent = fields.changed ? "Not saved yet." : "");
form.onsubmit = (event) => {
  event.preventDefault();
  if (fields.changed) save(onto(shown));
};
byId("close-word").onclick = reporting(close);
// On the key and not on `cancel`, which a browser lets a page stop only once.
dialog.onkeydown = (event) => {
  if (event.key !== "Escape") return;
  event.preventDefault();
  close();
};
// The list behind the dialog has been rebuilt if the word was saved.
dialog.onclose = () => focusLabelled(document.body, opener);
warnOnLeaving(() => dialog.open && fields.changed);
