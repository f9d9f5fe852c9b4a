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
  card,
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

function itemsCard(queue, filter, found, isFirstPage) {
  const { name } = queue;
  const isSearch = Boolean(filter.search || filter.cause);
  const choices = Object.entries(STATES).map(([state, [label]]) => [state, label, queue[state]]);
  const isCutShort = found.after && found.items.length < PAGE;
  return h(
    "section.card",
    { "data-still": isSearch }, // a search is not repeated every two seconds
    h(
      "header",
      tabs("State", choices, filter.state, (state) =>
        queueHref(name, { state, search: filter.search }),
      ),
    ),
    h(
      "div.toolbar",
      searchForm(name, filter),
      (found.items.length > 0 || isCutShort) && buttons(matchButtons(name, filter)),
    ),
    filter.cause &&
      h(
        "p.filter",
        h("span", "With the error ", h("code", filter.cause)),
        link(queueHref(name, { ...filter, cause: null }), "Show all"),
      ),
    itemsTable(found, filter),
    (found.after || !isFirstPage) &&
      pager(
        isCutShort ? `Searched up to item ${found.after}.` : "",
        !isFirstPage && h("a.button", { href: queueHref(name, filter) }, "First page"),
        found.after &&
          h(
            "a.button",
            { href: queueHref(name, { ...filter, after: found.after }) },
            isCutShort ? "Search on" : "Next page",
          ),
      ),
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
    causes.length > 0 && card("Commonest errors", causesTable(causes, { withQueue: false })),
    itemsCard(described, filter, found, !query.after),
  ];
}
