// Acting on many items. They are counted first, and the change takes only those that were counted.
import { action, destructive, tell } from "./actions.js";
import { about, change, get, post } from "./api.js";
import { h } from "./dom.js";
import { number, plural } from "./format.js";

export const STOPPED_JOBS =
  "A running job is stopped, but what it has already written or done stays.";

/** The engine does an increment for each call, and says where the next begins. */
async function addUp(call, query, saySoFar) {
  let increment = await call(query);
  let { count } = increment;
  const { scope } = increment;
  while (increment.next) {
    tell(saySoFar(plural(count, "item")), "busy");
    increment = await call({ ...query, ...increment.next });
    count += increment.count;
  }
  return { count, scope };
}

function countMatches(queue, filter) {
  const call = (query) => get(about`queues/${queue}/matches/count`, query);
  return addUp(call, filter, (items) => `Counting… ${items} so far.`);
}

function report(result, taken, counted) {
  const rest = counted - taken;
  const left =
    rest > 0 ? ` ${number(rest)} of those counted had changed, or could not be taken.` : "";
  return `${result} ${plural(taken, "item")}.${left}`;
}

function describe(queue, { state, search, cause }) {
  return [
    h(
      "p",
      `The ${state} items of `,
      h("strong", queue),
      search && [" that contain ", h("strong", search)],
      cause ? " with this error:" : ".",
    ),
    cause && h("p.error", cause),
  ];
}

/** `readFilter` is called at the click. It gives a state, and may give a search and a cause. */
export function matchButtons(queue, state, readFilter) {
  function button(make, label, { endpoint, result, failed, remark }) {
    async function question() {
      const filter = { state, ...readFilter() };
      const { count, scope } = await countMatches(queue, { ...filter, failed });
      if (count === 0) return failed ? "No such item has failed." : "No item matches.";
      return {
        title: `${label} ${plural(count, "item")}?`,
        body: [describe(queue, filter), h("p", remark)],
        query: { ...filter, ...scope, most: count },
      };
    }
    async function work(_fields, { query }) {
      const call = (increment) => post(about`queues/${queue}/matches/${endpoint}`, increment);
      const soFar = (items) => `${result} ${items} so far. Keep this page open.`;
      return report(result, (await addUp(call, query, soFar)).count, query.most);
    }
    return make(`${label} all`, work, question);
  }
  const retry = {
    endpoint: "retry",
    result: "Retried",
    failed: true,
    remark:
      state === "dead"
        ? "They run again now, with a fresh set of attempts."
        : "Only those that have failed run now. The others keep their time.",
  };
  const cancel = {
    endpoint: "cancel",
    result: "Cancelled",
    remark: `They are removed for good. ${state === "claimed" ? STOPPED_JOBS : ""}`,
  };
  return [
    (state === "dead" || state === "delayed") && button(action, "Retry", retry),
    state !== "done" && button(destructive, "Cancel", cancel),
  ];
}

export function clearButton(queue) {
  async function question() {
    const { count, scope } = await countMatches(queue, {});
    if (count === 0) return `There is nothing in ${queue}.`;
    return {
      title: `Clear ${queue}?`,
      body: [
        h(
          "p",
          `This removes its ${plural(count, "item")} for good, kept results included, whatever the search.`,
        ),
        h("p", STOPPED_JOBS),
      ],
      yes: "Clear the queue",
      query: { ...scope, most: count },
    };
  }
  async function work(_fields, { query }) {
    const { cleared } = await change("DELETE", about`queues/${queue}/items`, query);
    return report("Removed", cleared, query.most);
  }
  return destructive("Clear", work, question);
}
