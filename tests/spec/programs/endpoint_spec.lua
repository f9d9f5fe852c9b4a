-- jobs.endpoint against a real server. in_testing_spec.lua has what each response means.
local sandbox = require "support.sandbox"
local scene = require "support.scene"
local uv = require "luv"

local KEY = "AAEC/38gdGhlIGtleSBvZiB0aGUgc3BlY3MgLi4uLi4="

describe("jobs.endpoint", function()
  local server, url
  setup(function()
    local box = sandbox.new(nil, { init = false })
    local library = assert(os.getenv "LUAJOBS_WEBHOOKS", "run the specs with ./dev test")
    local script = uv.cwd() .. "/tests/support/webhook_server.cjs"
    server = box:spawn("node", script, library, "whsec_" .. KEY)
    url = "http://127.0.0.1:"
      .. sandbox.eventually(function() return server:output():match "(%d+)\n" end)
  end)
  teardown(sandbox.close_all)

  local function run(path, options)
    local script = [[jobs.worker("work", { attempts = 1, keep = "1h" }, jobs.endpoint(%q, { %s }))]]
    local box = sandbox.new { ["work.lua"] = script:format(url .. path, options) }
    box:ok("queue", "push", "work", [[{"name": "Zoë \u0000 \"\n", "total": 0.1}]])
    box:drain()
    return scene.item(box, 1)
  end

  for _, secret in ipairs { "whsec_" .. KEY, KEY, KEY:sub(1, -2) .. "\n" } do
    it(
      ("signs as the Standard Webhooks library expects, with a secret of %d bytes"):format(#secret),
      function()
        local item = run("/", ([[secret = %q, headers = { ["X-Tenant"] = 7 }]]):format(secret))
        assert.same({ data = { name = 'Zoë \0 "\n', total = 0.1 }, tenant = "7" }, item.result)
      end
    )
  end

  it("is refused by that library with another secret", function()
    local item = run("/", [[secret = "whsec_b3RoZXIga2V5"]])
    scene.contains(item.errors[1].message, "answered 401: No matching signature found")
  end)

  it(
    "does not take a redirect for success",
    function()
      scene.contains(
        run("/moved", "").errors[1].message,
        "answered 303, a redirect, which is not followed"
      )
    end
  )

  it(
    "gives up at its timeout",
    function() scene.contains(run("/hang", "timeout = 0.2").errors[1].message, "timed out") end
  )
end)
