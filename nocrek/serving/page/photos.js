// The photos, each with its caption before and after the last change.

import { ask } from "./api.js";
import { button, byId, make } from "./dom.js";
import { teachFrom } from "./form.js";

const AT_ONCE = 4;
const cards = new Set();
const waiting = new Set();
let working = 0;

export function addPhotos(files) {
  const added = [...files].map(makeCard);
  byId("cards").prepend(...added.map((card) => card.node));
  enqueue(added);
}

export const captionAgain = () => enqueue([...cards].filter((card) => !card.refused));

function makeCard(file) {
  const card = { file, result: make("div", { className: "result" }, "Captioning…") };
  const image = make("img", { src: URL.createObjectURL(file), alt: file.name });
  const close = () => {
    cards.delete(card);
    waiting.delete(card);
    card.node.remove();
    URL.revokeObjectURL(image.src);
    byId("photos").focus();
  };
  const teach = button("Teach a word from this photo", file.name, () => teachFrom(file));
  const actions = make("div", { className: "row" }, teach, button("Close", file.name, close));
  card.node = make("li", { className: "card" }, image, make("div", {}, card.result, actions));
  cards.add(card);
  return card;
}

function enqueue(some) {
  for (const card of some) {
    card.node.ariaBusy = "true";
    waiting.add(card);
  }
  for (const card of waiting) {
    if (working < AT_ONCE && !card.running) caption(card);
  }
}

async function caption(card) {
  waiting.delete(card);
  card.running = true;
  working += 1;
  const form = new FormData();
  form.append("image", card.file);
  try {
    show(card, await ask("POST", "captions", form));
  } catch (error) {
    card.refused = error.status === 413 || error.status === 422;
    const retry = !card.refused && button("Try again", card.file.name, () => enqueue([card]));
    card.result.replaceChildren(make("p", { className: "bad" }, `${error.message} `, retry));
  }
  card.running = false;
  working -= 1;
  card.node.ariaBusy = String(waiting.has(card));
  enqueue([]);
}

function show(card, reply) {
  if (card.reply?.knowledge_version !== reply.knowledge_version) card.before = card.reply?.caption;
  card.reply = reply;
  const changed = card.before && card.before !== reply.caption;
  const old = new Set((changed ? card.before : reply.caption).split(" "));
  const words = reply.caption.split(" ").flatMap((word) => [" ", old.has(word) ? word : make("mark", {}, word)]);
  const rows = reply.retrieved.map(({ name, score }) => {
    const bar = make("meter", { min: -5, max: 15, value: score, ariaHidden: "true" });
    const forced = reply.forced.includes(name) && make("i", { className: "quiet" }, " (forced)");
    return make("tr", {}, make("td", {}, name, forced), make("td", {}, bar, make("span", {}, score.toFixed(1))));
  });
  const head = make("tr", {}, make("th", {}, "Retrieved word"), make("th", {}, "Score"));
  card.result.replaceChildren(
    changed ? make("p", { className: "before" }, `Before: ${card.before}`) : "",
    make("p", { className: "caption" }, changed && "After: ", ...words.slice(1)),
    rows.length ? make("table", {}, head, ...rows) : "",
  );
}
