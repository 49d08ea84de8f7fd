// Shows a user's photo, in any format that the server reads.

import { ask } from "./api.js";
import { make } from "./dom.js";

// Browsers can't show some other formats, and turn others differently than the server, which would misplace a box.
const NATIVE = ["image/jpeg", "image/png", "image/gif"];
let converting = Promise.resolve();

export function previewOf(file) {
  const image = make("img", { alt: file.name, draggable: false, decoding: "async" });
  const show = (blob) => {
    const url = (image.src = URL.createObjectURL(blob));
    return image.decode().finally(() => URL.revokeObjectURL(url));
  };
  // One at a time, so that many previews don't fill the server's queue.
  const convert = () => {
    converting = converting
      .then(() => ask("POST", "preview", { body: file }))
      .then(show)
      .catch(() => image.replaceWith(make("span", { className: "no-preview" }, "No preview")));
  };
  if (NATIVE.includes(file.type)) show(file).catch(() => image.naturalWidth || convert());
  else convert();
  return image;
}
