-- What io.popen returns: it has the methods of a Lua file, but waits where a file would block.
local stop = require "jobs.library.spawn.stop"
local wait = require "jobs.base.bindings.wait"

local pipe = {}

local EBADF, ESPIPE, EPIPE = 9, 29, 32

---@class jobs.Pipe
---@field package child any from jobs.native.child; nil once closed
---@field package mode "r"|"w"
---@field package buffer string
---@field package position integer of the first unread byte in the buffer
---@field package is_at_end? boolean
local Pipe = { __name = "FILE*" }
Pipe.__index = Pipe

local function check_open(self)
  if not self.child then error("attempt to use a closed file", 3) end
end

---Whether there is a byte to read, once one has come or the output has ended.
local function has_more(self)
  if self.position <= #self.buffer then return true end
  self.buffer, self.position = self.child:read(), 1
  if self.buffer == "" and not self.is_at_end then
    self.is_at_end = true
    stop.check_at_end_of_output(self.child)
  end
  return self.buffer ~= ""
end

local function take(self, last)
  local text = self.buffer:sub(self.position, last)
  self.position = self.position + #text
  return text
end

local function read_count(self, count)
  if not has_more(self) then return nil end
  local pieces = {}
  while count > 0 and has_more(self) do
    pieces[#pieces + 1] = take(self, self.position - 1 + math.min(count, #self.buffer))
    count = count - #pieces[#pieces]
  end
  return table.concat(pieces)
end

local function read_line(self, keep_break)
  local pieces
  while has_more(self) do
    local last = self.buffer:find("\n", self.position, true)
    local piece = take(self, last and (keep_break and last or last - 1))
    if last then self.position = last + 1 end
    if last and not pieces then return piece end
    pieces = pieces or {}
    pieces[#pieces + 1] = piece
    if last then break end
  end
  return pieces and table.concat(pieces)
end

local LONGEST_NUMERAL = 200

local function read_number(self)
  local numeral = ""
  local function accept(class)
    local next_byte = has_more(self) and self.buffer:sub(self.position, self.position)
    if not next_byte or #numeral > LONGEST_NUMERAL or not next_byte:find(class) then
      return false
    end
    numeral = numeral .. take(self, self.position)
    return true
  end
  local function accept_all(class)
    repeat
    until not accept(class)
  end

  while accept("%s") do
    numeral = ""
  end
  accept("[+-]")
  local is_hex = accept("0") and accept("[xX]")
  local digit = is_hex and "%x" or "%d"
  accept_all(digit)
  if accept("%.") then accept_all(digit) end
  if numeral:find("%x$") or numeral:find("%x%.$") then
    if accept(is_hex and "[pP]" or "[eE]") then
      accept("[+-]")
      accept_all("%d")
    end
  end
  return #numeral <= LONGEST_NUMERAL and tonumber(numeral) or nil
end

local READERS = {
  a = function(self) return read_count(self, math.maxinteger) or "" end,
  l = function(self) return read_line(self, false) end,
  L = function(self) return read_line(self, true) end,
  n = read_number,
}

---As file:read.
---@param ... string|integer
---@return any ...
function Pipe:read(...)
  check_open(self)
  if self.mode ~= "r" then return nil, "Bad file descriptor", EBADF end
  if select("#", ...) == 0 then return read_line(self, false) end

  local values = table.pack(...)
  for i = 1, values.n do
    local format = values[i]
    local reader = type(format) == "number" and read_count
      or type(format) == "string" and READERS[format:match("^%*?(.?)")]
    if not reader then error(("bad argument #%d to 'read' (invalid format)"):format(i), 2) end
    values[i] = reader(self, format)
    if values[i] == nil then return table.unpack(values, 1, i) end
  end
  return table.unpack(values, 1, values.n)
end

---As file:lines.
---@param ... string|integer
---@return function
function Pipe:lines(...)
  check_open(self)
  local formats = table.pack(...)
  return function() return self:read(table.unpack(formats, 1, formats.n)) end
end

---As file:write. Nothing is buffered.
---@param ... string|number
---@return jobs.Pipe? self
---@return string? message
---@return integer? code
function Pipe:write(...)
  check_open(self)
  if self.mode ~= "w" then return nil, "Bad file descriptor", EBADF end
  wait.flush()
  if not self.child:write(table.concat({ ... }, "", 1, select("#", ...))) then
    stop.check(self.child)
    return nil, "Broken pipe", EPIPE
  end
  return self
end

function Pipe:flush()
  check_open(self)
  return self
end

function Pipe:setvbuf()
  check_open(self)
  return true
end

function Pipe:seek()
  check_open(self)
  return nil, "Illegal seek", ESPIPE
end

---Waits for a child, and says how it ended as os.execute does.
---@param child any
---@return true? succeeded
---@return string how "exit" or "signal"
---@return integer? code
function pipe.finish(child)
  local _ <close> = child
  wait.flush()
  local result, message = child:finish()
  if not result then return nil, message end
  stop.check(child)
  if result.signal then return nil, "signal", result.signal end
  return result.code == 0 or nil, "exit", result.code
end

---As file:close: waits for the program to end.
function Pipe:close()
  check_open(self)
  local child = self.child
  self.child = nil
  return pipe.finish(child)
end

---An error or an ending that is unwinding the job does not wait for the program, but kills it.
function Pipe:__close(cause)
  if self.child and cause == nil then self:close() end
  local _ <close> = self.child
  self.child = nil
end

function Pipe:__tostring() return self.child and ("file (%p)"):format(self) or "file (closed)" end

---@param child any from jobs.native.child
---@param mode "r"|"w"
---@return jobs.Pipe
function pipe.new(child, mode)
  return setmetatable({ child = child, mode = mode, buffer = "", position = 1 }, Pipe)
end

---As io.type, for pipes alone.
---@param value any
---@return string?
function pipe.type(value)
  if getmetatable(value) ~= Pipe then return nil end
  return value.child and "file" or "closed file"
end

return pipe
