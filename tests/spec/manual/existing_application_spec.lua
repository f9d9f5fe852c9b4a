-- Follows each section of the guide. programs/laravel_spec.lua follows the one for Laravel.
local guide = require "support.guide"
local ports = require "support.ports"
local sandbox = require "support.sandbox"
local scene = require "support.scene"

-- A reader waits for the engine before the next command, and leaves it running.
local AWAIT_ENGINE = [[ 2>log &
trap 'kill $!; wait' EXIT
until grep -qs started log; do kill -0 $!; sleep 0.02; done
]]
local AWAIT_JOB = [[until grep -qF "$1" log; do kill -0 $!; sleep 0.02; done]]

describe("with #sqlite, the guide to an existing application", function()
  after_each(sandbox.close_all)

  for _, heading in ipairs { "PHP", "Python", "Node.js" } do
    it("goes from an empty folder to a job in " .. heading, function()
      local box = sandbox.new(nil, { init = false })
      local section, samples = guide.section(heading, ports.reserve())
      local script = ""
      for _, sample in ipairs(samples) do
        if sample.kind == "sh" then
          script = script .. sample.text:gsub(" &\n", AWAIT_ENGINE)
        else
          box:file(sample.path, sample.text)
        end
      end
      local promised = section:match "log shows `(.-)`"
      local env = { PATH = os.getenv "LUAJOBS_BUILD" .. ":" .. os.getenv "PATH" }
      local result =
        box:spawn("sh", "-ec", script .. AWAIT_JOB, "sh", promised, { env = env }):wait()
      assert(result.code == 0, result.out .. result.err)
      assert.same({ promised }, scene.printed(box:read "log"))
      for _, queue in ipairs(box:json("queue", "list")) do
        assert.same(scene.counts {}, box:counts(queue.name))
      end
    end)
  end
end)
