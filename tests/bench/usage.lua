-- What a process and its children use, from /proc.
local process = require "support.process"
local uv = require "luv"

local usage = {}

local function total(started, of)
  local sum = of(started.pid)
  for _, pid in ipairs(started:children()) do
    sum = sum + of(pid)
  end
  return sum
end

local function mebibytes(file, field)
  return function(pid)
    local text = process.read(("/proc/%d/%s"):format(pid, file)) or ""
    return tonumber(text:match("\n" .. field .. ":%s+(%d+)") or 0) / 1024
  end
end

function usage.pss(started) return total(started, mebibytes("smaps_rollup", "Pss")) end

function usage.resident(started) return total(started, mebibytes("status", "VmRSS")) end

-- The most that it has resident until `running`, by default itself, has ended.
function usage.peak(started, running)
  local most = 0
  repeat
    most = math.max(most, usage.resident(started))
    process.sleep(0.02)
  until not (running or started):is_running()
  return math.max(most, usage.resident(started))
end

function usage.cpu_seconds(started)
  return total(started, function(pid)
    local threads, nanoseconds = ("/proc/%d/task/"):format(pid), 0
    for thread in uv.fs_scandir_next, uv.fs_scandir(threads) do
      nanoseconds = nanoseconds + process.read(threads .. thread .. "/schedstat"):match "%d+"
    end
    return nanoseconds / 1e9
  end)
end

return usage
