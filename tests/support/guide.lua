-- The samples of docs/existing-application.md, for the specs that follow that guide.
local manual = require "support.manual"
local process = require "support.process"
local uv = require "luv"

local guide = {}

-- Returns the text of a section and its samples, which name the checkout's clients and that port.
-- A sample whose first line names a file has that `path`.
function guide.section(heading, port)
  local page = process.read "docs/existing-application.md"
  local section =
    assert(page:match("\n## " .. heading:gsub("%p", "%%%0") .. "(\n.-)\n## "), heading)
  section = section:gsub("/usr/share/luajobs", uv.cwd()):gsub(":8080", ":" .. port)
  local samples = manual.samples(section)
  for _, sample in ipairs(samples) do
    sample.path = sample.text:match "^[<?ph ]*[/#-]+ ([%w_/]+%.%a+)"
  end
  return section, samples
end

return guide
