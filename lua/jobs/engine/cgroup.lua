-- The limits that a container or a service manager has put on this process, through version 1 or 2
-- of Linux's control groups. libuv 1.44 reads no CPU quota, and only version 1's memory limit.
local cgroup = {}

local MOUNTS = "/sys/fs/cgroup"

---@param path string
---@return string text It is empty if the file cannot be read.
local function read(path)
  local file <close> = io.open(path)
  return file and file:read "a" or ""
end

---A file without a limit holds "max" or -1, which count as no number here.
---@param path string
---@return number? first
---@return number? second
local function read_numbers(path)
  local first, second = read(path):match "^(%d+) ?(%d*)"
  return tonumber(first or ""), tonumber(second or "")
end

---Each limit is math.huge if there is none.
---@param root? string The folder that holds proc/ and sys/, if it is not the root.
---@return number cores It may be a fraction.
---@return number memory In bytes.
function cgroup.limits(root)
  root = root or ""
  local cores, memory = math.huge, math.huge
  for controllers, path in read(root .. "/proc/self/cgroup"):gmatch "%d+:(.-):(.-)/?\n" do
    -- The limits of every ancestor hold too. A container may see its own group as the root.
    while path do
      local quota, period, bytes
      if controllers == "" then
        local folder = root .. MOUNTS .. path
        quota, period = read_numbers(folder .. "/cpu.max")
        bytes = read_numbers(folder .. "/memory.max")
      elseif controllers:find "%f[%w]cpu%f[%W]" then
        local folder = root .. MOUNTS .. "/cpu" .. path
        quota = read_numbers(folder .. "/cpu.cfs_quota_us")
        period = quota and read_numbers(folder .. "/cpu.cfs_period_us")
      elseif controllers:find "memory" then
        bytes = read_numbers(root .. MOUNTS .. "/memory" .. path .. "/memory.limit_in_bytes")
      end
      if quota and period then cores = math.min(cores, quota / period) end
      memory = math.min(memory, bytes or math.huge)
      path = path:match "^(.*)/"
    end
  end
  return cores, memory
end

return cgroup
