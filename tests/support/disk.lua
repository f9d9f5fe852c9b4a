-- Power cuts, after the fact. A sandbox's programs run over disk_layer.c, which records what they
-- write and sync. Playing that trace back gives what a disk could hold after a cut at any point:
-- all that was synced, and of the rest any sectors, in any order.
local uv = require "luv"

local disk = {}

local SECTOR = 512

-- Moves the box's store to the folder `disk`, under the layer.
function disk.attach(box)
  local folder = box.root .. "/disk"
  assert(uv.fs_mkdir(folder, 448))
  box.env.LD_PRELOAD = os.getenv "LUAJOBS_BUILD" .. "/tests/libdisk_layer.so"
  box.env.DISK_FOLDER, box.env.LUAJOBS_STORE = folder, folder .. "/jobs.db"
end

-- Makes each "read", "write" or "sync" fail, until the result is closed.
function disk.fail(box, call)
  local path = box:file("disk.no-" .. call, "")
  return setmetatable({}, { __close = function() os.remove(path) end })
end

-- The format of a line that anyone may append to disk.trace, once a name has been confirmed.
disk.CONFIRMATION = "confirm %s 0 0\n"

function disk.confirm(box, name)
  local trace <close> = assert(io.open(box.root .. "/disk.trace", "a"))
  trace:write(disk.CONFIRMATION:format(name))
end

local function read_trace(box)
  local trace <close> = assert(io.open(box.root .. "/disk.trace", "rb"))
  local events = {}
  for line in trace:lines() do
    local action, name, offset, size = line:match "^(%a+) (%S+) (%d+) (%d+)$"
    local data = size ~= "0" and trace:read(tonumber(size)) or ""
    events[#events + 1] = { action = action, name = name, offset = tonumber(offset), data = data }
  end
  return events
end

local function apply(path, changes)
  local fd = assert(uv.fs_open(path, uv.constants.O_RDWR | uv.constants.O_CREAT, 384))
  for _, change in ipairs(changes) do
    if change.action == "truncate" then
      assert(uv.fs_ftruncate(fd, change.offset))
    else
      assert(uv.fs_write(fd, change.data, change.offset))
    end
  end
  uv.fs_close(fd)
end

local function tear(write, kept)
  local at, stop = write.offset, write.offset + #write.data
  while at < stop do
    local next_at = math.min(stop, at - at % SECTOR + SECTOR)
    local data = write.data:sub(at - write.offset + 1, next_at - write.offset)
    kept[#kept + 1] = math.random(2) == 1 and { offset = at, data = data } or nil
    at = next_at
  end
end

-- Losing little matters as much as losing all, since recovery reads up to the first hole.
local function survivors(changes)
  local kept, loss = {}, ({ 1, 1, 0.5, 0.05, 0.005, 0 })[math.random(6)]
  for _, change in ipairs(changes) do
    if math.random() >= loss then
      kept[#kept + 1] = change
    elseif loss < 1 and change.action == "write" and math.random(2) == 1 then
      tear(change, kept)
    end
  end
  for _ = 1, #kept > 0 and math.random(0, 1) * #kept // 8 or 0 do
    local a, b = math.random(#kept), math.random(#kept)
    kept[a], kept[b] = kept[b], kept[a]
  end
  return kept
end

-- A file has its synced bytes at `path`, and the rest in `unsynced`. Names need a sync too.
local Platter = {}
Platter.__index = Platter

function Platter:link(name, file)
  self.files[name] = file
  table.insert(self.unsynced_names, { name = name, file = file })
end

function Platter:file(name)
  if not self.files[name] then
    self.count = self.count + 1
    self:link(name, { path = self.box:file("platter/" .. self.count, ""), unsynced = {} })
  end
  return self.files[name]
end

function Platter:play(event)
  if event.action == "confirm" then
    table.insert(self.confirmed, event.name)
  elseif event.action == "rename" then
    self:link(event.data, self:file(event.name))
    self:link(event.name, nil)
  elseif event.action == "unlink" then
    self:link(event.name, nil)
  elseif event.name == "." then
    for _, entry in ipairs(event.action == "sync" and self.unsynced_names or {}) do
      self.synced_names[entry.name] = entry.file
    end
    self.unsynced_names = event.action == "sync" and {} or self.unsynced_names
  elseif event.action == "sync" or event.action == "fail" then -- Linux does not try those again
    local file = self:file(event.name)
    apply(file.path, event.action == "sync" and file.unsynced or survivors(file.unsynced))
    file.unsynced = {}
  else
    table.insert(self:file(event.name).unsynced, event)
  end
end

function Platter:cut(folder)
  for _, name in ipairs { "jobs.db", "jobs.db-wal", "jobs.db-shm", "jobs.db-lock" } do
    local file, path = self.synced_names[name], folder .. "/" .. name
    for _, entry in ipairs(self.unsynced_names) do
      if entry.name == name and math.random(2) == 1 then file = entry.file end
    end
    os.remove(path)
    if file then
      assert(uv.fs_copyfile(file.path, path))
      apply(path, survivors(file.unsynced))
    end
  end
end

-- Half of them come just after a confirmation or a sync, where one that is missing shows.
local function choose_points(events, count)
  local telling, points = {}, {}
  for i, event in ipairs(events) do
    telling[#telling + 1] = event.action ~= "write" and i or nil
  end
  for n = 1, count do
    local point = n % 2 == 0 and telling[math.random(#telling)] or math.random(#events)
    points[point] = (points[point] or 0) + 1
  end
  return points
end

-- Cuts the power `count` times, and then at the end. Each time it leaves the store in the folder
-- `cut`, and calls `check` with the names that were confirmed by then.
function disk.each_cut(box, count, check)
  local events = read_trace(box)
  local points = choose_points(events, count)
  points[#events] = (points[#events] or 0) + 1
  local platter = setmetatable(
    { box = box, count = 0, files = {}, synced_names = {}, unsynced_names = {}, confirmed = {} },
    Platter
  )
  assert(uv.fs_mkdir(box.root .. "/cut", 448))
  for i, event in ipairs(events) do
    platter:play(event)
    for _ = 1, points[i] or 0 do
      platter:cut(box.root .. "/cut")
      check(
        platter.confirmed,
        ("after event %d of %d, %s %s"):format(i, #events, event.action, event.name)
      )
    end
  end
end

return disk
