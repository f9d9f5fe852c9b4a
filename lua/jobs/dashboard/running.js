// The jobs that are running, longest first.
import { get } from "./api.js";
import { number, plural } from "./format.js";
import { itemButtons } from "./item.js";
import {
  age,
  buttons,
  card,
  empty,
  heading,
  itemLink,
  limitFooter,
  link,
  note,
  nothing,
  progress,
  queueHref,
  queueLink,
  table,
} from "./parts.js";

const MOST_SHOWN = 200;

function itemsCell(job) {
  const all = link(queueHref(job.queue, { state: "claimed" }), plural(job.items, "item"));
  return [itemLink(job), job.items > 1 && note(["a chunk of ", all])];
}

export async function runningPage(query) {
  const { running } = await get("status");
  running.sort((a, b) => Date.parse(a.started) - Date.parse(b.started) || a.id - b.id);
  const columns = [
    ["Item", itemsCell, "name"],
    ["Queue", (job) => queueLink(job.queue), "text"],
    [
      "Progress",
      (job) => (job.progress ? progress(job.progress.fraction, job.progress.message) : nothing()),
      "wide",
    ],
    ["Attempt", (job) => job.attempt, "number"],
    ["Running for", (job) => age(job.started), "number"],
    ["Process", (job) => [job.host, note(`pid ${job.pid}`)]],
    ["", (job) => buttons(itemButtons(job)), "actions"],
  ];
  const none = empty(
    "No job is running",
    "Quick jobs may come and go between two refreshes; the overview counts those too.",
  );
  const shown = query.all ? running : running.slice(0, MOST_SHOWN);
  return [
    heading({ title: "Running jobs" }),
    card(null, [
      table(shown, (job) => job.id, columns, none),
      shown.length < running.length &&
        limitFooter(`The ${MOST_SHOWN} longest of ${number(running.length)}.`, query, "all"),
    ]),
  ];
}
