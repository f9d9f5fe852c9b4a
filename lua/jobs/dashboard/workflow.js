// The parts of an item's page that are about a workflow: its steps, its children and its wait.
import { action } from "./actions.js";
import { about, post } from "./api.js";
import { h } from "./dom.js";
import { number, plural } from "./format.js";
import { badge, card, itemLink, note, pager, queueLink, table, when } from "./parts.js";

const LONGEST_PREVIEW = 300;

export function describeWait({ kind, name, signals, by, queue, total, left }) {
  if (kind === "signal") return `the signal ${signals.map((each) => `"${each}"`).join(" or ")}`;
  if (kind === "limit") return `a permit of "${name}"${by ? ` for "${by}"` : ""}`;
  if (kind === "sleep") return `the end of the sleep "${name}"`;
  return [`${number(left)} of ${plural(total, "child", "children")} on `, queueLink(queue)];
}

export function signalButton(signals) {
  async function send(form) {
    await post(about`signals/${form.get("name")}`, {}, form.get("data").trim());
    return `Sent the signal ${form.get("name")}.`;
  }
  const choices = signals.map((name) => h("option", { value: name }, name));
  const body = [
    h("label", "Signal", h("select", { name: "name" }, choices)),
    h(
      "label",
      "Data as JSON (optional)",
      h("textarea", { name: "data", rows: 4, spellcheck: "false" }),
    ),
    h("p", "If several items wait for this signal, the one that has waited longest takes it."),
  ];
  return action("Send a signal", send, { title: "Send a signal", body, yes: "Send" });
}

function answerCell({ result, error, timed_out, total, failed, due }) {
  const json = JSON.stringify(result) ?? "";
  const preview = json.length > LONGEST_PREVIEW ? `${json.slice(0, LONGEST_PREVIEW)}…` : json;
  return [
    preview && h("code.preview", preview),
    timed_out && "timed out",
    total > 1 && note(`${plural(total, "child", "children")}, ${number(failed)} failed`),
    due && note(["due ", when(due)]),
    error && h("div.note.bad", error),
  ];
}

/** `exact` is the copy of the item that getWithDigits gives. */
export function workflowCards(item, exact) {
  const steps = (item.steps ?? []).map((step, i) => ({ ...step, result: exact.steps[i].result }));
  const children = item.children ?? [];
  const stepColumns = [
    ["Name", (step) => step.name, "name"],
    ["Kind", (step) => step.kind],
    ["When", (step) => when(step.time)],
    ["Answer", answerCell, "wide"],
  ];
  const childColumns = [
    ["Item", itemLink, "name"],
    ["Queue", (child) => queueLink(child.queue), "text"],
    ["State", (child) => badge(child.state)],
    ["Attempt", (child) => child.attempt, "number"],
    ["Waiting for", (child) => child.waiting_for && describeWait(child.waiting_for), "wide"],
  ];
  const part = (which, shown, all) =>
    shown < all && pager(`The ${which} ${number(shown)} of ${number(all)}.`);
  return [
    steps.length > 0 &&
      card("Steps", [
        table(steps, (step) => `${step.kind} ${step.name}`, stepColumns),
        part("latest", steps.length, item.step_count),
      ]),
    children.length > 0 &&
      card("Children that it waits for", [
        table(children, (child) => child.id, childColumns),
        part("first", children.length, item.waiting_for.left),
      ]),
  ];
}
