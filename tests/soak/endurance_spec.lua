local faults = require "support.faults"
local load = require "support.load"
local process = require "support.process"
local sandbox = require "support.sandbox"
local uv = require "luv"

after_each(sandbox.close_all)

local SAMPLES = 60
local MIB = 1 << 20

-- It moves the jobs' rows to a file, so that the store stays level and they can be audited.
local SWEEP = [[
  jobs.cron("sweep", { every = "1s" }, function()
    local names = {}
    for i, row in ipairs(jobs.db:query "DELETE FROM done RETURNING name") do names[i] = row.name end
    jobs.commit()
    if names[1] then kit.mark("swept", table.concat(names, "\n")) end
  end)]]

local function count_descriptors(pid)
  local count, folder = 0, uv.fs_scandir(("/proc/%d/fd"):format(pid))
  while folder and uv.fs_scandir_next(folder) do
    count = count + 1
  end
  return count
end

local function measure(running)
  local sample = { memory = 0, descriptors = 0 }
  sample.store, sample.wal = running.box:size "jobs.db", running.box:size "jobs.db-wal"
  for _, pid in ipairs { running.engine.pid, table.unpack(running.engine:children()) } do
    local status = process.read(("/proc/%d/status"):format(pid)) or ""
    sample.memory = math.max(sample.memory, tonumber(status:match "VmRSS:%s*(%d+)" or 0) * 1024)
    sample.descriptors = math.max(sample.descriptors, count_descriptors(pid))
  end
  return sample
end

-- Over one of the three thirds of the time.
local function median(samples, name, third)
  local values = {}
  for i = 1, SAMPLES // 3 do
    values[i] = samples[(third - 1) * SAMPLES // 3 + i][name]
  end
  table.sort(values)
  return values[#values // 2]
end

describe("an engine under a steady mixed load #sqlite", function()
  it("loses and doubles nothing, and keeps its memory, descriptors, store and WAL level", function()
    -- The history reaches one of its limits within the first third of the time.
    local settings = 'keep_batches = "1s", history = { size = "16MiB", age = %f }'
    local running = load.start(nil, settings:format(faults.SOAK_SECONDS / 3))
    running.box:write("sweep.lua", faults.PRELUDE .. SWEEP)
    running.box:ok "reload"
    local samples = {}
    for i = 1, SAMPLES do
      sandbox.sleep(faults.SOAK_SECONDS / SAMPLES)
      samples[i] = measure(running)
    end
    running:finish()
    assert.not_matches('"message":"process %d+', running.engine:errors())
    running:audit(running.box:marks "swept")

    -- The first third is for caches to fill.
    for name, slack in pairs { memory = 2 * MIB, descriptors = 4, store = MIB, wal = 4 * MIB } do
      local middle, last = median(samples, name, 2), median(samples, name, 3)
      print(("# figure: %s %d, %d, %d"):format(name, median(samples, name, 1), middle, last))
      assert(last <= middle + slack, ("%s grew from %d to %d"):format(name, middle, last))
    end
    print(("# figure: %d confirmed"):format(#running.box:marks "confirmed"))
  end)
end)
