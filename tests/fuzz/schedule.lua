-- The slots of a schedule rise, and any time between two leads to the same next one.
local schedule = require "jobs.native.schedule"

local ZONES = { "UTC", "Europe/Berlin", "Australia/Lord_Howe", "America/Sao_Paulo", "Pacific/Apia" }
local STARTS = { 0, 1325150000, 1679790000, 1761438000, 4102444800 }

return {
  seeds = {
    "30 2 * * *",
    "*/15 * * * * *",
    "0 0 29 feb mon-fri",
    "5,10-20/3 4 L jan-mar ?",
    "0 9 * * 1#5",
    "0 9 * * 5L",
    "@daily",
  },
  run = function(text)
    local zone, after = ZONES[#text % #ZONES + 1], STARTS[(text:byte() or 0) % #STARTS + 1]
    local is_text, slots = pcall(schedule.next, text, zone, after, 3)
    for _, slot in ipairs(is_text and slots or {}) do
      assert(slot > after, "a slot is not later than the one before")
      assert(schedule.next(text, zone, (after + slot) // 2, 1)[1] == slot, "a slot was skipped")
      after = slot
    end
  end,
}
