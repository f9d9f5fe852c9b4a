// The pages about the past and the future: the history, workflows and schedules.
import assert from "node:assert/strict";
import { after, afterEach, test } from "node:test";
import { Engine, eventually, launch, newPage, personAt, signIn } from "./stage.mjs";

const READ_TOKEN = "a-token-that-only-reads-and-is-long";

const engine = new Engine(undefined, { LUAJOBS_READ_TOKEN: READ_TOKEN });
engine.write(`
  jobs.worker("mail", { attempts = 2, backoff = 0.01 }, function(data, job)
    jobs.log.info("calling <b>" .. data.to .. "</b>")
    if data.fails or job.attempt == 1 then return nil, "mailbox full" end
    return "accepted"
  end)
  jobs.worker("label", function(_, job) return job:receive("printed/7") end)
  jobs.worker("order", function(_, job)
    job:step("charge", function() return 9007199254740993 end)
    return job:call("print", "label", {})
  end)`);
await engine.start();
const browser = await launch();
const page = await newPage(browser);
await signIn(page, engine.url, engine.token);
const { open, press, answer, row, sees, follow } = personAt(page, engine.url);
afterEach(() => assert.deepEqual(page.faults, []));
after(() => Promise.all([browser.close(), engine.remove()]));

const push = (queue, ...words) => engine.run("queue", "push", queue, ...words).id;
const awaitRecord = (id) => eventually(() => engine.run("history", "--id", id).length > 0);
const cardOf = (title) => page.locator(`section[data-key="${title}"]`);

async function search(text) {
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
}

test("the search box finds a finished item, and its page tells what happened", async () => {
  const id = push("mail", '{"to": "ada"}', "--key", "customer 7");
  await awaitRecord(id);
  await open("");
  await search(`#${id}`);
  await row("has this id", cardOf("In the history")).waitFor();
  await search("calling <b>ADA");
  await row("has this id").waitFor({ state: "detached" });
  await follow(`#${id}`, cardOf("In the history"));
  await sees("This is its record in the history.");
  const events = await cardOf("Timeline").locator(".badge").allTextContents();
  assert.deepEqual(events, ["pushed", "info", "error", "info", "done"]);
  await sees("calling <b>ada</b>", cardOf("Timeline"));
  await sees('"accepted"', cardOf("Result"));
  assert.equal(await page.locator("[data-action]").count(), 0);
});

test("the history is narrowed, and erasing takes what was counted", async () => {
  const fail = () => awaitRecord(push("mail", '{"to": "bob", "fails": true}'));
  await fail();
  await open("history");
  await row("ada").waitFor();
  assert.doesNotMatch(await row("ada").textContent(), /mailbox full/);
  await follow("Dead", page.getByRole("navigation", { name: "Outcome" }));
  await row("ada").waitFor({ state: "detached" });
  await press("Erase");
  await sees("Erase 1 record?");
  await fail();
  await answer("Erase");
  await sees("Erased 1 record.");
  assert.deepEqual(
    engine.run("history").map(({ outcome }) => outcome),
    ["dead", "done"],
  );
});

test("a workflow shows its steps and children, and can be sent its signal", async () => {
  const id = push("order");
  await eventually(() => engine.run("item", "show", id).children?.[0].waiting_for);
  await open(`items/${id}`);
  await row("charge", cardOf("Steps")).getByText("9007199254740993").waitFor();
  await sees("1 of 1 child on");
  await follow(/^#/, row('the signal "printed/7"'));
  await press("Send a signal");
  await page.getByLabel("Data as JSON").fill('"label 7"');
  await answer("Send");
  await awaitRecord(id);
  await open(`items/${id}`);
  await row("print", cardOf("Steps")).getByText("label 7").waitFor();
});

test("a schedule is set, paused, resumed and removed", async () => {
  await open("schedules");
  await press("Set a schedule");
  const fields = {
    Name: "report/42",
    Queue: "report",
    "Cron expression": "never",
    "Payload as JSON": '{"tenant": 42}',
  };
  for (const [label, value] of Object.entries(fields)) await page.getByLabel(label).fill(value);
  await answer("Set");
  await sees("Refused:", page.getByRole("dialog"));
  await page.getByLabel("Cron expression").fill("0 8 29 2 *");
  await answer("Set");
  await press("Pause", row("report/42"));
  await eventually(() => engine.run("schedule", "show", "report/42").paused);
  await follow("report/42");
  await sees('"tenant": 42');
  await press("Resume");
  await sees("Resumed report/42.");
  await press("Remove");
  await answer("Remove the schedule");
  await sees("No schedules");
});

test("a session of the read token is offered no action", async () => {
  const reader = await newPage(browser);
  await signIn(reader, engine.url, READ_TOKEN);
  for (const view of ["queues", "queues/mail?state=dead", "dead", "history", "schedules"]) {
    await Promise.all([open(view), personAt(reader, engine.url).open(view)]);
    assert.notEqual(await page.locator("[data-action]").count(), 0, view);
    assert.equal(await reader.locator("[data-action]").count(), 0, view);
  }
  assert.deepEqual(reader.faults, []);
});
