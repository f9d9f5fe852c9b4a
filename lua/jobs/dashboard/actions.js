// Buttons that change something: they ask first if that destroys anything, and say what came of it.
import { Refusal } from "./api.js";
import { h } from "./dom.js";

const TOAST_MS = 6000;
const dialog = document.querySelector("dialog");
const toast = document.querySelector("#toast");
let toastTimer;

export function tell(text, tone = "plain") {
  toast.replaceChildren(h(`p.${tone}`, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_MS);
}

/** Resolves to the fields of `body` as FormData, or to null if the answer is no. */
function ask({ title, body, yes, isDestructive }) {
  const no = h("button", { type: "button", onclick: () => dialog.close() }, "Go back");
  const answers = h(
    "div.buttons",
    no,
    h(isDestructive ? "button.danger" : "button.primary", { value: "yes" }, yes),
  );
  const form = h(
    "form",
    { method: "dialog" },
    h("h2", { id: "question" }, title),
    h("div.body", body),
    answers,
  );
  dialog.replaceChildren(form);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes" ? new FormData(form) : null);
  });
}

/** `work` gets the answer to `question`, if there is one, and returns what to tell the user. */
export function action(label, work, question) {
  async function onclick() {
    const answer = question && (await ask({ yes: label, ...question }));
    if (answer === null) return;
    try {
      tell(await work(answer));
    } catch (error) {
      tell(
        error instanceof Refusal
          ? `Refused: ${error.message}`
          : "The engine did not answer, so this may not be done.",
        "bad",
      );
    }
    dispatchEvent(new Event("changed"));
  }
  return h(question?.isDestructive ? "button.risky" : "button", { type: "button", onclick }, label);
}

export function destructive(label, work, question) {
  return action(label, work, { ...question, isDestructive: true });
}
