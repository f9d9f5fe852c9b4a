// One item: its payload, its progress, and what went wrong with each attempt.
import { action, destructive } from "./actions.js";
import { goBack, href } from "./address.js";
import { getWithDigits, post } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { STOPPED_JOBS } from "./matches.js";
import {
  badge,
  card,
  code,
  dated,
  empty,
  facts,
  failure,
  heading,
  itemHref,
  limitFooter,
  link,
  progress,
  queueHref,
  queueLink,
  when,
} from "./parts.js";

const LONGEST_SHOWN = 200_000;

export function itemButtons(item) {
  const { id, queue, state, backend } = item;
  const change = (endpoint, result) => async () => {
    await post(`items/${id}/${endpoint}`, { queue: backend && queue });
    if (location.hash === itemHref(item)) goBack(queueHref(queue)); // The item may be gone.
    return `${result} item ${id}.`;
  };
  return [
    ["dead", "delayed", "cancelled"].includes(state) &&
      !backend &&
      !item.waiting_for &&
      action(
        state === "delayed" && !item.retrying ? "Run now" : "Retry",
        change("retry", "Retried"),
      ),
    !["done", "cancelled"].includes(state) &&
      destructive("Cancel", change("cancel", "Cancelled"), {
        title: `Cancel item ${id}?`,
        body: `It is removed for good. ${STOPPED_JOBS}`,
        yes: "Cancel the item",
      }),
  ];
}

/** Shows a value from getWithDigits as JSON. A very long one is whole only once `query.whole` asks. */
export function valueCard(title, value, query) {
  if (value === undefined) return null;
  const json = JSON.stringify(value, null, 2);
  const isCut = json.length > LONGEST_SHOWN && !query.whole;
  const extent = `The first ${number(LONGEST_SHOWN)} of ${number(json.length)} characters.`;
  return card(title, [
    h("div.padded", code(isCut ? json.slice(0, LONGEST_SHOWN) : json)),
    isCut && limitFooter(extent, query, "whole"),
  ]);
}

function attempts(errors) {
  if (errors.length === 0) return empty("No attempt has failed");
  const entry = (error, index) =>
    h(
      "li",
      { "data-key": error.time },
      h("p", h("strong", `Attempt ${error.attempt} `), h("span.muted", when(error.time))),
      failure(error.message, error.traceback, index === 0),
    );
  return h("ol.attempts", [...errors].reverse().map(entry));
}

export async function itemPage(query, id) {
  const [item, exact] = await getWithDigits(`items/${encodeURIComponent(id)}`, {
    queue: query.queue,
  });
  const about = facts([
    ["Queue", queueLink(item.queue)],
    ["Backend", item.backend],
    ["Attempt", item.attempt],
    ["Priority", item.priority],
    ["Pushed", dated(item.created)],
    ["Due", item.due && dated(item.due)],
    [item.state === "done" ? "Kept until" : "Claim ends", item.expire && dated(item.expire)],
    ["Key", item.key],
    ["Crashes", item.crashes],
    ["Batch", item.batch && link(href("batches", item.batch), `#${item.batch}`)],
    ["Progress", item.progress && progress(item.progress.fraction, item.progress.message)],
  ]);
  return [
    heading({
      title: `Item ${item.id}`,
      parent: queueLink(item.queue),
      status: badge(item.state),
      actions: itemButtons(item),
    }),
    card(null, about),
    valueCard("Payload", item.unreadable ?? exact.data, query),
    valueCard("Result", exact.result, query),
    card("Errors", attempts(item.errors)),
  ];
}
