local manual = require "support.manual"
local uv = require "luv"

local pages, commands = manual.pages(), manual.commands()
local reference = pages["docs/reference.md"]

local function mentions(text, word)
  return text:find("%f[%w_-]" .. word:gsub("%p", "%%%0") .. "%f[^%w_-]") ~= nil
end

-- Each row of the index, with the page that it links to.
local rows = {}
for row, page in reference:gmatch "\n(|[^\n]*)%]%(([%w-]+%.md)" do
  rows[#rows + 1] = { text = row, page = pages["docs/" .. page] }
end

-- Whether a row has `listed` and all of `with`, and leads to a page that has the last word of each.
local function is_indexed(listed, with)
  for _, row in ipairs(rows) do
    local function has(text)
      return row.text:find(text, 1, true) and mentions(row.page, text:match "([%w_-]+)[`.:]?$")
    end
    if has(listed) and (not with or has(with)) then return true end
  end
end

describe("the reference", function()
  local function need(is_there, what)
    assert(is_there, what .. " is not in docs/reference.md, or not on the page that it links to")
  end

  it("has every function and method", function()
    for name in pairs(manual.functions()) do
      local as_method = name:gsub("%.([%w_]+)$", ":%1")
      local is_table = reference:find("`" .. name .. "[.:]")
      need(is_table or is_indexed(name .. "`") or is_indexed(as_method .. "`"), name)
    end
  end)

  it("has every option and setting", function()
    for name in pairs(manual.options()) do
      need(is_indexed("`" .. name .. "`"), name)
    end
  end)

  it("has every command, with its options", function()
    for name, options in pairs(commands) do
      local listed = name ~= "" and "`" .. name .. "`" or nil
      need(not listed or is_indexed(listed) or reference:find("`" .. name .. " %l"), name)
      for option in pairs(options) do
        need(is_indexed("`" .. option .. "`", listed), name .. " " .. option)
      end
    end
  end)
end)

describe("the table of settings", function()
  it("gives each variable that is read, and no other", function()
    local read, listed = {}, {}
    local getenv = stub(os, "getenv", function(name) read[name] = true end)
    require("jobs.engine.settings").overrides {}
    getenv:revert()
    for name, variable in pages["docs/commands.md"]:gmatch "\n| `([%l_]+)` | `([%u_]+)` |" do
      assert.equal("LUAJOBS_" .. name:upper(), variable)
      listed[variable] = true
    end
    assert.same(read, listed)
  end)
end)

describe("each page", function()
  it("is in the README's tables", function()
    for path in pairs(pages) do
      local row = "\n| %[[^\n]-%]%(" .. path:gsub("%p", "%%%0") .. "%)"
      assert(path == "README.md" or pages["README.md"]:find(row), path .. " is not listed")
    end
  end)

  local function has_heading(page, anchor)
    for heading in ("\n" .. page):gmatch "\n#+ ([^\n]*)" do
      if heading:lower():gsub("[^%w_ -]", ""):gsub(" ", "-") == anchor then return true end
    end
  end

  it("links only to files and headings that exist", function()
    for path, page in pairs(pages) do
      for file, anchor in page:gmatch "%]%(([%w_./-]*)#?([%w_-]*)%)" do
        local target = file == "" and path or (path:match ".*/" or "") .. file
        assert(uv.fs_stat(target), path .. " links to " .. file)
        assert(anchor == "" or has_heading(pages[target], anchor), path .. " links to #" .. anchor)
      end
    end
  end)

  local function shell_lines(page)
    local lines = {}
    for line in page:gmatch "\n    ([^\n]*)" do
      lines[#lines + 1] = line
    end
    for _, sample in ipairs(manual.samples(page)) do
      lines[#lines + 1] = (sample.kind == "sh" or sample.kind == "console") and sample.text or nil
    end
    return "\n" .. table.concat(lines, "\n")
  end

  it("shows only commands and options that exist", function()
    for path, page in pairs(pages) do
      for first, rest in shell_lines(page):gmatch "[\n$] *luajobs (%l+)([^\n`|&#]*)" do
        local name = first .. (rest:match "^ %l+" or "")
        local options = commands[name] or commands[first]
        assert(options, ("%s: luajobs %s"):format(path, name))
        for option in rest:gmatch " (%-%-[%l-]+)" do
          assert(options[option] or commands[""][option], ("%s: %s %s"):format(path, name, option))
        end
      end
    end
  end)
end)
