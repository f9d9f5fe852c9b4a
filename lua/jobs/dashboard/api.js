// The engine's /api. Addresses are relative, so that the pages work under any prefix.
const READ_LIMIT_MS = 8000;
const CHANGE_LIMIT_MS = 60_000;

/** The engine answered, and said no. */
export class Refusal extends Error {}

/** The engine failed, or no answer came from it. */
export class Outage extends Error {
  constructor(message, { isFromEngine = false, isTimeout = false }) {
    super(message);
    Object.assign(this, { isFromEngine, isTimeout });
  }
}

let clockOffsetMs = 0;
let isLeaving = false;

/** The time by the store's clock, which the browser's may be far from. */
export const now = () => Date.now() + clockOffsetMs;

export function withQuery(address, fields = {}) {
  const given = Object.entries(fields).filter(([, value]) => value != null && value !== "");
  const joint = address.includes("?") ? "&" : "?";
  return given.length > 0 ? `${address}${joint}${new URLSearchParams(given)}` : address;
}

/**
 * A template for the address of a call about one thing: about`queues/${name}/pause`. A browser
 * resolves dots in a path, and a proxy may decode slashes, so such a name goes in the query.
 */
export function about(parts, name, ...rest) {
  return /^(\.\.?|-)$|\//.test(name)
    ? withQuery(String.raw(parts, "-", ...rest), { name })
    : String.raw(parts, encodeURIComponent(name), ...rest);
}

export async function send(method, address, body) {
  // No other site can make a browser send this header, so the cookie counts only beside it.
  const headers = { "X-Requested-With": "luajobs" };
  if (typeof body === "string") headers["Content-Type"] = "application/json";
  const signal = AbortSignal.timeout(method === "GET" ? READ_LIMIT_MS : CHANGE_LIMIT_MS);
  let response;
  let text;
  try {
    response = await fetch(address, { method, headers, body, signal, cache: "no-store" });
    text = await response.text();
  } catch {
    throw new Outage(signal.aborted ? "it took too long" : "no connection", {
      isTimeout: signal.aborted,
    });
  }
  const time = response.headers.get("Store-Time");
  if (time) clockOffsetMs = time * 1000 - Date.now();
  if (response.ok) return text;
  if (response.status === 401 && address.startsWith("api/")) {
    // The sign-in has ended. A further reload would abort the one that brings the sign-in page.
    if (!isLeaving) location.reload();
    isLeaving = true;
  }
  // A proxy's own errors are not JSON.
  const isFromEngine = response.headers.get("Content-Type") === "application/json";
  if (isFromEngine && response.status < 500) throw new Refusal(JSON.parse(text).error);
  throw new Outage(`status ${response.status}`, {
    isFromEngine,
    isTimeout: response.status === 504,
  });
}

const read = (address, query) => send("GET", withQuery(`api/${address}`, query));

export async function get(address, query) {
  return JSON.parse(await read(address, query));
}

export async function change(method, address, query, body) {
  return JSON.parse(await send(method, withQuery(`api/${address}`, query), body));
}

export const post = (address, query, body) => change("POST", address, query, body);

// JavaScript would round 9007199254740993, and show 2.0 as 2.
function keepDigits(_key, value, context) {
  return typeof value === "number" && context ? JSON.rawJSON(context.source) : value;
}

/** Like get, with a second copy whose numbers JSON.stringify writes as they were sent. */
export async function getWithDigits(address, query) {
  const text = await read(address, query);
  return [JSON.parse(text), JSON.parse(text, keepDigits)];
}
