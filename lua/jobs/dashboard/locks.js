// The locks that are held.
import { destructive } from "./actions.js";
import { about, get, post } from "./api.js";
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
  queueLink,
  table,
  when,
} from "./parts.js";

const MOST_WAITERS = 5;

/** Names a lock's holder, or one of its waiters. */
function party({ item, queue, host, pid }) {
  const job = item
    ? [itemLink({ id: item }), queue && [" of ", queueLink(queue)]]
    : "a command or a route";
  return h("div", job, host && note(`${host}, pid ${pid}`));
}

function waitersCell({ waiters }) {
  const [first, rest] = [waiters.slice(0, MOST_WAITERS), waiters.slice(MOST_WAITERS)];
  const more =
    rest.length > 0 && h("details", h("summary", `${rest.length} more`), rest.map(party));
  return waiters.length > 0 ? [first.map(party), more] : nothing();
}

// The token makes sure that only the holder which is shown loses the lock.
function releaseButton(lock) {
  const { name, token } = lock;
  const work = () => post(about`locks/${name}/release`, { token }).then(() => `Released ${name}.`);
  return destructive("Release", work, {
    title: `Release ${name}?`,
    body: [
      party(lock),
      h("p", "This holder is not told and goes on, so two jobs may then do what the lock guards."),
    ],
    yes: "Release the lock",
  });
}

export async function locksPage() {
  const columns = [
    ["Lock", (lock) => lock.name, "name"],
    ["Held by", party, "text"],
    ["Held for", (lock) => age(lock.since), "number"],
    ["Ends", (lock) => (lock.expire ? when(lock.expire) : "with its holder"), "number"],
    ["Waiting, in order", waitersCell, "text"],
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
      table(await get("locks"), (lock) => lock.token, columns, none),
    ),
  ];
}
