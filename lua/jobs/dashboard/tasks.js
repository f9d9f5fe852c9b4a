// Tasks, and the recent runs of one.
import { action } from "./actions.js";
import { get, path, post } from "./api.js";
import { h } from "./dom.js";
import { duration } from "./format.js";
import {
  badge,
  buttons,
  card,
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

function taskButtons({ name, paused }) {
  const button = (label, endpoint, result) =>
    action(label, () => post(path`tasks/${name}/${endpoint}`).then(() => result));
  return [
    button("Run now", "run", `Queued a run of ${name}.`),
    paused
      ? button("Resume", "resume", `Resumed ${name}.`)
      : button("Pause", "pause", `Paused ${name}.`),
  ];
}

const status = (task) => badge(task.running ? "running" : task.paused ? "paused" : "scheduled");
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
        link(path`#/tasks/${task.name}`, task.name),
        task.title !== task.name && note(task.title),
      ],
      "name",
    ],
    ["Status", status],
    ["Schedule", schedule],
    ["Next run", (task) => when(task.next)],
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
  const task = await get(path`tasks/${name}`);
  const columns = [
    ["Started", (run) => when(run.started), "name"],
    ["Outcome", (run) => badge(run.outcome)],
    ["Took", (run) => duration(run.duration), "number"],
    ["Error", (run) => (run.error ? failure(run.error, run.traceback) : nothing()), "wide"],
  ];
  const about = facts([
    ["Schedule", schedule(task)],
    ["Next run", when(task.next)],
    ["Last run", when(task.last_run)],
  ]);
  return [
    heading({
      title: name,
      parent: link("#/tasks", "Tasks"),
      status: status(task),
      about: task.title !== name && task.title,
      actions: taskButtons(task),
    }),
    card(null, about),
    card(
      "Recent runs",
      table(task.runs, (run) => run.started, columns, empty("It has not run yet")),
    ),
  ];
}
