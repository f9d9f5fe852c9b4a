import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, afterEach, test } from "node:test";
import { Engine, eventually, launch, newPage, personAt, signIn } from "./stage.mjs";

const MARKUP = `<script>window.ran=1</script>" onmouseover="window.ran=1"><img src=x onerror=window.ran=1>`;
const SCRIPT = `
  local MARKUP = [==[${MARKUP}]==]
  jobs.worker("quick", function() end)
  jobs.worker("parked", { manual = true }, function() end)
  jobs.worker("mail", { attempts = 1 }, function(data)
    if not jobs.state.get("mended") then error(data.error .. " for user " .. data.user) end
  end)
  jobs.worker("broken", { attempts = 1 }, function() error(MARKUP) end)
  jobs.worker("slow", function(data, job)
    local lock <close> = jobs.lock.acquire(data.lock)
    job:progress(0.4, data.message)
    jobs.sleep("1h")
  end)
  jobs.cron("nightly", { schedule = "0 0 29 2 *" }, function() error(MARKUP) end)
  jobs.operation("import", function(context)
    context.message, context.results.note = MARKUP, MARKUP
    context.finished = jobs.state.get("imported") or 0
    if context.finished < 1 then jobs.sleep("50ms") end
  end)
  jobs.batch("catalogue", function(batch, args)
    batch:parallel(args.queue or "quick", { 1, 2, 3 })
    batch:operation("import")
  end)`;

const engine = new Engine();
engine.write(SCRIPT);
const [browser] = await Promise.all([launch(), engine.start()]);
const page = await newPage(browser);
await signIn(page, engine.url, engine.token);

afterEach(() => assert.deepEqual(page.faults, []));
after(() => Promise.all([browser.close(), engine.remove()]));

const { answer, open, press, row, sees } = personAt(page, engine.url);

function pushSlow(lock, message) {
  const { id } = engine.run(
    "queue",
    "push",
    "slow",
    JSON.stringify({ lock, message }),
    "--key",
    message,
  );
  return eventually(() => engine.run("item", "show", id).progress && id);
}

test("every page says what to do while there is nothing to show", async () => {
  const pages = {
    "": "All is quiet",
    running: "No job is running",
    dead: "Nothing is dead",
    batches: "Start one with the button",
    locks: "No lock is held",
    "queues/quick": "No ready items",
    "tasks/nightly": "It has not run yet",
    "items/999999": "There is no item 999999",
    nonsense: "There is no such page",
  };
  for (const [hash, text] of Object.entries(pages)) {
    await page.goto(`${engine.url}#/${hash}`);
    await sees(text);
  }
});

test("a link signs in once, a wrong token never, and signing out ends the session", async () => {
  const guest = await newPage(browser);
  await guest.goto(engine.link);
  await sees("Busiest queues", guest);
  assert.doesNotMatch(guest.url(), /code/);
  assert.equal(await guest.evaluate(() => document.cookie), "");
  const cookies = await guest.context().cookies();

  await press("Sign out", guest);
  await guest.getByLabel("Token").fill("wrong");
  await press("Sign in", guest);
  await sees("the token is wrong", guest);
  await guest.goto(engine.link);
  await sees("this link has been used", guest);
  await guest.context().addCookies(cookies);
  assert.equal((await guest.reload()).status(), 401);
  await guest.close();
});

test("a page on another port can change nothing with the cookie", async (t) => {
  const neighbour = createServer((_, response) => response.end("<p>")).listen(0, "127.0.0.1");
  t.after(() => neighbour.close());
  await once(neighbour, "listening");
  const other = await page.context().newPage();
  await other.goto(`http://127.0.0.1:${neighbour.address().port}/`);
  await other.evaluate(async (url) => {
    const how = { method: "POST", credentials: "include" };
    await fetch(url, { ...how, mode: "no-cors" }).catch(() => {});
    await fetch(url, { ...how, headers: { "X-Requested-With": "luajobs" } }).catch(() => {});
  }, `${engine.url}api/queues/quick/pause`);
  await other.close();
  assert.ok(engine.run("queue", "list").every((queue) => !queue.paused));
});

test("the overview names a paused queue, resumes it, and charts the jobs as they end", async () => {
  await open("queues");
  await press("Pause", row("quick"));
  await sees("Paused quick.");
  engine.exec(`jobs.queue("quick"):push_many({ 1, 2, 3, 4, 5 })`);
  await open("");
  await sees('"quick" is paused, with 5 items waiting');
  await press("Resume", page.locator(".findings"));
  await sees("Work is flowing");
  await page.getByRole("link", { name: "Last day" }).click();
  await sees("per 15 min");
  await page.getByRole("img", { name: /^Jobs: at most 5;/ }).waitFor();
});

test("items are paged and searched, and cancelled only after a confirmation", async () => {
  engine.exec(
    `for n = 1, 60 do jobs.queue("parked"):push({ n = n, to = n % 20 == 0 and "ada" or "bob" }) end`,
  );
  await open("queues/parked");
  await sees("its worker is manual");
  await page.getByRole("link", { name: "Next page" }).click();
  await sees(`"n":26`);
  await page.keyboard.press("/");
  await page.keyboard.type("ADA\n");
  await sees(`"n":60`);
  assert.equal(await page.locator("tbody tr").count(), 3);

  await press("Cancel all");
  await page.getByRole("dialog").waitFor(); // It opens once the items have been counted.
  await page.keyboard.press("Escape");
  await press("Cancel all", page.locator(".toolbar"));
  await answer("Go back");
  assert.equal(engine.counts("parked").ready, 60);
  await press("Cancel all", page.locator(".toolbar"));
  await answer("Cancel all");
  await sees("Cancelled 3 items.");
  await press("Clear");
  await answer("Clear the queue");
  await sees("Removed 57 items.");
});

