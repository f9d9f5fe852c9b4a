// The records of finished items.
import { destructive, tell } from "./actions.js";
import { hrefWith } from "./address.js";
import { change, get } from "./api.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { empty, heading, link, tabs } from "./parts.js";
import { recordsList } from "./search.js";

const OUTCOMES = [
  [undefined, "All"],
  ["done", "Done"],
  ["dead", "Dead"],
  ["cancelled", "Cancelled"],
];
const AGES = [
  [undefined, "Any time"],
  ["1h", "Hour"],
  ["24h", "Day"],
  ["7d", "Week"],
];

/** It counts first, and then erases no record that came after the count. */
function eraseButton(filter) {
  async function question() {
    let [total, increment] = [0, { next: {} }];
    while (increment.next) {
      increment = await get("records/count", { ...filter, ...increment.next });
      total += increment.count;
      tell(`Counting… ${plural(total, "record")} so far.`, "busy");
    }
    if (total === 0) return "There is no record to erase.";
    const body = "They are removed for good. Items that are dead or kept stay as they are.";
    return { title: `Erase ${plural(total, "record")}?`, body, scope: increment.scope };
  }
  async function erase(_fields, { scope }) {
    const { erased } = await change("DELETE", "records", { ...filter, ...scope });
    return `Erased ${plural(erased, "record")}.`;
  }
  return destructive("Erase", erase, question);
}

export async function historyPage(query) {
  const { queue, key, outcome, since, search } = query;
  const choosing = (field) => (value) => hrefWith({ [field]: value, records: null });
  const chosen = [
    ["Of the queue ", "queue"],
    ["With the key ", "key"],
    ["Containing ", "search"],
  ]
    .filter(([, field]) => query[field])
    .map(([text, field]) =>
      h("p", text, h("code", query[field]), " ", link(choosing(field)(null), "Show all")),
    );
  const none = empty(
    "No record matches",
    "An item leaves one when it is done, dead or cancelled, unless the history is turned off.",
  );
  return [
    heading({
      title: "History",
      about: "Finished items, newest first.",
      // Erasing goes by no search text, so it would take more than the page shows.
      actions: !search && eraseButton({ queue, key, outcome, since }),
    }),
    h(
      "section.card",
      h(
        "header",
        tabs("Outcome", OUTCOMES, outcome, choosing("outcome")),
        tabs("Finished within", AGES, since, choosing("since")),
      ),
      chosen.length > 0 && h("div.toolbar", { "data-key": "toolbar" }, chosen),
      await recordsList({ queue, key, outcome, since, search }, query, none),
    ),
  ];
}
