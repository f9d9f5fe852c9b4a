// One queue: its items by state, and its history.
import { destructive } from "./actions.js";
import { change, get, path } from "./api.js";
import { charts, periodOf } from "./chart.js";
import { causesTable, matchButtons } from "./dead.js";
import { h } from "./dom.js";
import { number, plural } from "./format.js";
import { itemButtons } from "./item.js";
import {
  badge,
  buttons,
  empty,
  heading,
  itemLink,
  link,
  note,
  pager,
  progress,
  queueHref,
  table,
  tabs,
  when,
} from "./parts.js";
import { pauseButton, withRate } from "./queues.js";

const PAGE = 25;
const SEARCH_MS = 1500;
const STATES = {
  ready: ["Ready", "Pushed", "Push one with `luajobs queue push`, or with queue:push in a script."],
  delayed: ["Delayed", "Due", "Items wait here for their time, or for their next attempt."],
  claimed: ["Claimed", "Claimed", "Items are here while a job works on them."],
  dead: ["Dead", "Died", "An item comes here when its last attempt has failed."],
  done: ["Done", "Finished", "Finished items are kept only if their worker has the option `keep`."],
};

// The engine searches a share for each request. This asks for more until it has a page to show.
async function findItems(name, filter, after) {
  const [items, deadline] = [[], Date.now() + SEARCH_MS];
  do {
    const share = await get(path`queues/${name}/matches`, {
      ...filter,
      after,
      limit: PAGE - items.length,
    });
    items.push(...share.items);
    after = share.next?.after;
  } while (after && items.length < PAGE && Date.now() < deadline);
  return { items, after };
}

function clearButton({ name, ready, delayed, claimed, dead }) {
  const work = async () =>
    `Removed ${plural((await change("DELETE", path`queues/${name}/items`)).cleared, "item")}.`;
  return destructive("Clear", work, {
    title: `Clear ${name}?`,
    body: `This removes its ${plural(ready + delayed + claimed + dead, "item")} for good, and stops its running jobs.`,
    yes: "Clear the queue",
  });
}

function searchForm(name, filter) {
  function onsubmit(event) {
    event.preventDefault();
    const href = queueHref(name, { ...filter, search: event.target.search.value.trim() });
    if (href === location.hash) dispatchEvent(new Event("changed"));
    else location.hash = href;
  }
  const input = h("input", {
    type: "search",
    name: "search",
    value: filter.search,
    placeholder: "Search payloads, ids, keys and errors",
    "aria-label": "Search",
  });
  return h(
    "form",
    { role: "search", "data-key": queueHref(name, filter), onsubmit },
    input,
    h("button", "Search"),
  );
}

function summaryCell(item) {
  return [
    h("code.preview", item.preview),
    item.key && note(`key: ${item.key}`),
    item.error && h("div.note.bad", item.error),
    item.progress &&
      item.state === "claimed" &&
      progress(item.progress.fraction, item.progress.message),
  ];
}

function itemsTable({ items, after }, { state, search, cause }) {
  const [, timeTitle, advice] = STATES[state];
  const columns = [
    ["Item", (item) => itemLink(item.id), "name"],
    ["Payload", summaryCell, "wide"],
    ["Attempt", (item) => item.attempt, "number"],
    [
      timeTitle,
      (item) => when(state === "ready" ? item.created : (item.due ?? item.since)),
      "number",
    ],
    ["", (item) => buttons(itemButtons(item)), "actions"],
  ];
  const none =
    search || cause
      ? empty(
          after ? "Nothing matches so far" : "Nothing matches",
          after ? "There is more to search." : "Try other words, or another state.",
        )
      : empty(
          `No ${state} items`,
          advice.split("`").map((text, index) => (index % 2 ? h("code", text) : text)),
        );
  return table(items, (item) => item.id, columns, none);
}

function itemsPager(name, filter, { items, after }, isFirstPage) {
  const isCutShort = after && items.length < PAGE;
  const go = (query, label) => h("a.button", { href: queueHref(name, query) }, label);
  const first = !isFirstPage && go(filter, "First page");
  const next = after && go({ ...filter, after }, isCutShort ? "Search on" : "Next page");
  return (first || next) && pager(isCutShort ? `Searched up to item ${after}.` : "", first, next);
}

function causeFilter(name, filter) {
  const all = link(queueHref(name, { ...filter, cause: null }), "Show all");
  return h("p.filter", h("span", "With the error ", h("code", filter.cause)), all);
}

function itemsCard(queue, filter, { found, causes, isFirstPage }) {
  const { name } = queue;
  const choices = Object.entries(STATES).map(([state, [label]]) => [state, label, queue[state]]);
  const hrefOf = (state) => queueHref(name, { state, search: filter.search });
  const mayMatch = found.items.length > 0 || found.after;
  return h(
    "section.card",
    { "data-still": Boolean(filter.search || filter.cause) }, // so a search is not repeated
    h("header", tabs("State", choices, filter.state, hrefOf)),
    causes.length > 0 && h("div.causes", causesTable(causes, { withQueue: false })),
    h(
      "div.toolbar",
      { "data-key": "toolbar" },
      searchForm(name, filter),
      mayMatch && buttons(matchButtons(name, filter)),
    ),
    filter.cause && causeFilter(name, filter),
    itemsTable(found, filter),
    itemsPager(name, filter, found, isFirstPage),
  );
}

export async function queuePage(query, name) {
  const state = Object.hasOwn(STATES, query.state) ? query.state : "ready";
  const [filter, period] = [{ state, search: query.search, cause: query.cause }, periodOf(query)];
  const [described, rates, history, found, causes] = await Promise.all([
    get(path`queues/${name}`),
    get("rates"),
    get("history", { queue: name, period }),
    findItems(name, filter, query.after),
    state === "dead" && !query.cause && !query.search
      ? get("causes", { queue: name, limit: 5 })
      : [],
  ]);
  const queue = withRate(described, rates);
  const rate = `${number(queue.done)} done and ${number(queue.failed)} failed in the last minute`;
  return [
    heading({
      title: name,
      parent: link("#/queues", "Queues"),
      status: badge(queue.status),
      about: [queue.title !== name && queue.title, !queue.paused && queue.blocked, rate]
        .filter(Boolean)
        .join(" · "),
      actions: [pauseButton(queue), clearButton(queue)],
    }),
    charts(history, period, (chosen) => queueHref(name, { ...query, period: chosen })),
    itemsCard(described, filter, { found, causes, isFirstPage: !query.after }),
  ];
}
