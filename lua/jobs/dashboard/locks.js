// The locks that are held.
import { destructive } from "./actions.js";
import { get, path, post } from "./api.js";
import { h } from "./dom.js";
import {
  age,
  buttons,
  card,
  empty,
  heading,
  itemLink,
  note,
  nothing,
  table,
  when,
} from "./parts.js";

function releaseButton({ name }) {
  const work = () => post(path`locks/${name}/release`).then(() => `Released ${name}.`);
  return destructive("Release", work, {
    title: `Release ${name}?`,
    body: "Its holder is not told and goes on, so two jobs may then do what the lock guards.",
    yes: "Release the lock",
  });
}

function holder(lock) {
  return [
    lock.item ? itemLink(lock.item) : nothing(),
    lock.host && note(`${lock.host}, pid ${lock.pid}`),
  ];
}

export async function locksPage() {
  const columns = [
    ["Lock", (lock) => lock.name, "name wide"],
    ["Held by", holder],
    ["Held for", (lock) => age(lock.since), "number"],
    ["Ends", (lock) => (lock.expire ? when(lock.expire) : "with its holder"), "number"],
    ["Waiting", (lock) => lock.waiting, "number"],
    ["Token", (lock) => lock.token, "number"],
    ["", (lock) => buttons(releaseButton(lock)), "actions"],
  ];
  const none = empty(
    "No lock is held",
    "A job takes one with ",
    h("code", "jobs.lock.acquire(name)"),
    ".",
  );
  return [
    heading({ title: "Locks" }),
    card(
      null,
      table(await get("locks"), (lock) => lock.name, columns, none),
    ),
  ];
}
