// Puts entries, and the differences between versions, into words.

import { counted, joined, make, quiet } from "./dom.js";

const SHOWN = 100;
const TITLES = {
  attribution: "source",
  photos: "example photos",
  photo_count: "example photos",
  not_photos: "counter-examples",
  not_photo_count: "counter-examples",
};

export const titleOf = (field) => TITLES[field] ?? field;

export function summaryOf({ kind, id, definition, photo_count: photos, not_photo_count: notPhotos, attribution }) {
  const counts = [photos && counted(photos, "photo"), notPhotos && counted(notPhotos, "counter-example")];
  return joined(kind, id, definition, ...counts, attribution);
}

export function countsOf(difference) {
  const kinds = ["added", "changed", "removed"].filter((kind) => difference[kind]);
  return kinds.map((kind) => `${counted(difference[kind], "word")} ${kind}`).join(", ");
}

// Lists each field that differs between two states of an entry, with both values.
export function fieldChanges(before, after) {
  const text = (entry, field) => [entry[field]].flat().join(", ") || "none";
  const lines = Object.keys(after)
    .filter((field) => text(before, field) !== text(after, field))
    .map((field) => quiet(`${titleOf(field)}: `, make("del", {}, text(before, field)), " → ", make("ins", {}, text(after, field))));
  return make("div", {}, ...(lines.length ? lines : [quiet("other photos")]));
}

// Lists the first words that differ between two versions.
export function differenceList({ added, changed, removed, differences }) {
  const items = differences.slice(0, SHOWN).map(({ name, change, before, after }) => {
    const what = before && after ? fieldChanges(before, after) : quiet(summaryOf(before ?? after));
    return make("li", {}, make("span", { className: `badge ${change}` }, change), make("div", {}, make("strong", {}, name), what));
  });
  const rest = added + changed + removed - items.length;
  const last = rest > 0 && make("li", { className: "quiet" }, `and ${counted(rest, "more word")}`);
  return items.length > 0 && make("ul", { className: "lines differences", tabIndex: 0, ariaLabel: "Changes" }, ...items, last);
}
