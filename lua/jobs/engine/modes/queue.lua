-- The run mode of `luajobs queue run`: one queue, until it is empty or a limit is reached.
local engine = require "jobs.engine"
local jobs = require "jobs"
local registry = require "jobs.engine.registry"
local work = require "jobs.base.bindings.work"

---@param name string
---@param limits { seconds?: number, items?: integer }
---@param report fun(summary: table): integer
---@return jobs.RunMode
return function(name, limits, report)
  local mode = {}

  function mode.check() registry.need("worker", name) end

  function mode.direct(process)
    local memo = process.memo
    memo.started = memo.started or jobs.now()
    engine.save_memo(process)
    local goes_on = true
    if not memo.summary then
      work.limit(limits.items or math.maxinteger)
      work.open_consumer(
        name,
        { seconds = limits.seconds and memo.started + limits.seconds - jobs.now() }
      )
      goes_on = engine.drain()
      memo.summary = work.counters()
      memo.summary.queue, memo.summary.suspension = name, work.suspension(name)
      memo.summary.seconds = jobs.now() - memo.started
      engine.save_memo(process)
    end
    if goes_on and registry.need("worker", name).options.on_dead then
      work.close_consumer(name)
      work.limit(math.maxinteger)
      work.open_consumer("@dead:" .. name)
      engine.drain()
    end
    return math.max(report(memo.summary), engine.idle_status())
  end

  return mode
end
