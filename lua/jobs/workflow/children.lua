-- job:call and job:call_many. engine/core/children.h has the rules.
local arguments = require "jobs.backends.arguments"
local mistake = require "jobs.base.mistake"
local native = require "jobs.base.bindings.workflow"
local options = require "jobs.base.options"
local order_of = require("jobs.backends.database").order_of
local payload = require "jobs.base.bindings.payload"
local push = require "jobs.base.bindings.push"
local runs = require "jobs.workflow.run"

local children = {}

children.MOST = 100000

---Finds the notes in which children have left their answers.
---@param notes table<string, string>
---@return table<string, string[]> names The notes' names, by that of their call's own note.
function children.index(notes)
  local index = {}
  for name in next, notes do
    local call = name:match "^@call [^\n]*%f[\n]"
      or name:match("^" .. native.FAILURE_NOTES .. "(@call [^\n]*)\n")
    if call and #call < #name then
      index[call] = index[call] or {}
      table.insert(index[call], name)
    end
  end
  return index
end

---@param notes table<string, string>
---@param names? string[] One call's entry in the index.
---@param decode? fun(bytes: string): any
---@return table<integer, any> results By position, with false for a failure.
---@return table<integer, string> failures
function children.read_answers(notes, names, decode)
  local results, failures = {}, {}
  for _, name in ipairs(names or {}) do
    local has_failed = name:find(native.FAILURE_NOTES, 1, true) == 1
    local list = payload.decode(notes[name])
    for i = 1, #list, 2 do
      local position, answer = list[i], list[i + 1]
      results[position] = not has_failed and (decode or payload.decode)(answer)
      failures[position] = has_failed and answer or nil
    end
  end
  return results, failures
end

---@param job jobs.Job
---@param queue string
---@param each jobs.PushOptions[] The options of all the children, or of each.
local function check_children(job, queue, each)
  local order, seen = order_of(queue), {}
  for _, given in ipairs(each) do
    if given.unique or given.replace then
      mistake.raise 'a child cannot be "unique" or "replace" another: each call needs its own item'
    end
    local key = given.key or ""
    local may_be_ordered = not seen[key] and (not order or order & push.BY_KEY ~= 0)
    local ancestor = may_be_ordered and native.find_ahead(job.id, queue, key, order)
    if ancestor then
      local message = 'the queue "%s" is ordered, so this child would stand behind item %d, which'
        .. " waits for it; give the child another key"
      mistake.raise(message, queue, ancestor)
    end
    seen[key] = true
  end
end

---@param job jobs.Job
---@param method string
---@param name string
---@param queue string
---@param list any[]
---@param count integer How long the list is, since the payload of job:call may be nil.
---@param given? jobs.PushOptions|fun(data: any): jobs.PushOptions?
---@return any[] results
---@return table<integer, string> failures
local function call_all(job, method, name, queue, list, count, given)
  local note = "@call " .. options.argument(name, options.name, "a call's name")
  options.argument(queue, options.name, "a queue's name")
  local run = runs.check_parking(job, method)
  if run.passed[note] then
    mistake.raise('this job has done a call "%s" already; give each call its own name', name)
  elseif count > children.MOST then
    local message = "job:call_many takes at most %d children, not %d; split them over several calls"
    native.kill(job, message:format(children.MOST, count))
  end

  local answer, call = runs.recall(job, run, note)
  run.answers = run.answers or children.index(run.notes)
  local results, failures = children.read_answers(run.notes, run.answers[note])
  -- The list may have changed since the first run, whose length is the one that counts.
  call.subject, call.count = queue, answer and answer[runs.COUNT] or count
  local payloads, positions = {}, {}
  for position = 1, call.count do
    if results[position] == nil and position <= count then
      positions[#positions + 1] = position
      payloads[#positions] = list[position]
    elseif results[position] == nil then
      results[position], failures[position] = false, "the list no longer has this child"
    end
  end
  if #positions == 0 then
    if not answer then runs.end_wait(job, run, call) end
    return results, failures
  end

  local has_each = type(given) == "function" and method == "job:call_many"
  local checked = has_each and arguments.options_of_each(payloads, given --[[@as function]])
    or arguments.push_options(given)
  check_children(job, queue, has_each and checked or { checked })
  runs.park(job, run, "children", call, payloads, positions, checked, has_each, order_of(queue))
  return results, failures
end

---@param job jobs.Job
---@param name string
---@param queue string
---@param data any
---@param given? jobs.PushOptions
---@return any result
---@return string? problem
function children.call(job, name, queue, data, given)
  local results, failures = call_all(job, "job:call", name, queue, { data }, 1, given)
  if failures[1] then return nil, failures[1] end
  return results[1]
end

---@param job jobs.Job
---@param name string
---@param queue string
---@param list any[]
---@param given? jobs.PushOptions|fun(data: any): jobs.PushOptions?
---@return any[] results
---@return table<integer, string> failures
function children.call_many(job, name, queue, list, given)
  options.argument(list, options.list, "what job:call_many pushes")
  return call_all(job, "job:call_many", name, queue, list, #list, given)
end

return children
