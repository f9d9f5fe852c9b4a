// Whether work is flowing, and if not, why not and what mends it.
import { get, path, withQuery } from "./api.js";
import { charts, periodOf } from "./chart.js";
import { h } from "./dom.js";
import { compact, number, plural, sum } from "./format.js";
import {
  age,
  badge,
  buttons,
  card,
  code,
  heading,
  link,
  note,
  nothing,
  queueHref,
  queueLink,
  table,
  tile,
  when,
} from "./parts.js";
import { allQueuesLink, loadQueues, pauseButton, queuesTable } from "./queues.js";

const MOST_QUEUES = 8;
const MOST_PROBLEMS = 8;

const review = (href) => h("a.button", { href }, "Review");

function problem(tone, key, text, mend) {
  return h(`li.${tone}`, { "data-key": key }, h("div", text), buttons(mend));
}

function queueProblem(queue) {
  const { name, status, blocked } = queue;
  const say = (tone, text, mend) => problem(tone, `queue ${name}`, [queueLink(name), text], mend);
  const waiting = `${plural(queue.ready, "item")} waiting`;
  if (status === "failing") {
    const href = queueHref(name, { state: queue.delayed > 0 ? "delayed" : "dead" });
    const text = ` is failing: ${plural(queue.failed, "job")} in the last minute`;
    return say("bad", text, review(href));
  } else if (status === "blocked") {
    return say("warn", ` has ${waiting}: ${blocked}`, review(queueHref(name)));
  } else if (status === "paused" || status === "suspended") {
    const text = [` is ${status}, with ${waiting}`, !queue.paused && note(blocked)];
    return say("warn", text, pauseButton(queue));
  }
}

function taskProblem({ name, error }) {
  const href = path`#/tasks/${name}`;
  const text = ["The last run of ", link(href, name), " failed", note(error)];
  return error && problem("warn", `task ${name}`, text, review(href));
}

const isBad = (element) => element.classList.contains("bad");

// A batch's plan and operations die on queues that are not listed.
function countDead(queues, causes) {
  const unlisted = causes.filter((group) => !queues.some((queue) => queue.name === group.queue));
  return sum(queues, "dead") + sum(unlisted, "count");
}

function findProblems({ reload_error: refusal }, queues, tasks, dead) {
  const refused = "The last reload was refused, so the old scripts still run";
  const died = `${plural(dead, "item is", "items are")} dead`;
  const all = [
    refusal && problem("bad", "reload", [refused, code(refusal)]),
    ...queues.map(queueProblem),
    ...tasks.map(taskProblem),
    dead > 0 && problem("warn", "dead", died, review("#/dead")),
  ];
  return all.filter(Boolean).sort((a, b) => isBad(b) - isBad(a));
}

function headline(problems, done, running) {
  const flow = (done > 0 && "Work is flowing") || (running > 0 && "Jobs are running");
  if (problems.length === 0) return h("h2.good", flow || "All is quiet, and nothing is held up");
  const start = flow ? `${flow}, but` : "No job was done in the last minute, and";
  const things = plural(problems.length, "thing needs", "things need");
  return h(isBad(problems[0]) ? "h2.bad" : "h2.warn", `${start} ${things} attention`);
}

function verdict(problems, done, running) {
  const more = problems.length - MOST_PROBLEMS;
  const rest = more > 0 && h("li", link("#/queues", `and ${more} more`));
  const list = problems.length > 0 && h("ul", problems.slice(0, MOST_PROBLEMS), rest);
  return h("section.card.verdict", headline(problems, done, running), list);
}

function tiles(queues, rates, running) {
  const [oldest] = queues
    .filter((queue) => queue.oldest)
    .sort((a, b) => Date.parse(a.oldest) - Date.parse(b.oldest));
  const failed = sum(rates, "failed");
  return h(
    "div.tiles",
    tile("Done", compact(sum(rates, "done")), "in the last minute"),
    tile("Failed", compact(failed), "in the last minute", failed > 0 ? "bad" : "plain"),
    tile("Running", number(running), "right now"),
    tile(
      "Backlog",
      compact(sum(queues, "ready")),
      `and ${compact(sum(queues, "delayed"))} delayed`,
    ),
    tile("Oldest item", age(oldest?.oldest), oldest ? `in ${oldest.name}` : "none is waiting"),
  );
}

function enginesTable(engines) {
  const reload = ({ reload: last, reloads }) => {
    if (last.error) return [badge("refused"), " ", when(last.time)];
    return reloads > 0
      ? [when(last.time), note(`${number(reloads)} so far`)]
      : h("span.muted", "none yet");
  };
  return table(engines, (engine) => `${engine.host} ${engine.pid}`, [
    ["Host", (engine) => [engine.host, note(`pid ${engine.pid}`)], "name"],
    ["Version", (engine) => engine.version ?? nothing()],
    ["Scripts", (engine) => h("code", engine.dir), "wide"],
    ["Listens on", (engine) => engine.listen ?? nothing()],
    ["Processes", (engine) => engine.processes.length, "number"],
    ["Up for", (engine) => age(engine.started), "number"],
    ["Last reload", reload],
  ]);
}

export async function overviewPage(query) {
  const period = periodOf(query);
  const [status, { queues, rates }, tasks, causes, history] = await Promise.all([
    get("status"),
    loadQueues(),
    get("tasks"),
    get("causes"),
    get("history", { period }),
  ]);
  const load = (queue) => queue.ready + queue.claimed + queue.done + queue.failed;
  const busiest = new Set([...queues].sort((a, b) => load(b) - load(a)).slice(0, MOST_QUEUES));
  return [
    heading({ title: "Overview" }),
    verdict(
      findProblems(status, queues, tasks, countDead(queues, causes)),
      sum(rates, "done"),
      status.running.length,
    ),
    tiles(queues, rates, status.running.length),
    charts(history, period, (chosen) => withQuery("#/", { period: chosen })),
    card(
      "Busiest queues",
      queuesTable(queues.filter((queue) => busiest.has(queue))),
      allQueuesLink(),
    ),
    card("Engines", enginesTable(status.engines), h("code.muted", status.store)),
  ];
}
