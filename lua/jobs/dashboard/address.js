// Every view has an address of the form #/section/name?query.
import { withQuery } from "./api.js";

export function href(section, name, query) {
  const rest = name == null ? "" : `/${encodeURIComponent(name)}`;
  return withQuery(`#/${section}${rest}`, query);
}

/** `name` is still escaped, and `path` is all before the query. */
export function readAddress() {
  const [, section = "", name, search] =
    /^#\/([^/?]*)(?:\/([^?]+))?\/?(?:\?(.*))?$/.exec(location.hash) ?? [];
  const path = `#/${section}${name ? `/${name}` : ""}`;
  return { section, name, path, query: Object.fromEntries(new URLSearchParams(search)) };
}

/** The present address with some of its query changed. A null removes a field. */
export function hrefWith(changes) {
  const { path, query } = readAddress();
  return withQuery(path, { ...query, ...changes });
}

let previousHash;
addEventListener("hashchange", (event) => {
  previousHash = new URL(event.oldURL).hash;
});

/** Returns to the view that led here, with its search and its page. */
export function goBack(otherwise) {
  location.hash = previousHash || otherwise;
}
