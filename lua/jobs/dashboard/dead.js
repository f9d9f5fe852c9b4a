// Dead items by their error, and acting on all the items that match something.
import { action, destructive, tell } from "./actions.js";
import { get, path, post } from "./api.js";
import { h } from "./dom.js";
import { number, plural } from "./format.js";
import { buttons, card, empty, heading, queueHref, queueLink, table } from "./parts.js";

const MOST_CAUSES = 100;

// The engine does a share for each request, and says where the next begins.
async function changeAll(queue, endpoint, result, filter) {
  let [count, next] = [0, {}];
  do {
    const share = await post(path`queues/${queue}/matches/${endpoint}`, { ...filter, ...next });
    [count, next] = [count + share.count, share.next];
    if (next) tell(`${result} ${plural(count, "item")} so far. Keep this page open.`);
  } while (next);
  return `${result} ${plural(count, "item")}.`;
}

/** `filter` has a state, and may have a search and a cause. */
export function matchButtons(queue, filter) {
  const { state, search, cause } = filter;
  const which = [
    h(
      "p",
      `Every ${state} item of `,
      h("strong", queue),
      search && [" that contains ", h("strong", search)],
      cause ? " with this error:" : ".",
    ),
    cause && h("p.error", cause),
  ];
  return [
    (state === "dead" || state === "delayed") &&
      action("Retry all", () => changeAll(queue, "retry", "Retried", filter), {
        title: "Run these items again now?",
        body: which,
      }),
    state !== "done" &&
      destructive("Cancel all", () => changeAll(queue, "cancel", "Cancelled", filter), {
        title: "Cancel these items?",
        body: [which, h("p", "They are removed for good.")],
      }),
  ];
}

export function causesTable(causes, { withQueue }) {
  const filterOf = ({ cause }) => ({ state: "dead", cause });
  const columns = [
    [
      withQueue ? "Error" : "Commonest errors",
      (group) => h("a.mono", { href: queueHref(group.queue, filterOf(group)) }, group.cause),
      "name wide",
    ],
    withQueue && ["Queue", (group) => queueLink(group.queue)],
    ["Items", (group) => number(group.count), "number"],
    ["", (group) => buttons(matchButtons(group.queue, filterOf(group))), "actions"],
  ];
  const none = empty(
    "Nothing is dead",
    "An item comes here when its last attempt has failed, and stays until you retry or cancel it.",
  );
  return table(causes, (group) => `${group.queue} ${group.cause}`, columns.filter(Boolean), none);
}

export async function deadPage() {
  const causes = await get("causes", { limit: MOST_CAUSES });
  const which =
    causes.length === MOST_CAUSES
      ? `The ${MOST_CAUSES} commonest errors`
      : "Grouped by their last error";
  return [
    heading({ title: "Dead items", about: `${which}, in which # stands for any number or id.` }),
    card(null, causesTable(causes, { withQueue: true })),
  ];
}
