// Shows photos, in any format that the server reads.

import { ask } from "./api.js";
import { make } from "./dom.js";

// Browsers can't show some other formats, and turn others differently than the server, which would misplace a box.
const NATIVE = ["image/jpeg", "image/png", "image/gif"];
let converting = Promise.resolve();

function showBlob(image, blob) {
  const url = (image.src = URL.createObjectURL(blob));
  return image.decode().finally(() => URL.revokeObjectURL(url));
}

const showNothing = (image) => image.replaceWith(make("span", { className: "no-preview" }, "No preview"));

// Shows a photo that the server has. It is fetched first, since an <img> can't send the token.
export function servedPhoto(path, alt) {
  const image = make("img", { alt });
  ask("GET", path)
    .then((blob) => showBlob(image, blob))
    .catch(() => showNothing(image));
  return image;
}

export function previewOf(file) {
  const image = make("img", { alt: file.name, draggable: false, decoding: "async" });
  const show = (blob) => showBlob(image, blob);
  // One at a time, so that many previews don't fill the server's queue.
  const convert = () => {
    converting = converting
      .then(() => ask("POST", "preview", { body: file }))
      .then(show)
      .catch(() => showNothing(image));
  };
  if (NATIVE.includes(file.type)) show(file).catch(() => image.naturalWidth || convert());
  else convert();
  return image;
}
