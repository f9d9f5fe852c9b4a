local faults = require "support.faults"
local json = require "jobs.library.json"
local sandbox = require "support.sandbox"

after_each(sandbox.close_all)

-- Runs a command with its standard error on a stream that is read only once the file "read" exists.
-- What is read goes to standard output, and SIGTERM is passed on.
local READER = [=[
import os, pty, signal, socket, subprocess, sys, time, tty
kind = sys.argv[1]
if kind == "socket":
    ours, theirs = (end.detach() for end in socket.socketpair())
elif kind == "terminal":
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
else:
    ours, theirs = os.pipe()
    os.set_blocking(theirs, kind == "pipe")
words = ["setpriv", "--pdeathsig", "KILL", *sys.argv[2:]]
command = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=theirs)
os.close(theirs)
signal.signal(signal.SIGTERM, lambda *_: command.terminate())
while command.poll() is None and not os.path.exists("read"):
    time.sleep(0.01)
try:
    while piece := os.read(ours, 65536):
        os.write(1, piece)
except OSError:  # A terminal ends with EIO.
    pass
sys.exit(command.wait())
]=]

local function start_unread(box, kind, ...)
  local env = { LUAJOBS_LOG = "json" }
  local words = { "python3", box:file("reader.py", READER), kind, sandbox.program, ... }
  words[#words + 1] = { env = env }
  return box:spawn(table.unpack(words))
end

-- Returns how many long records the log has, and how many records it says were dropped.
local function count_records(log, size)
  local kept, dropped = 0, 0
  for line in log:gmatch "[^\n]+" do
    local record = assert(json.decode(line))
    kept = kept + (#record.message == size and 1 or 0)
    dropped = dropped + (record.dropped or 0)
  end
  return kept, dropped
end

local LOUD = [[jobs.worker("loud", { attempts = 1 }, function(size)
  for _ = 1, 10 do print(("x"):rep(size)) end
  kit.mark "runs"
end)]]

local function loud_box(count, size)
  local box = faults.box(LOUD)
  box:exec(("for _ = 1, %d do jobs.queue('loud'):push(%d) end"):format(count, size))
  return box
end

describe("a log that nobody reads", function()
  for _, kind in ipairs { "pipe", "non-blocking pipe", "socket", "terminal" } do
    it(("on a %s holds up no job, and loses only whole records, counted"):format(kind), function()
      local box = loud_box(50, 20000)
      local engine = start_unread(box, kind, "run", "--processes", 2)
      box:await_marks("runs", 50)
      box:open "read"
      sandbox.eventually(function() return engine:output():find '"dropped":' end)
      local result = engine:stop()
      assert.equal(0, result.code)
      local kept, dropped = count_records(result.out, 20000)
      assert.is_true(kept >= 200 and dropped > 0)
      local has_started = result.out:find '"started"' -- The other process may have filled the log.
      assert.equal(has_started and 500 or 501, kept + dropped)
    end)
  end

  it("keeps the supervisor from neither a reload nor a stop", function()
    local box = loud_box(10, 20000)
    local engine = start_unread(box, "pipe", "run", "--processes", 1)
    box:await_marks("runs", 10)
    box:ok "reload"
    assert.equal(0, engine:stop().code)
  end)
end)

describe("a reader that is slow", function()
  it("gets every record of a run that has finished meanwhile", function()
    local box = loud_box(10, 5000)
    local command = start_unread(box, "pipe", "run", "--until-idle")
    box:await_marks("runs", 10)
    box:open "read"
    assert.same({ 100, 0 }, { count_records(command:wait().out, 5000) })
  end)

  it("gets every record of a command that logs more than the buffer holds", function()
    local box = faults.box()
    box:open "read"
    local code = 'for _ = 1, 200 do jobs.log.info(("x"):rep(100000)) end'
    local command = start_unread(box, "socket", "exec", "-e", code)
    assert.same({ 200, 0 }, { count_records(command:wait().out, 100000) })
  end)

  it("gets a command's records before its error", function()
    local out =
      faults.box():shell [["$0" exec -e 'jobs.log.info "first" error "second"' 2>&1 | cat]]
    assert.matches("first.*second", out)
  end)
end)
