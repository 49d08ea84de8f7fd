// The library of `nocrek serve --library`: its photos, and the groups of like ones that have no name yet.

import { ask, detailsOf, saveWord, undo } from "./api.js";
import { byId, counted, joined, make, quiet, refill, row } from "./dom.js";
import { button, notify, reporting, showProblem } from "./messages.js";
import { showQueue } from "./queue.js";
import { judge, pictureOf } from "./verdicts.js";

const PAGE = 24;
const grid = byId("library-grid");
const PANES = { grid: showGrid, queue: showQueue, groups: showGroups };
let names = [];
let requests = 0;

export async function showLibrary(pane = "grid") {
  for (const choice of byId("library-panes").children) {
    choice.ariaPressed = choice.value === pane;
    byId(`${choice.value}-pane`).hidden = choice.value !== pane;
  }
  await PANES[pane]();
}

async function showGrid(offset = 0) {
  const request = ++requests;
  const query = [["search", byId("library-search").value.trim()], ["offset", offset], ["limit", PAGE], ...names.map((name) => ["name", name])];
  const page = await ask("GET", `library/photos?${new URLSearchParams(query)}`);
  if (request !== requests) return;
  grid[offset ? "append" : "replaceChildren"](...page.photos.map(tile));
  byId("library-count").textContent = counted(page.total, "photo");
  byId("library-more").hidden = grid.children.length >= page.total;
  refill(byId("library-names"), ...Object.entries({ ...Object.fromEntries(names.map((name) => [name, 0])), ...page.names }).map(filter));
}

function filter([name, count]) {
  const toggle = () => {
    names = names.includes(name) ? names.filter((other) => other !== name) : [...names, name];
    return showGrid();
  };
  return Object.assign(button(`${name} (${count.toLocaleString("en")})`, "", toggle), { ariaPressed: names.includes(name) });
}

function tile(photo) {
  const frame = make("div", { className: "picture" });
  const answers = make("p", { className: "quiet", ariaLive: "polite" });
  const corrections = make("div");
  const show = () => {
    const things = photo.detections.filter(({ name }) => photo.verdicts[name] !== "no");
    refill(frame, pictureOf(photo, 400, things));
    answers.textContent = joined(...Object.entries(photo.verdicts).map(([name, answer]) => `You said: ${answer === "no" ? "not " : ""}${name}`));
    const wrong = [...Map.groupBy(things, ({ name }) => name).values()].map(([{ name, box }]) => button(`Not ${name}`, photo.path, () => correct(name, "no", box)));
    refill(corrections, row(...wrong), nameForm(`Name in ${photo.path}`, "Add", (name) => correct(name, "yes")));
  };
  const correct = async (name, answer, box) => {
    const before = photo.verdicts;
    const saved = await judge([photo], name, answer, box);
    photo.verdicts = { ...before, [saved.name]: answer };
    show();
    announce(saved, "Saved.", () => ((photo.verdicts = before), show()));
  };
  show();
  const details = make("details", {}, make("summary", { className: "quiet" }, photo.path), corrections);
  return make("li", {}, frame, make("p", {}, photo.caption), answers, details);
}

function announce({ versions, name, warnings }, text, undone) {
  const back = async () => {
    for (const version of versions.toReversed()) await undo(version);
    notify("Undone.");
    await undone();
  };
  notify([text, "The next run of nocrek caption brings it into the table.", ...warnings].join(" "), button("Undo", `the verdict on ${name}`, back));
}

function nameForm(label, action, save) {
  const input = make("input", { maxLength: 100, placeholder: "Name", ariaLabel: label });
  const submit = button(action, label, () => (input.value.trim() ? save(input.value.trim()) : showProblem(input, "Type a name first.")));
  submit.type = "submit";
  return make("form", { className: "row other", autocomplete: "off", onsubmit: (event) => event.preventDefault() }, input, submit);
}

async function showGroups() {
  const { groups } = await ask("GET", "library/groups");
  refill(byId("groups-pane"), ...groups.map(group), !groups.length && quiet("No pet or thing without a name is in three like photos."));
}

function group({ kind, photos }, index) {
  const ticks = photos.map(() => make("input", { type: "checkbox", checked: true }));
  const save = async (name) => {
    const chosen = photos.filter((_, place) => ticks[place].checked);
    if (!chosen.length) throw new Error("Tick at least one photo.");
    const made = (await detailsOf(name)) ? [] : [(await saveWord(name, { kind }, null)).version];
    const saved = await judge(chosen, name, "yes");
    node.remove();
    byId("library-title").focus({ preventScroll: true });
    announce({ ...saved, versions: [...made, ...saved.versions] }, `${saved.name} is in ${counted(chosen.length, "photo")}.`, showGroups);
  };
  const choices = photos.map((photo, place) => make("label", { className: "check" }, ticks[place], pictureOf(photo, 200)));
  const title = make("h3", {}, `${counted(photos.length, "photo")} that may show one ${kind}`);
  const node = make("div", { className: "group" }, title, row(...choices), nameForm(`Name of group ${index + 1}`, "Name the ticked photos", save));
  return node;
}

for (const choice of byId("library-panes").children) choice.onclick = reporting(() => showLibrary(choice.value));
byId("library-find").onclick = reporting(() => showGrid());
byId("library-form").onsubmit = (event) => event.preventDefault();
byId("library-more").onclick = reporting(() => showGrid(grid.children.length));
