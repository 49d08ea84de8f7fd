// The library's close calls, one at a time. One key answers each.

import { ask, detailsOf, undo } from "./api.js";
import { byId, counted, percent, refill, warnOnLeaving } from "./dom.js";
import { notify } from "./messages.js";
import { servedPhoto } from "./preview.js";
import { judge, pictureOf } from "./verdicts.js";

const EXAMPLES = 3;
const buttons = [...byId("queue-answers").children];
let calls = [];
let unlisted = 0;
let answered = [];
let unsaved = 0;
let saving = Promise.resolve(); // Verdicts are saved in order, while the user goes on to the next.

export async function showQueue() {
  await saving;
  const queue = await ask("GET", "library/close-calls?limit=200");
  [calls, unlisted, answered] = [queue.calls, queue.total - queue.calls.length, []];
  show();
  byId("queue-pane").focus({ preventScroll: true });
}

async function show() {
  const [call] = calls;
  byId("queue-question").textContent = call ? `Is this ${call.name}?` : "No close call is left.";
  const left = call && `${percent(call.confidence)} sure, in ${call.photo.path}. ${counted(calls.length + unlisted, "close call")} to go.`;
  byId("queue-state").textContent = left ?? "The next run of nocrek caption brings your answers into the table.";
  refill(byId("queue-photo"), call && pictureOf(call.photo, 900, [call]));
  refill(byId("queue-examples"));
  for (const button of buttons) button.ariaDisabled = !(button.value === "undo" ? answered : calls).length;
  const examples = (call && (await detailsOf(call.name).catch(() => null)))?.photos.slice(0, EXAMPLES) ?? [];
  const shown = ({ url }) => servedPhoto(`${url.replace("/v1/", "")}&size=200`, `An example of ${call.name}`);
  if (call === calls[0]) refill(byId("queue-examples"), ...examples.map(shown));
}

function answer(value) {
  const call = value === "undo" ? answered.pop() : calls.shift();
  if (!call) return;
  if (value === "undo") calls.unshift(call);
  else answered.push(call);
  unsaved++;
  saving = saving
    .then(async () => {
      if (value === "undo" && call.version) await undo(call.version);
      call.version = ["yes", "no"].includes(value) && (await judge([call.photo], call.name, value, call.box)).version;
    })
    .catch((error) => notify(`Your answer about ${call.name} in ${call.photo.path} was not saved: ${error.message}`))
    .finally(() => unsaved--);
  if (calls.length || !unlisted) show();
  else showQueue();
}

for (const button of buttons) button.onclick = () => answer(button.value);
byId("queue-pane").onkeydown = ({ key, repeat, ctrlKey, metaKey, altKey }) => {
  if (!(repeat || ctrlKey || metaKey || altKey)) buttons.find((button) => button.ariaKeyShortcuts === key.toUpperCase())?.click();
};
warnOnLeaving(() => unsaved > 0);
