// traffic.mjs DATABASE ITEMS [ACTION...]: graphile-worker on a file of items from ../shapes.lua.
// Each job does the actions, which are among `wait`, `insert` and `push`. The database must be
// empty. Prints the pushes and the jobs a second, as JSON.
import assert from 'node:assert/strict';
import { open } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';

const graphile = createRequire(`${process.env.PEERS_CACHE}/`)('graphile-worker');
const [connectionString, path, ...actionNames] = process.argv.slice(2);
const logger = new graphile.Logger(() => () => {});

const PER_COMMIT = 1000;
const JOBS_TABLE = 'graphile_worker._private_jobs';
const ACTIONS = {
  wait: () => sleep(5),
  insert: (id, helpers) => helpers.query('INSERT INTO seen VALUES ($1)', [String(id)]),
  push: (_id, helpers) => helpers.addJob(helpers.job.task_identifier, {}),
};

// graphile-worker has no limit for each key, so an item's `key` is left out.
async function* commits() {
  let specs = [];
  for await (const line of (await open(path)).readLines()) {
    const { queue, data, priority, unique } = JSON.parse(line);
    specs.push({ identifier: queue, payload: data, priority, jobKey: unique });
    if (specs.length === PER_COMMIT) {
      yield specs;
      specs = [];
    }
  }
  if (specs.length > 0) yield specs;
}

// As for luajobs, the time of reading the file does not count.
async function pushAll(utils) {
  const pushed = { count: 0, ms: 0, queues: new Set() };
  for await (const specs of commits()) {
    const start = performance.now();
    await utils.addJobs(specs);
    pushed.ms += performance.now() - start;
    pushed.count += specs.length;
    for (const spec of specs) pushed.queues.add(spec.identifier);
  }
  return pushed;
}

// Returns the milliseconds from starting the worker until the table is empty.
async function drain({ count, queues }, query) {
  const actions = actionNames.map((name) => ACTIONS[name]);
  const handled = Promise.withResolvers();
  let left = actionNames.includes('push') ? 2 * count : count;
  let sumOfIds = 0;
  const task = async ({ id }, helpers) => {
    if (id) {
      for (const action of actions) await action(id, helpers);
      sumOfIds += id;
    }
    if (--left === 0) handled.resolve();
  };

  const start = performance.now();
  await graphile.run({
    connectionString,
    logger,
    taskList: Object.fromEntries([...queues].map((queue) => [queue, task])),
    crontab: '',
    noHandleSignals: true,
    preset: {
      worker: {
        concurrentJobs: 48,
        maxPoolSize: 25,
        localQueue: { size: 2000 },
        completeJobBatchDelay: 0,
        failJobBatchDelay: 0,
      },
    },
  });
  await handled.promise;
  while ((await query(`SELECT FROM ${JOBS_TABLE} LIMIT 1`)).rowCount > 0) await sleep(1);
  const ms = performance.now() - start;
  assert.equal(sumOfIds, (count * (count + 1)) / 2, 'wrong sum of job ids');
  return ms;
}

const utils = await graphile.makeWorkerUtils({ connectionString, logger });
const query = (sql) => utils.withPgClient((client) => client.query(sql));
await utils.migrate();
await query('CREATE TABLE seen (id TEXT)');
const pushed = await pushAll(utils);
await query(`VACUUM ANALYZE ${JOBS_TABLE}`); // as autovacuum would, given time
const drainMs = await drain(pushed, query);
const perSecond = (ms) => (pushed.count * 1000) / ms;
console.log(JSON.stringify({ pushes: perSecond(pushed.ms), jobs: perSecond(drainMs) }));
process.exit(0);
