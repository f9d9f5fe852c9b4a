// Whether work is flowing, and if not, why not and what mends it. The engine judges that.
import { href } from "./address.js";
import { get } from "./api.js";
import { charts, loadCharts } from "./chart.js";
import { h } from "./dom.js";
import { duration, number, plural, sum } from "./format.js";
import {
  age,
  badge,
  buttons,
  card,
  code,
  heading,
  limitFooter,
  link,
  note,
  nothing,
  queueHref,
  table,
  tile,
  when,
} from "./parts.js";
import { queuesTable, resumeButton } from "./queues.js";

const MOST_QUEUES = 8;
const MOST_FINDINGS = 8;
const GRAVE = ["reload_refused", "failing", "no_worker", "waiting"];

function reviewHref({ kind, queue, task, batch }, found) {
  if (task) return href("tasks", task);
  if (batch) return href("batches", batch);
  const failedState = found?.retrying > 0 ? "delayed" : "dead";
  const states = { dead: "dead", retrying: "delayed", throttled: "delayed", failing: failedState };
  return queue && queueHref(queue, { state: states[kind] });
}

function findingRow(finding, tone, queues) {
  const { kind, subject, message, details } = finding;
  const queue = queues.find((each) => each.name === finding.queue);
  const target = reviewHref(finding, queue);
  const canResume = ["paused", "suspended", "held up", "waiting"].includes(kind) && queue;
  return h(
    `li.${tone}`,
    { "data-key": `${kind} ${finding.task ? "task" : ""} ${subject}` },
    h("div", message, kind === "reload_refused" ? code(details) : note(details)),
    buttons(canResume && resumeButton(queue), target && h("a.button", { href: target }, "Review")),
  );
}

function headline({ troubles, held_up: heldUp, running }, done) {
  const flow = (done > 0 && "Work is flowing") || (running.length > 0 && "Jobs are running");
  if (troubles.length > 0) {
    const things = plural(troubles.length, "thing needs", "things need");
    const isGrave = troubles.some(({ kind }) => GRAVE.includes(kind));
    return h(
      isGrave ? "h2.bad" : "h2.warn",
      `${things} attention${heldUp.length > 0 ? ", and some work is held up" : ""}`,
    );
  }
  if (heldUp.length > 0) return h("h2.warn", "Some work is held up");
  return h("h2.good", flow || "All is quiet, and nothing is held up");
}

function findingsCard(status, queues, done, query) {
  const rows = [
    ...status.troubles.map((each) =>
      findingRow(each, GRAVE.includes(each.kind) ? "bad" : "warn", queues),
    ),
    ...status.held_up.map((each) => findingRow(each, "muted", queues)),
  ];
  const shown = query.all ? rows : rows.slice(0, MOST_FINDINGS);
  return h(
    "section.card.findings",
    headline(status, done),
    rows.length > 0 && h("ul", shown),
    shown.length < rows.length &&
      limitFooter(`${shown.length} of ${number(rows.length)}.`, query, "all"),
  );
}

function tiles(queues, rates, running) {
  const [longest] = queues.filter((queue) => queue.waited > 0).sort((a, b) => b.waited - a.waited);
  const failed = sum(rates, "failed");
  return h(
    "div.tiles",
    tile("Done", number(sum(rates, "done")), "in the last minute"),
    tile("Failed", number(failed), "in the last minute", failed > 0 ? "bad" : "plain"),
    tile("Running", number(running), "jobs right now"),
    tile("Backlog", number(sum(queues, "ready")), `and ${number(sum(queues, "delayed"))} delayed`),
    longest
      ? tile("Longest wait", duration(Math.round(longest.waited)), `in ${longest.name}`)
      : tile("Longest wait", nothing(), "no item is ready"),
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
    ["Version", (engine) => engine.version],
    ["Scripts", (engine) => h("code", engine.dir), "wide"],
    ["Listens on", (engine) => engine.listen ?? nothing()],
    ["Processes", (engine) => engine.processes.length, "number"],
    ["Up for", (engine) => age(engine.started), "number"],
    ["Last reload", reload],
  ]);
}

export async function overviewPage(query) {
  const [status, queues, rates, series] = await Promise.all([
    get("status"),
    get("activity"),
    get("rates"),
    loadCharts(query),
  ]);
  const load = (queue) => queue.ready + queue.claimed + queue.done + queue.failed;
  const busiest = new Set([...queues].sort((a, b) => load(b) - load(a)).slice(0, MOST_QUEUES));
  return [
    heading({ title: "Overview" }),
    findingsCard(status, queues, sum(rates, "done"), query),
    tiles(queues, rates, status.running.length),
    charts(series, query),
    card(
      "Busiest queues",
      queuesTable(queues.filter((queue) => busiest.has(queue))),
      link("#/queues", "All queues"),
    ),
    card("Engines", enginesTable(status.engines), h("code.muted", status.store)),
  ];
}
