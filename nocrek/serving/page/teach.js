// The form that teaches a new word. It is free for the next word at once, and each save reports in a line below it.

import { CONFLICT, detailsOf, saveWord } from "./api.js";
import { removalNotes, settleClaim } from "./claims.js";
import { summaryOf, titleOf } from "./differences.js";
import { byId, counted, make, quiet, refill, row, warnOnLeaving } from "./dom.js";
import { Fields, TEXTS, textOf } from "./fields.js";
import { button, clearNotice, confirmed, notify, reporting } from "./messages.js";
import { showView } from "./tabs.js";
import { openWord, review } from "./word.js";

const KEPT_OUTCOMES = 3;
const fields = new Fields(byId("teach"));
const outcomes = byId("outcomes");

// Adds a card's photo to the draft, and resolves to whether it did. A new name starts a draft of its own.
export async function teachFrom(card, name = "") {
  if (name && fields.changes().name !== name) {
    if (!(await mayDropDraft())) return false;
    fields.show();
  }
  fields.enter(name ? { name, photos: [card.photo] } : { photos: [card.photo] });
  card.corrected();
  showDraft();
  fields.control(name ? "kind" : "name").focus();
  return true;
}

function showDraft() {
  showView("teach");
  showTitle();
}

function showTitle() {
  const { name } = fields.changes();
  byId("teach-title").textContent = name ? `Teach a new word: ${name}` : "Teach a new word";
}

async function mayDropDraft() {
  const name = fields.changes().name ?? "a new word";
  return !fields.changed || confirmed("Drop your draft?", "Drop it", make("p", {}, `What you entered for ${name} is not saved.`));
}

function enter(draft) {
  fields.show();
  fields.enter(draft);
  showTitle();
}

function backButton(text, line, draft) {
  return button(text, draft.name, async () => {
    if (!(await mayDropDraft())) return;
    line.remove();
    enter(draft);
    fields.control("name").focus();
  });
}

function report(line, ...content) {
  refill(line, make("div", {}, ...content));
}

async function showSaved(line, draft, saved) {
  const removals = [];
  for (const photo of draft.photos?.filter(({ card }) => card) ?? []) {
    removals.push(...(await settleClaim(photo, saved.name, "photos", saved.ids.get(photo))));
  }
  const title = saved.usable && !saved.warnings.length ? `Saved ${saved.name}` : `Saved ${saved.name}, with a warning`;
  const open = () => button("Open", saved.name, () => openWord(saved.name));
  notify([`${title}.`, ...removalNotes(removals, saved.name)].join(" "), open());
  refill(line, make("div", {}, make("strong", {}, title), ...review(saved)), open());
  line.className = "saved";
  for (const old of [...outcomes.querySelectorAll(".saved")].slice(KEPT_OUTCOMES)) if (old !== line) old.remove();
}

function offerToAdd(line, draft, { entry, etag }) {
  const { name, synonyms = [], ...given } = draft;
  const clashes = TEXTS.filter((field) => given[field] && entry[field] && textOf(given[field]) !== textOf(entry[field]));
  // A source stays with its definition.
  const withheld = clashes.includes("definition") ? [...clashes, "attribution"] : clashes;
  const additions = Object.fromEntries(Object.entries(given).filter(([field]) => !withheld.includes(field)));
  const more = synonyms.length ? { synonyms: [...entry.synonyms, ...synonyms] } : {};
  const add = (values) => () => save(line, draft, () => saveWord(entry.name, { ...values, ...more }, etag));
  const parts = clashes.map(titleOf).join(" and ");
  const photos = draft.photos ? `Add ${counted(draft.photos.length, "photo")} to it` : "Add to it";
  const canAdd = Object.keys({ ...additions, ...more }).length > 0;
  report(
    line,
    make("strong", {}, `${entry.name} exists already. Nothing was changed.`),
    quiet(summaryOf(entry)),
    canAdd && parts && make("p", {}, `Adding to it keeps its ${parts}.`),
    row(
      canAdd && button(photos, name, add(additions), "main"),
      parts && button(`${canAdd ? "Add, and replace" : "Replace"} its ${parts}`, name, add(given)),
      backButton("Use another name", line, draft),
      button("Drop mine", name, () => line.remove()),
    ),
  );
  line.className = "unsaved asking";
}

async function save(line, draft, write) {
  line.className = "unsaved";
  report(line, `Saving ${draft.name}…`);
  notify(`Saving ${draft.name}…`);
  try {
    await showSaved(line, draft, await write());
  } catch (error) {
    clearNotice();
    showDraft();
    const existing = error.status === CONFLICT && (await detailsOf(draft.name).catch(() => null));
    if (existing) {
      offerToAdd(line, draft, existing);
    } else if (fields.changed) {
      const cause = make("p", { className: "bad" }, `${draft.name} was not saved: ${error.message}`);
      report(line, cause, row(backButton("Edit again", line, draft), button("Drop it", draft.name, () => line.remove())));
    } else {
      line.remove();
      enter(draft);
      fields.showProblem(error.message);
    }
  }
  if (!fields.changed) line.scrollIntoView({ block: "nearest" });
}

byId("teach").oninput = showTitle;
byId("teach").onsubmit = (event) => {
  event.preventDefault();
  if (!fields.checkName()) return;
  const draft = fields.changes();
  const line = make("li");
  outcomes.prepend(line);
  enter({});
  save(line, draft, () => saveWord(draft.name, draft, null));
  const card = draft.photos?.findLast((photo) => photo.card)?.card;
  if (card?.node.isConnected) {
    showView("photos");
    card.focus();
  }
};
// The second half of a double click would submit the emptied form.
byId("teach").querySelector(".main").addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
byId("clear-draft").onclick = reporting(async () => (await mayDropDraft()) && enter({}));
warnOnLeaving(() => fields.changed || outcomes.querySelector(".unsaved"));
