// Errors, warnings, notices and questions, and the buttons that report their own failure.

import { byId, make, row } from "./dom.js";

const NOTICE_MILLISECONDS = 20_000;
let problems = 0;

function dismissButton(about, onclick) {
  return make("button", { type: "button", className: "dismiss", ariaLabel: `Dismiss: ${about}`, onclick }, "×");
}

// Shows an error right after a control, or after the field or row that holds it.
export function showProblem(control, text) {
  const place = control.closest(".field, .row, .lines > li") ?? control;
  const dismiss = () => {
    node.remove();
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-errormessage");
  };
  const close = dismissButton(text, () => (dismiss(), control.focus()));
  const node = make("div", { className: "problem", role: "alert", id: `problem-${++problems}` }, make("p", {}, text), close);
  const inside = place.matches("li");
  const old = inside ? place.lastElementChild : place.nextElementSibling;
  if (old?.matches(".problem")) old.remove();
  place[inside ? "append" : "after"](node);
  if (control.matches("input, textarea, select")) {
    control.ariaInvalid = "true";
    control.setAttribute("aria-errormessage", node.id);
    control.addEventListener("input", dismiss, { once: true });
  }
  node.scrollIntoView({ block: "nearest" });
}

export function clearProblems(node) {
  for (const problem of node.querySelectorAll(".problem")) problem.remove();
  for (const control of node.querySelectorAll("[aria-invalid]")) control.removeAttribute("aria-invalid");
}

export function warnings(texts) {
  return texts.length > 0 && make("ul", { className: "warnings" }, ...texts.map((text) => make("li", {}, text)));
}

// Shows a passing notice at the foot of the window, in place of the last one.
export function notify(text, ...buttons) {
  const node = make("div", { className: "notice" }, make("p", {}, text), row(...buttons));
  node.append(dismissButton(text, () => node.remove()));
  byId("notices").replaceChildren(node);
  setTimeout(() => node.matches(":hover, :focus-within") || node.remove(), NOTICE_MILLISECONDS);
}

export const clearNotice = () => byId("notices").replaceChildren();

// Makes a click handler that shows its failure by the button. It ignores a double click's second half, which may
// land on another button than the first did, and clicks that come while it runs.
export function reporting(action) {
  let running = false;
  return async ({ currentTarget: control, detail }) => {
    if (running || detail > 1) return;
    running = true;
    control.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      if (control.checkVisibility()) showProblem(control, error.message);
      else notify(error.message);
    } finally {
      running = false;
      control.ariaBusy = null;
    }
  };
}

// `about` tells a screen reader which of several like buttons this is.
export function button(text, about, action, className = "") {
  const ariaLabel = about ? `${text}: ${about}` : text;
  return make("button", { type: "button", className, ariaLabel, onclick: reporting(action) }, text);
}

// Asks in a dialog. Resolves to whether the user chose `yes`.
export function confirmed(title, yes, ...content) {
  const answers = row(make("button", { className: "main", value: "yes" }, yes), make("button", { autofocus: true }, "Cancel"));
  answers.classList.add("actions");
  const form = make("form", { method: "dialog" }, ...content, answers);
  const dialog = make("dialog", { ariaLabel: title }, make("h2", {}, title), form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
