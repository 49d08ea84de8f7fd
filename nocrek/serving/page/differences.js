// Puts entries, and the differences between versions, into words.

import { counted, joined, make, quiet } from "./dom.js";
import { button } from "./messages.js";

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
  const text = (entry, field) => [field === "verdicts" ? entry.verdicts.length : entry[field]].flat().join(", ") || "none";
  const lines = Object.keys(after)
    .filter((field) => text(before, field) !== text(after, field))
    .map((field) => quiet(`${titleOf(field)}: `, make("del", {}, text(before, field)), " → ", make("ins", {}, text(after, field))));
  return make("div", {}, ...(lines.length ? lines : [quiet("other photos")]));
}

function differenceRow({ name, change, before, after }) {
  const what = before && after ? fieldChanges(before, after) : quiet(summaryOf(before ?? after));
  return make("li", {}, make("span", { className: `badge ${change}` }, change), make("div", {}, make("strong", {}, name), what));
}

// Lists the words that differ between two versions: the first ones, and on request all that the server sent.
export function differenceList({ added, changed, removed, differences }) {
  const unlisted = added + changed + removed - differences.length;
  const last = unlisted > 0 ? [make("li", { className: "quiet" }, `and ${counted(unlisted, "more word")}`)] : [];
  const rest = differences.slice(SHOWN);
  const showRest = () => {
    more.replaceWith(...rest.map(differenceRow));
    list.focus({ preventScroll: true });
  };
  const more = rest.length > 0 && make("li", {}, button(`Show ${counted(rest.length, "more word")}`, "", showRest));
  const rows = differences.slice(0, SHOWN).map(differenceRow);
  const list = make("ul", { className: "lines differences", tabIndex: 0, ariaLabel: "Changes" }, ...rows, more, ...last);
  return rows.length > 0 && list;
}
