-- The same promises for each file in clients/, with its real interpreter.
local json = require "dkjson"
local ports = require "support.ports"
local process = require "support.process"
local sandbox = require "support.sandbox"
local scene = require "support.scene"

local TOKEN = ("push"):rep(8)

-- `worker` has a handler for each queue. `pusher` takes a URL and a token, makes some pushes, and
-- prints their results or its error as JSON.
local LANGUAGES = {
  PHP = {
    client = "luajobs.php",
    command = "php",
    extension = ".php",
    error = "DomainException: no paper",
    worker = [[<?php
      require 'luajobs.php';
      ini_set('default_socket_timeout', '0');
      Luajobs\serve([
        'echo' => function ($data, $job) {
          echo "working";
          $job->progress(0.5, 'half');
          return [$data, $job->id, $job->queue, $job->attempt, $job->key];
        },
        'nothing' => function () {},
        'raise' => fn () => throw new DomainException('no paper'),
        'fail' => function ($data, $job) { try { $job->fail('no order'); } catch (Throwable) {} },
        'delay' => fn ($data, $job) => $job->delay('5m'),
        'unfit' => fn () => NAN,
        'progress' => fn ($data, $job) => $job->progress(50),
      ]);
      file_put_contents('retired', '');
    ]],
    pusher = [[<?php
      require 'luajobs.php';
      $client = new Luajobs\Client($argv[1], $argv[2]);
      $data = ['name' => 'Zoë', 'list' => array(1, 0.5)];
      try {
        echo json_encode([
          $client->push('a/b é', $data, ['key' => 'a&b +c', 'priority' => 3]),
          $client->push('once', null, ['unique' => true, 'delay' => 600, 'key' => null]),
          $client->push('once', null, ['unique' => true]) ?? 'duplicate',
          array_map(fn ($id) => $id ?? 'duplicate',
            $client->pushMany('many', [1, 2, 1], ['unique' => true])),
          $client->pushMany('many', []),
          $client->push('later', 1, ['at' => new DateTime('2100-01-01T09:00:00+09:00')]),
        ]);
      } catch (Luajobs\RequestException $error) {
        echo json_encode([$error->getCode(), $error->getMessage()]);
      }
    ]],
  },
  Python = {
    client = "luajobs.py",
    command = "/usr/bin/python3",
    extension = ".py",
    error = "ValueError: no paper",
    worker = [[
import luajobs
def echo(data, job):
    print("working", end="")
    job.progress(0.5, "half")
    return [data, job.id, job.queue, job.attempt, job.key]
def throw(data, job):
    raise ValueError("no paper")
def fail(data, job):
    try: job.fail("no order")
    except: pass
luajobs.serve({
    "echo": echo, "nothing": lambda data, job: None, "raise": throw, "fail": fail,
    "delay": lambda data, job: job.delay("5m"), "unfit": lambda data, job: object(),
    "progress": lambda data, job: job.progress(50),
})
open("retired", "w")
]],
    pusher = [[
import datetime, json, luajobs, sys
client = luajobs.Client(sys.argv[1], sys.argv[2])
try:
    print(json.dumps([
        client.push("a/b é", {"name": "Zoë", "list": [1, 0.5]}, key="a&b +c", priority=3),
        client.push("once", unique=True, delay=datetime.timedelta(minutes=10), key=None),
        client.push("once", unique=True) or "duplicate",
        [id or "duplicate" for id in client.push_many("many", [1, 2, 1], unique=True)],
        client.push_many("many", []),
        client.push("later", 1, at=datetime.datetime.fromisoformat("2100-01-01T09:00:00+09:00")),
    ]))
except luajobs.Error as error:
    print(json.dumps([error.status or 0, str(error)]))
]],
  },
  ["Node.js"] = {
    client = "luajobs.cjs",
    command = "node",
    extension = ".mjs",
    error = "TypeError: no paper",
    worker = [[
      import { writeFileSync } from "node:fs";
      import { serve } from "./luajobs.cjs";
      await serve({
        async echo(data, job) {
          process.stdout.write("working");
          job.progress(0.5, "half");
          return [data, job.id, job.queue, job.attempt, job.key];
        },
        nothing() {},
        async raise() { throw new TypeError("no paper"); },
        fail(data, job) { try { job.fail("no order"); } catch {} },
        delay: (data, job) => job.delay("5m"),
        unfit: () => 1n,
        progress: (data, job) => job.progress(50),
      });
      writeFileSync("retired", "");
    ]],
    pusher = [[
      import { Client } from "./luajobs.cjs";
      const client = new Client(process.argv[2], process.argv[3]);
      try {
        console.log(JSON.stringify([
          await client.push("a/b é", { name: "Zoë", list: [1, 0.5] },
            { key: "a&b +c", priority: 3 }),
          await client.push("once", null, { unique: true, delay: 600, key: null }),
          await client.push("once", null, { unique: true }) ?? "duplicate",
          (await client.pushMany("many", [1, 2, 1], { unique: true }))
            .map((id) => id ?? "duplicate"),
          await client.pushMany("many", []),
          await client.push("later", 1, { at: new Date("2100-01-01T09:00:00+09:00") }),
        ]));
      } catch (error) {
        console.log(JSON.stringify([error.status ?? 0, error.message]));
      }
    ]],
  },
}

