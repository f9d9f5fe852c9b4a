-- Runs the samples of each page in order, in a folder of the page's own. They go by their fences:
--
--   lua           With a first line such as "-- jobs/mail.lua" it is saved there; a script must
--                 load, and a spec pass. Any other runs in `luajobs exec`, and must print what
--                 follows each "-->".
--   lua fragment  It is only compiled, since it needs the network or something of the reader's.
--   console       Each "$ " line is run, and must print the lines after it; "..." is anything.
local manual = require "support.manual"
local sandbox = require "support.sandbox"
local uv = require "luv"

local function squeeze(text) return (text:gsub("%s+", " "):gsub("^ ", ""):gsub(" $", "")) end

local function assert_printed(expected, printed, place)
  local pattern = squeeze(expected):gsub("%p", "%%%0"):gsub("%%%.%%%.%%%.", ".-")
  assert(
    squeeze(printed):find(pattern),
    ("%s: expected %s, not:\n%s"):format(place, expected, printed)
  )
end

local function shell(box, command, place)
  local path = ("%s/.bin:%s:%s"):format(box.root, os.getenv "LUAJOBS_BUILD", os.getenv "PATH")
  local result = box:spawn("sh", "-c", "exec 2>&1; " .. command, { env = { PATH = path } }):wait()
  assert(result.code == 0, ("%s: %s failed:\n%s"):format(place, command, result.out))
  return result.out
end

local RUNNERS = {}

function RUNNERS.lua(box, text, place)
  local path = text:match "^%-%- ([%w_/]+%.lua)\n"
  if path then
    box:file(path, text)
    return shell(box, path:find "_spec%.lua$" and "busted " .. path or "luajobs check", place)
  end
  local reaches_out = text:find "jobs%.http%." or text:find "jobs%.mail%."
  assert(not reaches_out, place .. ": give it a file's name, or make it a fragment")
  box:file("jobs/empty.lua", "")
  box:file(".sample", 'local jobs = require "jobs" ' .. text)
  local printed = shell(box, "luajobs init >/dev/null && luajobs exec .sample", place)
  for expected in text:gmatch "%-%-> ([^\n]*)" do
    assert_printed(expected, printed, place)
  end
end

RUNNERS["lua fragment"] = function(_, text, place) assert(load(text, "=" .. place)) end

function RUNNERS.console(box, text, place)
  for command, output in (text:gsub("\n%$ ", "\n\0$ ")):gmatch "%$ ([^\n]*)\n([^\0]*)" do
    local printed = shell(box, command, place)
    for expected in output:gmatch "[^\n]+" do
      assert_printed(expected, printed, place)
    end
  end
end

-- Its programs come first on PATH, and are those of the build under test.
local function new_folder()
  local box = sandbox.new(nil, { init = false })
  assert(os.remove(box.root .. "/jobs/empty.lua"))
  local lua = ('#!/bin/sh\nPATH=${PATH#*:} exec "%s"'):format(os.getenv "LUAJOBS_LUA")
  box.env.LUAJOBS_PRELOAD = os.getenv "LUAJOBS_PRELOAD"
  for name, words in pairs {
    ["lua5.4"] = "",
    busted = ' "$(PATH=${PATH#*:} command -v busted)" --ignore-lua',
  } do
    assert(uv.fs_chmod(box:file(".bin/" .. name, lua .. words .. ' "$@"\n'), tonumber("755", 8)))
  end
  return box
end

describe("with #sqlite, the samples", function()
  after_each(sandbox.close_all)

  for path, page in pairs(manual.pages()) do
    local samples = {}
    for _, sample in ipairs(manual.samples(page)) do
      assert(RUNNERS[sample.kind] or not sample.kind:find "^lua", path .. ": " .. sample.kind)
      samples[#samples + 1] = RUNNERS[sample.kind] and sample or nil
    end
    if #samples > 0 then
      it("of " .. path .. " work", function()
        local box = new_folder()
        for _, sample in ipairs(samples) do
          RUNNERS[sample.kind](box, sample.text, path .. ":" .. sample.line)
        end
      end)
    end
  end
end)
