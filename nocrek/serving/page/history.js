// The versions, what each one changed, undoing one and rolling back to one.

import { CONFLICT, ask, change, undo } from "./api.js";
import { countsOf, differenceList, titleOf } from "./differences.js";
import { byId, counted, joined, make, quiet, refill, row } from "./dom.js";
import { button, confirmed, notify, reporting } from "./messages.js";

const PAGE = 10;
const MOST_NAMES = 3;

export async function showHistory(offset = 0) {
  const { version, changes } = await ask("GET", `history?offset=${offset}&limit=${PAGE}`);
  const list = byId("history");
  refill(list, ...(offset ? list.children : []), ...changes.map((item) => versionRow(item, version)));
  byId("older").hidden = changes.length < PAGE || changes.at(-1).version === 1;
}

function describe(item) {
  const { action, names, count, restored, added, fields } = item;
  const what = count > MOST_NAMES ? `${count.toLocaleString("en")} words` : names.join(", ");
  if (action === "add") return added ? `Added ${what}` : `Changed ${what}${fields.length ? ": " : ""}${fields.map(titleOf).join(", ")}`;
  const titles = {
    create: "Started",
    import: `Imported: ${countsOf(item) || what}`,
    remove: `Removed ${what}`,
    rename: `Renamed ${names[0]} to ${names[1]}`,
    rollback: `Rolled ${what} back to version ${restored}`,
    undo: `Undid version ${restored}`,
    restore: "The store was replaced by a copy",
    prune: "Deleted old versions",
  };
  return titles[action] ?? "Changed";
}

function versionRow(item, newest) {
  const { version, time } = item;
  const when = new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const title = make("span", {}, describe(item), make("span", { className: "quiet" }, joined(`Version ${version}`, when)));
  const body = make("div", {}, quiet("Loading…"));
  const details = make("details", {}, make("summary", {}, title), body);
  details.ontoggle = async () => {
    if (!details.open) return;
    const list = await ask("GET", `history/${version}`).then(differenceList, (error) => quiet(error.message));
    refill(body, list || quiet("No word changed."));
  };
  const changedWords = !["create", "prune"].includes(item.action);
  const actions = row(
    changedWords && button("Undo", `version ${version}`, () => undoAlone(version)),
    version < newest && button("Roll back", `to version ${version}`, () => rollBack(version)),
  );
  return make("li", {}, details, actions);
}

async function undoAlone(version) {
  const plan = await ask("POST", "undo", { body: { version, dry_run: true } });
  const counts = countsOf(plan);
  if (!counts) return notify(`Nothing of version ${version} is left to undo.`);
  const note = make("p", {}, `All other changes stay. The result: ${counts}.`);
  if (!(await confirmed(`Undo version ${version}?`, "Undo", note, differenceList(plan)))) return;
  await undo(version);
  notify(`Version ${version} is undone.`);
}

async function rollBack(version, note = "") {
  const plan = await ask("POST", "rollback", { body: { version, dry_run: true } });
  const counts = countsOf(plan);
  if (!counts) return notify(`The words are the same as in version ${version}.`);
  const later = plan.version - version;
  const dropped = `This drops ${later > 1 ? "all" : "the"} ${counted(later, "later change")}. To take back only one, use its Undo.`;
  const content = [make("p", { className: "warnings" }, note + dropped), make("p", {}, `The result: ${counts}.`), differenceList(plan)];
  if (!(await confirmed(`Roll back to version ${version}?`, "Roll back", ...content))) return;
  try {
    await change("POST", "rollback", { body: { version, latest: plan.version } });
  } catch (error) {
    if (error.status !== CONFLICT) throw error;
    return rollBack(version, "Someone changed a word meanwhile, so look again. ");
  }
  notify(`Rolled back to version ${version}.`);
}

byId("older").onclick = reporting(() => showHistory(byId("history").children.length));
