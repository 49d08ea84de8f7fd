// The form that adds and edits a word.

import { ask, change, entryPath } from "./api.js";
import { byId, counted, make, reporting, tell } from "./dom.js";

const TEXTS = ["definition", "plural", "attribution"];
let editing = false;

export function teachFrom(file) {
  const transfer = new DataTransfer();
  for (const photo of new Set([...byId("examples").files, file])) transfer.items.add(photo);
  byId("examples").files = transfer.files;
  tell(`${counted(transfer.files.length, "example photo")} chosen. Give the word a name, and save it.`);
  byId("name").focus();
}

export async function edit(name) {
  const entry = await ask("GET", entryPath(name));
  byId("entry").reset();
  editing = byId("name").readOnly = true;
  for (const field of ["name", ...TEXTS]) byId(field).value = entry[field];
  byId("synonyms").value = entry.synonyms.join("\n");
  byId("more").open = true;
  byId("form-title").textContent = `Edit ${entry.name}`;
  byId("replace-field").hidden = !entry.photo_count;
  byId("replace-field").lastElementChild.textContent = `Drop its ${counted(entry.photo_count, "photo")}`;
  byId("definition").focus();
}

async function save() {
  const name = byId("name").value.trim();
  if (!/[\p{L}\p{N}]/u.test(name)) throw new Error("A name needs a letter or a digit.");
  const form = new FormData();
  // An empty field clears the old value, which is meant only if that value was shown.
  for (const field of TEXTS) if (editing || byId(field).value) form.append(field, byId(field).value);
  if (editing || byId("synonyms").value) {
    for (const synonym of byId("synonyms").value.split("\n")) form.append("synonyms", synonym);
  }
  form.append("replace_photos", byId("replace").checked);
  for (const photo of byId("examples").files) form.append("photos", photo);
  tell(`Saving ${name}…`);
  const saved = await change("PUT", entryPath(name), form);
  byId("entry").reset();
  tell(`Saved ${saved.name} as version ${saved.version}.`);
  const nearest = saved.nearest.map((other) => `${other.name} (${other.similarity.toFixed(2)})`).join(", ");
  byId("nearest").replaceChildren(
    saved.usable
      ? make("span", { className: "quiet" }, nearest && `Nearest to ${saved.name}: ${nearest}`)
      : make("span", { className: "bad" }, `The model can't use ${saved.name} yet. Add a definition or photos.`),
  );
}

byId("entry").onsubmit = reporting(save);
byId("entry").onreset = () => {
  editing = byId("name").readOnly = byId("more").open = false;
  byId("replace-field").hidden = true;
  byId("form-title").textContent = "Teach a word";
  byId("nearest").replaceChildren();
};
