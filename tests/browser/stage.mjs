// Real engines in a folder of their own, and Chromium to look at them.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

const { chromium } = createRequire(import.meta.url)(process.env.LUAJOBS_PLAYWRIGHT);
const program = `${process.env.LUAJOBS_BUILD}/luajobs`;
const DEADLINE_MS = 30_000;

function findProgram(name) {
  const folders = [...process.env.PATH.split(":"), "/usr/sbin"];
  return folders.map((folder) => `${folder}/${name}`).find(existsSync) ?? name;
}

export async function eventually(condition) {
  for (const deadline = Date.now() + DEADLINE_MS; Date.now() < deadline; await sleep(25)) {
    const result = await condition();
    if (result) return result;
  }
  throw new Error(`this never held: ${condition}`);
}

/** A connection to it stays open, so the kernel gives the port to nobody who asks for any. */
async function reservePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  connect(port, "127.0.0.1").unref();
  const [accepted] = await once(server, "connection");
  accepted.unref();
  server.close();
  return port;
}

async function end(child, signal) {
  if (child.kill(signal)) await once(child, "exit");
}

/** A private server, which keeps its port and its data when it is stopped and started. */
export class Postgres {
  #folder = mkdtempSync(`${tmpdir()}/luajobs-browser-`);
  #port;
  #server;

  async start() {
    this.#port ??= await reservePort();
    this.url = `postgres://luajobs@127.0.0.1:${this.#port}/postgres`;
    const script = new URL("../support/postgres-server", import.meta.url).pathname;
    const words = [this.#folder, this.#port, "--fsync=off"];
    this.#server = spawn(script, words, { stdio: ["ignore", "ignore", "pipe"] });
    let log = "";
    this.#server.stderr.on("data", (text) => (log += text));
    await eventually(() => log.includes("ready to accept connections"));
    return this;
  }

  stop() {
    return end(this.#server, "SIGINT");
  }

  async remove() {
    await end(this.#server, "SIGQUIT");
    rmSync(this.#folder, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** One engine, or several on one store. */
export class Engine {
  root = mkdtempSync(`${tmpdir()}/luajobs-browser-`);
  #env = { PATH: process.env.PATH };
  #engines = [];
  #ports = [];
  #nginx;

  constructor(store, env) {
    Object.assign(this.#env, env);
    if (store) this.#env.LUAJOBS_STORE = store;
  }

  write(script, name = "app") {
    mkdirSync(`${this.root}/jobs`, { recursive: true });
    writeFileSync(`${this.root}/jobs/${name}.lua`, `local jobs = require "jobs" ${script}`);
  }

  #spawn(file, words) {
    const stdio = ["ignore", "pipe", "ignore"];
    return spawn(file, words, { cwd: this.root, env: this.#env, stdio });
  }

  /** After a stop, the engines start again on the same ports. */
  async start(count = Math.max(this.#ports.length, 1)) {
    for (let i = 0; i < count; i++) {
      this.#ports[i] ??= await reservePort();
      const listen = ["--listen", `127.0.0.1:${this.#ports[i]}`, "--print-link"];
      const child = this.#spawn(program, ["run", ...listen, "--processes", "1", "--no-watch"]);
      this.#engines.push(child);
      const [printed] = await once(child.stdout, "data");
      [this.link, this.url] = /(http:\S+\/)#code=\w+/.exec(printed);
    }
    this.token = this.run("token").token;
    return this;
  }

  run(...words) {
    const how = { cwd: this.root, env: this.#env, stdio: "pipe", encoding: "utf8" };
    return JSON.parse(execFileSync(program, [...words, "--json"], how) || "null");
  }

  exec(code) {
    return this.run("exec", "-e", `local jobs = require "jobs" ${code}`);
  }

  counts(queue) {
    return this.exec(`return jobs.queue("${queue}"):counts()`);
  }

  /** Starts nginx as the manual sets it up, with the engines taking turns behind it. */
  async proxy() {
    const manual = readFileSync(new URL("../../docs/operating.md", import.meta.url), "utf8");
    const [, location] = /```nginx\n(.*?)```/s.exec(manual);
    const upstream = this.#ports.map((each) => `server 127.0.0.1:${each} max_fails=0;`).join(" ");
    const port = await reservePort();
    const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
      (name) => `${name}_temp_path ${this.root};`,
    );
    const server = `listen 127.0.0.1:${port}; ${location.replaceAll("127.0.0.1:8080", "engines")}`;
    const top = "daemon off; master_process off; pid nginx.pid; events {}";
    writeFileSync(
      `${this.root}/nginx.conf`,
      `${top} http { access_log off; ${folders.join(" ")} upstream engines { ${upstream} } server { ${server} } }`,
    );
    this.#nginx = this.#spawn(findProgram("nginx"), [
      "-p",
      this.root,
      "-c",
      "nginx.conf",
      "-e",
      "stderr",
    ]);
    const url = `http://127.0.0.1:${port}/`;
    await eventually(() => fetch(url).catch(() => false));
    return `${url}jobs/`;
  }

  async stop() {
    for (const child of this.#engines.splice(0)) await end(child, "SIGKILL");
  }

  async remove() {
    await this.stop();
    if (this.#nginx) await end(this.#nginx, "SIGKILL");
    rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
  }
}

export function launch() {
  return chromium.launch({
    executablePath: process.env.LUAJOBS_CHROMIUM ?? findProgram("chromium"),
  });
}

/** A page with no cookies. Its `faults` lists what it raised, was forbidden, or fetched elsewhere. */
export async function newPage(browser, options) {
  const page = await (await browser.newContext(options)).newPage();
  page.setDefaultTimeout(DEADLINE_MS);
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.message));
  page.on(
    "console",
    (message) => /Policy|Trusted/.test(message.text()) && page.faults.push(message.text()),
  );
  page.on(
    "request",
    (request) => new URL(request.url()).hostname !== "127.0.0.1" && page.faults.push(request.url()),
  );
  return page;
}

export async function signIn(page, url, token) {
  await page.goto(url);
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("navigation", { name: "Pages" }).waitFor();
  await page.locator("main h1").waitFor(); // The menu is there before the scripts have loaded.
}

/** What a person does and sees on that page. Most take another page, or a part of one, last. */
export function personAt(page, url) {
  const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
  return {
    press,
    sees: (text, on = page) => on.getByText(text).first().waitFor(),
    row: (text, on = page) => on.getByRole("row").filter({ hasText: text }),
    answer: (name, on = page) => press(name, on.getByRole("dialog")),
    follow: (name, within = page) => within.getByRole("link", { name }).first().click(),
    // It opens the view afresh, as following a link to it does.
    async open(hash) {
      await page.goto("about:blank");
      await page.goto(`${url}#/${hash}`);
      await page.getByRole("heading", { level: 1 }).waitFor();
    },
  };
}
