-- Calls of jobs.http outside any job, for the specs of that module.
local calls = {}

-- Gives the code `http`, and the addresses that the sandbox has in WEB and OTHER.
calls.PRELUDE = [[local http, WEB, OTHER = jobs.http, os.getenv "WEB", os.getenv "OTHER" ]]

-- Returns three functions that run code in the sandbox that `current_box` gives. `exec` returns the
-- code's result, `failure` the message of a call that returns nil, and `misuse` what a call raises.
function calls.in_box(current_box)
  local function exec(code) return current_box():exec(calls.PRELUDE .. code) end
  local function failure(call)
    return exec(("local r, why = %s assert(r == nil) return why"):format(call))
  end
  local function misuse(call)
    return exec(("return select(2, pcall(function() %s end))"):format(call))
  end
  return exec, failure, misuse
end

return calls
