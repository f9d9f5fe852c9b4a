// One item: its payload, its progress, and what went wrong with each attempt.
import { action, destructive } from "./actions.js";
import { getWithValues, path, post } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import {
  badge,
  card,
  code,
  empty,
  facts,
  failure,
  heading,
  link,
  progress,
  queueHref,
  queueLink,
  when,
} from "./parts.js";

const LONGEST_SHOWN = 200_000;

export function itemButtons({ id, queue, state }) {
  const change = (endpoint, result) => async () => {
    await post(path`items/${id}/${endpoint}`);
    if (location.hash === `#/items/${id}`) location.hash = queueHref(queue); // it may be gone
    return `${result} item ${id}.`;
  };
  return [
    ["dead", "delayed", "cancelled"].includes(state) && action("Retry", change("retry", "Retried")),
    !["done", "cancelled"].includes(state) &&
      destructive("Cancel", change("cancel", "Cancelled"), {
        title: `Cancel item ${id}?`,
        body: "It is removed for good, and if its job is running, that is stopped.",
        yes: "Cancel the item",
      }),
  ];
}

export function valueCard(title, json) {
  if (json === undefined) return null;
  const warning =
    json.length > LONGEST_SHOWN && h("span.muted", `The first ${number(LONGEST_SHOWN)} characters`);
  return card(title, h("div.padded", code(json.slice(0, LONGEST_SHOWN))), warning);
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

export async function itemPage(_query, id) {
  const item = await getWithValues(path`items/${id}`, ["data", "result"]);
  const about = facts([
    ["Queue", queueLink(item.queue)],
    ["Attempt", item.attempt],
    ["Priority", item.priority],
    ["Pushed", when(item.created)],
    ["Due", item.due && when(item.due)],
    [item.state === "done" ? "Kept until" : "Claim ends", item.expire && when(item.expire)],
    ["Key", item.key],
    ["Crashes", item.crashes],
    ["Batch", item.batch && link(path`#/batches/${item.batch}`, `#${item.batch}`)],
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
    valueCard("Payload", item.data ?? item.unreadable),
    valueCard("Result", item.result),
    card("Errors", attempts(item.errors)),
  ];
}
