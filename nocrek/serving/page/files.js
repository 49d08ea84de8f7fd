// Files that the user chooses, drops or saves.

import { make } from "./dom.js";

const droppedPaths = new WeakMap();

// A file's path, from the folder that was chosen or dropped.
export const pathOf = (file) => droppedPaths.get(file) ?? (file.webkitRelativePath || file.name);

// Calls `take` with the files that are chosen. The input is emptied, so that the same file can be chosen again.
export function onFiles(input, take) {
  input.onchange = () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) take(files);
  };
}

// Calls `take` with the files that are dropped on a node, and not on a drop zone within it. Folders are opened.
export function onDrop(node, take) {
  for (const type of ["dragover", "dragleave", "drop"]) {
    node.addEventListener(type, async (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      node.classList.toggle("dragging", type === "dragover");
      if (type !== "drop") return;
      const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
      const files = items.map((item) => (item.webkitGetAsEntry()?.isDirectory ? filesIn(item.webkitGetAsEntry()) : item.getAsFile()));
      take((await Promise.all(files)).flat());
    });
  }
}

async function filesIn(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    droppedPaths.set(file, entry.fullPath.slice(1));
    return [file];
  }
  const [reader, children] = [entry.createReader(), []];
  const nextBatch = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let batch = await nextBatch(); batch.length; batch = await nextBatch()) children.push(...batch);
  children.sort((one, two) => one.name.localeCompare(two.name));
  return (await Promise.all(children.map(filesIn))).flat();
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
