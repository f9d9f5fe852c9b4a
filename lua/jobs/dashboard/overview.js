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

function queueProblem(queue) {
  const [name, waiting] = [queueLink(queue.name), `${plural(queue.ready, "item")} waiting`];
  if (queue.status === "failing") {
    const href = queueHref(queue.name, { state: queue.delayed > 0 ? "delayed" : "dead" });
    return {
      tone: "bad",
      text: [name, ` is failing: ${plural(queue.failed, "job")} in the last minute`],
      mend: review(href),
    };
  } else if (queue.status === "blocked") {
    return {
      tone: "warn",
      text: [name, ` has ${waiting}: ${queue.blocked}`],
      mend: review(queueHref(queue.name)),
    };
  } else if (queue.status === "paused" || queue.status === "suspended") {
    const detail = !queue.paused && note(queue.blocked);
    return {
      tone: "warn",
      text: [name, ` is ${queue.status}, with ${waiting}`, detail],
      mend: pauseButton(queue),
    };
  }
}

function taskProblem(task) {
  const href = path`#/tasks/${task.name}`;
  return (
    task.error && {
      tone: "warn",
      text: ["The last run of ", link(href, task.name), " failed", note(task.error)],
      mend: review(href),
    }
  );
}

function findProblems(status, queues, tasks) {
  const dead = sum(queues, "dead");
  return [
    status.reload_error && {
      tone: "bad",
      text: [
        "The last reload was refused, so the old scripts still run",
        code(status.reload_error),
      ],
    },
    ...queues.map(queueProblem),
    ...tasks.map(taskProblem),
    dead > 0 && {
      tone: "warn",
      text: `${plural(dead, "item is", "items are")} dead`,
      mend: review("#/dead"),
    },
  ]
    .filter(Boolean)
    .sort((a, b) => (b.tone === "bad") - (a.tone === "bad"));
}

function verdict(problems, done, running) {
  const flow =
    done > 0
      ? "Work is flowing"
      : running > 0
        ? "Jobs are running"
        : "No job was done in the last minute";
  const [tone, title] =
    problems.length > 0
      ? [
          problems[0].tone,
          `${flow}${done + running > 0 ? ", but" : ", and"} ${plural(problems.length, "thing needs", "things need")} attention`,
        ]
      : ["good", done + running > 0 ? flow : "All is quiet, and nothing is held up"];
  const row = (problem) =>
    h(
      `li.${problem.tone}`,
      { "data-key": h("p", problem.text[0]).textContent },
      h("div", problem.text),
      buttons(problem.mend),
    );
  const more = problems.length - MOST_PROBLEMS;
  const rows = [
    problems.slice(0, MOST_PROBLEMS).map(row),
    more > 0 && h("li", link("#/queues", `and ${more} more`)),
  ];
  return h("section.card.verdict", h(`h2.${tone}`, title), problems.length > 0 && h("ul", rows));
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
    ["Scripts", (engine) => h("code", engine.dir), "wide"],
    ["Listens on", (engine) => engine.listen ?? nothing()],
    ["Processes", (engine) => engine.processes.length, "number"],
    ["Up for", (engine) => age(engine.started), "number"],
    ["Last reload", reload],
  ]);
}

export async function overviewPage(query) {
  const period = periodOf(query);
  const [status, { queues, rates }, tasks, history] = await Promise.all([
    get("status"),
    loadQueues(),
    get("tasks"),
    get("history", { period }),
  ]);
  const load = (queue) => queue.ready + queue.claimed + queue.done + queue.failed;
  const busiest = new Set([...queues].sort((a, b) => load(b) - load(a)).slice(0, MOST_QUEUES));
  return [
    heading({ title: "Overview" }),
    verdict(findProblems(status, queues, tasks), sum(rates, "done"), status.running.length),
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
