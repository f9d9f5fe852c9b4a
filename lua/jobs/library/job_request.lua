-- The request that tells a program or an endpoint about a job.
local encode = require("jobs.base.bindings.json").encode
local mistake = require "jobs.base.mistake"

local job_request = {}

local FORMAT = '{"id":%s,"queue":%s,"attempt":%d,"key":%s,"data":%s}'

---Returns one line of JSON, without a line break. The payload is encoded apart from the rest, so
---that one of the greatest size or depth still fits.
---@param data any
---@param job jobs.Job
---@param what string The function that made the handler.
---@return string
function job_request.encode(data, job, what)
  if type(job) ~= "userdata" then
    mistake.raise("the function from %s needs the job too: call it with (data, job)", what)
  end
  local key = job.key and encode(job.key) or "null"
  return FORMAT:format(job.id or "null", encode(job.queue), job.attempt, key, encode(data))
end

return job_request
