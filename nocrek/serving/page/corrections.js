// Says of a photo that it shows a word, or that it doesn't.

import { NOT_FOUND, ask, detailsOf, saveVerdict, undo } from "./api.js";
import { removalNotes, settleClaim } from "./claims.js";
import { make, percent, row } from "./dom.js";
import { button, clearNotice, notify, showProblem } from "./messages.js";
import { teachFrom } from "./teach.js";
import { openWord } from "./word.js";

const SUGGESTIONS = 8;
let lists = 0;

// `box` is where the name was found. One that the user has drawn comes first.
async function correct(card, name, field, box = null) {
  const photo = { ...card.photo, box: card.photo.box ?? box };
  notify(`Saving ${name}…`);
  const written = await saveVerdict(name, field === "photos" ? "yes" : "no", photo).catch((error) => {
    clearNotice();
    throw error.status === NOT_FOUND ? new Error(`There is no word ${name} any more.`) : error;
  });
  card.corrected();
  const removals = await settleClaim(photo, name, field, written.photo_ids[0], true);
  const back = async () => {
    for (const { version } of [written, ...removals].reverse()) await undo(version);
    notify(`Undone. ${name} is as it was.`);
  };
  const role = field === "photos" ? "an example" : "a counter-example";
  const notes = [`${card.file.name} is now ${role} of ${name}.`, ...removalNotes(removals, name), ...written.warnings];
  notify(notes.join(" "), button("Undo", `the correction of ${name}`, back));
}

// Returns a line for a name that was `found`, or for a candidate that was too unsure. `said` is about the caption.
export function nameLine(card, { name, confidence, box }, { found, said }) {
  const about = card.file.name;
  const sureness = make("span", { className: "quiet" }, `${said ? "" : "not said, "}${percent(confidence)} sure`);
  const answers = row(
    button(`This is ${name}`, about, () => correct(card, name, "photos", box)),
    found && button(`This is not ${name}`, about, () => correct(card, name, "not_photos", box)),
  );
  return make("li", {}, make("div", {}, button(name, "open this word", () => openWord(name), "link"), " ", sureness), answers);
}

// Returns a form for any other name. A known word gets the photo at once, and a new one opens the form that teaches.
export function otherNameForm(card) {
  const list = make("datalist", { id: `names-${++lists}` });
  const input = make("input", { maxLength: 100, placeholder: "Another name", ariaLabel: `Another name: ${card.file.name}` });
  input.setAttribute("list", list.id);
  input.oninput = async () => {
    const search = input.value;
    const page = await ask("GET", `knowledge?${new URLSearchParams({ search, limit: SUGGESTIONS })}`).catch(() => null);
    if (page && search === input.value) list.replaceChildren(...page.entries.map(({ name }) => new Option(name)));
  };
  const submit = async () => {
    const name = input.value.trim();
    if (name && !/[\p{L}\p{N}]/u.test(name)) return showProblem(input, "A name needs a letter or a digit.");
    const known = name && (await detailsOf(name));
    if (known) await correct(card, known.entry.name, "photos");
    else if (!(await teachFrom(card, name))) return;
    input.value = "";
  };
  const teach = button("Teach from this photo", card.file.name, submit);
  teach.type = "submit";
  return make("form", { className: "row other", autocomplete: "off", onsubmit: (event) => event.preventDefault() }, input, list, teach);
}
