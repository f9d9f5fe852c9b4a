// Finds the page for the address, and keeps it fresh. A page is an async function of its part of
// the path and its query, which returns its elements.
import { Refusal, send } from "./api.js";
import { batchesPage, batchPage } from "./batches.js";
import { deadPage } from "./dead.js";
import { h, patch } from "./dom.js";
import { itemPage } from "./item.js";
import { locksPage } from "./locks.js";
import { overviewPage } from "./overview.js";
import { card, empty, heading, link } from "./parts.js";
import { queuePage } from "./queue.js";
import { queuesPage } from "./queues.js";
import { runningPage } from "./running.js";
import { taskPage, tasksPage } from "./tasks.js";

const REFRESH_MS = 2000;
const PAGES = new Map([
  ["", overviewPage],
  ["queues", queuesPage],
  ["queues/*", queuePage],
  ["items/*", itemPage],
  ["running", runningPage],
  ["dead", deadPage],
  ["batches", batchesPage],
  ["batches/*", batchPage],
  ["tasks", tasksPage],
  ["tasks/*", taskPage],
  ["locks", locksPage],
]);

const [main, stale, live] = ["main", "#stale", "#live"].map((name) => document.querySelector(name));
const isLive = () => live.getAttribute("aria-pressed") === "true";
let shownHash;
let latestLoad = 0;
let timer;

function readAddress() {
  const [, section = "", name, search] =
    /^#\/([^/?]*)(?:\/([^?]+))?\/?(?:\?(.*))?$/.exec(location.hash) ?? [];
  return { section, name, query: Object.fromEntries(new URLSearchParams(search)) };
}

function notFound(why) {
  return [
    heading({ title: "Not found" }),
    card(null, empty(why, link("#/", "Back to the overview"))),
  ];
}

async function load({ section, name, query }) {
  const page = PAGES.get(name ? `${section}/*` : section);
  try {
    return page
      ? await page(query, name && decodeURIComponent(name))
      : notFound("There is no such page");
  } catch (error) {
    if (!(error instanceof Refusal || error instanceof URIError)) throw error;
    return notFound(error.message[0].toUpperCase() + error.message.slice(1));
  }
}

function show(elements, section) {
  const isNewPage = shownHash?.split("?")[0] !== location.hash.split("?")[0];
  if (isNewPage) main.replaceChildren();
  patch(main, h("div", elements));
  document.title = `${main.querySelector("h1").textContent} · luajobs`;
  for (const entry of document.querySelectorAll(".side nav a")) {
    entry.ariaCurrent =
      entry.hash === `#/${section === "items" ? "queues" : section}` ? "page" : null;
  }
  if (isNewPage && shownHash !== undefined) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownHash = location.hash;
}

function refreshSoon() {
  clearTimeout(timer);
  const isWanted = () => isLive() && !document.hidden && !main.querySelector("[data-still]");
  timer = setTimeout(() => (isWanted() ? refresh() : refreshSoon()), REFRESH_MS);
}

async function refresh() {
  clearTimeout(timer);
  const [thisLoad, address] = [++latestLoad, readAddress()];
  try {
    const elements = await load(address);
    if (thisLoad !== latestLoad) return;
    show(elements, address.section);
    stale.hidden = true;
  } catch (error) {
    if (thisLoad !== latestLoad) return;
    stale.textContent = `The engine does not answer (${error.message}), so this page is out of date.`;
    stale.hidden = false;
  }
  refreshSoon();
}

live.onclick = () => live.setAttribute("aria-pressed", !isLive());
document.querySelector("#skip").onclick = () => main.focus();
document.querySelector("#sign-out").onclick = () =>
  send("DELETE", "sign-in").then(() => location.reload());
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea")) return;
  event.preventDefault();
  search.focus();
});
addEventListener("hashchange", refresh);
addEventListener("changed", refresh);
refresh();
