// The server's HTTP interface.

import { askForToken, token } from "./token.js";

export const NOT_FOUND = 404;
export const CONFLICT = 412;
const NEEDS_TOKEN = 401;

// Not `fetch`, which can't report an upload's progress.
function send(method, path, body, headers, onprogress) {
  const request = Object.assign(new XMLHttpRequest(), { responseType: "blob" });
  request.open(method, `v1/${path}`);
  for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
  request.upload.onprogress = onprogress;
  return new Promise((resolve, reject) => {
    request.onload = () => resolve(request);
    request.onerror = request.onabort = () => reject(new Error("The server does not answer."));
    request.send(body?.constructor === Object ? JSON.stringify(body) : body);
  });
}

// Resolves to the reply's JSON, or to a Blob for a photo. A refusal rejects with its cause and `status`.
export async function ask(method, path, { body, headers = {}, onprogress = null } = {}) {
  const used = method === "GET" ? "" : token();
  const all = used ? { ...headers, Authorization: `Bearer ${used}` } : headers;
  const { status, response } = await send(method, path, body, all, onprogress);
  if (status === NEEDS_TOKEN && method !== "GET") {
    await askForToken(used);
    return ask(method, path, { body, headers, onprogress });
  }
  const reply = response.type.includes("json") ? JSON.parse(await response.text()) : response;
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
export function detailsOf(name) {
  return ask("GET", `details/${encodeURIComponent(name)}`).catch((error) => {
    if (error.status !== NOT_FOUND) throw error;
    return null;
  });
}

// Saves `values`, in which a photo is {file, box}. `etag` is the word's as it was read, "*" for any, or null if new.
export function saveWord(name, values, etag) {
  const body = new FormData();
  for (const [field, value] of Object.entries(values)) {
    if (field === "photos" || field === "not_photos") {
      for (const { file, box } of value) {
        body.append(field, file);
        body.append(`${field.slice(0, -1)}_boxes`, box?.map((share) => share.toFixed(4)).join() ?? "");
      }
    } else {
      for (const item of value.length ? [value].flat() : [""]) body.append(field, item);
    }
  }
  return change("PUT", entryPath(name), { body, headers: etag ? { "If-Match": etag } : { "If-None-Match": "*" } });
}

// Takes back the write to one word that `written` is the reply to. Other words keep their later changes.
export async function undo(name, written) {
  if ((await detailsOf(name))?.etag !== written.etag) {
    throw new Error(`${name} has changed since then, so this can't be undone here. See the history.`);
  }
  await change("POST", "rollback", { body: { version: written.version - 1, names: [name] } });
}
