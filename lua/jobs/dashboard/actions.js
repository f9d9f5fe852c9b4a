// Buttons that change something. They ask first if that destroys anything, act once however they
// are clicked, and say what came of it.
import { Outage, Refusal } from "./api.js";
import { h } from "./dom.js";
import { refresh } from "./refresh.js";
import { forgetScans } from "./scan.js";

const TOAST_MS = 6000;
// After an action, another button may stand where its own was. Buttons are idle this long, so
// that a repeated click or key press does not reach it.
const IDLE_MS = 400;
const LONGEST_REFRESH_MS = 2000;

const dialog = document.querySelector("dialog");
const toast = document.querySelector("#toast");
let toastTimer;
let isBusy = false;
// The engine adds this class after a sign-in with the read token, whose actions it would refuse.
const isReadOnly = document.body.classList.contains("read-only");

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A failure stays until the next message or a click, and so does a message with the tone "busy". */
export function tell(text, tone = "plain") {
  const dismiss = () => toast.replaceChildren();
  clearTimeout(toastTimer);
  toast.replaceChildren(...(text ? [h(`p.${tone}`, { onclick: dismiss }, text)] : []));
  if (tone === "plain") toastTimer = setTimeout(dismiss, TOAST_MS);
}

function setBusy(value) {
  isBusy = value;
  for (const button of document.querySelectorAll("[data-action]")) {
    button.ariaDisabled = value ? "true" : null;
  }
}

function explain(error) {
  if (error instanceof Refusal) return `Refused: ${error.message}`;
  return error instanceof Outage
    ? `The engine did not confirm this (${error.message}), so it may or may not be done.`
    : `This has failed: ${error.message}`;
}

/**
 * Does the work if the answer is yes, and resolves to what that returns. If the work fails, a
 * question with fields stays open, with all that was typed.
 */
function ask({ title, body, yes, isDestructive }, work) {
  const problem = h("p.error", { role: "alert" });
  const confirm = h(isDestructive ? "button.danger" : "button.primary", yes);
  const decline = h("button", { type: "button", onclick: () => dialog.close() }, "Go back");
  const form = h(
    "form",
    h("h2", { id: "question" }, title),
    h("div.body", body, problem),
    h("div.buttons", decline, confirm),
  );
  dialog.replaceChildren(form);
  dialog.showModal();
  return new Promise((resolve) => {
    let outcome;
    dialog.onclose = () => resolve(outcome);
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (outcome) return;
      confirm.disabled = true;
      outcome = work(new FormData(form));
      try {
        if (form.querySelector("[name]")) await outcome;
        dialog.close();
      } catch (error) {
        tell(null);
        [problem.textContent, confirm.disabled, outcome] = [explain(error), false, undefined];
      }
    };
  });
}

/**
 * `work` gets the question's fields, and returns what to tell the user. `question` may be an async
 * function that returns it, such as after counting; `work` then also gets the question itself. If
 * it returns a string instead, the user is told that, and nothing is done.
 */
export function action(label, work, question, isDestructive = false) {
  if (isReadOnly) return null;
  async function perform(fields, asked) {
    tell("Working…", "busy");
    return work(fields, asked);
  }
  async function run() {
    const asked = typeof question === "function" ? await question() : question;
    if (typeof asked === "string") return asked;
    if (!asked) return perform();
    tell(null);
    return ask({ yes: label, isDestructive, ...asked }, (fields) => perform(fields, asked));
  }
  async function onclick() {
    if (isBusy) return;
    setBusy(true);
    try {
      const result = await run();
      if (!result) return setBusy(false);
      tell(result);
    } catch (error) {
      tell(explain(error), "bad");
    }
    forgetScans();
    await Promise.race([refresh(), sleep(LONGEST_REFRESH_MS)]);
    await sleep(IDLE_MS);
    setBusy(false);
  }
  const attributes = { type: "button", "data-action": true, "aria-disabled": isBusy && "true" };
  return h(isDestructive ? "button.risky" : "button", { ...attributes, onclick }, label);
}

export const destructive = (label, work, question) => action(label, work, question, true);

// The second half of a double click, and a key that is held down, press no button at all.
function ignoreRepeat(event) {
  const isRepeat =
    event.type === "click" ? event.detail > 1 : event.repeat && event.key === "Enter";
  if (!isRepeat || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}
addEventListener("click", ignoreRepeat, true);
addEventListener("keydown", ignoreRepeat, true);
