// The schedules that are data, as jobs.schedule stores them.
import { action, destructive } from "./actions.js";
import { goBack, href, readAddress } from "./address.js";
import { about, change, get, getWithDigits, post } from "./api.js";
import { h } from "./dom.js";
import { valueCard } from "./item.js";
import {
  badge,
  buttons,
  card,
  dated,
  empty,
  facts,
  heading,
  link,
  note,
  pageLink,
  pager,
  queueLink,
  table,
} from "./parts.js";
import { PAGE } from "./search.js";

function scheduleButtons({ name, paused }) {
  const button = (label, endpoint, result) =>
    action(label, () =>
      post(about`schedules/${name}/${endpoint}`).then(() => `${result} ${name}.`),
    );
  async function remove() {
    await change("DELETE", about`schedules/${name}`);
    if (readAddress().name) goBack("#/schedules");
    return `Removed ${name}.`;
  }
  return [
    paused ? button("Resume", "resume", "Resumed") : button("Pause", "pause", "Paused"),
    destructive("Remove", remove, {
      title: `Remove ${name}?`,
      body: "It pushes nothing more. The items that it has pushed stay.",
      yes: "Remove the schedule",
    }),
  ];
}

function setButton() {
  async function set(form) {
    const { name, data, queue, schedule, timezone } = Object.fromEntries(form);
    // Parsing the payload would round its large numbers, so it goes on as the text that was typed.
    if (data.trim()) JSON.parse(data);
    const rule = JSON.stringify({ queue, schedule, timezone: timezone || undefined });
    const body = data.trim() ? `${rule.slice(0, -1)},"data":${data}}` : rule;
    await change("PUT", about`schedules/${name}`, {}, body);
    return `Set ${name}.`;
  }
  const input = (label, name, required) => h("label", label, h("input", { name, required }));
  const body = [
    input("Name", "name", true),
    input("Queue", "queue", true),
    input("Cron expression", "schedule", true),
    input("Time zone (optional)", "timezone"),
    h(
      "label",
      "Payload as JSON (optional)",
      h("textarea", { name: "data", rows: 4, spellcheck: "false" }),
    ),
    h("p", "This replaces any schedule of that name."),
  ];
  return action("Set a schedule", set, { title: "Set a schedule", body, yes: "Set" });
}

const rule = ({ schedule, every, timezone }) => [
  h("code", schedule ?? `every ${every} s`),
  note(timezone),
];
const nextSlot = ({ paused, next, timezone }) => (paused ? badge("paused") : dated(next, timezone));

export async function schedulesPage({ after }) {
  const found = await get("schedules", { after, limit: PAGE + 1 });
  const shown = found.slice(0, PAGE);
  const columns = [
    ["Schedule", ({ name }) => link(href("schedules", name), name), "name"],
    ["Queue", ({ queue, key }) => [queueLink(queue), key && note(`key: ${key}`)], "text"],
    ["When", rule],
    ["Next slot", nextSlot, "wide"],
    ["", (schedule) => buttons(scheduleButtons(schedule)), "actions"],
  ];
  const none = empty(
    "No schedules",
    "A job or a route stores one with ",
    h("code", "jobs.schedule(name, options)"),
    ".",
  );
  const first = after && pageLink({ after: null }, "First page");
  const next = found.length > PAGE && pageLink({ after: shown.at(-1).name }, "Next page");
  return [
    heading({
      title: "Schedules",
      about: "Each pushes an item at every slot.",
      actions: setButton(),
    }),
    card(null, [
      table(shown, ({ name }) => name, columns, none),
      (first || next) && pager("", first, next),
    ]),
  ];
}

export async function schedulePage(query, name) {
  const [schedule, exact] = await getWithDigits(about`schedules/${name}`);
  const summary = facts([
    ["Queue", queueLink(schedule.queue)],
    ["When", rule(schedule)],
    ["Next slot", nextSlot(schedule)],
    ["Missed slots that run", { true: "the latest", false: "none", all: "all" }[schedule.catch_up]],
    ["Key", schedule.key],
    ["Priority", schedule.priority],
  ]);
  return [
    heading({
      title: name,
      parent: link("#/schedules", "Schedules"),
      actions: scheduleButtons(schedule),
    }),
    card(null, summary),
    valueCard("Payload", exact.data, query),
  ];
}
