// One photo with its caption, and the ways to correct it.

import { BoxedPhoto, outline } from "./box.js";
import { nameLine, otherNameForm } from "./corrections.js";
import { make, percent, quiet, refill, row } from "./dom.js";
import { button } from "./messages.js";
import { previewOf } from "./preview.js";

export class Card {
  reply = null;
  error = null;
  #caption = make("div", { className: "result", tabIndex: -1, ariaLive: "polite" }, quiet("Captioning…"));
  #names = make("ul", { className: "lines names" });
  #scores = make("table");
  #detections = make("div", { ariaHidden: "true" }); // The list of names says the same.
  #boxHint = make("p", { className: "quiet", hidden: true }, "Drag on the photo to redraw it. Only the box is taught.");
  #boxed;
  #boxButton;
  #corrections;
  #retry;
  #before = "";

  constructor({ key, file }, { retry, close }) {
    Object.assign(this, { key, file });
    this.#retry = retry;
    this.#boxed = new BoxedPhoto(previewOf(file), () => this.#showBoxState());
    this.#boxed.node.append(this.#detections);
    this.#boxButton = button("Draw a box", file.name, () => this.#boxed.toggle());
    const scores = make("details", {}, make("summary", { className: "quiet" }, "Retrieved words"), this.#scores);
    this.#corrections = make("div", { hidden: true }, this.#names, otherNameForm(this), scores);
    const closing = Object.assign(button("Close", file.name, close, "dismiss"), { textContent: "×" });
    const heading = make("div", { className: "heading" }, make("h3", { className: "quiet" }, file.name), closing);
    const picture = make("div", {}, this.#boxed.node, row(this.#boxButton), this.#boxHint);
    this.node = make("li", { className: "card" }, heading, picture, make("div", {}, this.#caption, this.#corrections));
  }

  // The photo as an example: all of it, or its box.
  get photo() {
    return { file: this.file, box: this.#boxed.box, card: this };
  }

  focus() {
    this.#caption.focus({ preventScroll: true });
  }

  corrected() {
    this.#boxed.set(null);
    // The button that was pressed is about to go.
    if (this.node.contains(document.activeElement)) this.focus();
  }

  show(reply) {
    if (this.reply && this.reply.caption !== reply.caption) this.#before = this.reply.caption;
    else if (this.reply?.knowledge_version !== reply.knowledge_version) this.#before = "";
    Object.assign(this, { reply, error: null });
    const before = this.#before && make("p", { className: "before" }, `Before: ${this.#before}`);
    refill(this.#caption, make("p", { className: "caption" }, ...marked(reply)), before);
    refill(this.#names, ...this.#nameLines(reply));
    refill(this.#detections, ...reply.detections.filter(({ box }) => box).map(outline));
    refill(this.#scores, ...scoreRows(reply));
    this.#corrections.hidden = this.#boxButton.hidden = false;
  }

  #nameLines({ mentions, detections, candidates }) {
    const found = [...Map.groupBy([...detections, ...mentions], ({ name }) => name).values()].map(([first]) => first);
    const isSaid = (thing) => mentions.some(({ name }) => name === thing.name);
    // An answer is about the whole photo, unless it shows several things.
    const placed = (thing) => ({ ...thing, box: detections.length > 1 ? thing.box : null });
    return [
      ...found.map((thing) => nameLine(this, placed(thing), { found: true, said: isSaid(thing) })),
      ...candidates.map((thing) => nameLine(this, placed(thing), { found: false, said: false })),
    ];
  }

  // Whether the server won't take this file, however often it is asked.
  get refused() {
    return [413, 422].includes(this.error?.status);
  }

  fail(error) {
    this.error = error;
    this.#corrections.hidden = this.#boxButton.hidden = true;
    refill(this.#detections);
    const retry = !this.refused && row(button("Try again", this.file.name, this.#retry));
    refill(this.#caption, make("p", { className: "bad" }, error.message), retry);
  }

  #showBoxState() {
    const text = this.#boxed.box ? "Remove the box" : "Draw a box";
    Object.assign(this.#boxButton, { textContent: text, ariaLabel: `${text}: ${this.file.name}` });
    this.#boxHint.hidden = !this.#boxed.box;
  }
}

// Returns the caption's parts, with each name marked. The server counts code points, and a string here does not.
function marked({ caption, mentions }) {
  const characters = [...caption];
  const parts = mentions.flatMap(({ start, end, confidence }, index) => {
    const mark = make("mark", {}, characters.slice(start, end).join(""));
    mark.dataset.sure = percent(confidence); // The style shows it, so that a copied caption is only the caption.
    return [characters.slice(mentions[index - 1]?.end ?? 0, start).join(""), mark];
  });
  return [...parts, characters.slice(mentions.at(-1)?.end ?? 0).join("")];
}

function scoreRows({ retrieved, forced }) {
  const rows = retrieved.map(({ name, score }) => {
    const word = make("td", {}, name, forced.includes(name) && make("i", { className: "quiet" }, " (forced)"));
    return make("tr", {}, word, make("td", {}, score.toFixed(1)));
  });
  return [make("tr", {}, make("th", {}, "Word"), make("th", {}, "Score")), ...rows];
}
