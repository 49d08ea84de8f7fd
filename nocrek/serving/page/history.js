// The versions, and rolling back to one.

import { ask, change } from "./api.js";
import { button, byId, counted, make, reporting, tell } from "./dom.js";

const STEP = 5;
const VERBS = { create: "Created", add: "Saved", import: "Imported", remove: "Removed" };

export async function showHistory(offset = 0) {
  const { version, changes } = await ask("GET", `history?offset=${offset}&limit=${offset ? 4 * STEP : STEP}`);
  byId("history")[offset ? "append" : "replaceChildren"](...changes.map((item) => line(item, version)));
  byId("older").hidden = !(changes.at(-1)?.version > 1);
}

function line({ version, time, action, names, count, restored, entries }, newest) {
  const rollBack = async () => {
    await change("POST", "rollback", JSON.stringify({ version }));
    tell(`Rolled back to version ${version}.`);
    byId("history-title").focus();
  };
  const what = count > 3 ? counted(count, "word") : names.join(", ");
  const title = restored ? `Rolled back to version ${restored}` : `${VERBS[action] ?? "Changed"} ${what}`;
  const details = `Version ${version} · ${counted(entries, "word")} · ${new Date(time).toLocaleString()}`;
  const text = make("div", {}, title, make("p", { className: "quiet" }, details));
  return make("li", {}, text, version < newest && button("Roll back", `to version ${version}`, rollBack));
}

byId("older").onclick = reporting(() => showHistory(byId("history").children.length));
