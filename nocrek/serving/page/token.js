// The token that a server may want. It is kept until the tab is closed.

import { byId } from "./dom.js";

const KEY = "nocrek-token";
let asking;

export const token = () => sessionStorage.getItem(KEY) ?? "";

// Asks for a token after the server refused `refused`. Rejects if the user gives none.
export async function askForToken(refused) {
  if (refused !== token()) return; // Another request has asked meanwhile.
  asking ??= openDialog(refused).finally(() => (asking = undefined));
  await asking;
}

function openDialog(refused) {
  const dialog = byId("token-dialog");
  const hint = refused ? "That token is wrong. Check it, and try again." : "Whoever started the server has it, as NOCREK_TOKEN.";
  Object.assign(byId("token-hint"), { textContent: hint, className: refused ? "bad" : "quiet" });
  sessionStorage.removeItem(KEY);
  dialog.returnValue = "";
  dialog.showModal();
  byId("token").select();
  return new Promise((resolve, reject) => {
    dialog.onclose = () => {
      if (!dialog.returnValue) return reject(Object.assign(new Error("That needs the server's token."), { status: 401 }));
      // A header can hold only ASCII. A token with other characters is wrong anyway.
      sessionStorage.setItem(KEY, byId("token").value.trim().replace(/[^!-~]/g, "?"));
      resolve();
    };
  });
}
