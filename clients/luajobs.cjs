// luajobs for Node.js 18 and later: pushes items over HTTP, and does jobs as a worker program.
// Copy this file into your application, and load it with `import` or `require`. It needs no package.
//
//     await new Client("http://127.0.0.1:8080", token).push("mail", { to: "ada@example.com" });
//     await serve({ mail: sendMail });
const fs = require("node:fs");
const net = require("node:net");
const util = require("node:util");

/** A push failed. `status` is the HTTP status, or undefined if no reply came. */
class RequestError extends Error {
  constructor(message, status, options) {
    super(message, options);
    this.name = "RequestError";
    this.status = status;
  }
}

/** Pushes to an engine that listens at a URL. The timeout is in seconds. */
class Client {
  #url;
  #token;
  #timeout;

  constructor(url, token, { timeout = 30 } = {}) {
    if (!/^https?:\/\/[^/]/.test(url)) {
      throw new TypeError('the URL of luajobs must be like "http://127.0.0.1:8080"');
    }
    this.#token = (token ?? "").trim();
    if (!/^\P{Cc}+$/u.test(this.#token)) {
      throw new TypeError("the token for luajobs is missing, or is not one line of text");
    }
    this.#url = String(url).replace(/\/+$/, "");
    this.#timeout = timeout;
  }

  /**
   * Gives the item's id once it is on disk, or null for a duplicate.
   * The options are delay, at, priority, key, unique, unique_until and replace.
   */
  async push(queue, data = null, options = {}) {
    const reply = await this.#post(queue, "application/json", JSON.stringify(data), options);
    return reply.duplicate ? null : reply.id;
  }

  /** Pushes all or none. Gives their ids, with null for each duplicate. */
  async pushMany(queue, items, options = {}) {
    const lines = Array.from(items, (data) => `${JSON.stringify(data ?? null)}\n`).join("");
    if (lines === "") return [];
    const reply = await this.#post(queue, "application/jsonl", lines, options);
    return reply.ids.map((id) => id || null);
  }

  async #post(queue, type, body, options) {
    const url = new URL(`${this.#url}/api/queues/${encodeURIComponent(queue)}/items`);
    for (const [name, value] of Object.entries(options)) {
      if (value === undefined || value === null) continue;
      url.searchParams.set(name, value instanceof Date ? value.toISOString() : value);
    }

    let response;
    let text;
    try {
      response = await fetch(url, {
        method: "POST",
        headers: { Authorization: `Bearer ${this.#token}`, "Content-Type": type },
        body,
        redirect: "manual",
        signal: AbortSignal.timeout(Math.ceil(this.#timeout * 1000)),
      });
      text = await response.text();
    } catch (cause) {
      const message = `no reply from luajobs at ${url.hostname}: ${(cause.cause ?? cause).message}`;
      throw new RequestError(message, undefined, { cause });
    }

    let reply;
    try {
      reply = JSON.parse(text);
    } catch {
      reply = null;
    }
    if (response.ok && (reply?.id || reply?.ids)) return reply;
    const reason = reply?.error ?? "the reply is not one of its own";
    throw new RequestError(`luajobs answered ${response.status}: ${reason}`, response.status);
  }
}

/** Unwinds a job that has chosen its ending, which stands even if the handler catches this. */
class Ended extends Error {}

/** Calls a handler with its job, and gives the line that answers the request. */
async function answer(handlers, { id, queue, attempt, key, data }, channel) {
  let ending;
  let isRunning = true;
  function end(chosen) {
    ending ??= chosen;
    throw new Ended("the job has ended");
  }
  const job = {
    id,
    queue,
    attempt,
    key,
    /** Shows how far the job is, from 0 to 1. */
    progress(fraction, message) {
      if (!(typeof fraction === "number" && fraction >= 0 && fraction <= 1)) {
        throw new RangeError(`progress must be from 0 to 1, not ${fraction}`);
      }
      if (isRunning) channel.write(`${JSON.stringify({ progress: fraction, message })}\n`);
    },
    /** Makes the item dead now. It never returns. */
    fail: (reason) => end({ fail: String(reason) }),
    /** Runs the item again after some seconds, or "5m", with no attempt spent. It never returns. */
    delay: (duration) => end({ delay: duration }),
  };

  try {
    const isCommon = typeof handlers === "function";
    if (!isCommon && !Object.hasOwn(handlers, queue)) {
      throw new Error(`this program has no handler for the queue "${queue}"`);
    }
    const result = await (isCommon ? handlers(data, job) : handlers[queue](data, job));
    return ending ? JSON.stringify(ending) : `{"result":${JSON.stringify(result) ?? null}}`;
  } catch (error) {
    if (error instanceof Ended) return JSON.stringify(ending);
    const traceback = util.inspect(error);
    return JSON.stringify(
      error instanceof Error ? { error: String(error), traceback } : { error: traceback },
    );
  } finally {
    isRunning = false;
  }
}

function openChannel() {
  if (fs.fstatSync(3).isSocket()) return new net.Socket({ fd: 3 }).setEncoding("utf8");
  console.error("luajobs: this is a worker program, which jobs.program must start");
  process.exit(1);
}

/**
 * Does the jobs that jobs.program sends, until the engine retires this process. The process then
 * has a second to close what it has open.
 *
 * `handlers` is a function(data, job), which may be async, or an object of them by queue. What one
 * returns is the job's result, and an exception fails the attempt.
 */
async function serve(handlers) {
  const channel = openChannel();
  let request = "";
  // No request is sent before the last is answered, so a line break can only end a piece.
  for await (const piece of channel) {
    request += piece;
    if (!piece.endsWith("\n")) continue;
    channel.write(`${await answer(handlers, JSON.parse(request), channel)}\n`);
    request = "";
  }
  setTimeout(() => process.exit(), 1000).unref();
}

module.exports = { Client, RequestError, serve };
