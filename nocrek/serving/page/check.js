// The report of `nocrek knowledge check`: how often each name is said for its own examples, and for others'.

import { ask } from "./api.js";
import { byId, counted, make, quiet, refill } from "./dom.js";
import { button, reporting } from "./messages.js";
import { openWord } from "./word.js";

const share = (value) => (value === null ? "–" : `${Math.round(100 * value)}%`);
const link = (name) => button(name, "open this word", () => openWord(name), "link");
const tableRow = (tag, ...cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));

async function check() {
  const result = byId("check-result");
  refill(result, quiet("Checking…"));
  const { version, photos, precision, recall, names, confusions } = await ask("GET", "check").finally(() => refill(result));
  if (!photos) return refill(result, make("p", {}, "There is nothing to check, since no word has two example photos."));
  const confused = confusions.map(({ true: truth, said, count }) =>
    make("li", {}, make("div", {}, link(truth), " was named ", link(said), ` in ${counted(count, "photo")}`)),
  );
  const rows = names.map((scores) => {
    const word = make("span", {}, link(scores.name), scores.needs_photos && quiet("needs more photos"));
    return tableRow("td", word, scores.examples, share(scores.recall), share(scores.precision));
  });
  refill(
    result,
    make("p", {}, `Version ${version}: ${share(recall)} of ${counted(photos, "photo")} got their name. ${share(precision)} of the names were right.`),
    make("h3", {}, confused.length ? "Confused" : "No word was taken for another"),
    confused.length > 0 && make("ul", { className: "lines" }, ...confused),
    make("table", {}, tableRow("th", "Word", "Examples", "Found", "Right"), ...rows),
  );
}

byId("run-check").onclick = reporting(check);
