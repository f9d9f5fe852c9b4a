// A real engine in a folder of its own, and Chromium to look at it.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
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

export class Engine {
  root = mkdtempSync(`${tmpdir()}/luajobs-browser-`);
  #env = { PATH: process.env.PATH };
  #children = [];

  write(script) {
    mkdirSync(`${this.root}/jobs`, { recursive: true });
    writeFileSync(`${this.root}/jobs/app.lua`, `local jobs = require "jobs" ${script}`);
  }

  #spawn(file, words) {
    const child = spawn(file, words, {
      cwd: this.root,
      env: this.#env,
      stdio: ["ignore", "pipe", "ignore"],
    });
    this.#children.push(child);
    return child;
  }

  async start() {
    const words = [
      "run",
      "--listen",
      "127.0.0.1:0",
      "--processes",
      "1",
      "--no-watch",
      "--print-link",
    ];
    const [printed] = await once(this.#spawn(program, words).stdout, "data");
    [this.link, this.url] = /(http:\S+\/)#code=\w+/.exec(printed);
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

  /** Starts nginx with that location block, whose upstream becomes this engine. */
  async proxy(location) {
    const port = await reservePort();
    const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
      (name) => `${name}_temp_path ${this.root};`,
    );
    const server = `listen 127.0.0.1:${port}; ${location.replaceAll("127.0.0.1:8080", new URL(this.url).host)}`;
    const top = "daemon off; master_process off; pid nginx.pid; events {}";
    writeFileSync(
      `${this.root}/nginx.conf`,
      `${top} http { access_log off; ${folders.join(" ")} server { ${server} } }`,
    );
    this.#spawn(findProgram("nginx"), ["-p", this.root, "-c", "nginx.conf", "-e", "stderr"]);
    const url = `http://127.0.0.1:${port}/`;
    await eventually(() => fetch(url).catch(() => false));
    return url;
  }

  async stop() {
    for (const child of this.#children.splice(0)) {
      if (child.kill("SIGKILL")) await once(child, "exit");
    }
  }

  async remove() {
    await this.stop();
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
}
