// Batches, and one batch with its stages and failures.
import { action, destructive } from "./actions.js";
import { get, getWithValues, path, post, withQuery } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { itemButtons, valueCard } from "./item.js";
import {
  badge,
  buttons,
  card,
  empty,
  facts,
  failure,
  heading,
  itemLink,
  link,
  note,
  nothing,
  pager,
  progress,
  queueLink,
  table,
  tabs,
  when,
} from "./parts.js";

const PAGE = 25;
const STAGES_A_PAGE = 50;
const STATES = [
  ["", "All"],
  ["running", "Running"],
  ["failed", "Failed"],
  ["succeeded", "Succeeded"],
  ["cancelled", "Cancelled"],
];
const TONES = { running: "busy", succeeded: "good", failed: "bad" };

const batchHref = (id, query) => withQuery(path`#/batches/${id}`, query);
const bar = (fraction, state, message) => progress(fraction, message, TONES[state] ?? "muted");
const share = ({ processed, total }) => `${number(processed)} of ${number(total)}`;

function startButton(plans) {
  async function start(form) {
    const batch = await post(
      path`batches/${form.get("name")}/start`,
      { title: form.get("title") },
      form.get("args").trim(),
    );
    location.hash = batchHref(batch.id);
    return `Started batch ${batch.id}.`;
  }
  const body = [
    h(
      "label",
      "Batch",
      h(
        "select",
        { name: "name" },
        plans.map(({ name }) => h("option", { value: name }, name)),
      ),
    ),
    h("label", "Title (optional)", h("input", { name: "title" })),
    h(
      "label",
      "Arguments as JSON (optional)",
      h("textarea", { name: "args", rows: 4, spellcheck: "false" }),
    ),
  ];
  return action("Start a batch", start, { title: "Start a batch", body, yes: "Start" });
}

function batchButtons({ id, state }) {
  const change = (endpoint, result) => () =>
    post(path`batches/${id}/${endpoint}`).then(() => `${result} batch ${id}.`);
  return [
    (state === "failed" || state === "cancelled") && action("Retry", change("retry", "Retried")),
    state === "running" &&
      destructive("Cancel", change("cancel", "Cancelled"), {
        title: `Cancel batch ${id}?`,
        body: "What has not started is skipped, until you retry the batch.",
        yes: "Cancel the batch",
      }),
  ];
}

export async function batchesPage({ state = "", before }) {
  const [found, plans] = await Promise.all([
    get("batches", { state, before, limit: PAGE + 1 }),
    get("plans"),
  ]);
  const batches = found.slice(0, PAGE);
  const hrefOf = (query) => withQuery("#/batches", { state, ...query });
  const columns = [
    [
      "Batch",
      (batch) => [link(batchHref(batch.id), batch.title), note(`#${batch.id} · ${batch.name}`)],
      "name",
    ],
    ["State", (batch) => badge(batch.state)],
    [
      "Progress",
      (batch) => bar(batch.progress / 100, batch.state, batch.error ?? batch.message),
      "wide",
    ],
    [
      "Done",
      (batch) => [
        share(batch),
        batch.failed > 0 && h("div.note.bad", `${number(batch.failed)} failed`),
      ],
      "number",
    ],
    ["Started", (batch) => when(batch.created_at), "number"],
    ["", (batch) => buttons(batchButtons(batch)), "actions"],
  ];
  const advice =
    plans.length > 0
      ? "Start one with the button above."
      : ["Declare one in a script with ", h("code", "jobs.batch(name, function)"), "."];
  return [
    heading({ title: "Batches", actions: plans.length > 0 && startButton(plans) }),
    card(null, [
      h(
        "header",
        tabs("State", STATES, state, (chosen) => hrefOf({ state: chosen })),
      ),
      table(batches, (batch) => batch.id, columns, empty(`No ${state} batches`, advice)),
      (before || found.length > PAGE) &&
        pager(
          "",
          before && h("a.button", { href: hrefOf() }, "Newest"),
          found.length > PAGE &&
            h("a.button", { href: hrefOf({ before: batches.at(-1).id }) }, "Older"),
        ),
    ]),
  ];
}

function fractionOf({ state, processed, total, fraction }) {
  return state === "succeeded" ? 1 : (fraction ?? processed / Math.max(total, 1));
}

function stagesCard({ id, stages, stage_count: count }) {
  const columns = [
    [
      "Stage",
      (stage) => [
        `${stage.number}. `,
        stage.kind === "operation" ? stage.name : queueLink(stage.name),
        note(stage.kind),
      ],
      "name",
    ],
    ["State", (stage) => badge(stage.state)],
    ["Progress", (stage) => bar(fractionOf(stage), stage.state), "wide"],
    ["Done", share, "number"],
  ];
  const [first, last] = [stages[0]?.number, stages.at(-1)?.number];
  const go = (stage, label) =>
    h("a.button", { href: batchHref(id, { first_stage: stage }) }, label);
  return card("Stages", [
    table(
      stages,
      (stage) => stage.number,
      columns,
      empty("No stages", "They show once the batch's plan has run."),
    ),
    stages.length < count &&
      pager(
        `${first} to ${last} of ${number(count)}`,
        first > 1 && go(Math.max(first - STAGES_A_PAGE, 1), "Earlier"),
        last < count && go(last + 1, "Later"),
      ),
  ]);
}

function failuresCard({ failures }) {
  const columns = [
    ["Item", (item) => itemLink(item.id), "name"],
    ["Stage", (item) => item.stage ?? nothing()],
    ["Error", (item) => failure(item.error ?? item.state, item.traceback), "wide"],
    ["", (item) => buttons(itemButtons(item)[0]), "actions"],
  ];
  return (
    failures.length > 0 &&
    card(
      "Failures",
      table(failures, (item) => item.id, columns),
    )
  );
}

export async function batchPage({ first_stage }, id) {
  const batch = await getWithValues(withQuery(path`batches/${id}`, { first_stage }), ["results"]);
  const about = facts([
    ["Progress", bar(batch.progress / 100, batch.state, batch.message)],
    ["Done", share(batch)],
    ["Pending", number(batch.pending)],
    ["Failed", number(batch.failed)],
    ["Skipped", number(batch.skipped)],
    ["Started", when(batch.created_at)],
    ["Finished", when(batch.finished_at)],
    ["Held up", batch.blocked],
  ]);
  const hasResults = !["null", "{}", "[]"].includes(batch.results);
  return [
    heading({
      title: batch.title,
      parent: link("#/batches", "Batches"),
      status: badge(batch.state),
      about: `#${batch.id} · ${batch.name}`,
      actions: batchButtons(batch),
    }),
    card(null, about),
    failuresCard(batch),
    stagesCard(batch),
    hasResults && valueCard("Results", batch.results),
  ];
}
