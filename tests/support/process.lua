-- Real processes for the specs. Output goes to files, so a process never waits for its reader.
local uv = require "luv"

local process = {}

local PATIENCE = 30 -- seconds; only a failing test waits that long

function process.now() return uv.hrtime() / 1e9 end

-- Runs the loop for that long, or until `is_done` says so.
local function run_loop(seconds, is_done)
  local timer, is_over = uv.new_timer(), false
  uv.update_time()
  timer:start(math.ceil(seconds * 1000), 0, function()
    is_over = true
    uv.stop()
  end)
  while not (is_over or is_done and is_done()) do
    uv.run "once"
  end
  timer:close()
  uv.run "nowait" -- luv crashes at exit on a handle that is still closing
end

-- Exits are noticed meanwhile, and servers in the spec keep answering.
function process.sleep(seconds) run_loop(seconds) end

-- Calls `condition` until it returns a true value, which is returned. Errors count as "not yet".
function process.eventually(condition, seconds)
  local deadline, pause = process.now() + (seconds or PATIENCE), 0.002
  while true do
    local ok, result = pcall(condition)
    if ok and result then
      return result
    elseif process.now() > deadline then
      error(ok and "the condition never came true" or result, 2)
    end
    process.sleep(pause)
    pause = math.min(pause * 1.5, 0.1)
  end
end

function process.read(path)
  local file <close> = io.open(path, "rb")
  return file and file:read "a"
end

function process.write(path, text)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(text))
end

-- Of any process. A zombie has let go of its files once its last thread has gone.
function process.has_ended(pid)
  local status = process.read(("/proc/%d/status"):format(pid))
  return not status or status:find "State:%s+Z.*Threads:%s+1\n" ~= nil
end

function process.await_end(pid)
  process.eventually(function() return process.has_ended(pid) end)
end

function process.children(pid)
  local pids = {}
  local listed = process.read(("/proc/%d/task/%d/children"):format(pid, pid))
  for child in (listed or ""):gmatch "%d+" do
    pids[#pids + 1] = tonumber(child)
  end
  return pids
end

local Process = {}
Process.__index = Process

function Process:output() return process.read(self.files .. ".out") end

function Process:errors() return process.read(self.files .. ".err") end

function Process:is_running()
  uv.run "nowait"
  return self.code == nil
end

-- By name, such as "sigterm".
function Process:signal(name)
  if self:is_running() then uv.kill(self.pid, name) end
end

function Process:children() return process.children(self.pid) end

-- Returns { code, out, err }. A process that a signal ended has the code 128 + its number.
function Process:wait(seconds)
  run_loop(seconds or 2 * PATIENCE, function() return self.code end)
  assert(self.code, ("%s did not end:\n%s"):format(self.command, self:errors()))
  return { code = self.code, out = self:output(), err = self:errors() }
end

-- SIGTERM, and then its result.
function Process:stop()
  self:signal "sigterm"
  return self:wait()
end

-- SIGKILL. Returns once its children, which must die with it, are gone too.
function Process:kill()
  local children = self:is_running() and self:children() or {}
  self:signal "sigkill"
  self:wait()
  for _, pid in ipairs(children) do
    process.await_end(pid)
  end
end

-- `how` has `files`, the stem of its output files, and may have `cwd`, `input` and `env`, in which
-- false unsets a variable.
function process.start(words, how)
  local environment = {}
  local variables = uv.os_environ()
  for name, value in pairs(how.env or {}) do
    variables[name] = value or nil
  end
  for name, value in pairs(variables) do
    environment[#environment + 1] = name .. "=" .. value
  end
  local arguments = {}
  for i = 2, #words do
    arguments[i - 1] = tostring(words[i])
  end
  process.write(how.files .. ".in", how.input or "")
  local stdio = {
    uv.fs_open(how.files .. ".in", "r", 0),
    uv.fs_open(how.files .. ".out", "a", 384),
    (uv.fs_open(how.files .. ".err", "a", 384)),
  }
  local self = setmetatable({ files = how.files, command = table.concat(arguments, " ") }, Process)
  local handle
  handle, self.pid = uv.spawn(words[1], {
    args = arguments,
    cwd = how.cwd,
    env = environment,
    stdio = stdio,
  }, function(code, signal)
    self.code = signal ~= 0 and 128 + signal or code
    handle:close()
  end)
  for _, fd in ipairs(stdio) do
    uv.fs_close(fd)
  end
  assert(handle, self.pid)
  return self
end

return process
