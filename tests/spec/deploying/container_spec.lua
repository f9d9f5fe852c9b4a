local faults = require "support.faults"
local process = require "support.process"
local sandbox = require "support.sandbox"
local uv = require "luv"

after_each(sandbox.close_all)

local MiB = 1 << 20

describe("the limits of a control group", function()
  local function limits(files)
    local box = sandbox.new(nil, { init = false })
    for path, text in pairs(files) do
      box:file(path:find "/cgroup$" and path or "sys/fs/cgroup/" .. path, text .. "\n")
    end
    return { require("jobs.engine.cgroup").limits(box.root) }
  end

  it(
    "are the lowest of the group and its ancestors, in version 2",
    function()
      assert.same(
        { 1.5, 512 * MiB },
        limits {
          ["proc/self/cgroup"] = "0::/pod/app",
          ["pod/app/cpu.max"] = "150000 100000",
          ["pod/app/memory.max"] = "max",
          ["pod/cpu.max"] = "max 100000",
          ["pod/memory.max"] = 512 * MiB,
          ["memory.max"] = 1024 * MiB,
        }
      )
    end
  )

  it(
    "are found in version 1, where a container sees its group as the root",
    function()
      assert.same(
        { 0.5, 256 * MiB },
        limits {
          ["proc/self/cgroup"] = "5:cpuset:/\n4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/",
          ["cpu/cpu.cfs_quota_us"] = 50000,
          ["cpu/cpu.cfs_period_us"] = 100000,
          ["memory/memory.limit_in_bytes"] = 256 * MiB,
        }
      )
    end
  )

  it("may be absent", function()
    assert.same({ math.huge, math.huge }, limits {})
    assert.same(
      { math.huge, math.huge },
      limits {
        ["proc/self/cgroup"] = "1:cpu:/",
        ["cpu/cpu.cfs_quota_us"] = -1,
        ["cpu/cpu.cfs_period_us"] = 100000,
      }
    )
  end)

  it("give the defaults of processes and memory_limit", function()
    local function fit(given, cores, memory)
      require("jobs.engine.settings").fit(given, cores, memory)
      return { given.processes, given.memory_limit / MiB }
    end
    assert.same({ 1, 1024 }, fit({}, 0.5, math.huge))
    assert.same({ 1, 448 }, fit({}, 1, 512 * MiB))
    assert.same({ 1, 56 }, fit({}, math.huge, 64 * MiB))
    assert.same({ 1, 224 }, fit({ listen = ":8080" }, 1, 512 * MiB))
    assert.same({ 4, 112 }, fit({ processes = 4 }, 1, 512 * MiB))
    assert.same({ 64, 16 }, fit({ processes = 64 }, 1, 512 * MiB))
    assert.same({ 1, 400 }, fit({ memory_limit = 400 * MiB }, math.huge, 512 * MiB))
  end)
end)

describe("the first process of a container", function()
  local UNSHARE = "unshare --map-root-user --pid --kill-child --mount-proc"
  if not os.execute(UNSHARE .. " true 2>/dev/null") then
    pending "needs user and PID namespaces"
    return
  end

  -- Returns the command, and the pid that the first process has outside the container.
  local function start(box, words)
    local command =
      box:spawn("sh", "-c", ('exec %s "$0" %s'):format(UNSHARE, words), sandbox.program)
    box:await_marks "runs"
    return command, command:children()[1]
  end

  it("reaps the orphans of jobs' programs, and stops on SIGTERM", function()
    local box = faults.box [[jobs.worker("w", function()
      os.execute "sleep 600 & sleep 600 &"
      kit.mark "runs"
    end)]]
    box:push("w", 1)
    local engine, init = start(box, "run --processes 1")
    local children = ("/proc/%d/task/%d/children"):format(init, init)
    sandbox.eventually(function() return process.read(children):find "^%d+ $" end)
    uv.kill(init, "sigterm")
    assert.equal(0, engine:wait().code)
  end)

  it("needs only what the manual lists, is healthy, and obeys signals #sqlite", function()
    if os.getenv "LUAJOBS_PRELOAD" then return pending "a sanitized program needs more" end
    local box = sandbox.new({
      ["w.lua"] = [[jobs.worker("w", function()
        jobs.log.info("offset " .. jobs.time.format(0, "%z", "Asia/Tokyo"))
        jobs.sleep(600)
      end)]],
    }, { init = false })
    box:shell [[
      mkdir -p image/usr/bin image/app image/data image/dev image/proc
      cp "$0" image/usr/bin/ && cp -r jobs image/app/
      server=$(/sbin/ldconfig -p | grep -o '/.*libmicrohttpd.so.12$' | head -1)
      cp -L --parents "$server" $(ldd "$0" "$server" | grep -o '/[^ ]* (' | tr -d '(' | sort -u) \
        /usr/share/zoneinfo/Asia/Tokyo image/ 2>/dev/null
    ]]
    box.env.LUAJOBS_DIR, box.env.LUAJOBS_STORE = "/app/jobs", "/data/jobs.db"
    box.env.LUAJOBS_LISTEN, box.env.LUAJOBS_TOKEN = "127.0.0.1:0", "sesame"
    local boot = [[mount --rbind /dev image/dev && mount -t proc proc image/proc &&
      mount -o bind,ro image/app image/app &&
      exec unshare --root=image /usr/bin/luajobs run --no-watch --processes 1]]
    local engine = box:spawn("sh", "-c", "exec " .. UNSHARE .. ' sh -c "$0"', boot)
    faults.await_log(engine, "started")
    local init = engine:children()[1]
    local function inside(words)
      local enter = "nsenter -t %d --user --preserve-credentials --mount --pid --root luajobs %s"
      return box:spawn("sh", "-c", enter:format(init, words)):wait()
    end
    assert.same({ code = 0, out = "Healthy.\n", err = "" }, inside "health")
    assert.equal(0, inside("queue push w").code)
    faults.await_log(engine, "offset %+0900")

    uv.kill(init, "sighup")
    faults.await_log(engine, "reloaded")
    uv.kill(init, "sigterm")
    faults.await_log(engine, "stopping")
    assert.matches("the engine is stopping", inside("health").err)
    uv.kill(init, "sigint")
    assert.equal(0, engine:wait().code)
    box.env.LUAJOBS_DIR, box.env.LUAJOBS_STORE = false, "image/data/jobs.db"
    assert.equal(1, box:counts("w").ready)
  end)

  it("ends on SIGTERM when it is any other command", function()
    local words = [[exec -e 'require("kit").mark "runs" jobs.sleep(600)']]
    local command, init = start(faults.box(), words)
    uv.kill(init, "sigterm")
    assert.equal(143, command:wait().code)
  end)
end)
