// Dead items, grouped by their error.
import { get } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { matchButtons } from "./matches.js";
import {
  buttons,
  card,
  empty,
  heading,
  limitFooter,
  queueHref,
  queueLink,
  table,
} from "./parts.js";

const GROUPS = 100;
const MOST_GROUPS = 999;

/** On a queue's own page, `readSearch` gives what is in the search box. */
export function errorGroupsTable(groups, readSearch) {
  const groupHref = ({ queue, cause }) => queueHref(queue, { state: "dead", cause });
  const groupButtons = ({ queue, cause }) =>
    buttons(matchButtons(queue, "dead", () => ({ cause, search: readSearch?.() })));
  const columns = [
    [
      readSearch ? "Commonest errors" : "Error",
      (group) => h("a.mono", { href: groupHref(group) }, group.cause),
      "name wide",
    ],
    !readSearch && ["Queue", (group) => queueLink(group.queue), "text"],
    ["Items", (group) => number(group.count), "number"],
    ["", groupButtons, "actions"],
  ];
  const none = empty(
    "Nothing is dead",
    "An item comes here when its last attempt has failed, and stays until you retry or cancel it.",
  );
  return table(groups, (group) => `${group.queue} ${group.cause}`, columns.filter(Boolean), none);
}

export async function deadPage(query) {
  const shown = query.all ? MOST_GROUPS : GROUPS;
  const groups = await get("causes", { limit: shown + 1 });
  const about =
    "Grouped by their last error, in which # stands for a number, an address or a name.";
  return [
    heading({ title: "Dead items", about }),
    card(null, [
      errorGroupsTable(groups.slice(0, shown)),
      groups.length > shown && limitFooter(`The ${shown} commonest errors.`, query, "all"),
    ]),
  ];
}
