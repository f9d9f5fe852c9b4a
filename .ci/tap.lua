-- Busted's results as TAP. Its own TAP handler (2.1.1) crashes on a spec that does not parse.
-- Each test is announced as it starts, so that the last line names one that hangs or crashes.
return function()
  local busted = require "busted"
  local handler = require "busted.outputHandlers.base"()
  local count = 0

  local function write(text)
    io.stdout:write(text, "\n"):flush()
    return nil, true -- lets busted's other subscribers run
  end

  local function write_result(verdict, name)
    count = count + 1
    return write(("%s %d - %s"):format(verdict, count, name))
  end

  local function on_start(element) return write("# started: " .. handler.getFullName(element)) end

  local function on_end(element, _, status)
    local name = handler.getFullName(element)
    if status == "pending" then return write_result("ok", "# SKIP " .. name) end
    return write_result(status == "success" and "ok" or "not ok", name)
  end

  -- A test's failure is counted as the test ends. One in a file, a block or a hook is counted here.
  local function on_failure(element, _, message, trace)
    if element.descriptor ~= "it" then write_result("not ok", handler.getFullName(element)) end
    if type(message) ~= "string" then message = require("pl.pretty").write(message) end
    local text = message .. (trace and trace.traceback or "")
    return write("# " .. text:gsub("%s+$", ""):gsub("\n", "\n# "))
  end

  busted.subscribe({ "test", "start" }, on_start)
  busted.subscribe({ "test", "end" }, on_end)
  busted.subscribe({ "failure" }, on_failure)
  busted.subscribe({ "error" }, on_failure)
  busted.subscribe({ "suite", "end" }, function() return write("1.." .. count) end)
  return handler
end
