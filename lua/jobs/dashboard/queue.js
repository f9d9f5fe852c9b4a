// One queue: its items by state, and its charts.
import { href, hrefWith } from "./address.js";
import { about, get } from "./api.js";
import { charts, loadCharts } from "./chart.js";
import { errorGroupsTable } from "./dead.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { clearButton, matchButtons } from "./matches.js";
import {
  badge,
  buttons,
  empty,
  heading,
  link,
  pageLink,
  pager,
  queueHref,
  tabs,
  when,
} from "./parts.js";
import { pauseButtons } from "./queues.js";
import { scan } from "./scan.js";
import {
  historyCard,
  itemsTable,
  PAGE,
  searchBox,
  searchCard,
  searchFooter,
  submitSearch,
  wantedBy,
} from "./search.js";

const SHOWN_GROUPS = 5;
const STATES = {
  ready: ["Ready", "Pushed", "Push one with `luajobs queue push`, or with queue:push in a script."],
  delayed: ["Delayed", "Due", "Items wait here for their time, or for their next attempt."],
  claimed: ["Claimed", "Claimed", "Items are here while a job works on them."],
  dead: ["Dead", "Died", "An item comes here when its last attempt has failed."],
  done: ["Done", "Finished", "Finished items are kept only if their worker has the option `keep`."],
};

/** Text that is typed counts for an action even before it was searched for, and is searched now. */
function readSearch(searched) {
  const typed = searchBox.value.trim();
  if (typed !== (searched ?? "")) submitSearch();
  return typed;
}

function listing(found, { state, search, cause }) {
  const [, timeTitle, advice] = STATES[state];
  const timeOf = (item) => when(state === "ready" ? item.created : (item.due ?? item.since));
  const none =
    search || cause
      ? empty(`No ${state} item of this queue matches`)
      : empty(
          `No ${state} items`,
          advice.split("`").map((text, index) => (index % 2 ? h("code", text) : text)),
        );
  return itemsTable(found.items, [[timeTitle, timeOf, "number"]], !found.isSearching && none);
}

function footer(found, { search, cause }, isFirstPage) {
  if (search || cause) {
    return (found.items.length > 0 || found.isSearching) && searchFooter(found, "shown");
  }
  const first = !isFirstPage && pageLink({ after: null }, "First page");
  const next = found.next && pageLink({ after: found.next.after }, "Next page");
  return (first || next) && pager("", first, next);
}

function toolbar(name, { state, search, cause }, hasItems) {
  const chosen = (search || cause) && [
    search && ["Containing ", h("code", search), " "],
    cause && [search ? "with the error " : "With the error ", h("code", cause), " "],
    link(queueHref(name, { state }), "Show all"),
  ];
  const actions =
    hasItems && matchButtons(name, state, () => ({ search: readSearch(search), cause }));
  return (
    (chosen || actions) &&
    h("div.toolbar", { "data-key": "toolbar" }, h("p", chosen), buttons(actions))
  );
}

export async function queuePage(query, name) {
  const state = Object.hasOwn(STATES, query.state) ? query.state : "ready";
  const { search, cause, after } = query;
  const [filter, isFiltered] = [{ state, search, cause }, Boolean(search || cause)];
  const wanted = isFiltered ? wantedBy(query, "shown") : PAGE;
  const [[queue], series, found, groups, elsewhere, past] = await Promise.all([
    get("activity", { queue: name }),
    loadCharts(query, name),
    scan(about`queues/${name}/matches`, { ...filter, after }, wanted),
    state === "dead" && !isFiltered ? get("causes", { queue: name, limit: SHOWN_GROUPS }) : [],
    search && searchCard("In other states and queues", query, { queue: name, state }),
    search && historyCard(query),
  ]);
  // The store does not count kept items, and `queue.done` is about the last minute.
  const counts = { ...queue, done: null };
  const choices = Object.entries(STATES).map(([each, [label]]) => [each, label, counts[each]]);
  const hrefOf = (chosen) => hrefWith({ state: chosen, cause: null, after: null, shown: null });
  // Some backends count their items, and cannot list them.
  const mayHaveItems =
    found.items.length > 0 || found.isSearching || (counts[state] > 0 && !isFiltered);
  const items = h(
    "section.card",
    { "data-key": "items" },
    h("header", tabs("State", choices, state, hrefOf)),
    groups.length > 0 &&
      h(
        "div.error-groups",
        errorGroupsTable(groups, () => readSearch(search)),
      ),
    toolbar(name, filter, mayHaveItems),
    listing(found, filter),
    footer(found, filter, !after),
  );
  const rate = `${number(queue.done)} done and ${number(queue.failed)} failed in the last minute`;
  const retries = queue.retrying > 0 && `${number(queue.retrying)} awaiting a retry`;
  return [
    heading({
      title: name,
      parent: link("#/queues", "Queues"),
      status: badge(queue.status),
      about: [queue.title !== name && queue.title, !queue.paused && queue.blocked, rate, retries]
        .filter(Boolean)
        .join(" · "),
      actions: [
        h("a.button", { href: href("history", null, { queue: name }) }, "History"),
        pauseButtons(queue),
        clearButton(name),
      ],
    }),
    search ? [items, elsewhere, past] : [charts(series, query), items],
  ];
}
