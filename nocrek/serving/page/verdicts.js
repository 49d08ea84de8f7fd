// Shows a library's photos, and saves verdicts on them.

import { change, detailsOf } from "./api.js";
import { outline } from "./box.js";
import { make } from "./dom.js";
import { servedPhoto } from "./preview.js";

// Returns a frame with a row's photo and the boxes of `things`.
export function pictureOf({ sha256, path }, size, things = []) {
  return make("div", { className: "frame" }, servedPhoto(`library/photos/${sha256}?size=${size}`, path), ...things.map(outline));
}

// `answer` is "yes", "no" or "forget". Resolves to the reply, with the `versions` that an undo must take back.
export async function judge(photos, name, answer, box) {
  const known = await detailsOf(name);
  if (!known) throw new Error(`There is no word ${name}. Teach it first.`);
  const body = { name: known.entry.name, answer, photos: photos.map(({ sha256 }) => sha256), box: box?.join() };
  const saved = await change("POST", "library/verdicts", { body });
  return { ...saved, versions: [saved.version] };
}
