// The list of queues, and what other pages say about a queue.
import { action } from "./actions.js";
import { get, path, post } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import {
  age,
  badge,
  buttons,
  card,
  empty,
  heading,
  link,
  note,
  nothing,
  queueHref,
  queueLink,
  table,
} from "./parts.js";

const isSuspended = (queue) => /^(key ".*" is )?suspended until /s.test(queue.blocked ?? "");
// A worker at its own limit is doing all that it was asked to.
const isThrottled = (queue) => /^(at its|its waiting keys)/.test(queue.blocked ?? "");

function statusOf(queue) {
  if (queue.paused) return "paused";
  if (isSuspended(queue)) return "suspended";
  if (queue.blocked && !isThrottled(queue)) return "blocked";
  if (queue.failed > queue.done) return "failing";
  return queue.ready + queue.claimed + queue.done > 0 ? "flowing" : "idle";
}

/** Adds what was `done` and `failed` in the last minute, and a `status`. */
export function withRate(queue, rates) {
  const rated = {
    done: 0,
    failed: 0,
    ...rates.find((rate) => rate.queue === queue.name),
    ...queue,
  };
  return { ...rated, status: statusOf(rated) };
}

export async function loadQueues() {
  const [queues, rates] = await Promise.all([get("queues"), get("rates")]);
  return { rates, queues: queues.map((queue) => withRate(queue, rates)) };
}

export function pauseButton(queue) {
  const [label, endpoint, result] =
    queue.paused || isSuspended(queue)
      ? ["Resume", "resume", "Resumed"]
      : ["Pause", "pause", "Paused"];
  return action(label, async () => {
    await post(path`queues/${queue.name}/${endpoint}`);
    return `${result} ${queue.name}.`;
  });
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
    : [number(done), failed > 0 && h("div.note.bad", `${number(failed)} failed`)];
}

export function queuesTable(queues) {
  const columns = [
    [
      "Queue",
      (queue) => [queueLink(queue.name), queue.title !== queue.name && note(queue.title)],
      "name",
    ],
    ["Status", (queue) => [badge(queue.status), !queue.paused && note(queue.blocked)], "wide"],
    ...["Ready", "Delayed", "Claimed", "Dead"].map(countColumn),
    ["Done/min", rateCell, "number"],
    ["Oldest", (queue) => age(queue.oldest), "number"],
    ["", (queue) => buttons(pauseButton(queue)), "actions"],
  ];
  const none = empty(
    "No queues yet",
    "Declare one in a script with ",
    h("code", "jobs.worker(name, function)"),
    ".",
  );
  return table(queues, (queue) => queue.name, columns, none);
}

export const allQueuesLink = () => link("#/queues", "All queues");

export async function queuesPage() {
  const { queues } = await loadQueues();
  return [heading({ title: "Queues" }), card(null, queuesTable(queues))];
}
