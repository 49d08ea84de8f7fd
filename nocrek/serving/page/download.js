// Saves the page's captions as a CSV file.

import { make } from "./dom.js";

const COLUMNS = ["image", "caption", "names", "ids", "confidences", "knowledge_version", "error"];

// A spreadsheet would run a cell that starts like a formula.
const cell = (value) => `"${String(value).replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;

export function downloadCaptions(cards) {
  const rows = cards.map(({ file, reply, error }) => {
    if (error) return [file.name, "", "", "", "", "", error.message];
    const mentioned = ["name", "id", "confidence"].map((key) => reply.mentions.map((mention) => mention[key]).join(" | "));
    return [file.name, reply.caption, ...mentioned, reply.knowledge_version, ""];
  });
  const lines = [COLUMNS, ...rows].map((values) => `${values.map(cell).join()}\r\n`);
  // Excel reads UTF-8 only after a byte order mark.
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  make("a", { href, download: "captions.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
