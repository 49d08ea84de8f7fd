// Imports tables, folders and ZIP files after a preview, and downloads exports.

import { CONFLICT, ask, change } from "./api.js";
import { countsOf, differenceList } from "./differences.js";
import { byId, counted, make, quiet, refill, row, warnOnLeaving } from "./dom.js";
import { download, onDrop, onFiles, pathOf } from "./files.js";
import { button, clearProblems, reporting, showProblem, warnings } from "./messages.js";

const POLL_MILLISECONDS = 500;
const sources = new Map(); // The chosen files, by the name of the file or folder.
const result = byId("import-result");
let latest = 0;
let importing = false;

function choose(files) {
  if (importing) return showProblem(byId("import-choosers"), "Wait until this import is done.");
  for (const [title, group] of Map.groupBy(files, (file) => pathOf(file).split("/")[0])) sources.set(title, group);
  preview();
}

function showSources() {
  const rows = [...sources].map(([title, files]) => {
    const takeOut = () => {
      sources.delete(title);
      byId("import-title").focus();
      preview();
    };
    const text = make("div", {}, title, pathOf(files[0]).includes("/") && quiet(counted(files.length, "file")));
    return make("li", {}, text, !importing && button("Take out", title, takeOut));
  });
  refill(byId("import-sources"), ...rows);
}

function showProgress(text, done, total) {
  const [label, bar] = byId("import-progress").children;
  byId("import-progress").hidden = !text;
  label.textContent = total ? `${text}: ${Math.floor((100 * done) / total)}%` : `${text}…`;
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
}

// Uploads the chosen files with `send`, and shows the progress. Resolves to null if it fails or others are chosen,
// and to {conflict} if a word has changed since the preview.
async function upload(send, path) {
  const turn = ++latest;
  const body = new FormData();
  let running = true;
  const report = (...progress) => running && turn === latest && showProgress(...progress);
  const follow = async () => {
    const stage = (await ask("GET", "status").catch(() => ({}))).importing;
    if (stage) report(`Importing (${stage.stage})`, stage.done, stage.total);
    if (running) setTimeout(follow, POLL_MILLISECONDS);
  };
  const onprogress = ({ loaded, total }) => (loaded < total ? report("Uploading", loaded, total) : report("Reading"));
  for (const file of [...sources.values()].flat()) body.append("file", file, pathOf(file));
  result.replaceChildren();
  clearProblems(byId("import-view"));
  showSources();
  report(sources.size ? "Uploading" : "");
  if (!sources.size) return null;
  follow();
  try {
    const reply = await send("POST", path, { body, onprogress });
    return turn === latest ? reply : null;
  } catch (error) {
    if (error.status === CONFLICT) return { conflict: error.message };
    if (turn === latest) {
      showProblem(byId("import-sources"), error.message);
      refill(result, row(button("Try again", "the preview", () => preview())));
    }
    return null;
  } finally {
    report("");
    running = false;
  }
}

function notesOf({ warnings: texts, unmatched }) {
  const title = make("summary", {}, `Left out, since no row names them: ${counted(unmatched.length, "photo")}`);
  const list = make("ul", { className: "differences quiet", tabIndex: 0 }, ...unmatched.map((path) => make("li", {}, path)));
  return [warnings(texts), unmatched.length > 0 && make("details", { className: "unmatched", open: true }, title, list)];
}

async function preview(conflict = "") {
  const plan = await upload(ask, "import?dry_run=true");
  if (!plan) return;
  const counts = countsOf(plan);
  refill(
    result,
    conflict && make("p", { className: "asking", role: "alert" }, `Nothing was imported: ${conflict}. Look at the preview again.`),
    make("h3", {}, counts ? `Preview: ${counts}` : "This would change nothing."),
    ...notesOf(plan),
    differenceList(plan),
    counts && row(button("Import", "these words", () => run(plan.version), "main")),
  );
}

async function run(previewed) {
  importing = true;
  byId("import-title").focus();
  const done = await upload(change, `import?previewed=${previewed}`);
  importing = false;
  if (done?.conflict) return preview(done.conflict);
  if (done) {
    sources.clear();
    refill(result, make("h3", {}, `Imported as version ${done.version}: ${countsOf(done) || "no change"}`), ...notesOf(done));
  }
  showSources();
}

// Not plain links, which can't send the token.
for (const control of byId("exports").querySelectorAll("button")) {
  control.onclick = reporting(async () => download(await ask("GET", `export?format=${control.value}`), `knowledge.${control.value}`));
}
onFiles(byId("import-table"), choose);
onFiles(byId("import-folder"), choose);
onDrop(byId("import-view"), choose);
warnOnLeaving(() => importing);
