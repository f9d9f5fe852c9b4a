// Lists that the engine reads in increments, since a search may have to pass millions of items.
// Each refresh takes a scan a little further, so the rest of the page stays live meanwhile.
import { get, now, withQuery } from "./api.js";
import { refreshAgain } from "./refresh.js";

const MS_PER_REFRESH = 500;
// A finished scan is repeated after a pause this many times as long as it took.
const PAUSE_FACTOR = 5;
const MOST_REMEMBERED = 8;

let scans = new Map();

/** Makes every list start afresh, as it must after a change. */
export function forgetScans() {
  scans = new Map();
}

const begin = () => ({ items: [], next: {}, began: now(), spentMs: 0 });

/**
 * Looks for `wanted` items through a call that answers with `items` and `next`. It resolves to the
 * `items` so far, `next` unless it has reached the end, `isSearching`, and when it `began`.
 */
export async function scan(address, query, wanted) {
  const [key, remembered] = [withQuery(address, query), scans];
  const isFinished = ({ items, next }) => !next || items.length >= wanted;
  let { current, previous } = remembered.get(key) ?? { current: begin() };
  if (isFinished(current) && now() - current.began > PAUSE_FACTOR * current.spentMs) {
    [previous, current] = [current, begin()];
  }

  const started = performance.now();
  while (!isFinished(current) && performance.now() - started < MS_PER_REFRESH) {
    const limit = Math.min(wanted - current.items.length, 1000);
    const increment = await get(address, { ...query, ...current.next, limit });
    current = { ...current, items: [...current.items, ...increment.items], next: increment.next };
  }
  current = { ...current, spentMs: current.spentMs + performance.now() - started };

  // While a scan is being repeated, the last one's hits stay on the screen.
  if (isFinished(current)) previous = undefined;
  remembered.delete(key);
  remembered.set(key, { current, previous });
  if (remembered.size > MOST_REMEMBERED) remembered.delete(remembered.keys().next().value);
  if (!isFinished(current)) refreshAgain();
  const shown = previous ?? current;
  return { ...shown, isSearching: !isFinished(shown) };
}
