// Keeps the page fresh, and says so whenever it is not. Whatever goes wrong, it tries again.
import { readAddress } from "./address.js";
import { now, Outage } from "./api.js";
import { h, patch } from "./dom.js";
import { clock } from "./format.js";

const REFRESH_MS = 2000;
const SLOW_MS = 2500;

const [main, banner, live] = ["main", "#stale", "#live"].map((name) =>
  document.querySelector(name),
);
const isLive = () => live.getAttribute("aria-pressed") === "true";

let render;
let shown; // This has the path, the hash and the time of what is on the screen.
let latestLoad = 0;
let nextTimer;
let slowTimer;
let isUnfinished = false;
let turnedCard;

/** A page calls this while it renders, if it has more to load. */
export function refreshAgain() {
  isUnfinished = true;
}

function warn(text, tone) {
  const age = shown ? ` This page is as of ${clock(shown.time, true)}.` : "";
  const notice = text ? text + age : "";
  if (banner.textContent !== notice) banner.textContent = notice; // A screen reader repeats it.
  banner.hidden = !text;
  banner.dataset.tone = live.dataset.tone = tone ?? "";
}

function explain(error) {
  if (!(error instanceof Outage)) return `This page has failed (${error.message}).`;
  return error.isFromEngine
    ? "The engine runs, but cannot use its store or a backend; its log says why."
    : `The engine does not answer (${error.message}).`;
}

// An engine that waits for its store answers nothing that needs the store, but still sends files.
async function isEngineUp() {
  const how = { cache: "no-store", signal: AbortSignal.timeout(SLOW_MS) };
  const response = await fetch("dashboard/icon.svg", how).catch(() => null);
  return response?.ok === true;
}

function show(elements, path) {
  const isNewPage = shown?.path !== path;
  if (isNewPage) main.replaceChildren();
  patch(main, h("div", elements));
  document.title = `${main.querySelector("h1").textContent} · luajobs`;
  if (isNewPage && shown) {
    if (!document.activeElement.matches("input")) main.focus({ preventScroll: true });
    scrollTo(0, 0);
  } else if (shown?.hash !== location.hash) {
    turnedCard?.scrollIntoView();
    turnedCard = null;
  }
  main.inert = false;
  shown = { path, hash: location.hash, time: now() };
}

export async function refresh() {
  clearTimeout(nextTimer);
  clearTimeout(slowTimer);
  const [thisLoad, address] = [++latestLoad, readAddress()];
  // While the screen shows another view than the address names, its buttons must not act.
  const giveNotice = (text, tone) => {
    warn(text, tone);
    main.inert = shown?.hash !== location.hash;
  };
  if (banner.dataset.tone !== "bad") {
    slowTimer = setTimeout(giveNotice, SLOW_MS, "Waiting for an answer.", "warn");
  }
  isUnfinished = false;
  let hasFailed = false;
  try {
    const elements = await render(address);
    if (thisLoad !== latestLoad) return;
    show(elements, address.path);
    warn(!isLive() && "Live is off.", isLive() ? "" : "muted");
  } catch (error) {
    if (error.isTimeout) error.isFromEngine = await isEngineUp();
    if (thisLoad !== latestLoad) return;
    giveNotice(`${explain(error)} Trying again.`, "bad");
    hasFailed = true;
  }
  clearTimeout(slowTimer);
  if (isUnfinished && !hasFailed) nextTimer = setTimeout(refresh);
  else if (isLive() || hasFailed) nextTimer = setTimeout(refreshIfSeen, REFRESH_MS);
}

function refreshIfSeen() {
  if (!document.hidden) refresh();
}

/** `renderPage` is an async function of the address, which returns the page's elements. */
export function keepFresh(renderPage) {
  render = renderPage;
  live.onclick = () => {
    live.setAttribute("aria-pressed", !isLive());
    refresh();
  };
  // The links that turn a list's page are at its foot, and the next page is read from its top.
  main.addEventListener("click", (event) => {
    turnedCard = event.target.closest("[data-turns-page]")?.closest(".card");
  });
  addEventListener("hashchange", refresh);
  document.addEventListener("visibilitychange", () => isLive() && refreshIfSeen());
  refresh();
}
