require "jobs"
local csv = require "jobs.library.csv"

describe("jobs.csv", function()
  local path
  before_each(function() path = os.tmpname() end)
  after_each(function() os.remove(path) end)

  local function save(text)
    local file <close> = assert(io.open(path, "wb"))
    file:write(text)
  end

  local function contents()
    local file <close> = assert(io.open(path, "rb"))
    return file:read("a")
  end

  local function read(options)
    local rows, positions, lines = {}, {}, {}
    for row, position, line in csv.rows(path, options) do
      rows[#rows + 1], positions[#rows + 1], lines[#rows + 1] = row, position, line
    end
    return rows, positions, lines
  end

  local function parse(text, options)
    save(text)
    return (read(options))
  end

  local function refuses(text, pattern, options)
    assert.error_matches(function() parse(text, options) end, pattern)
  end

  for name, text in pairs({
    ["nothing unusual"] = 'id,note\n007,"a,\nb"\n8,é\n',
    ["a byte-order mark and CRLF"] = '\u{FEFF}"id",note\r\n007,"a,\r\nb"\r\n8,é',
    ["bare carriage returns"] = 'id,note\r007,"a,\rb"\r8,é\r',
    ["semicolons"] = 'id;note\n007;"a,\nb"\n8;é\n',
    ["tabs"] = 'id\tnote\n007\t"a,\nb"\n8\té\n',
    ["a sep= line"] = 'sep=:\nid:note\n007:"a,\nb"\n8:é\n',
    ["spaces after the commas"] = 'id, note\n007, "a,\nb"\n8, é\n',
    ["empty rows and columns"] = '\n,id,note,\n,,,\n,007,"a,\nb",\n \n,8,é,\n\n',
    ["a title"] = 'Stock, March;\nDraft\n\nid;note\n007;"a,\nb"\n8;é\n',
  }) do
    it(
      "reads a file with " .. name,
      function()
        assert.same({ { id = "007", note = "a,\nb" }, { id = "8", note = "é" } }, parse(text))
      end
    )
  end

  it("keeps cells as written, and fills a short row", function()
    assert.same({ { a = ' 5" disk ', b = "" } }, parse('a,b\n 5" disk \n'))
    assert.same({ { a = "x" }, { a = "y;z" }, { a = "w" } }, parse("a\nx\ny;z\nw\n"))
    assert.same({ { a = "x", b = "1,5" } }, parse("a;b\nx;1,5\n"))
    assert.same({}, parse(""))
  end)

  it("names the line, and the option that settles it", function()
    refuses("a,b\n1,2\n3,caf\xE9\n", 'line 3: this is not UTF%-8.*"encoding"')
    refuses("a,b\n1,2\n3,\0\n", "line 3: this is not UTF%-8")
    refuses("a,b\n1,\xC3", "line 2: this is not UTF%-8")
    refuses("\xFF\xFEa\0", 'line 1: this is not UTF%-8.*"encoding"')
    refuses("a,b,a\n1,2,3\n", 'line 1: columns 1 and 3 are both named "a".*"columns"')
    refuses("Date,today\na,b,c\n", 'line 2: cell 3 has no name.*"header"')
    refuses("name\nSmith, Jo\nDoe, Al\n", 'line 1: cannot tell .* line 2 .*"header"')
    refuses("a,b;c\n1,2;3\n", 'line 1: the separator could be.*"separator"')
    refuses('a,b\n1,"x\n2,y\n', "line 2: a quoted cell has no closing quote")
    refuses('a,b\n1,"x"y\n2,"z"\n', "line 2: a quoted cell goes on")
  end)

  it("takes those options", function()
    assert.same({ { a = "café" } }, parse("a\ncaf\xE9\n", { encoding = "windows-1252" }))
    assert.same({ { a = "1", b = "2" } }, parse("Date,today\na,b\n1,2\n", { header = 2 }))
    assert.same({ { x = "1", y = "2" } }, parse("a,a\n1,2\n", { columns = { "x", "y" } }))
    assert.same({ { "1", "2" } }, parse("1;2\n", { header = false }))
    assert.same({ { ["a,b"] = "1,2", c = "3" } }, parse("a,b;c\n1,2;3\n", { separator = ";" }))
    refuses("", 'no option "seperator"', { seperator = ";" })
    refuses("a\n1\n", "has the file changed", { from = "0:99:9" })
  end)

  it("refuses a row past its limits", function()
    refuses('a,b\n1,"' .. ("x"):rep(17 << 20), "line 2: the row is over 16 MiB")
    refuses("a,b\n" .. (","):rep(20000), "line 2: the row has over 16384 cells")
  end)

  for encoding, encode in pairs({
    ["UTF-8"] = function(text) return (text:gsub("\xE9", "é")) end,
    ["UTF-16"] = function(text) return "\xFE\xFF" .. text:gsub(".", "\0%0") end,
  }) do
    it("resumes after any row of a file in " .. encoding, function()
      local text = { "Title\r\nid,note\r\n" }
      for id = 1, 600 do
        text[id + 1] = ('%d,"%s\r\n"\r\n'):format(id, ("\xE9"):rep(id))
      end
      save(encode(table.concat(text)))
      local rows, positions, lines = read({ encoding = encoding })
      assert.equal(1201, lines[600])
      for index = 5, 600, 35 do
        local rest, _, rest_lines = read({ encoding = encoding, from = positions[index] })
        assert.equal(600 - index, #rest)
        assert.same({ rows[index + 1], lines[index + 1] }, { rest[1], rest_lines[1] })
      end
    end)
  end

  it("writes what it reads back", function()
    local rows = { { a = 'say "hi",\nthen go', b = "007" }, { a = "", b = "é;" } }
    assert.equal(2, csv.write(path, rows))
    assert.same(rows, (read()))
  end)

  it("asks about a row of units or totals", function()
    local data = { { item = "Total", weight = "2" }, { item = "tea", weight = "3" } }
    for place, text in pairs {
      ["line 2: this row looks like units"] = "item,weight\n,kg\nTotal,2\ntea,3\n",
      ["line 4: this row looks like totals"] = "item,weight\nTotal,2\ntea,3\nTotal,5\n",
    } do
      refuses(text, place)
      assert.same(data, parse(text, { extra_rows = "skip" }))
      assert.equal(3, #parse(text, { extra_rows = "keep" }))
    end
    assert.equal(1, #parse "company,country\nTotal,France\n")
  end)

  it("passes over a Markdown fence", function()
    assert.same({ { a = "1", b = "2" } }, parse "```csv\na,b\n1,2\n```\n")
    assert.same({ { a = "1" } }, parse "```\na\n1\n```\n")
  end)

  it("leaves the file as it was when writing fails half way", function()
    for _, append in ipairs { false, true } do
      save "id\nold\n"
      local count = 0
      local function rows()
        count = count + 1
        return { id = count < 5000 and count or {} }
      end
      assert.has_error(
        function() csv.write(path, rows, { columns = { "id" }, append = append }) end
      )
      assert.equal("id\nold\n", contents())
    end
  end)

  it("replaces the file that a link leads to", function()
    local link = path .. ".link"
    assert(require("luv").fs_symlink(path, link))
    finally(function() os.remove(link) end)
    csv.write(link, { { 1, nil, 3 } }, { bom = false })
    assert.equal("1,,3\r\n", contents())
  end)

  it("appends under no header that has the columns in another order", function()
    save "b,a\n2,1\n"
    local _, message = csv.write(path, { { a = 1 } }, { columns = { "a", "b" }, append = true })
    assert.matches("its columns are b, a", message)
  end)

  it("appends on a new line", function()
    save "id\n1"
    csv.write(path, { { id = 2 } }, { columns = { "id" }, append = true })
    assert.same({ { id = "1" }, { id = "2" } }, (read()))
  end)

  it("writes no formulas", function()
    csv.write(path, { { "=1+1", "@x", "+1", "-1+2", "\t=1", "-5", -5, 0.1 } }, { bom = false })
    assert.equal("'=1+1,'@x,'+1,'-1+2,\"'\t=1\",-5,-5,0.1\r\n", contents())
  end)

  it("appends from a function, under one header", function()
    for id = 1, 2 do
      local rows = { { id = id, ok = true } }
      csv.write(
        path,
        function() return table.remove(rows) end,
        { columns = { "ok", "id" }, append = true }
      )
    end
    assert.equal("\u{FEFF}ok,id\r\ntrue,1\r\ntrue,2\r\n", contents())
  end)

  it(
    "reports a file that cannot be written",
    function() assert.matches("Not a directory", select(2, csv.write(path .. "/out.csv", {}))) end
  )

  it("refuses what is no list of rows, and leaves the file as it was", function()
    save "old"
    for pattern, call in pairs {
      ['row 2 of jobs.csv.write must be a table, not "b"'] = { { {}, "b" }, { columns = { "x" } } },
      ["must be a list without gaps"] = { { ada = { id = 1 } } },
      ["both named and numbered cells, by row 2"] = { { { id = 1 }, { 2 } } },
    } do
      assert.error_matches(function() csv.write(path, table.unpack(call)) end, pattern)
    end
    assert.equal("old", contents())
  end)

  it("refuses a path that a zero byte would cut short", function()
    assert.error_matches(function() csv.write(path .. "\0.csv", {}) end, "must be a path")
    assert.error_matches(function() csv.rows(path .. "\0.csv") end, "must be a path")
  end)
end)
