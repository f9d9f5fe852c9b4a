// The frame around every page: the menu, the search box, and signing out.
import { tell } from "./actions.js";
import { href, readAddress } from "./address.js";
import { Refusal, send } from "./api.js";
import { h } from "./dom.js";
import { PAGES } from "./pages.js";
import { card, empty, heading, link } from "./parts.js";
import { keepFresh } from "./refresh.js";
import { searchBox, submitSearch } from "./search.js";

const menu = document.querySelector(".side nav");

function notFound(why) {
  return [
    heading({ title: "Not found" }),
    card(null, empty(why, link("#/", "Back to the overview"))),
  ];
}

async function render({ section, name, query }) {
  const page = PAGES.find((each) => each.section === section)?.[name ? "one" : "list"];
  try {
    return page
      ? await page(query, name && decodeURIComponent(name))
      : notFound("There is no such page");
  } catch (error) {
    if (!(error instanceof Refusal || error instanceof URIError)) throw error;
    return notFound(error.message[0].toUpperCase() + error.message.slice(1));
  }
}

// A link signs in only once, so it is spent even by a browser that is signed in already.
function spendLink() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  history.replaceState(null, "", "#/");
  send("POST", "sign-in", new URLSearchParams({ code })).catch((error) => {
    if (!(error instanceof Refusal)) tell("The link could not be spent, and still works.", "bad");
  });
}

function followAddress() {
  spendLink();
  const { section, query } = readAddress();
  const current = href(PAGES.find((page) => page.section === section)?.under ?? section);
  for (const entry of menu.children) entry.ariaCurrent = entry.hash === current ? "page" : null;
  searchBox.value = query.search ?? "";
}

async function signOut() {
  try {
    await send("DELETE", "sign-in");
    location.reload();
  } catch (error) {
    tell(
      `You are still signed in: the engine could not end the session (${error.message}).`,
      "bad",
    );
  }
}

document.querySelector("#unloaded").remove();
menu.append(
  ...PAGES.filter((page) => page.title).map((page) =>
    h("a", { href: href(page.section) }, page.title),
  ),
);
document.querySelector("#skip").onclick = () => document.querySelector("main").focus();
document.querySelector("#sign-out").onclick = signOut;
searchBox.form.onsubmit = (event) => {
  event.preventDefault();
  submitSearch();
};
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, dialog")) return;
  event.preventDefault();
  searchBox.focus();
});
addEventListener("hashchange", followAddress);
followAddress();
keepFresh(render);
