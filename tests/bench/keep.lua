-- `--keep`: a folder with a shape's scripts, its items and a filled store, to run under a profiler.
local rig = require "bench.rig"
local sandbox = require "support.sandbox"
local uv = require "luv"

local keep = {}

local PUSH = [[return require("probe").push_file("items.jsonl", "%s")]]

local ON_SQLITE = [[
cd $folder
export LUAJOBS_STORE=$PWD/work.db
# The pushes, into an empty store. It prints their seconds.
rm -f work.db* && $luajobs init
$luajobs exec -e '$push'
# The jobs, from the filled store.
rm -f work.db* && cp filled.db work.db
$luajobs run --until-idle
]]

local ON_POSTGRES = [[
cd $folder
export LUAJOBS_STORE='$store'
# The jobs. The store is filled.
$luajobs run --until-idle
# The pushes, which fill it again. It prints their seconds.
$luajobs exec -e '$push'
# The server runs until this process, $pid, is interrupted.
]]

function keep.fill(folder, shape, n)
  local _ <close> = setmetatable({}, { __close = sandbox.close_all })
  assert(uv.fs_mkdir(folder, 493))
  folder = assert(uv.fs_realpath(folder))
  local box, push = shape:rig(n).box, PUSH:format(shape:way_to_push())
  local store = box.env.LUAJOBS_STORE
  rig.output(box:start("exec", "-e", push))
  if not store then rig.output(box:start("store", "backup", folder .. "/filled.db")) end
  rig.output(box:spawn("mkdir", folder .. "/jobs"))
  rig.output(box:spawn("cp", "-r", "jobs/bench.lua", "jobs/lib", folder .. "/jobs"))
  rig.output(box:spawn("mv", "items.jsonl", folder))

  io.write(((store and ON_POSTGRES or ON_SQLITE):gsub("%$(%l+)", {
    folder = folder,
    luajobs = sandbox.program,
    push = push,
    store = store,
    pid = math.tointeger(uv.os_getpid()),
  })))
  io.flush()
  while store do
    sandbox.sleep(0.2)
  end
end

return keep
