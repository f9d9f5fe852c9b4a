-- A line from a worker program is refused with a reason, or it says one thing, within its bounds.
local describe = require("jobs.base.mistake").describe
local read_reply = require("jobs.library.program").read_reply

return {
  seeds = {
    '{"result": {"pages": [1, null]}}',
    '{"result": null}',
    '{"error": "no paper", "traceback": "line 1", "delay": "5m"}',
    '{"fail": {"code": 7}}',
    '{"delay": 30}',
    '{"progress": 0.5, "message": "half"}',
  },
  run = function(line)
    local reply, why = read_reply(line)
    if not reply then return assert(type(why) == "string", "it was refused with no reason") end
    local said = 0
    for _, name in ipairs { "result", "error", "fail", "progress" } do
      if reply[name] ~= nil then
        said = said + 1
        assert(type(describe(reply[name])) == "string", "it cannot be shown")
      end
    end
    assert(said <= 1, "it says several things")
    assert((reply.delay or 0) >= 0, "its delay is negative")
    assert((reply.progress or 0) >= 0 and (reply.progress or 0) <= 1, "its progress is no fraction")
  end,
}
