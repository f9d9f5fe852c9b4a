local process = require "support.process"
local sandbox = require "support.sandbox"

describe("running programs", function()
  local box
  before_each(function() box = sandbox.new() end)
  after_each(sandbox.close_all)

  -- A shell's own child, which only killing the whole group reaches.
  local SLEEPER = "sleep 600 & echo $! > pid.new; mv pid.new pid; "
  local function sleeper()
    local path = box.root .. "/pid"
    sandbox.eventually(function() return os.rename(path, path) end)
    return tonumber(box:read "pid")
  end

  describe("jobs.spawn", function()
    it("passes arguments as they are, and returns any ending", function()
      local results = box:exec [[return {
        jobs.spawn { "printf", "%s|", "a b", "$HOME; *", 7 },
        jobs.spawn { "sh", "-c", "echo out; echo err >&2; exit 3" },
        jobs.spawn { "sh", "-c", "kill $$" },
      }]]
      assert.same({ code = 0, stdout = "a b|$HOME; *|7|", stderr = "" }, results[1])
      assert.same({ code = 3, stdout = "out\n", stderr = "err\n" }, results[2])
      assert.same({ code = 143, signal = 15, stdout = "", stderr = "" }, results[3])
    end)

    it(
      "feeds input larger than a pipe, whether or not the program reads it",
      function()
        assert.same(
          { true, 0, "" },
          box:exec [[
        local input = ("0123456\0"):rep(1 << 19)
        return {
          jobs.spawn({ "cat" }, { input = input }).stdout == input,
          jobs.spawn({ "true" }, { input = input }).code,
          jobs.spawn({ "cat" }).stdout,
        }
      ]]
        )
      end
    )

    it("sets the directory and environment, without the engine's secrets", function()
      box.env.LUAJOBS_TOKEN, box.env.LUAJOBS_PUSH_TOKEN = "all", "push"
      box.env.LUAJOBS_READ_TOKEN, box.env.LUAJOBS_METRICS_TOKEN = "read", "metrics"
      box.env.LUAJOBS_STORE = box.env.LUAJOBS_STORE or box.root .. "/jobs.db"
      box.env.KEPT, box.env.GONE = "kept", "gone"
      assert.equal(
        box.root .. "/jobs kept a=b\n",
        box:exec [[
        local show = "echo $(pwd) $KEPT $GONE $NEW $(env | grep ^LUAJOBS_)"
        local options = { dir = "jobs", env = { NEW = "a=b", GONE = false } }
        return jobs.spawn({ "sh", "-c", show }, options).stdout
      ]]
      )
    end)

    it("hides the passwords that the engine uses, as os.execute and io.popen do", function()
      box.env.PGPASSWORD, box.env.LUAJOBS_RABBITMQ = "hush", "amqp://app:hush@localhost"
      box.env.MAIL_KEY, box.env.BROKER = "hush", "amqp://app:hush@localhost"
      box.env.MAIL_HOST, box.env.UNRELATED = "localhost", "hush"
      box:write(
        "settings.lua",
        [[return {
        smtp = { host = os.getenv "MAIL_HOST", password = os.getenv "MAIL_KEY" },
        rabbitmq = os.getenv "BROKER",
      }]]
      )
      local seen = box:exec [[
        local show = "echo $MAIL_HOST $(env | grep hush)"
        os.execute(show .. " > seen")
        return {
          jobs.spawn({ "sh", "-c", show }).stdout,
          io.popen(show):read "a",
          io.open("seen"):read "a",
          jobs.spawn({ "printenv", "PGPASSWORD" }, { env = { PGPASSWORD = "given" } }).stdout,
        }
      ]]
      local expected = "localhost UNRELATED=hush\n"
      assert.same({ expected, expected, expected, "given\n" }, seen)
    end)

    it("passes on no descriptor, blocked signal or ignored signal", function()
      local descriptors, status = table.unpack(box:exec [[
        local file <close> = io.open("jobs/empty.lua")
        local function output(...) return jobs.spawn({ ... }).stdout end
        return { output("ls", "/proc/self/fd"), output("cat", "/proc/self/status") }
      ]])
      assert.equal("0\n1\n2\n3\n", descriptors) -- the last is the listing's own
      local STANDARD_SIGNALS = 0x7fffffff
      assert.equal(0, tonumber(status:match "SigBlk:%s*(%x+)", 16))
      assert.equal(0, tonumber(status:match "SigIgn:%s*(%x+)", 16) & STANDARD_SIGNALS)
    end)

    it(
      "explains a program that cannot start, takes too long or says too much",
      function()
        assert.same(
          {
            "cannot run ./absent: No such file or directory",
            "cannot run ls: there is no directory absent",
            "sleep: timed out after 0.05 s",
            "yes: its output is over the limit of 33554432 bytes; raise max_size",
          },
          box:exec [[
        local function why(...) return (select(2, jobs.spawn(...))) end
        return { why { "./absent" }, why({ "ls" }, { dir = "absent" }),
                 why({ "sleep", 600 }, { timeout = "50ms" }), why { "yes" } }
      ]]
        )
      end
    )

    it("raises for a command line, a missing argument or a zero byte", function()
      local function misuse(arguments)
        return box:exec(("return select(2, pcall(jobs.spawn, %s))"):format(arguments))
      end
      assert.matches("takes a list", misuse [["ls -l"]])
      assert.matches("without gaps", misuse [[{ "echo", nil, "a" }]])
      assert.matches("an argument holds a zero byte", misuse [[{ "echo", "a\0b" }]])
    end)
  end)

  it("gives os.execute and io.popen the results that they have in plain Lua", function()
    local script = box:file(
      "compare.lua",
      [[
      local function show(...)
        local values = table.pack(...)
        for i = 1, values.n do values[i] = ("%q"):format(values[i]) end
        io.write(table.concat(values, " "), "\n")
      end
      show(os.execute())
      for _, command in ipairs { "true", "exit 3", "kill -9 $$" } do
        show(os.execute(command))
        show(io.popen(command):close())
      end
      local pipe = io.popen "printf 'one\\ntwo\\n\\n 12 -0x1F 1.5e2x rest\\nlast'"
      show(pipe:read(), pipe:read "L", pipe:read "*l", pipe:read(0), pipe:read("n", "n", "n", 2))
      show(pipe:read("n", "l"))
      show(pipe:read "a", pipe:read "a", pipe:read(0), pipe:read(1), pipe:read())
      show(io.type(pipe), io.close(pipe))
      show(io.type(pipe), io.type(io.stdout), io.type(1), (pcall(pipe.read, pipe)))
      local sum = 0
      for line in io.popen("seq 100000"):lines() do sum = sum + line end
      show(sum, #io.popen("head -c 300000 /dev/zero"):read())
      do
        local counter <close> = io.popen("wc -c > count", "w")
        counter:write(("x"):rep(300000), 12):write "\n"
        show(counter:read())
      end
      show(io.open("count"):read "n")
    ]]
    )
    local plain = box:spawn("lua5.4", script):wait()
    assert.equal(0, plain.code)
    assert.equal(plain.out, (box:ok("exec", script)))
  end)

  for name, call in pairs {
    ["jobs.spawn"] = [[jobs.spawn { "sh", "-c", command }]],
    ["os.execute"] = "os.execute(command)",
    ["io.popen"] = [[local pipe <close> = io.popen(command) pipe:read "a"]],
  } do
    local worker = [[jobs.worker("shell", { attempts = 1 }, function(command) %s end)]]

    it("runs other jobs while " .. name .. " waits, and ends the program with its job", function()
      box:write("shell.lua", worker:format(call))
      local id = box:exec(("return jobs.queue('shell'):push(%q)"):format(SLEEPER .. "wait"))
      box:engine("--processes", "1")
      local pid = sleeper()
      box:exec [[jobs.queue("shell"):push "true"]]
      sandbox.eventually(function() return box:exec [[return jobs.queue("shell"):count()]] == 1 end)
      assert.is_false(process.has_ended(pid))
      box:ok("item", "cancel", tostring(id))
      process.await_end(pid)
    end)
  end

  for name, call in pairs {
    ["in the background"] = ("os.execute(%q)"):format(SLEEPER),
    ["behind an open pipe"] = ("held = io.popen(%q) held:read()"):format(SLEEPER .. "echo; wait"),
  } do
    it("lets a program left " .. name .. " run until its job ends", function()
      box:write(
        "leaver.lua",
        ([[jobs.worker("leaver", function()
        %s
        repeat jobs.sleep(0.01) until jobs.state.get "done"
      end)]]):format(call)
      )
      box:ok("queue", "push", "leaver")
      box:engine("--processes", "1")
      local pid = sleeper()
      assert.equal(1, box:counts("leaver").claimed)
      assert.is_false(process.has_ended(pid))
      box:exec [[jobs.state.set("done", true)]]
      process.await_end(pid)
    end)
  end

  it("ends a program whose parent is killed as it starts it", function()
    local code = [[os.execute "echo $$ > pid; kill -9 $PPID; exec sleep 600"]]
    for _ = 1, 10 do
      assert.equal(137, box:run("exec", "-e", code).code)
      process.await_end(sleeper())
    end
  end)

  it("ends a program whose parent is killed", function()
    local code = 'local pipe = io.popen(%q) jobs.log.info "launched" pipe:read()'
    local parent = box:start("exec", "-e", code:format(SLEEPER .. "wait"))
    sandbox.eventually(function() return parent:errors():find "launched" end)
    local pid = sleeper()
    parent:kill()
    process.await_end(pid)
  end)
end)
