-- A wall clock for the programs of a sandbox, which a spec can set while they run. It keeps
-- ticking, and the monotonic clock is left alone. It takes libfaketime. A store on PostgreSQL
-- goes by the server's clock, so tag such a test #sqlite.
local uv = require "luv"

require "jobs"
local date = require "jobs.native.date"

local clock = {}

-- The program faketime would know, but it fails if a killed process with its pid left a semaphore.
local function find_library()
  local listing <close> =
    assert(io.popen "find /usr/lib* /usr/local/lib* -maxdepth 3 -name libfaketimeMT.so.1")
  return (assert(listing:read "l", "these specs need libfaketime"))
end

local library

-- Returns the function that sets the clock to a time in RFC 3339, and calls it with `start`.
function clock.fake(box, start)
  library = library or find_library()
  local path = box.root .. "/.clock"
  box.env.LD_PRELOAD = library
  box.env.FAKETIME_TIMESTAMP_FILE = path
  box.env.FAKETIME_NO_CACHE = "1"
  box.env.FAKETIME_DONT_FAKE_MONOTONIC = "1"
  -- Or each stat takes a shared semaphore, which a process that is killed leaves taken for ever.
  box.env.NO_FAKE_STAT = "1"
  -- The library removes these two files only when a process exits normally.
  function box.after_process(ended)
    os.remove("/dev/shm/faketime_shm_" .. ended.pid)
    os.remove("/dev/shm/sem.faketime_sem_" .. ended.pid)
  end
  local function set(time)
    local seconds, microseconds = uv.gettimeofday()
    local offset = assert(date.parse(time)) - seconds - microseconds / 1e6
    assert(os.rename(box:file(".clock.new", ("%+.6f\n"):format(offset)), path))
  end
  set(start)
  return set
end

return clock
