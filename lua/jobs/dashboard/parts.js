// What the pages are put together from.
import { href, hrefWith } from "./address.js";
import { h } from "./dom.js";
import { duration, fullTime, number, relative, secondsSince } from "./format.js";

const TONES = {
  good: ["done", "succeeded", "flowing"],
  busy: ["claimed", "running"],
  warn: ["delayed", "paused", "retry", "retrying", "throttled", "suspended", "held up", "due"],
  bad: ["dead", "failed", "failing", "crashed", "refused", "no worker"],
};

export const link = (target, ...text) => h("a", { href: target }, ...text);
export const queueHref = (name, query) => href("queues", name, query);
export const queueLink = (name) => link(queueHref(name), name);
// Each backend outside the store has its own ids, so its items go by their queue too.
export const itemHref = ({ id, queue, backend }) => href("items", id, { queue: backend && queue });
export const itemLink = (item) => link(itemHref(item), `#${item.id}`);
export const nothing = () => h("span.muted.nothing", "–");
export const note = (text) => text && h("div.note", text);
export const buttons = (...list) => h("div.buttons", list);
export const code = (text) => h("pre", { tabindex: 0 }, text);

export function badge(state) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "plain";
  return h(`span.badge.${tone}`, state);
}

function timeElement(time, say) {
  return time ? h("time", { datetime: time, title: fullTime(time) }, say(time)) : nothing();
}

export const when = (time) => timeElement(time, relative);
export const dated = (time, zone) => [when(time), time && note(fullTime(time, zone))];
export const age = (time) => timeElement(time, () => duration(Math.max(secondsSince(time), 0)));

export function progress(fraction, message, tone = "busy") {
  const percent = `${Math.floor(fraction * 100 + 1e-9)}%`;
  const bar = h(`progress.${tone}`, { value: fraction, "aria-label": "Progress" });
  return h("div.progress", h("div", bar, h("span", percent)), note(message));
}

export function heading({ title, parent, status, about, actions }) {
  const names = h(
    "div",
    parent && h("p.parent", parent),
    h("div.title", h("h1", title), status),
    about && h("p.muted", about),
  );
  return h("header.heading", names, actions && buttons(actions));
}

export function card(title, body, extra) {
  return h(
    "section.card",
    { "data-key": title },
    title && h("header", h("h2", title), extra),
    body,
  );
}

export function empty(title, ...advice) {
  return h("div.empty", h("strong", title), h("p", advice));
}

/** `choices` are [value, label, count]. */
export function tabs(label, choices, current, hrefOf) {
  const tab = ([value, text, count]) =>
    h(
      "a",
      { href: hrefOf(value), "aria-current": value === current && "true" },
      text,
      count != null && h("span", number(count)),
    );
  return h("nav.tabs", { "aria-label": label }, choices.map(tab));
}

/** `columns` are [title, cell(row), class]. With no rows, it shows `otherwise`. */
export function table(rows, keyOf, columns, otherwise) {
  if (rows.length === 0) return otherwise;
  const head = ([title, , kind]) => h("th", { class: kind, scope: "col" }, title);
  const cells = (row) =>
    columns.map(([title, cell, kind]) => h("td", { class: kind, "data-label": title }, cell(row)));
  const body = rows.map((row) => h("tr", { "data-key": keyOf(row) }, cells(row)));
  return h("div.scroll", h("table", h("thead", h("tr", columns.map(head))), h("tbody", body)));
}

/** Takes [name, value] pairs, and leaves out those with no value. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value != null && value !== false);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function tile(label, value, detail, tone = "plain") {
  return h("div.card.tile", h("span.muted", label), h(`strong.${tone}`, value), note(detail));
}

export function failure(message, traceback, isOpen = false) {
  const trace =
    traceback && h("details", { open: isOpen }, h("summary", "Traceback"), code(traceback));
  return [h("p.error", message), trace];
}

export function pager(text, ...links) {
  return h("footer.pager", h("span.muted", text), buttons(links));
}

/** A link to another page of a list, which is then shown from its top. */
export function pageLink(changes, label) {
  return h("a.button", { href: hrefWith(changes), "data-turns-page": true }, label);
}

/** Says that a list is cut short, and offers the longer one that the query's `field` asks for. */
export function limitFooter(text, query, field) {
  return pager(
    text,
    !query[field] && h("a.button", { href: hrefWith({ [field]: 1 }) }, "Show more"),
  );
}
