-- A folder with a jobs directory and a store, in which a spec uses the real program.
--
--   after_each(sandbox.close_all)
--   local box = sandbox.new { ["mail.lua"] = [[jobs.worker("mail", function() end)]] }
--   box:ok("queue", "push", "mail")
--   box:drain()
--   assert.equal(0, box:exec [[return jobs.queue("mail"):count()]])
local postgres = require "support.postgres"
local process = require "support.process"
local uv = require "luv"

require "jobs"
local json = require "jobs.library.json"

local sandbox = {
  program = assert(os.getenv "LUAJOBS_BUILD", "run the specs with ./dev test") .. "/luajobs",
  eventually = process.eventually,
  sleep = process.sleep,
  now = process.now,
  -- Set in the pass that runs the specs on PostgreSQL.
  postgres_port = tonumber(os.getenv "LUAJOBS_TEST_POSTGRES" or ""),
}

local open = {}

local Box = {}
Box.__index = Box

local function make_folders(path)
  for stop in path:gmatch "()/" do
    uv.fs_mkdir(path:sub(1, stop), 493)
  end
end

-- Writes a file below the sandbox, and returns its path.
function Box:file(name, text)
  local path = self.root .. "/" .. name
  make_folders(path)
  process.write(path, text)
  return path
end

function Box:read(name) return process.read(self.root .. "/" .. name) end

-- Writes a script, in one step, so that no engine can load it empty. Unless it requires `jobs`
-- itself, that is done for it, on its first line.
function Box:write(name, text)
  local needs_jobs = text:find "jobs%." and not text:find 'require%s*%(?"jobs"'
  local draft = self:file(".draft", (needs_jobs and 'local jobs = require "jobs" ' or "") .. text)
  local path = self.root .. "/jobs/" .. name
  make_folders(path)
  assert(os.rename(draft, path))
  return path
end

-- Starts any program in the sandbox. A table after the words has `input` and `env`.
function Box:spawn(...)
  local words = { ... }
  local how = type(words[#words]) == "table" and table.remove(words) or {}
  local env = { PWD = self.root }
  for _, variables in ipairs { self.env, how.env or {} } do
    for name, value in pairs(variables) do
      env[name] = value
    end
  end
  local files = ("%s/.process/%d"):format(self.root, #self.processes + 1)
  local started =
    process.start(words, { cwd = self.root, env = env, input = how.input, files = files })
  table.insert(self.processes, started)
  return started
end

-- Returns the output of a shell script that must succeed. Its $0 is luajobs.
function Box:shell(script)
  local result = self:spawn("sh", "-ec", script, sandbox.program):wait()
  assert(result.code == 0, result.err)
  return result.out
end

-- Starts luajobs.
function Box:start(...) return self:spawn(sandbox.program, ...) end

-- Returns { code, out, err }.
function Box:run(...) return self:start(...):wait() end

-- Returns the output of a command that must succeed, and what it logged.
function Box:ok(...)
  local started = self:start(...)
  local result = started:wait()
  assert(
    result.code == 0,
    ("luajobs %s: exit %d\n%s"):format(started.command, result.code, result.err)
  )
  return result.out, result.err
end

function Box:json(...)
  local words = { ... }
  table.insert(words, #words + (type(words[#words]) == "table" and 0 or 1), "--json")
  local out = self:ok(table.unpack(words))
  if out ~= "" then return assert(json.decode(out)) end
end

-- Runs Lua outside any job, and returns its first result, which travels as JSON.
function Box:exec(code)
  local out = self:ok("exec", "--json", "-e", "return { (function() " .. code .. "\nend)() }")
  local result = assert(json.decode(out:match "([^\n]*)\n$"))[1]
  if result ~= json.null then return result end
end

function Box:counts(queue) return self:exec(("return jobs.queue(%q):counts()"):format(queue)) end

-- Runs all that can run, and returns the log.
function Box:drain(...) return (select(2, self:ok("run", "--until-idle", ...))) end

-- Starts `luajobs run`, and returns its process once it works.
function Box:engine(...)
  local engine = self:start("run", ...)
  process.eventually(
    function() return not engine:is_running() or engine:errors():find "started" end
  )
  assert(engine:is_running(), engine:errors())
  return engine
end

-- The records that a log in JSON lines holds.
function sandbox.records(log)
  local records = {}
  for line in log:gmatch "[^\n]+" do
    records[#records + 1] = line:find "^{" and json.decode(line) or nil
  end
  return records
end

-- Makes a check that must hold as soon as a process has been killed. PostgreSQL only hears of that
-- a moment later.
function sandbox.after_kill(check)
  if not sandbox.postgres_port then return check() end
  process.eventually(function() return check() or true end)
end

-- Writes the scripts, by their paths, and unless `how.init` is false creates the store, which
-- `how.store` may name.
function sandbox.new(scripts, how)
  local root = assert(uv.fs_mkdtemp((os.getenv "TMPDIR" or "/tmp") .. "/luajobs-spec-XXXXXX"))
  local box = setmetatable({ root = uv.fs_realpath(root), processes = {}, env = {} }, Box)
  table.insert(open, box)
  for name in pairs(uv.os_environ()) do
    if name:find "^LUAJOBS_" then box.env[name] = false end
  end
  if how and how.store then
    box.env.LUAJOBS_STORE = how.store
  elseif sandbox.postgres_port then
    box.env.LUAJOBS_STORE, box.return_database = postgres.lend_database(sandbox.postgres_port)
  end
  make_folders(box.root .. "/.process/")
  box:write("empty.lua", "") -- or `init` would write its example
  for name, text in pairs(scripts or {}) do
    box:write(name, text)
  end
  if not (how and how.init == false) then box:ok "init" end
  return box
end

-- A sandbox with one of the scripts in jobs/.
function sandbox.example(name)
  local script = assert(process.read("jobs/" .. name))
  return sandbox.new { [name] = script }
end

function sandbox.close_all()
  while #open > 0 do
    local box = table.remove(open)
    for _, started in ipairs(box.processes) do
      if started:is_running() then started:kill() end
      if box.after_process then box.after_process(started) end
    end
    if box.return_database then box.return_database() end
    os.execute(("rm -rf %q"):format(box.root))
  end
end

return sandbox
