// The list of queues, and what other pages say about a queue.
import { action } from "./actions.js";
import { about, get, post } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import {
  age,
  badge,
  buttons,
  card,
  empty,
  heading,
  note,
  nothing,
  queueHref,
  queueLink,
  table,
} from "./parts.js";

function setPaused(name, label, endpoint, result) {
  return action(label, async () => {
    await post(about`queues/${name}/${endpoint}`);
    return `${result} ${name}.`;
  });
}

/** It ends the queue's pause or suspension, or those of its keys. There is none if nothing has one. */
export function resumeButton({ name, paused, suspended }) {
  if (paused || suspended === "queue") return setPaused(name, "Resume", "resume", "Resumed");
  return suspended && setPaused(name, "Resume keys", "resume", "Resumed the keys of");
}

export function pauseButtons(queue) {
  return [resumeButton(queue), !queue.paused && setPaused(queue.name, "Pause", "pause", "Paused")];
}

function statusCell({ status, paused, blocked, retrying }) {
  const retries = retrying > 0 && `${number(retrying)} awaiting a retry`;
  return [badge(status), note([!paused && blocked, retries].filter(Boolean).join(" · "))];
}

function countColumn(title) {
  const state = title.toLowerCase();
  const cell = (queue) =>
    queue[state] === 0
      ? h("span.muted", "0")
      : h(
          state === "dead" ? "a.bad" : "a.count",
          { href: queueHref(queue.name, { state }) },
          number(queue[state]),
        );
  return [title, cell, "number"];
}

function rateCell({ done, failed }) {
  return done + failed === 0
    ? nothing()
    : [`${number(done)} done`, failed > 0 && h("div.note.bad", `${number(failed)} failed`)];
}

export function queuesTable(queues) {
  const columns = [
    [
      "Queue",
      (queue) => [queueLink(queue.name), queue.title !== queue.name && note(queue.title)],
      "name",
    ],
    ["Status", statusCell, "wide"],
    ...["Ready", "Delayed", "Claimed", "Dead"].map(countColumn),
    ["Last minute", rateCell, "number"],
    ["Oldest", (queue) => age(queue.oldest), "number"],
    ["", (queue) => buttons(pauseButtons(queue)), "actions"],
  ];
  const none = empty(
    "No queues yet",
    "Declare one in a script with ",
    h("code", "jobs.worker(name, function)"),
    ".",
  );
  return table(queues, (queue) => queue.name, columns, none);
}

export async function queuesPage() {
  const queues = await get("activity");
  return [heading({ title: "Queues" }), card(null, queuesTable(queues))];
}
