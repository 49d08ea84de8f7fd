// A word's example photos in a form: those that it has, and those that are being added.

import { place } from "./box.js";
import { make } from "./dom.js";
import { onDrop, onFiles } from "./files.js";
import { previewOf, servedPhoto } from "./preview.js";

const THUMBNAIL = 160; // pixels
const keyOf = ({ file, box }) => [file.name, file.size, file.lastModified, box].join();

export class Picker {
  added = [];
  removedIds = new Set();
  #list = make("ul", { className: "thumbnails" });
  #input = make("input", { className: "unseen", type: "file", accept: "image/*,.heic,.heif", multiple: true });
  #fieldset;
  #noun;

  constructor(fieldset, noun) {
    this.#fieldset = fieldset;
    this.#noun = noun;
    fieldset.append(this.#list, make("label", { className: "chooser" }, `Add ${noun}s`, this.#input));
    const take = (files) => this.add(files.map((file) => ({ file })));
    onFiles(this.#input, take);
    onDrop(fieldset, take);
  }

  // Starts anew, with the photos ({id, url}) that the word has.
  show(stored = []) {
    this.added = [];
    this.removedIds.clear();
    this.#list.replaceChildren(...stored.map((photo, index) => this.#storedItem(photo, `${this.#noun} ${index + 1}`)));
  }

  // Adds photos ({file, box}) to those that were chosen earlier.
  add(photos) {
    for (const photo of photos) {
      if (this.added.some((other) => keyOf(other) === keyOf(photo))) continue;
      this.added = [...this.added, photo];
      this.#list.append(this.#addedItem(photo));
    }
    this.#changed();
  }

  #changed() {
    this.#fieldset.dispatchEvent(new Event("input", { bubbles: true }));
  }

  #addedItem(photo) {
    const onclick = ({ detail }) => {
      if (detail > 1) return; // The next photo has moved under the pointer.
      this.added = this.added.filter((other) => other !== photo);
      item.remove();
      this.#input.focus();
      this.#changed();
    };
    const outline = photo.box && place(make("div", { className: "box" }), photo.box);
    const remove = make("button", { type: "button", ariaLabel: `Take out: ${photo.file.name}`, onclick }, "×");
    const item = make("li", {}, make("div", { className: "frame" }, previewOf(photo.file), outline), remove);
    return item;
  }

  // It stays in its place, dimmed, until the form is saved.
  #storedItem({ id, url }, title) {
    const onclick = () => {
      const removed = item.classList.toggle("removed");
      this.removedIds[removed ? "add" : "delete"](id);
      Object.assign(toggle, { textContent: removed ? "Keep" : "×", ariaLabel: `${removed ? "Keep" : "Remove"}: ${title}` });
      this.#changed();
    };
    const toggle = make("button", { type: "button", ariaLabel: `Remove: ${title}`, onclick }, "×");
    const image = servedPhoto(`${url.replace("/v1/", "")}&size=${THUMBNAIL}`, title);
    const item = make("li", {}, make("div", { className: "frame" }, image), toggle);
    return item;
  }
}
