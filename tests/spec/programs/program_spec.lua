local process = require "support.process"
local sandbox = require "support.sandbox"
local scene = require "support.scene"
local uv = require "luv"

local PROGRAM = ([[{ "/usr/bin/python3", "-Su", %q }]]):format(
  uv.cwd() .. "/tests/support/worker_program.py"
)
local PID = "send({'result': os.getpid()})"

describe("jobs.program", function()
  local box
  after_each(sandbox.close_all)

  -- The payloads of the queue "work" are Python code.
  local function declare(worker_options, program_options)
    local script =
      [[jobs.worker("work", { keep = "1h", backoff = "1h", %s }, jobs.program(%s, { %s }))]]
    box = sandbox.new {
      ["work.lua"] = script:format(
        worker_options or "concurrency = 1",
        PROGRAM,
        program_options or ""
      ),
    }
  end

  local function push(...)
    local lines = {}
    for i, code in ipairs { ... } do
      lines[i] = ("%q"):format(code)
    end
    return box:exec(("return jobs.queue('work'):push_many { %s }"):format(table.concat(lines, ",")))
  end

  -- Runs the payloads in order in one process of the engine, and returns their items and the log.
  local function run(...)
    local ids = push(...)
    local log = box:drain("--processes", "1")
    local items = {}
    for i, id in ipairs(ids) do
      items[i] = scene.item(box, id)
    end
    return items, log
  end

  local function await_number(name)
    return tonumber(sandbox.eventually(function() return box:read(name) end))
  end

  local function await_result(id)
    return sandbox.eventually(function() return scene.item(box, id).result end)
  end

  it("sends the request, and takes any result", function()
    declare()
    local echo = "send({'result': json.dumps(request, sort_keys=True)})"
    box:ok("queue", "push", "work", ("%q"):format(echo), "--key", "tenant 7")
    local items = run(echo, "send({'result': None})", "send({'result': False, 'error': None})")
    local request = '{"attempt": 1, "data": "%s", "id": %d, "key": %s, "queue": "work"}'
    assert.equal(request:format(echo, 1, '"tenant 7"'), scene.item(box, 1).result)
    assert.equal(request:format(echo, 2, "null"), items[1].result)
    assert.same({ "done", "done", false }, { items[2].state, items[3].state, items[3].result })
  end)

  it("moves a request and an answer that are larger than the socket holds", function()
    declare()
    local id = box:exec [[
      local code = "send({'result': request['data'][-3000000:]}) #"
      return jobs.queue("work"):push(code .. ("x"):rep(9000000))
    ]]
    run(PID)
    assert.is_true(box:exec(("return jobs.find_item(%d).result == ('x'):rep(3000000)"):format(id)))
  end)

  it("ends the job as the answer says, and keeps the process", function()
    declare()
    local items = run(
      PID,
      "send({'error': 'out of paper', 'traceback': 'in print()'})",
      "send({'error': 'busy', 'traceback': 'in wait()', 'delay': '2d'})",
      "send({'fail': 'no such order', 'traceback': 'in find()'})",
      "send({'delay': 600})",
      PID
    )
    local function failure(item)
      return { item.state, #item.errors, item.errors[1].message, item.errors[1].traceback }
    end
    assert.same({ "delayed", 1, "out of paper", "in print()" }, failure(items[2]))
    assert.same({ "delayed", 1, "busy", "in wait()" }, failure(items[3]))
    assert.same({ "dead", 1, "no such order", "in find()" }, failure(items[4]))
    assert.same({ "delayed", {} }, { items[5].state, items[5].errors })
    local waits = box:exec [[
      local function wait(id) return jobs.find_item(id).due - jobs.now() end
      return { wait(2), wait(3), wait(5) }
    ]]
    for i, seconds in ipairs { 3600, 2 * 86400, 600 } do
      assert.near(seconds, waits[i], 200)
    end
    assert.equal(items[1].result, items[6].result)
  end)

  it("counts an error with a delay toward the attempts", function()
    declare "attempts = 3"
    local item = run("send({'error': str(request['attempt']), 'delay': 0})")[1]
    assert.same({ "dead", 3 }, { item.state, #item.errors })
  end)

  it("shows progress while the job runs", function()
    declare()
    local id = push("send({'progress': 0.25, 'message': 'page 1'}); await_file('go'); " .. PID)[1]
    box:engine()
    local progress = sandbox.eventually(function() return scene.item(box, id).progress end)
    assert.same({ 0.25, "page 1" }, { progress.fraction, progress.message })
    box:file("go", "")
    await_result(id)
  end)

  it("logs stray output as that job's", function()
    declare()
    local _, log = run(
      [[print('{"fail": "stray"}'); print('warning', file=sys.stderr); print('no break', end=''); ]]
        .. PID,
      "print('second'); " .. PID
    )
    local seen = {}
    for _, record in ipairs(sandbox.records(log)) do
      seen[#seen + 1] = record.job and record.job .. " " .. record.message or nil
    end
    assert.same({ '1 {"fail": "stray"}', "1 warning", "1 no break", "2 second" }, seen)
  end)

  for name, case in pairs {
    ["exits"] = { "print('last words'); os._exit(3)", "exited with status 3 before it answered" },
    ["exits as if all were well"] = { "os._exit(0)", "exited with status 0 before" },
    ["is killed"] = { "os.kill(os.getpid(), 9)", "was killed by signal 9 (Killed)" },
    ["exits, and leaves a child with its descriptors"] = {
      "note('child', subprocess.Popen(['sleep', '600'], pass_fds=[3]).pid); os._exit(1)",
      "exited with status 1 before it answered",
    },
    ["closes its channel"] = { "os.close(3); time.sleep(600)", "closed descriptor 3 before it" },
    ["breaks off its answer"] = { "os.write(3, b'{'); os._exit(0)", "ended its answer with" },
    ["floods its output"] = { "while True: print('x' * 9999)", "more than 32 MiB of output" },
    ["floods its channel"] = {
      "while True: os.write(3, b'x' * 9999)",
      "a line of more than 32 MiB",
    },
    ["answers with text"] = { "send('OK')", 'sent "OK", which is no answer: it is invalid JSON' },
    ["answers with a number"] = { "send('7')", "it is not an object" },
    ["answers with no known field"] = {
      "send({'ok': {'result': None}})",
      'must have one of "result"',
    },
    ["answers two things"] = { "send({'result': 1, 'fail': 'no'})", 'must have one of "result"' },
    ["asks for a delay that is none"] = { "send({'delay': -1})", '"delay" must be a duration' },
    ["reports impossible progress"] = { "send({'progress': 50})", "a number from 0 to 1" },
  } do
    it("charges one job one attempt when the program " .. name, function()
      declare()
      local items = run(PID, case[1], PID)
      assert.same({ "delayed", 1 }, { items[2].state, #items[2].errors })
      scene.contains(items[2].errors[1].message, "the program /usr/bin/python3 ")
      scene.contains(items[2].errors[1].message, case[2])
      if case[1]:find "last words" then
        scene.contains(items[2].errors[1].traceback, "last words")
      end
      assert.same({ "done", {} }, { items[3].state, items[3].errors })
      assert.not_equal(items[1].result, items[3].result)
      process.await_end(items[1].result)
      if case[1]:find "child" then process.await_end(await_number "child") end
    end)
  end

  it("keeps the log of a flood of short lines near the flood's own size", function()
    declare()
    local items, log = run "while True: sys.stdout.write('flooding\\n' * 9999)"
    scene.contains(items[1].errors[1].message, "more than 32 MiB of output")
    assert.is_true(#log < 48 << 20, #log)
  end)

  for name, code in pairs {
    hangs = "time.sleep(600)",
    ["reports progress for ever"] = "while True: send({'progress': 0})",
  } do
    it("lets other jobs run while a program " .. name .. ", and kills it on a cancel", function()
      declare "concurrency = 2"
      local id = push("note('pid', os.getpid())\n" .. code)[1]
      box:engine("--processes", "1")
      local pid = await_number "pid"
      assert.not_equal(pid, await_result(push(PID)[1]))
      box:ok("item", "cancel", tostring(id))
      process.await_end(pid)
    end)
  end

  it("lets other jobs run while one calls a quick program for ever", function()
    box = sandbox.new {
      ["work.lua"] = ([[
        local program = jobs.program(%s)
        jobs.worker("work", { keep = "1h" }, function(data, job)
          while job.id == 1 do program(data, job) end
          return program(data, job)
        end)
      ]]):format(PROGRAM),
    }
    push [[
send('{"result": 1}')
calls = globals().get('calls', 0) + 1
if calls == 999: note('warm', 1)]]
    box:engine("--processes", "1")
    await_number "warm"
    await_result(push(PID)[1])
    assert.equal(1, #box:json("status").engines[1].processes)
  end)

  it("gives each of many quick jobs its own answer, with slow ones among them", function()
    declare "concurrency = 4"
    box:exec [[
      local list = {}
      for id = 1, 2000 do
        local pause = id % 100 == 0 and "time.sleep(0.002); " or ""
        list[id] = pause .. "send({'result': request['id']})"
      end
      jobs.queue("work"):push_many(list)
    ]]
    box:drain()
    assert.same(
      {},
      box:exec [[
      local wrong = jobs.json.array()
      for id = 1, 2000 do
        if jobs.find_item(id).result ~= id then table.insert(wrong, id) end
      end
      return wrong
    ]]
    )
  end)

  it("charges a program that outlasts the timeout", function()
    declare "timeout = 0.3"
    local item = run("time.sleep(600)")[1]
    assert.same(
      { 1, "timeout: the job ran for more than 0.3 s" },
      { #item.errors, item.errors[1].message }
    )
  end)

  it("says why a program cannot start", function()
    box = sandbox.new {
      ["work.lua"] = [[
        jobs.worker("work", { attempts = 1 }, function(data, job)
          return jobs.program({ data }, { dir = data == "sh" and "nowhere" or nil })(data, job)
        end)
      ]],
    }
    box:file("from-windows", "#!/bin/sh\r\n")
    box:exec [[assert(os.execute "chmod +x from-windows")]]
    local items = run("no-such-program", "sh", "true", "./from-windows")
    scene.contains(items[1].errors[1].message, "cannot run no-such-program: No such file")
    scene.contains(items[2].errors[1].message, "cannot run sh: there is no directory nowhere")
    scene.contains(items[3].errors[1].message, "true exited with status 0 before it answered")
    scene.contains(items[4].errors[1].message, "its interpreter is missing; check its #! line")
  end)

  for name, code in pairs {
    ["exits just after its answer"] = PID .. "; time.sleep(0.1); os._exit(0)",
    ["exits just after its answer, and leaves a child"] = PID
      .. "; subprocess.Popen(['sleep', '600'], pass_fds=[3]); time.sleep(0.1); os._exit(1)",
    ["answers twice"] = [[send(json.dumps({'result': os.getpid()}) + '\n{"fail": "again"}')]],
  } do
    it("charges nobody when a program " .. name, function()
      declare()
      local items = run(code, PID)
      assert.same(
        { "done", {}, "done", {} },
        { items[1].state, items[1].errors, items[2].state, items[2].errors }
      )
      assert.not_equal(items[1].result, items[2].result)
    end)
  end

  for name, case in pairs {
    ["floods its output"] = { "while True: print('x' * 9999)", "flooded its output between jobs" },
    ["sends a line"] = { "send({'result': 1})", "sent more after its answer" },
    ["dies"] = { "os._exit(4)", "exited with status 4 between jobs" },
  } do
    it("replaces a program that " .. name .. " between jobs", function()
      declare()
      local engine = box:engine("--processes", "1")
      local pid = await_result(push(PID .. "; await_file('go')\n" .. case[1])[1])
      box:file("go", "")
      process.await_end(pid)
      assert.not_equal(pid, await_result(push(PID)[1]))
      scene.contains(engine:stop().err, case[2])
    end)
  end

  it("runs as many processes as there are jobs at once", function()
    declare "concurrency = 3"
    local code = "note(str(request['id']), ''); [await_file(n) for n in '123']; " .. PID
    local pids = {}
    for _, item in ipairs((run(code, code, code, code, code, code))) do
      pids[item.result] = true
    end
    assert.equal(3, #require("jobs.base.tables").sorted_keys(pids))
  end)

  it("retires a process after max_jobs", function()
    declare(nil, "max_jobs = 2")
    local items = run(PID, PID, PID)
    assert.equal(items[1].result, items[2].result)
    assert.not_equal(items[2].result, items[3].result)
  end)

  it("retires a process that is idle", function()
    declare(nil, "idle = 0.05")
    box:engine()
    local pid = await_result(push(PID)[1])
    sandbox.eventually(function() return box:read("retired-" .. pid) end)
  end)

  it("kills a retired process that does not exit", function()
    declare(nil, "max_jobs = 1")
    local engine = box:engine()
    process.await_end(await_result(push(PID .. "; time.sleep(600)")[1]))
    scene.contains(engine:stop().err, "did not exit when it was retired")
  end)

  it("retires a process after its job on a reload", function()
    declare()
    local id = push("note('pid', os.getpid()); await_file('go'); " .. PID)[1]
    box:engine("--processes", "1")
    local pid = await_number "pid"
    box:ok "reload"
    box:file("go", "")
    assert.equal(pid, await_result(id))
    process.await_end(pid)
    assert.not_equal(pid, await_result(push(PID)[1]))
  end)

  it("leaves no process behind when the engine is killed", function()
    declare "concurrency = 2"
    push [[
note('child', subprocess.Popen(['sleep', '600']).pid)
note('busy', os.getpid())
time.sleep(600)]]
    local engine = box:engine("--processes", "1")
    local pids = { await_number "busy", await_number "child" }
    pids[3] = await_result(push(PID .. "; time.sleep(600)")[1])
    engine:kill()
    for _, pid in ipairs(pids) do
      process.await_end(pid)
    end
  end)

  it("hands the job back when its program is stopped together with the engine", function()
    declare()
    local id = push("note('pid', os.getpid()); time.sleep(600)")[1]
    local engine = box:engine("--processes", "1")
    local pid = await_number "pid"
    engine:signal "sigterm"
    uv.kill(pid, "sigterm")
    assert.equal(0, engine:wait().code)
    local item = scene.item(box, id)
    assert.same({ "ready", {} }, { item.state, item.errors })
  end)

  it("sets the directory and the environment, without the engine's secrets", function()
    declare(nil, [[dir = "jobs", env = { NEW = 7 }]])
    box.env.LUAJOBS_TOKEN = ("secret"):rep(6)
    local code = "send({'result': [os.getcwd(), os.environ['NEW'], 'LUAJOBS_TOKEN' in os.environ]})"
    assert.same({ box.root .. "/jobs", "7", false }, run(code)[1].result)
  end)

  it("commits what the job has written before the program hears of it", function()
    box = sandbox.new {
      ["work.lua"] = ([[
        local program = jobs.program(%s)
        jobs.worker("work", function(data, job)
          jobs.state.set("written", true)
          return program(data, job)
        end)
      ]]):format(PROGRAM),
    }
    push "note('pid', os.getpid()); time.sleep(600)"
    local engine = box:engine()
    await_number "pid"
    engine:kill()
    assert.is_true(box:exec [[return jobs.state.get "written"]])
  end)

  it("refuses misuse", function()
    box = sandbox.new()
    scene.refuses(box, {
      { [[jobs.program "php worker.php"]], "jobs.program takes a list" },
      { [[jobs.program({ "php" }, { max_job = 1 })]], 'did you mean "max_jobs"?' },
      { [[jobs.program({ "php" }, { max_jobs = 0 })]], "a whole number of at least 1" },
      { [[jobs.program({ "php" }, { env = { ["A=B"] = 1 } })]], "the name of an environment" },
      { [[jobs.program { "php", "a\0b" }]], "an argument holds a zero byte" },
      { [[jobs.program { "" }]], "an empty name for the program" },
      { [[jobs.program({ "php" }, { env = { A = "\0" } })]], "the variable A holds a zero byte" },
      { [[jobs.program({ "php" }, { env = { ["A\0"] = 1 } })]], "the name of an environment" },
      { [[jobs.program { "php" } {}]], "call it with (data, job)" },
    })
  end)
end)