test("a refresh keeps what is being typed", async () => {
  await open("queues/parked");
  await page.getByRole("searchbox").fill("half a wo");
  engine.run("queue", "push", "parked", `"arrived"`);
  await sees("arrived");
  await page.keyboard.type("rd");
  assert.equal(await page.getByRole("searchbox").inputValue(), "half a word");
});

test("a payload shows exactly as it was pushed", async () => {
  const { id } = engine.run(
    "queue",
    "push",
    "parked",
    `{"n":9007199254740993,"f":2.0,"a":[],"o":{}}`,
  );
  await open(`items/${id}`);
  const shown = (await page.locator("pre").textContent()).replace(/\s/g, "");
  assert.equal(shown, `{"a":[],"f":2.0,"n":9007199254740993,"o":{}}`);
});

test("dead items are grouped by error, and retried by group or singly", async () => {
  engine.exec(
    `for n = 1, 4 do jobs.queue("mail"):push({ user = n, error = n < 4 and "mailbox full" or "no address" }) end`,
  );
  await eventually(() => engine.counts("mail").dead === 4);
  engine.exec(`jobs.state.set("mended", true)`);
  await open("dead");
  await press("Retry all", row("mailbox full for user #"));
  await answer("Retry all");
  await sees("Retried 3 items.");

  await page.getByRole("link", { name: "no address for user #" }).click();
  await row("no address for user 4").getByRole("link").click();
  await sees("stack traceback");
  await press("Retry");
  await sees("Retried item");
  await eventually(() => Object.values(engine.counts("mail")).every((count) => count === 0));
});

test("a batch is started, shows its progress live, and is cancelled and retried", async () => {
  await open("batches");
  await press("Start a batch");
  await page.getByLabel("Title").fill("September");
  await answer("Start");
  await page.getByRole("heading", { name: "September" }).waitFor();
  engine.exec(`jobs.state.set("imported", 0.5)`);
  await sees("88%");
  await press("Cancel");
  await answer("Cancel the batch");
  await sees("Cancelled batch");
  engine.exec(`jobs.state.set("imported", 1)`);
  await press("Retry");
  await page.locator(".heading").getByText("succeeded").waitFor();
});

test("a task is run at once, and paused", async () => {
  await open("tasks");
  await press("Run now");
  await eventually(() => engine.run("task", "show", "nightly").runs.length === 1);
  await press("Pause");
  await sees("Paused nightly.");
  assert.equal(engine.run("task", "show", "nightly").paused, true);
});

test("it works under a prefix, behind nginx as the manual sets it up", async () => {
  const url = await engine.proxy();
  const id = await pushSlow("import/eu", "Halfway");
  const guest = await newPage(browser);
  await signIn(guest, `${url}#/locks`, engine.token);
  assert.equal((await guest.context().cookies())[0].path, "/jobs");
  await press("Release", row("import/eu", guest));
  await answer("Release the lock", guest);
  await sees("No lock is held", guest);

  await guest.getByRole("link", { name: "Running" }).click();
  await sees("40%", guest);
  await press("Cancel", row("Halfway", guest));
  await answer("Cancel the item", guest);
  await sees(`Cancelled item ${id}.`, guest);
  assert.deepEqual(guest.faults, []);
  await guest.close();
});

test("a page whose scripts do not load says so", async () => {
  const guest = await newPage(browser);
  await signIn(guest, engine.url, engine.token);
  assert.equal(await guest.getByText("scripts have not loaded").count(), 0);
  await guest.route("**/dashboard/format.js", (route) => route.abort());
  await guest.reload();
  await sees("scripts have not loaded", guest);
  await guest.close();
});

test("markup stays text on every page, and no page is wider than a phone", async () => {
  const dead = engine.run("queue", "push", "broken", JSON.stringify(MARKUP), "--key", MARKUP).id;
  const running = await pushSlow(MARKUP, MARKUP);
  const batch = engine.exec(
    `return jobs.start_batch("catalogue", { queue = "broken" }, { title = [==[${MARKUP}]==] }).id`,
  );
  await eventually(() => engine.run("batch", "show", batch).state === "failed");
  engine.write(`error([==[${MARKUP}]==])`);
  assert.throws(() => engine.run("reload"));

  await page.setViewportSize({ width: 360, height: 740 });
  const views = [
    "",
    "dead",
    "running",
    "locks",
    "batches",
    `batches/${batch}`,
    "tasks",
    "tasks/nightly",
  ];
  views.push(
    `items/${dead}`,
    `items/${running}`,
    "queues/broken?state=dead",
    "queues/slow?state=claimed",
  );
  engine.exec(`require("jobs.actions.queue").set_paused([==[${MARKUP}]==], true)`);
  views.push(`queues/${encodeURIComponent(MARKUP)}`, "search?search=onmouseover");
  for (const hash of views) {
    await open(hash);
    const found = await page.evaluate(() => ({
      text: document.querySelector("main").textContent,
      harm: [window.ran, document.querySelector("main :is(script, img, [onmouseover])")].filter(
        Boolean,
      ),
      width: document.documentElement.scrollWidth,
    }));
    assert.ok(found.text.includes(hash === "dead" ? MARKUP.replaceAll("1", "#") : MARKUP), hash);
    assert.deepEqual([hash, found.harm, found.width], [hash, [], 360]);
  }
});

test("the overview shows a refused reload, and says when the engine is gone", async () => {
  await open("");
  await sees("The last reload was refused");
  await engine.stop();
  await sees("The engine does not answer");
});
