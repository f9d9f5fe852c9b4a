-- What a job does before it reaches outside the engine.
local note_effect = require("jobs.base.bindings.workflow").note_effect
local wait = require "jobs.base.bindings.wait"

local outside = {}

---Waits until the job's writes are on disk, so that nothing outside learns of a write that a power
---cut could still undo.
---@param effect? string What the job is about to change, such as "sent mail". A workflow
---may not park after such an effect outside a step, since its replay would repeat it.
function outside.prepare(effect)
  if effect then note_effect(effect) end
  wait.flush()
end

return outside
