// The search box, what it finds, and the table in which every list of items is shown.
import { href, hrefWith, readAddress } from "./address.js";
import { now } from "./api.js";
import { h } from "./dom.js";
import { clock, duration, plural } from "./format.js";
import { itemButtons } from "./item.js";
import {
  badge,
  buttons,
  card,
  dated,
  empty,
  heading,
  itemLink,
  link,
  note,
  pager,
  progress,
  queueHref,
  table,
  when,
} from "./parts.js";
import { refresh } from "./refresh.js";
import { forgetScans, scan } from "./scan.js";

export const PAGE = 25;
// Hits that are older than this say when they were found.
const FRESH_MS = 5000;

export const searchBox = document.querySelector("#search");

/**
 * Searches for what is in the box. On a queue's page, that queue's own matches come first. On the
 * page of the history, it narrows that list.
 */
export function submitSearch() {
  const search = searchBox.value.trim();
  const { section, name } = readAddress();
  const target =
    (section === "queues" && name) || section === "history"
      ? hrefWith({ search, after: null, shown: null, others: null, records: null })
      : href("search", null, { search });
  forgetScans();
  if (target === location.hash) refresh();
  else location.hash = target;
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

/** `columns` go between an item's attempt and its buttons. */
export function itemsTable(items, columns, otherwise) {
  const all = [
    ["Item", (item) => [itemLink(item), item.by_id && note("has this id")], "name"],
    ["Payload", summaryCell, "wide"],
    ["Attempt", (item) => item.attempt, "number"],
    ...columns,
    ["", (item) => buttons(itemButtons(item)), "actions"],
  ];
  return table(items, (item) => `${item.queue} ${item.id}`, all, otherwise);
}

/** How many hits the address asks for in that field. */
export const wantedBy = (query, field) => Math.max(Number.parseInt(query[field], 10) || 0, PAGE);

/** Says how far a search has come. Asking for more keeps the hits so far. */
export function searchFooter({ items, next, isSearching, began }, field) {
  const hits = plural(items.length, "match", "matches");
  if (isSearching) return pager(`Searching… ${hits} so far.`);
  const age = now() - began > FRESH_MS ? `, as of ${clock(began, true)}` : "";
  if (!next) return pager(`${hits} in all${age}.`);
  const more = h("a.button", { href: hrefWith({ [field]: items.length + PAGE }) }, "Show more");
  return pager(`The first ${hits}${age}.`, more);
}

/** Lists the records of the history that match `filter`, or else shows `otherwise`. */
export async function recordsList(filter, query, otherwise) {
  const found = await scan("records/matches", filter, wantedBy(query, "records"));
  const keyOf = (record) => `${record.id} ${record.finished}`;
  const byId = new Set(found.items.filter((record) => record.by_id).map(keyOf));
  const items = found.items.filter((record) => record.by_id || !byId.has(keyOf(record)));
  const columns = [
    ["Item", (record) => [itemLink(record), record.by_id && note("has this id")], "name"],
    ["Payload", summaryCell, "wide"],
    ["Queue", ({ queue }) => link(href("history", null, { queue }), queue), "text"],
    [
      "Outcome",
      (record) => [
        badge(record.outcome),
        record.attempts > 1 && note(`${record.attempts}\u00a0attempts`),
      ],
    ],
    ["Took", (record) => record.duration && duration(record.duration), "number"],
    ["Finished", (record) => dated(record.finished)],
  ];
  return [
    table(items, keyOf, columns, !found.isSearching && otherwise),
    (items.length > 0 || found.isSearching) && searchFooter({ ...found, items }, "records"),
  ];
}

export async function historyCard(query) {
  const none = empty("No record matches");
  return card("In the history", await recordsList({ search: query.search }, query, none));
}

/**
 * Searches every queue and state. With `beside`, the queue and state whose own matches the page
 * lists already, it leaves those out.
 */
export async function searchCard(title, query, beside) {
  const { search } = query;
  const wanted = { search, skip_queue: beside?.queue, skip_state: beside?.state };
  const found = await scan("search", wanted, wantedBy(query, "others"));
  // The item that has the id may mention it too.
  const [first] = found.items;
  const items = found.items.filter((item) => !first.by_id || item.by_id || item.id !== first.id);
  const place = (item) => link(queueHref(item.queue, { state: item.state, search }), item.queue);
  const columns = [
    ["Queue", place, "text"],
    ["State", (item) => [badge(item.state), note(when(item.since ?? item.created))]],
  ];
  const none =
    !found.isSearching &&
    empty(
      beside ? "Nothing else matches" : "No item matches",
      "A search looks in the payload, key and last error of every item, and for its id.",
    );
  return card(title, [
    itemsTable(items, columns, none),
    (items.length > 0 || found.isSearching) && searchFooter({ ...found, items }, "others"),
  ]);
}

export async function searchPage(query) {
  return [
    heading({ title: "Search", about: "Items of every queue and state, and the history." }),
    query.search
      ? await Promise.all([searchCard(null, query), historyCard(query)])
      : card(
          null,
          empty("Type in the box above", "Give an id, or words from a payload or an error."),
        ),
  ];
}
