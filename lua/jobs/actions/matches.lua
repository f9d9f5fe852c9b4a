-- Lists, retries and cancels the items that match a search. Each call works only for a short time,
-- whatever the queue holds, and returns in `next` the options that go on from where it stopped.
local actions = require "jobs.actions.common"
local arguments = require "jobs.backends.arguments"
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.queue"
local options = require "jobs.base.options"
local queue = require "jobs.actions.queue"
local steady = require("jobs.native.system").steady
local tables = require "jobs.base.tables"
local transaction = require("jobs.native.db").transaction
local work = require "jobs.native.work"

local matches = {}

-- A call works in slices, and lets other jobs run between them.
local SLICE_SECONDS, CALL_SECONDS = 0.002, 0.02
local CHANGES_A_SLICE = 100
local PREVIEW_BYTES = 300

local FILTER = {
  state = arguments.state,
  search = options.string,
  cause = options.string,
  after = arguments.after,
}

---Hands the matches to `take`, a slice at a time, until that says it wants no more.
---@param take fun(items: jobs.Item[]): integer How many it wants next.
---@return integer? after Where to go on, unless this was the end.
local function scan(name, filter, limit, take)
  local deadline = steady() + CALL_SECONDS
  local wanted = { state = filter.state, search = filter.search, cause = filter.cause }
  wanted.seconds, wanted.after, wanted.limit = SLICE_SECONDS, filter.after, limit
  while true do
    local items, after = queue.show(name, wanted)
    wanted.after, wanted.limit = after, take(items)
    if not after or wanted.limit == 0 or steady() > deadline then return after end
    actions.yield()
  end
end

---Shortens text for a preview, without cutting a UTF-8 character in two.
local function shorten(text)
  if not text or #text <= PREVIEW_BYTES then return text end
  return text:sub(1, PREVIEW_BYTES + 1):gsub("[^\x80-\xBF][\x80-\xBF]*$", "") .. "…"
end

local function summarize(item)
  local encodes, text = pcall(json.encode, item.data)
  item.preview = shorten(item.unreadable or encodes and text or "(not JSON)")
  item.error = shorten(item.errors and item.errors[1] and item.errors[1].message)
  item.data, item.errors = nil, nil
  return item
end

local LIST_OPTIONS = tables.merge(FILTER, { limit = options.default(options.integer(1, 1000), 50) })

---Lists the matches. Each has only the starts of its payload and error, as `preview` and `error`.
---@param name string
---@param given? table FILTER's options, and `limit`.
---@return { items: table[], next: { after: integer }? }
function matches.list(name, given)
  local wanted, found = actions.options(given, LIST_OPTIONS, "a search"), json.array()
  local after = scan(name, wanted, wanted.limit, function(items)
    for _, item in ipairs(items) do
      found[#found + 1] = summarize(item)
    end
    return wanted.limit - #found
  end)
  return { items = found, next = after and { after = after } or json.null }
end

-- An empty search would match every item.
local CHANGE_OPTIONS = tables.merge(FILTER, { search = options.nonempty, last = arguments.after })

---Items pushed after the first call are left alone, and so is one whose state has changed since.
local function change_some(name, wanted, change)
  local last, count = wanted.last or native.last_id(), 0
  local function change_all(items)
    for _, item in ipairs(items) do
      local now = item.id <= last and native.find(item.id)
      local is_same = now and now.created == item.created and now.state == wanted.state
      if is_same and change(item.id) then count = count + 1 end
    end
  end
  -- The job of a claimed item may hold the write lock, so each is asked to stop first.
  local function transact(items, index)
    local item = wanted.state == "claimed" and items[index]
    if not item then return transaction(change_all, items) end
    local _ <close> = item.id <= last and work.ask_to_stop(item.id)
    transact(items, index + 1)
  end
  local after = scan(name, wanted, CHANGES_A_SLICE, function(items)
    if #items > 0 then transact(items, 1) end
    return CHANGES_A_SLICE
  end)
  local rest = after and after < last and { after = after, last = last }
  return { count = count, next = rest or json.null }
end

---@param states jobs.Kind
local function read_change(given, states, what)
  local wanted = actions.options(given, CHANGE_OPTIONS, what)
  if not wanted.state then mistake.refuse("usage", '%s needs a "state"', what) end
  actions.read(wanted.state, states, "the state")
  return wanted, not (wanted.search or wanted.cause or wanted.after or wanted.last)
end

---Retries the matches. With no filter but the state "dead", one call does all, and is much faster.
---@param name string
---@param given { state: string, search?: string, cause?: string, after?: integer, last?: integer }
---@return { count: integer, next: table? }
function matches.retry(name, given)
  local wanted, is_all = read_change(given, options.one_of("dead", "delayed"), "a retry")
  if is_all and wanted.state == "dead" then
    return { count = queue.retry(name).retried, next = json.null }
  end
  return change_some(name, wanted, native.retry_item)
end

local CANCELLABLE = options.one_of("ready", "delayed", "claimed", "dead")

---Cancels the matches. With no filter but a state, one call does all, and is much faster.
---@param name string
---@param given { state: string, search?: string, cause?: string, after?: integer, last?: integer }
---@return { count: integer, next: table? }
function matches.cancel(name, given)
  local wanted, is_all = read_change(given, CANCELLABLE, "a cancel")
  if is_all then return { count = queue.clear(name, wanted.state).cleared, next = json.null } end
  return change_some(name, wanted, native.cancel_item)
end

return matches
