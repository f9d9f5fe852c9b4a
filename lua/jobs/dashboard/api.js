// The engine's /api. Addresses are relative, so that the pages work under any prefix.
const READ_LIMIT_MS = 10_000;

/** The engine answered, and said no. */
export class Refusal extends Error {}

/** A template that escapes its values: path`queues/${name}`. */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

export function withQuery(address, fields = {}) {
  const given = Object.entries(fields).filter(([, value]) => value != null && value !== "");
  return given.length > 0 ? `${address}?${new URLSearchParams(given)}` : address;
}

export async function send(method, address, { body, signal } = {}) {
  // No other site can make a browser send this header, so the cookie counts only beside it.
  const headers = { "X-Requested-With": "luajobs", "Content-Type": "application/json" };
  const response = await fetch(address, { method, headers, body, signal, cache: "no-store" });
  if (response.status === 401) location.reload();
  const text = await response.text();
  if (response.ok) return text;
  if (response.status >= 500) throw new Error(`status ${response.status}`);
  throw new Refusal(JSON.parse(text).error);
}

function read(address, query) {
  const signal = AbortSignal.timeout(READ_LIMIT_MS);
  return send("GET", withQuery(`api/${address}`, query), { signal });
}

export async function get(address, query) {
  return JSON.parse(await read(address, query));
}

export async function change(method, address, query, body) {
  return JSON.parse(await send(method, withQuery(`api/${address}`, query), { body }));
}

export const post = (address, query, body) => change("POST", address, query, body);

// JavaScript would round 9007199254740993, and show 2.0 as 2.
function keepDigits(_key, value, context) {
  return typeof value === "number" && context ? JSON.rawJSON(context.source) : value;
}

/** Like get, but the fields named become indented JSON, with their numbers as they were sent. */
export async function getWithValues(address, fields) {
  const text = await read(address);
  const [found, exact] = [JSON.parse(text), JSON.parse(text, keepDigits)];
  for (const field of fields) found[field] = JSON.stringify(exact[field], null, 2);
  return found;
}