local QUEUES = [[{ "echo", "nothing", "raise", "fail", "delay", "unfit", "progress", "unknown" }]]

for name, language in pairs(LANGUAGES) do
  describe("the client for " .. name, function()
    local box
    local worker, pusher = "worker" .. language.extension, "pusher" .. language.extension

    before_each(function()
      box = sandbox.new {
        ["work.lua"] = ([[
          local program = jobs.program({ %q, %q }, { idle = 0.5 })
          for _, queue in ipairs %s do
            jobs.worker(queue, { concurrency = 1, keep = "1h", backoff = "1h" }, program)
          end
        ]]):format(language.command, worker, QUEUES),
      }
      box:file(language.client, process.read("clients/" .. language.client))
      box:file(worker, language.worker)
      box:file(pusher, language.pusher)
    end)
    after_each(sandbox.close_all)

    it("gives each job the ending that its handler chose", function()
      local ids = box:exec(([[
        local ids = {}
        for _, queue in ipairs %s do ids[queue] = jobs.queue(queue):push() end
        return ids
      ]]):format(QUEUES))
      box:drain("--processes", "1")
      local function ending(queue)
        local item = scene.item(box, ids[queue])
        return { item.state, item.errors[1] and item.errors[1].message }, item
      end

      assert.same({ "done" }, (ending "nothing"))
      assert.same({ "dead", "no order" }, (ending "fail"))
      assert.same({ "delayed" }, (ending "delay"))
      local raised, item = ending "raise"
      assert.same({ "delayed", language.error }, raised)
      scene.contains(item.errors[1].traceback, worker)
      assert.matches("JSON", select(2, ending "unfit").errors[1].traceback)
      scene.contains(ending("progress")[2], "progress must be from 0 to 1, not 50")
      scene.contains(ending("unknown")[2], 'no handler for the queue "unknown"')
    end)

    it("passes large and unusual data both ways, and returns when it is retired", function()
      local id = box:exec [[
        local data = { text = ("Zoë \u{2028}\u{1F600}\0\r\n"):rep(50000), list = { 1, 0.5, true } }
        return jobs.queue("echo"):push(data, { key = "tenant" })
      ]]
      local engine = box:engine()
      sandbox.eventually(function() return box:read "retired" end)
      assert.same({ "working" }, scene.printed(engine:stop().err))
      local item = scene.item(box, id)
      assert.is_true(item.data.text == item.result[1].text)
      item.result[1].text = nil
      assert.same({ { list = { 1, 0.5, true } }, id, "echo", 1, "tenant" }, item.result)
    end)

    it(
      "says so when it is started by hand",
      function()
        scene.fails(box:spawn(language.command, worker):wait(), 1, "which jobs.program must start")
      end
    )

    it("pushes with options, and says why a push failed", function()
      local address = "127.0.0.1:" .. ports.reserve()
      local function push(token)
        local result =
          box:spawn(language.command, pusher, "http://" .. address .. "/", token):wait()
        return json.decode(result.out) or result.err
      end
      scene.contains(push "", "the token for luajobs is missing")
      local unanswered = push(TOKEN)
      assert.equal(0, unanswered[1])
      assert.matches(
        "^no reply from luajobs at 127.0.0.1: .*REFUSED",
        (unanswered[2]:gsub("refused", "REFUSED"))
      )

      box.env.LUAJOBS_PUSH_TOKEN = TOKEN
      box:engine("--listen", address)
      local refused = push "wrong"
      assert.equal(401, refused[1])
      assert.matches("^luajobs answered 401: .*token", refused[2])

      local ids = push(TOKEN)
      assert.same({ "duplicate", "duplicate", {} }, { ids[3], ids[4][3], ids[5] })
      local item = scene.item(box, ids[1])
      assert.same(
        { "a/b é", { name = "Zoë", list = { 1, 0.5 } }, "a&b +c", 3 },
        { item.queue, item.data, item.key, item.priority }
      )
      assert.equal("delayed", scene.item(box, ids[2]).state)
      assert.equal(2, scene.item(box, ids[4][2]).data)
      assert.equal(4102444800, box:exec(("return jobs.find_item(%d).due"):format(ids[6])))
    end)
  end)
end
