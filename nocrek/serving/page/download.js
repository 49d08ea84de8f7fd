// Saves the page's captions as a CSV file.

import { download } from "./files.js";

const COLUMNS = ["image", "caption", "names", "ids", "confidences", "knowledge_version", "error"];

// Without the apostrophe, a spreadsheet would run what starts like a formula, and take an id such as 007 for a number.
const cell = (value) => `"${String(value).replace(/^(?=\s*[=+\-@]|0\d+$|\d{12,}$)/, "'").replaceAll('"', '""')}"`;

export function downloadCaptions(cards) {
  const rows = cards.map(({ file, reply, error }) => {
    if (error) return [file.name, "", "", "", "", "", error.message];
    const mentioned = ["name", "id", "confidence"].map((key) => reply.mentions.map((mention) => mention[key]).join(" | "));
    return [file.name, reply.caption, ...mentioned, reply.knowledge_version, ""];
  });
  const lines = [COLUMNS, ...rows].map((values) => `${values.map(cell).join()}\r\n`);
  // Excel reads UTF-8 only after a byte order mark.
  download(new Blob(["\ufeff", ...lines], { type: "text/csv" }), "captions.csv");
}
