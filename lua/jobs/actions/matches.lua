-- Lists, counts, retries and cancels the items that match a search. Each call works only for a
-- short time, whatever the queue holds, and returns in `next` the options that go on from there.
--
-- A count also returns its `scope`. A change that is given the scope takes only items that were
-- counted, however long the operator takes to confirm it.
local actions = require "jobs.actions.common"
local arguments = require "jobs.backends.arguments"
local backends = require "jobs.actions.backends"
local filter = require "jobs.actions.filter"
local json = require "jobs.library.json"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.queue"
local options = require "jobs.base.options"
local queue = require "jobs.actions.queue"
local steady = require("jobs.base.bindings.system").steady
local store = require "jobs.base.bindings.store"
local tables = require "jobs.base.tables"
local transaction = require("jobs.base.bindings.db").transaction
local work = require "jobs.base.bindings.work"

local matches = {}

-- A call works in increments, and lets other jobs run between them.
local INCREMENT_SECONDS, CALL_SECONDS = 0.002, 0.1
local CHANGES_PER_INCREMENT, COUNTS_PER_INCREMENT = 100, 1000
local PREVIEW_BYTES = 300

local FILTER = {
  state = arguments.state,
  search = options.string,
  cause = options.string,
  after = arguments.after,
}

---Hands the matches to `take`, an increment at a time, until that says it wants no more.
---@param take fun(items: jobs.Item[]): integer How many it wants next.
---@param deadline? number Steady time.
---@return integer? after Where to go on, unless this was the end.
local function scan(name, wanted, limit, take, deadline)
  deadline = deadline or steady() + CALL_SECONDS
  local request = { accepts = filter.compile(wanted), seconds = INCREMENT_SECONDS }
  request.after, request.limit = wanted.after or 0, limit
  local states = wanted.state or wanted.search and "every"
  while true do
    local items, after = queue.page(name, states, request)
    request.after, request.limit = after, take(items)
    if not after or request.limit == 0 or steady() > deadline then return after end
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
  item.error = shorten(item.errors[1] and item.errors[#item.errors].message)
  item.data, item.errors, item.result = nil, nil, nil
  return item
end

local LIMIT = options.default(options.integer(1, 1000), 50)

---@return integer? after
local function collect(name, wanted, found, deadline)
  return scan(name, wanted, wanted.limit - #found, function(items)
    for _, item in ipairs(items) do
      found[#found + 1] = summarize(item)
    end
    return wanted.limit - #found
  end, deadline)
end

local LIST_OPTIONS = tables.merge(FILTER, { limit = LIMIT })

---Lists the matches. Each has only the starts of its payload and error, as `preview` and `error`.
---@param name string
---@param given? table FILTER's options, and `limit`.
---@return { items: table[], next: { after: integer }? }
function matches.list(name, given)
  local found = json.array()
  local after = collect(name, actions.options(given, LIST_OPTIONS, "a search"), found)
  return { items = found, next = after and { after = after } or json.null }
end

local SEARCH_OPTIONS = {
  search = options.required(options.nonempty),
  queue = options.text(255),
  after = arguments.after,
  limit = LIMIT,
  skip_queue = options.text(255),
  skip_state = arguments.state,
}

---Searches every queue and state, in the order of the queues' names, from `queue` and `after` on.
---If the text is an item's id, that item comes first, and has `by_id`.
---@param given table With `skip_queue` and `skip_state`, it passes over that state of that queue.
---@return { items: table[], next: { queue: string, after: integer }? }
function matches.search(given)
  local wanted, found = actions.options(given, SEARCH_OPTIONS, "a search"), json.array()
  local id, deadline = filter.id_in(wanted.search), steady() + CALL_SECONDS
  local named = id and not wanted.queue and native.find(id)
  if named then found[1] = tables.merge(summarize(named), { by_id = true }) end

  for _, name in ipairs(tables.sorted_keys(queue.known())) do
    if name >= (wanted.queue or "") then
      ---@type integer?
      local after = name == wanted.queue and wanted.after or 0
      if #found < wanted.limit and steady() < deadline then
        local request = { search = wanted.search, after = after, limit = wanted.limit }
        request.skip_state = name == wanted.skip_queue and wanted.skip_state or nil
        after = collect(name, request, found, deadline)
      end
      if after then return { items = found, next = { queue = name, after = after } } end
    end
  end
  return { items = found, next = json.null }
end

local RECORD_FIELDS =
  { "id", "queue", "key", "outcome", "finished", "duration", "attempts", "preview", "error" }

---Searches the history. If the text is an item's id, its records come first, and have `by_id`.
---@param given table The options of `luajobs history`, and `cursor`.
---@return { items: table[], next: { cursor: integer }? }
function matches.records(given)
  local records, found = require "jobs.actions.history", json.array()
  local function add(list, by_id)
    for _, record in ipairs(list) do
      local summary = { by_id = by_id }
      summarize(record)
      if record.outcome == "done" then record.error = nil end -- A later attempt has succeeded.
      for _, name in ipairs(RECORD_FIELDS) do
        summary[name] = record[name]
      end
      found[#found + 1] = summary
    end
  end
  actions.read(given.limit or LIMIT.default, LIMIT, "the limit")
  local id = not given.cursor and filter.id_in(given.search or "")
  if id and id > 0 then add(records.list(tables.merge(given, { id = id, search = "" })), true) end
  local list, cursor = records.list(given, { seconds = CALL_SECONDS })
  add(list)
  return { items = found, next = cursor and { cursor = cursor } or json.null }
end

-- An empty search would match every item.
local SCOPED = tables.merge(
  FILTER,
  { search = options.nonempty, last = arguments.after, as_of = arguments.after }
)

local function microseconds(time) return math.floor(time * 1e6 + 0.5) end

local function is_in_scope(item, scope)
  return item.id <= scope.last and microseconds(item.since or item.created or 0) <= scope.as_of
end

---Reads the options, and fixes the scope as of now unless they give it.
---@return table wanted
---@return boolean is_whole It is about all the items of a state, which needs no search.
local function read_scoped(name, given, schema, what)
  local wanted = actions.options(given, schema, what)
  wanted.last = wanted.last or backends.last_id(queue.check_name(name))
  wanted.as_of = wanted.as_of or microseconds(store.now())
  return wanted, not (wanted.search or wanted.cause or wanted.after)
end

local COUNT_OPTIONS = tables.merge(SCOPED, { failed = options.boolean })

---Counts the matches. With no filter at all, that is every item which clearing would remove.
---@param name string
---@param given? table FILTER's options, and `failed`.
---@return { count: integer, scope: jobs.Scope, next: table? }
function matches.count(name, given)
  store.tidy()
  local wanted, is_whole = read_scoped(name, given, COUNT_OPTIONS, "a count")
  local scope, count = { last = wanted.last, as_of = wanted.as_of }, 0
  if is_whole and wanted.state ~= "done" then
    local counts, details = queue.examine(name)
    if wanted.failed then
      counts = { ready = 0, delayed = details.retrying, claimed = 0, dead = counts.dead }
    end
    if wanted.state then
      return { count = counts[wanted.state], scope = scope, next = json.null }
    end
    -- The store keeps no count of kept items.
    count, wanted.state = counts.ready + counts.delayed + counts.claimed + counts.dead, "done"
  end
  local after = scan(name, wanted, COUNTS_PER_INCREMENT, function(items)
    for _, item in ipairs(items) do
      count = count + (is_in_scope(item, scope) and 1 or 0)
    end
    return COUNTS_PER_INCREMENT
  end)
  local rest = after
    and after < scope.last
    and tables.merge(scope, { state = wanted.state, after = after })
  return { count = count, scope = scope, next = rest or json.null }
end

local CHANGE_OPTIONS = tables.merge(SCOPED, { most = arguments.after })

---@param states jobs.Kind
local function read_change(name, given, states, what)
  local wanted, is_whole = read_scoped(name, given, CHANGE_OPTIONS, what)
  if not wanted.state then mistake.refuse("usage", '%s needs a "state"', what) end
  actions.read(wanted.state, states, "the state")
  return wanted, is_whole
end

---@param change fun(id: integer): boolean? It changes an item in the store.
---@param change_outside? fun(item: jobs.Item): boolean It changes one that a backend still has.
local function change_some(name, wanted, change, change_outside)
  local count, most = 0, wanted.most or math.maxinteger
  local function change_stored(items)
    for _, item in ipairs(items) do
      local now = not item.backend and count < most and native.find(item.id)
      local is_same = now and now.created == item.created and now.state == wanted.state
      if is_same and is_in_scope(now, wanted) and change(item.id) then count = count + 1 end
    end
  end
  -- The job of a claimed item may hold the write lock, so each is asked to stop first.
  local function transact(items, index)
    local item = wanted.state == "claimed" and items[index]
    if not item then return transaction(change_stored, items) end
    local _ <close> = is_in_scope(item, wanted) and work.ask_to_stop(item.id) or nil
    transact(items, index + 1)
  end
  local after = scan(name, wanted, CHANGES_PER_INCREMENT, function(items)
    if #items > 0 then transact(items, 1) end
    for _, item in ipairs(items) do
      local is_wanted = item.backend and count < most and is_in_scope(item, wanted)
      if is_wanted and change_outside and change_outside(item) then count = count + 1 end
    end
    return count < most and CHANGES_PER_INCREMENT or 0
  end)
  if not after or after >= wanted.last or count == most then
    return { count = count, next = json.null }
  end
  local rest = { after = after, last = wanted.last, as_of = wanted.as_of }
  rest.most = wanted.most and most - count
  return { count = count, next = rest }
end

---Retries the matches. Of delayed items it takes only those that have failed, since the others are
---waiting for their time. With no filter but the state "dead", one call does all, and is faster.
---@param name string
---@param given table FILTER's options, and a jobs.Scope.
---@return { count: integer, next: table? }
function matches.retry(name, given)
  local wanted, is_whole = read_change(name, given, options.one_of("dead", "delayed"), "a retry")
  if is_whole and wanted.state == "dead" then
    return { count = queue.retry(name, wanted).retried, next = json.null }
  end
  wanted.failed = true
  return change_some(name, wanted, native.retry_item)
end

local CANCELLABLE = options.one_of("ready", "delayed", "claimed", "dead")

---Cancels the matches. With no filter but a state, one call does all, and is much faster.
---@param name string
---@param given table FILTER's options, and a jobs.Scope.
---@return { count: integer, next: table? }
function matches.cancel(name, given)
  local wanted, is_whole = read_change(name, given, CANCELLABLE, "a cancel")
  if is_whole then
    return { count = queue.clear(name, wanted.state, wanted).cleared, next = json.null }
  end
  return change_some(name, wanted, native.cancel_item, backends.delete)
end

return matches
