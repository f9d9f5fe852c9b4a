// The jobs that are running, longest first.
import { get } from "./api.js";
import { number } from "./format.js";
import { itemButtons } from "./item.js";
import {
  age,
  buttons,
  card,
  empty,
  heading,
  itemLink,
  note,
  nothing,
  pager,
  progress,
  queueLink,
  table,
} from "./parts.js";

const MOST_SHOWN = 200;

export async function runningPage() {
  const { running } = await get("status");
  running.sort((a, b) => Date.parse(a.started) - Date.parse(b.started) || a.id - b.id);
  const columns = [
    ["Item", (job) => itemLink(job.id), "name"],
    ["Queue", (job) => queueLink(job.queue)],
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
    "Quick jobs may come and go between two looks; the overview counts those too.",
  );
  return [
    heading({ title: "Running jobs" }),
    card(null, [
      table(running.slice(0, MOST_SHOWN), (job) => job.id, columns, none),
      running.length > MOST_SHOWN &&
        pager(`The ${MOST_SHOWN} longest of ${number(running.length)}.`),
    ]),
  ];
}
