-- A zone file is refused, or it gives a zone in which times can be written and schedules go on.
local date = require "jobs.native.date"
local parsers = require "parsers"
local schedule = require "jobs.native.schedule"

local function block(time_format, times, types, names)
  local parts = { "TZif2", ("\0"):rep(27), (">I4I4I4"):pack(#times, #types, #names) }
  for _, time in ipairs(times) do
    parts[#parts + 1] = time_format:pack(time)
  end
  for i = 1, #times do
    parts[#parts + 1] = string.char(i % #types)
  end
  for i, offset in ipairs(types) do
    parts[#parts + 1] = (">i4BB"):pack(offset, i - 1, 4 * (i - 1))
  end
  return table.concat(parts) .. names
end

local function zone_file(times, types, rule)
  return block(">i4", {}, {}, "")
    .. block(">i8", times, types, "ONE\0TWO\0")
    .. "\n"
    .. rule
    .. "\n"
end

local TIMES = { -62135000000, 0, 1743296400, 1761440400, 4102444800 }

-- The process keeps each zone that it has read, so every input needs a name of its own.
local inputs = 0

return {
  mutations = 1000,
  seeds = {
    zone_file({ 0, 1743296400 }, { 3600, 7200 }, "CET-1CEST,M3.5.0,M10.5.0/3"),
    zone_file({}, { 37800 }, "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0/-1:30:15"),
    zone_file({ 1325239200 }, { -36000, 50400 }, "<+14>-14"),
  },
  run = function(bytes)
    inputs = inputs + 1
    local name = "Zone" .. inputs
    local path = parsers.folder .. "/" .. name
    assert(io.open(path, "wb")):write(bytes):close()
    local is_zone = parsers.load_zone(parsers.folder, name)
    os.remove(path)
    for _, time in ipairs(is_zone and TIMES or {}) do
      date.parse(date.format(time, name, "%F %T"), name)
      date.format(time, name, "%Z")
      local slot = schedule.next("30 2 * * *", name, math.max(time, 0), 1)[1]
      assert(not slot or slot > time, "a slot is not later than the time before it")
    end
  end,
}
