-- What the specs of the engine's guarantees share: a table that jobs write to, gates that hold a
-- job until the spec opens them, and ways to look at both.
local sandbox = require "support.sandbox"
local uv = require "luv"

local faults = {}

-- Scripts get it as `kit`. The table has no key, so that a row written twice shows.
local KIT = [[
local jobs = require "jobs"
local kit = {}

function kit.record(name) jobs.db:exec("INSERT INTO done VALUES (?)", tostring(name)) end

-- Leaves a line outside the store, where no rollback removes it.
function kit.mark(name, line)
  local file <close> = assert(io.open(name, "a"))
  file:write(tostring(line or "") .. "\n")
end

function kit.is_open(gate)
  local file <close> = io.open(gate)
  return file ~= nil
end

function kit.wait(gate)
  while not kit.is_open(gate) do jobs.sleep(0.01) end
end

-- Never waits, so nothing else runs in this process.
function kit.spin(gate)
  while not kit.is_open(gate) do end
end

-- Stays inside one C call, until the spec opens the pipe.
function kit.block(pipe) io.open(pipe):close() end

function kit.stick() string.find(("a"):rep(200), (".-"):rep(12) .. "b") end

function kit.pid()
  local file <close> = io.open "/proc/self/stat"
  return file:read "n"
end

return kit
]]

faults.PRELUDE = 'local jobs, kit = require "jobs", require "kit" '

local Box = {}

-- Writes jobs/work.lua, with `jobs` and `kit` at hand.
function Box:script(text) return self:write("work.lua", faults.PRELUDE .. text) end

-- Pushes the payloads, or the numbers from 1 to that many, and returns their ids.
function Box:push(queue, payloads)
  if type(payloads) == "table" then
    payloads = ("jobs.json.decode(%q)"):format(require("jobs.library.json").encode(payloads))
  else
    payloads = ("(function(list) for n = 1, %d do list[n] = n end return list end) {}"):format(
      payloads
    )
  end
  return self:exec(("return jobs.queue(%q):push_many(%s)"):format(queue, payloads))
end

-- What jobs have recorded, sorted as text.
function Box:rows()
  local names = {}
  for i, row in ipairs(self:exec [[return jobs.db:query "SELECT name FROM done"]]) do
    names[i] = row.name
  end
  table.sort(names)
  return names
end

-- How many rows there are, and how many different ones.
function Box:tally()
  local row =
    self:exec [[return jobs.db:one "SELECT count(*) AS n, count(DISTINCT name) AS d FROM done"]]
  return { row.n, row.d }
end

function Box:await_rows(count)
  sandbox.eventually(function() return self:tally()[1] >= count end)
end

function Box:marks(name)
  local lines = {}
  for line in (self:read(name) or ""):gmatch "(.-)\n" do
    lines[#lines + 1] = line
  end
  return lines
end

function Box:await_marks(name, count)
  sandbox.eventually(function() return #self:marks(name) >= (count or 1) end)
  return self:marks(name)
end

function Box:open(gate) self:file(gate, "") end

function Box:pipe(name) assert(self:spawn("mkfifo", name):wait().code == 0) end

-- Ends a kit.block.
function Box:unblock(pipe)
  local flags = uv.constants.O_WRONLY | uv.constants.O_NONBLOCK
  uv.fs_close(
    sandbox.eventually(function() return uv.fs_open(self.root .. "/" .. pipe, flags, 0) end)
  )
end

function Box:item(id) return self:json("item", "show", id) end

function Box:await_state(id, state)
  return sandbox.eventually(function()
    local item = self:item(id)
    return assert(item.state == state, item.state) and item
  end)
end

function Box:size(name) return (uv.fs_stat(self.root .. "/" .. name) or { size = 0 }).size end

-- A sandbox with those methods too. `settings` is what goes between the braces of settings.lua,
-- and `how` is for sandbox.new.
function faults.box(script, settings, how)
  local box = sandbox.new({
    ["lib/kit.lua"] = KIT,
    ["table.lua"] = [[jobs.migration("done", "CREATE TABLE done (name TEXT)")]],
    ["settings.lua"] = ("return { %s }"):format(settings or ""),
    ["work.lua"] = faults.PRELUDE .. (script or ""),
  }, how)
  for name, method in pairs(Box) do
    box[name] = method
  end
  return box
end

function faults.count(text, pattern) return select(2, text:gsub(pattern, "")) end

function faults.await_log(process, pattern, times)
  sandbox.eventually(
    function()
      return assert(faults.count(process:errors(), pattern) >= (times or 1), process:errors())
    end
  )
end

-- Of an engine that listens.
function faults.url(engine) return "http://" .. engine:errors():match '"listen":"(.-)"' end

-- `./dev soak` sets both.
faults.SOAK_SECONDS = tonumber(os.getenv "LUAJOBS_SOAK" or "")
faults.SEED = tonumber(os.getenv "LUAJOBS_SEED" or "1")

function faults.scale(quick, long) return faults.SOAK_SECONDS and long or quick end

faults.EMPTY = { ready = 0, delayed = 0, claimed = 0, dead = 0 }

return faults
