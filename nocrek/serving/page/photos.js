// The photos on the page, and the queue in which they are captioned.

import { ask } from "./api.js";
import { Card } from "./card.js";
import { forgetClaims } from "./claims.js";
import { byId, counted, make } from "./dom.js";
import { downloadCaptions } from "./download.js";
import { onDrop, onFiles } from "./files.js";
import { forget, keep, keptPhotos } from "./kept.js";
import { confirmed, notify, reporting } from "./messages.js";
import { captionQuery } from "./settings.js";
import { showView } from "./tabs.js";

const AT_ONCE = 4;
const waiting = new Set();
const running = new Set();
let cards = [];
const whenIdle = [];

export function captionAgain() {
  const onScreen = ({ node }) => node.getBoundingClientRect().bottom > 0 && node.getBoundingClientRect().top < innerHeight;
  const all = cards.filter((card) => !card.refused);
  waiting.clear();
  enqueue([...all.filter(onScreen), ...all]);
}

function addFiles(files) {
  if (!files.length || document.querySelector("dialog[open]")) return;
  // Keys sort as the page does: the latest choice first, and its photos in their own order.
  const chosen = Date.now();
  const photos = files.map((file, index) => ({ key: [-chosen, index], file }));
  showView("photos");
  addCards(photos);
  Promise.all(photos.map(keep)).catch(() => notify("This browser has no room for these photos, so a reload will close them."));
}

function addCards(photos) {
  const added = photos.map((photo) => {
    const card = new Card(photo, { retry: () => enqueue([card]), close: () => close([card]) });
    return card;
  });
  cards = [...added, ...cards];
  byId("cards").prepend(...added.map((card) => card.node));
  enqueue(added);
}

function close(some) {
  cards = cards.filter((card) => !some.includes(card));
  for (const card of some) {
    waiting.delete(card);
    card.node.remove();
    forgetClaims(card.file);
    forget(card.key).catch(() => {}); // Then it was never kept.
  }
  byId("photos").focus({ preventScroll: true });
  enqueue([]);
}

function enqueue(some) {
  for (const card of some) {
    card.node.ariaBusy = "true";
    waiting.add(card);
  }
  for (const card of waiting) if (running.size < AT_ONCE && !running.has(card)) caption(card);
  const left = new Set([...waiting, ...running]).size;
  byId("progress").textContent = left ? `${left} to caption…` : cards.length ? counted(cards.length, "photo") : "";
  byId("photo-actions").hidden = !cards.length;
  if (!left) for (const resolve of whenIdle.splice(0)) resolve();
}

async function caption(card) {
  waiting.delete(card);
  running.add(card);
  const body = new FormData();
  body.append("image", card.file);
  await ask("POST", `captions?${captionQuery()}`, { body }).then(
    (reply) => card.show(reply),
    (error) => card.fail(error),
  );
  running.delete(card);
  card.node.ariaBusy = String(waiting.has(card));
  enqueue([]);
}

onFiles(byId("photos"), addFiles);
onDrop(document.body, addFiles);
document.onpaste = ({ clipboardData }) => clipboardData.types.includes("text/plain") || addFiles([...clipboardData.files]);
byId("settings").addEventListener("change", captionAgain);
byId("download").onclick = reporting(async () => {
  if (running.size) await new Promise((resolve) => whenIdle.push(resolve));
  downloadCaptions(cards);
});
byId("close-all").onclick = reporting(async () => {
  const note = make("p", {}, "Your words keep their example photos.");
  if (await confirmed(`Close ${counted(cards.length, "photo")}?`, "Close them", note)) close(cards);
});
keptPhotos().then(addCards, () => {}); // A browser may forbid IndexedDB. `addFiles` then says so.
