-- jobs.program: a worker's function whose work is done by a long-lived program in any language.
-- engine/library/program.h keeps the pool and moves the lines, and this module gives them meaning.
local finish_job = require("jobs.base.bindings.job").finish
local job_request = require "jobs.library.job_request"
local json = require "jobs.library.json"
local log = require "jobs.log"
local mistake = require "jobs.base.mistake"
local native = require "jobs.native.program"
local options = require "jobs.base.options"
local outside = require "jobs.base.outside"
local spawn = require "jobs.library.spawn"
local stop = require "jobs.library.spawn.stop"

local program = {}

-- Past this many lines from one job, the lines that arrive together share a record of the log. A
-- flood of short lines would otherwise take a hundred times its own size there.
local MOST_RECORDS = 10000
-- A failure quotes this many bytes from the end of the job's output.
local QUOTED_BYTES = 2000

---@class jobs.ProgramOptions
---@field dir? string The working directory.
---@field env? table<string, string|number|false> It is added to the engine's. False removes one.
---@field max_jobs? integer A process is replaced after so many jobs.
---@field idle? number|string|false A process that has no job for so long is retired.

---@type jobs.Schema
local OPTIONS = {
  dir = options.path,
  env = options.table,
  max_jobs = options.integer(1),
  idle = options.default(options.timeout, 300),
}

---One line from the program, which is either its answer or a report of progress.
---@class jobs.ProgramReply
---@field result? any
---@field error? any
---@field fail? any
---@field traceback? string
---@field delay? number
---@field progress? number
---@field message? any

---Reads one line from a program, or says why it is no reply.
---@param line string
---@return jobs.ProgramReply? reply
---@return string? fault
function program.read_reply(line)
  local reply, why = json.decode(line)
  if why then return nil, "it is " .. why end
  if type(reply) ~= "table" then return nil, "it is not an object" end

  local has_delay = reply.delay ~= nil
  local endings = (reply.result ~= nil and 1 or 0)
    + (reply.fail ~= nil and 1 or 0)
    + ((reply.error ~= nil or has_delay) and 1 or 0)
    + (reply.progress ~= nil and 1 or 0)
  if endings > 1 or endings == 0 and not native.is_null(reply, "result") then
    return nil, 'it must have one of "result", "error", "fail", "delay" and "progress"'
  end

  if has_delay then
    reply.delay, why = options.read_one(reply.delay, options.duration, '"delay"')
    if why then return nil, why end
  end
  local progress = reply.progress
  if progress ~= nil and not (type(progress) == "number" and progress >= 0 and progress <= 1) then
    return nil, '"progress" must be a number from 0 to 1'
  elseif reply.traceback ~= nil and type(reply.traceback) ~= "string" then
    return nil, '"traceback" must be a string'
  end
  return reply
end

---@param output string
---@param records integer How many the job has logged so far.
---@return integer records
local function log_output(output, records)
  for start, line in output:gmatch "()([^\n]+)" do
    if records == MOST_RECORDS then
      log.info(output:sub(start --[[@as integer]], output:sub(-1) == "\n" and -2 or -1))
      break
    end
    log.info(line)
    records = records + 1
  end
  return records
end

---Raises an error that a job shows with that traceback, or else with Lua's own.
---@param message string
---@param traceback? string
local function raise(message, traceback)
  if traceback then native.raise(message, traceback) end
  error(message, 0)
end

-- A job may block briefly for a reply, but not twice in a row, or it could hold up the others.
---@type jobs.Job?
local last_job

---Has one process do the job. Raises if it fails to, and the process is then killed.
---@param launch table The options of native.send.
---@param request string
---@param job jobs.Job
---@return jobs.ProgramReply? answer It is nil if the process left without reading the request.
local function ask(launch, request, job)
  local process <close>, why = native.send(launch, request)
  if not process then error(why, 0) end
  local records, last_output = 0, nil
  while true do
    local output, line, failure, is_unread = process:receive(job ~= last_job)
    last_job = job
    if output then
      records = log_output(output, records)
      last_output = ((last_output or "") .. output):sub(-QUOTED_BYTES)
    end

    if line and not failure then
      local reply, fault = program.read_reply(line)
      if not reply then
        local shown = mistake.show(line)
        failure = ("%s sent %s, which is no answer: %s"):format(launch.arguments[1], shown, fault)
      elseif reply.progress then
        job:progress(reply.progress, reply.message and mistake.describe(reply.message))
      else
        process:accept()
        return reply
      end
    end

    if failure then
      stop.check(process)
      if is_unread then return nil end
      raise("the program " .. failure, last_output and "its output ended with:\n" .. last_output)
    end
  end
end

---Returns the answer's result, or ends the job as the answer says.
---@param answer jobs.ProgramReply
---@param job jobs.Job
---@return any
local function obey(answer, job)
  if answer.error ~= nil and not answer.delay then
    raise(mistake.describe(answer.error), answer.traceback)
  elseif answer.error == nil and answer.fail == nil then
    if answer.delay then job:delay(answer.delay) end
    return answer.result
  end
  if answer.traceback then native.trace(answer.traceback) end
  if answer.fail ~= nil then job:fail(mistake.describe(answer.fail)) end
  finish_job(job, "retry", mistake.describe(answer.error), answer.delay)
end

---Returns a worker's function that hands each job to a process of this program. The processes
---start as they are needed, and each does one job after another.
---@param arguments (string|number)[] The program and its arguments.
---@param given? jobs.ProgramOptions
---@return jobs.Handler
function program.new(arguments, given)
  local launch = options.check(given, OPTIONS, "jobs.program")
  launch.arguments = spawn.read_arguments(arguments, "jobs.program")
  launch.environment = spawn.read_environment(launch.env)
  -- Calls that are alike share their processes. The encoder sorts keys and escapes zero bytes.
  launch.kind =
    json.encode { launch.arguments, launch.dir, launch.env, launch.max_jobs, launch.idle }

  return function(data, job)
    local request = job_request.encode(data, job, "jobs.program") .. "\n"
    outside.prepare "ran a program"
    while true do
      local answer = ask(launch, request, job)
      if answer then return obey(answer, job) end
    end
  end
end

return program
