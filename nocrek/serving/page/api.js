// The server's HTTP interface.

import { askForToken, token } from "./token.js";

export const NOT_FOUND = 404;
export const CONFLICT = 412;
const NEEDS_TOKEN = 401;
const PHOTO_FIELDS = ["photos", "not_photos"];
const PART_BYTES = 32 << 20; // Half of what the server takes in one request.

// Not `fetch`, which can't report an upload's progress.
function send(method, path, body, headers, onprogress) {
  const request = Object.assign(new XMLHttpRequest(), { responseType: "blob" });
  request.open(method, `v1/${path}`);
  for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
  request.upload.onprogress = onprogress;
  return new Promise((resolve, reject) => {
    request.onload = () => resolve(request);
    request.onerror = request.onabort = () => causeOfFailure(body).then(reject);
    request.send(body?.constructor === Object ? JSON.stringify(body) : body);
  });
}

// A browser reports a file that it can't read just as it reports a server that is down.
async function causeOfFailure(body) {
  for (const file of body instanceof FormData ? body.values() : [body]) {
    // A file that is gone may claim to be empty, and then any slice of it reads well.
    if (file instanceof File && !(await (file.size ? file.slice(0, 1) : file).arrayBuffer().catch(() => null))) {
      return new Error(`${file.name} can't be read. It may have been moved or changed, so choose it again.`);
    }
  }
  return new Error("The server does not answer.");
}

// Resolves to the reply's JSON, or to a Blob for a file. A refusal rejects with its cause and `status`.
// With `quietly`, it does not ask the user for a token.
export async function ask(method, path, options = {}) {
  const { body, headers = {}, onprogress = null, quietly = false } = options;
  const used = token();
  const all = used ? { ...headers, Authorization: `Bearer ${used}` } : headers;
  const { status, response } = await send(method, path, body, all, onprogress);
  if (status === NEEDS_TOKEN && !quietly) {
    await askForToken(used);
    return ask(method, path, options);
  }
  const reply = response.type === "application/json" ? JSON.parse(await response.text()) : response;
  if (status >= 400) throw Object.assign(new Error(reply.error ?? `The server answered ${status}.`), { status });
  return reply;
}

// Like `ask`, for a request that changes the knowledge.
export async function change(method, path, options) {
  const reply = await ask(method, path, options);
  document.dispatchEvent(new Event("knowledge"));
  return reply;
}

export const entryPath = (name) => `knowledge/${encodeURIComponent(name)}`;

// Resolves to a word's details, or to null if there is no such word.
export async function detailsOf(name) {
  const details = await ask("GET", `details/${encodeURIComponent(name)}`).catch((error) => {
    if (error.status !== NOT_FOUND) throw error;
    return null;
  });
  // Asked for a cat called Daisy who isn't there, the server answers with the built-in "daisy".
  return details?.built_in && details.entry.name !== name ? null : details;
}

// Saves `values`, in which a photo is {file, box}. `etag` is the word's as it was read, "*" for any, or null if new.
// Resolves to the last reply, with `ids`: a Map from each photo to its id in the store.
export async function saveWord(name, values, etag) {
  const ids = new Map();
  let saved;
  for (const photos of partsOf(values)) {
    const body = new FormData();
    for (const [field, value] of saved ? [] : Object.entries(values)) {
      if (!PHOTO_FIELDS.includes(field)) for (const item of value.length ? [value].flat() : [""]) body.append(field, item);
    }
    for (const { field, photo } of photos) {
      body.append(field, photo.file);
      body.append(`${field.slice(0, -1)}_boxes`, photo.box?.map((share) => share.toFixed(4)).join() ?? "");
    }
    const headers = saved || etag ? { "If-Match": saved ? "*" : etag } : { "If-None-Match": "*" };
    saved = await change("PUT", entryPath(saved?.name ?? name), { body, headers }).catch((error) => {
      throw saved ? new Error(`${saved.name} was saved, but only with some of its photos: ${error.message}`) : error;
    });
    // Copies of one photo share an id, and then the lists don't line up.
    if (saved.photo_ids.length === photos.length) photos.forEach(({ photo }, index) => ids.set(photo, saved.photo_ids[index]));
  }
  return { ...saved, ids };
}

// Splits a word's new photos into lists of {field, photo} that each fit in a request. There is at least one list.
function partsOf(values) {
  const parts = [[]];
  let bytes = 0;
  for (const field of PHOTO_FIELDS) {
    for (const photo of values[field] ?? []) {
      if (bytes && bytes + photo.file.size > PART_BYTES) {
        parts.push([]);
        bytes = 0;
      }
      bytes += photo.file.size;
      parts.at(-1).push({ field, photo });
    }
  }
  return parts;
}

// Says for good whether a photo, {file, box}, shows a word. `answer` is "yes", "no" or "forget".
export function saveVerdict(name, answer, { file, box }) {
  const body = new FormData();
  body.append("image", file);
  return change("POST", `verdicts?${new URLSearchParams({ name, answer, box: box?.map((share) => share.toFixed(4)).join() ?? "" })}`, { body });
}

// Takes back one version. All other changes stay.
export const undo = (version) => change("POST", "undo", { body: { version } });
