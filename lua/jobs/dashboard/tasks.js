// Tasks, and the recent runs of one.
import { action } from "./actions.js";
import { href } from "./address.js";
import { about, get, post } from "./api.js";
import { h } from "./dom.js";
import { duration } from "./format.js";
import {
  badge,
  buttons,
  card,
  dated,
  empty,
  facts,
  failure,
  heading,
  link,
  note,
  nothing,
  table,
  when,
} from "./parts.js";

function taskButtons({ name, paused, status }) {
  const button = (label, endpoint, say) =>
    action(label, () => post(about`tasks/${name}/${endpoint}`).then(say));
  const sayQueued = ({ blocked }) =>
    blocked ? `The run of ${name} cannot start yet: ${blocked}.` : `Queued a run of ${name}.`;
  const isSuspended = status === "suspended";
  return [
    button("Run now", "run", sayQueued),
    (paused || isSuspended) && button("Resume", "resume", () => `Resumed ${name}.`),
    !paused && button("Pause", "pause", () => `Paused ${name}.`),
  ];
}

const nextRun = (task) => dated(task.next, task.timezone);
const schedule = (task) => [h("code", task.schedule), note(task.timezone)];

function lastRun(task) {
  if (!task.last_run) return h("span.muted", "has not run yet");
  return [
    badge(task.outcome),
    " ",
    when(task.last_run),
    task.error && h("div.note.bad", task.error),
  ];
}

export async function tasksPage() {
  const columns = [
    [
      "Task",
      (task) => [
        link(href("tasks", task.name), task.name),
        task.title !== task.name && note(task.title),
      ],
      "name",
    ],
    ["Status", (task) => [badge(task.status), note(task.blocked)], "text"],
    ["Schedule", schedule],
    ["Next run", nextRun],
    ["Last run", lastRun, "wide"],
    ["", (task) => buttons(taskButtons(task)), "actions"],
  ];
  const none = empty(
    "No tasks yet",
    "Declare one in a script with ",
    h("code", "jobs.cron(name, { schedule = … }, function)"),
    ".",
  );
  return [
    heading({ title: "Tasks" }),
    card(
      null,
      table(await get("tasks"), (task) => task.name, columns, none),
    ),
  ];
}

export async function taskPage(_query, name) {
  const task = await get(about`tasks/${name}`);
  const columns = [
    ["Started", (run) => dated(run.started, task.timezone), "name"],
    ["Outcome", (run) => badge(run.outcome)],
    ["Took", (run) => duration(run.duration), "number"],
    ["Error", (run) => (run.error ? failure(run.error, run.traceback) : nothing()), "wide"],
  ];
  const summary = facts([
    ["Schedule", schedule(task)],
    ["Next run", nextRun(task)],
    ["Last run", dated(task.last_run, task.timezone)],
    ["Missed", task.missed && dated(task.missed, task.timezone)],
    ["Held up", task.blocked],
  ]);
  return [
    heading({
      title: name,
      parent: link("#/tasks", "Tasks"),
      status: badge(task.status),
      about: task.title !== name && task.title,
      actions: taskButtons(task),
    }),
    card(null, summary),
    card(
      "Recent runs",
      table(task.runs, (run) => run.started, columns, empty("It has not run yet")),
    ),
  ];
}
