-- Jobs in other languages, beside what those languages' applications use today.
local json = require "dkjson"
local laravel = require "support.laravel"
local rig = require "bench.rig"
local sandbox = require "support.sandbox"
local uv = require "luv"

local PYTHON = "/usr/bin/python3" -- Debian's own, which is the one that has Celery.
-- Both sides of the Laravel workload have this many PHP processes.
local LARAVEL_PROCESSES = 4

local function copy_programs(box)
  box:shell(("cp %q/clients/luajobs.* %q/tests/bench/programs/* ."):format(uv.cwd(), uv.cwd()))
end

local function drain_through(interpreter, file)
  return function(n)
    local bench =
      rig.new(([[jobs.worker("bench", jobs.program { %q, %q })]]):format(interpreter, file))
    copy_programs(bench.box)
    return (bench:load(n):drain(n))
  end
end

-- From the first task's start to the last one's, so Celery's own start costs it nothing.
local function celery(n)
  local bench = rig.new ""
  local box = bench.box
  copy_programs(box)
  box:spawn("redis-server", "--port", "0", "--unixsocket", box.root .. "/redis.sock")
  sandbox.eventually(function() return uv.fs_stat(box.root .. "/redis.sock") end)
  rig.output(box:spawn(PYTHON, "tasks.py", "push", n))

  local command = "exec %s -m celery -A tasks worker "
    .. "--without-gossip --without-mingle --without-heartbeat"
  local worker = box:spawn("sh", "-c", command:format(PYTHON))
  rig.output(box:spawn(PYTHON, "tasks.py", "wait"))
  assert(worker:stop().code == 0, "Celery failed")
  bench:verify(n)

  local first, last = math.huge, 0
  for name in uv.fs_scandir_next, uv.fs_scandir(box.root) do
    local tally = name:find "^tally%." and json.decode(box:read(name))
    if tally then
      first, last = math.min(first, tally.first), math.max(last, tally.last)
    end
  end
  return n / (last - first)
end

local DISPATCH = [[
  foreach (array_chunk(range(1, %d), 1000) as $ids) {
      Queue::bulk(array_map(fn ($id) => new Counted(
          ['id' => $id, 'email' => "user$id@example.com", 'template' => 'welcome'],
      ), $ids));
  }
]]

-- The guide's script declares the workers. On both sides, the time includes starting Laravel.
local function laravel_on_luajobs(n)
  local bench = rig.new ""
  laravel.install(bench.box)
  assert(bench.box:read("jobs/laravel.lua"):find("concurrency = " .. LARAVEL_PROCESSES))
  bench:produce("probe.set_paused(true)", n)
  bench:engine()
  laravel.run(bench.box, DISPATCH:format(n))
  return (bench:drain(n))
end

local function laravel_on_database(n)
  local bench = rig.new ""
  local box = bench.box
  box.env.QUEUE_CONNECTION, box.env.DATABASE_URL = "database", rig.database()
  laravel.install(box)
  laravel.run(box, DISPATCH:format(n) .. "DB::statement('ANALYZE jobs');")

  local start, workers = sandbox.now(), {}
  for i = 1, LARAVEL_PROCESSES do
    workers[i] =
      box:spawn("php", "artisan", "queue:work", "--quiet", "--stop-when-empty", "--sleep=0")
  end
  for _, worker in ipairs(workers) do
    rig.output(worker)
  end
  local seconds = sandbox.now() - start
  bench:verify(n)
  return n / seconds
end

local PROGRAM_ROWS = {
  { "a warm program", unit = "jobs/s", required = 10000 },
  { "beside Celery", unit = "jobs/s", versus = "celery", required = 5, goal = 10 },
}

return {
  {
    name = "python",
    about = "jobs done by a Python program, through jobs.program",
    n = 200000,
    small = 200,
    measure = drain_through(PYTHON, "counted.py"),
    rows = PROGRAM_ROWS,
  },
  {
    name = "php",
    about = "jobs done by a PHP program, through jobs.program",
    n = 200000,
    small = 200,
    measure = drain_through("php", "counted.php"),
    rows = PROGRAM_ROWS,
  },
  {
    name = "celery",
    about = "the baseline of python and php: the same function in Celery, on Redis",
    n = 10000,
    small = 100,
    measure = celery,
  },
  {
    name = "laravel",
    about = "a Laravel application's jobs, through the queue driver",
    n = 50000,
    small = 100,
    measure = laravel_on_luajobs,
    rows = { { "beside queue:work", unit = "jobs/s", versus = "queue_work", required = 3 } },
  },
  {
    name = "queue_work",
    about = "the baseline of laravel: queue:work on its database driver, with PostgreSQL",
    n = 10000,
    small = 100,
    measure = laravel_on_database,
  },
}
