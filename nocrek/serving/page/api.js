// The server's HTTP interface.

import { byId } from "./dom.js";

export async function ask(method, path, body) {
  const token = byId("token").value.replace(/[^!-~]/g, "");
  const headers = token && method !== "GET" ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`v1/${path}`, { method, body, headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  const reply = await response.json().catch(() => ({}));
  if (response.status === 401) {
    byId("token-field").hidden = false;
    byId("token").focus();
    throw new Error("Changing words needs the server's token. Enter it at the top, and try again.");
  }
  if (!response.ok) {
    const error = new Error(reply.error ?? `The server answered ${response.status}.`);
    throw Object.assign(error, { status: response.status });
  }
  return reply;
}

export async function change(method, path, body) {
  const reply = await ask(method, path, body);
  document.dispatchEvent(new Event("knowledge"));
  return reply;
}

export const entryPath = (name) => `knowledge/${encodeURIComponent(name)}`;
