// The fields of a word, for the form that teaches one and the form that edits one.

import { byId } from "./dom.js";
import { clearProblems, showProblem } from "./messages.js";
import { Picker } from "./picker.js";

export const TEXTS = ["name", "kind", "definition", "grammar", "plural", "id", "synonyms", "attribution"];
const PHOTO_NOUNS = { photos: "example photo", not_photos: "counter-example" };

export const textOf = (value) => [value ?? ""].flat().join("\n");

export class Fields {
  pickers = {};
  #form;
  #shown = {};

  constructor(form) {
    this.#form = form;
    form.prepend(byId("fields").content.cloneNode(true));
    for (const [field, noun] of Object.entries(PHOTO_NOUNS)) this.pickers[field] = new Picker(this.control(field), noun);
    // A source vouches for one definition, so it goes when that is rewritten.
    this.control("definition").addEventListener("input", ({ target }) => {
      const [source, old] = [this.control("attribution"), textOf(this.#shown.attribution)];
      if (["", old].includes(source.value)) source.value = target.value.trim() === this.#shown.definition ? old : "";
    });
  }

  control(field) {
    return this.#form.elements.namedItem(field);
  }

  // Shows a word's details, or an empty form. `changes` compares with this.
  show(details = {}) {
    this.#shown = details.entry ?? {};
    clearProblems(this.#form);
    for (const field of TEXTS) this.control(field).value = textOf(this.#shown[field]);
    for (const [field, picker] of Object.entries(this.pickers)) picker.show(details[field]);
  }

  // Enters values that `changes` returned.
  enter(values) {
    for (const [field, value] of Object.entries(values)) {
      if (TEXTS.includes(field)) this.control(field).value = textOf(value);
      else this.pickers[field]?.add(value);
    }
  }

  // Returns only what the user changed, so that saving leaves the rest alone.
  changes() {
    const values = {};
    for (const field of TEXTS) {
      const text = this.control(field).value.trim();
      const value = field === "synonyms" ? text.split("\n").filter((line) => line.trim()) : text;
      if (textOf(value) !== textOf(this.#shown[field])) values[field] = value;
    }
    for (const [field, picker] of Object.entries(this.pickers)) if (picker.added.length) values[field] = picker.added;
    const removed = Object.values(this.pickers).flatMap((picker) => [...picker.removedIds]);
    return removed.length ? { ...values, remove_photos: removed } : values;
  }

  get changed() {
    return Object.keys(this.changes()).length > 0;
  }

  // Returns whether the name can be sent. If not, it says why.
  checkName() {
    clearProblems(this.#form);
    const valid = /[\p{L}\p{N}]/u.test(this.control("name").value);
    if (!valid) this.showProblem("A name needs a letter or a digit.", "name");
    return valid;
  }

  // Shows an error by the field that it is about, or else by the Save button.
  showProblem(text, field = this.#fieldIn(text)) {
    const control = field ? this.control(field) : this.#form.querySelector(".actions .main");
    control.closest("details")?.setAttribute("open", "");
    showProblem(control, text);
    control.focus({ preventScroll: true });
  }

  #fieldIn(text) {
    const holdsFile = (field) => this.pickers[field].added.some(({ file }) => text.includes(file.name));
    const isNamed = (field) => new RegExp(`^the (new )?${field.replace(/s$/, "")} `).test(text);
    return TEXTS.find(isNamed) ?? Object.keys(this.pickers).find(holdsFile);
  }
}
