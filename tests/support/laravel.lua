-- A real Laravel application in a sandbox: the one in laravel/, with the guide's steps applied.
local guide = require "support.guide"
local json = require "dkjson"
local ports = require "support.ports"
local uv = require "luv"

local laravel = {}

local PREPARE = [[
  cp -r %q/tests/support/laravel/. .
  mkdir -p bootstrap/cache storage/framework database/migrations
  touch database.sqlite
]]

local MIGRATE = [[
  foreach (['queue:table', 'queue:failed-table', 'queue:batches-table'] as $command) {
      \Illuminate\Support\Facades\Artisan::call($command);
  }
  \Illuminate\Support\Facades\Artisan::call('migrate', ['--force' => true]);
]]

-- Returns the output of a command that must succeed.
function laravel.artisan(box, ...)
  local result = box:spawn("php", "artisan", ...):wait(600)
  assert(result.code == 0, result.out .. result.err)
  return result.out
end

-- Runs PHP in the application's namespace, and returns what it returns.
function laravel.run(box, code) return (json.decode(laravel.artisan(box, "run", code))) end

-- An engine in the sandbox then listens where the application pushes.
function laravel.install(box)
  local port = ports.reserve()
  box.env.LUAJOBS_LISTEN, box.env.LUAJOBS_PUSH_TOKEN = "127.0.0.1:" .. port, ("push"):rep(8)
  box:shell(PREPARE:format(uv.cwd()))
  for _, sample in ipairs(select(2, guide.section("Laravel", port))) do
    if sample.kind == "sh" then
      box:shell(sample.text)
    elseif sample.kind == "php" then
      box:file(
        sample.path,
        (box:read(sample.path):gsub("// The guide's piece goes here.", sample.text))
      )
    else
      box:file(sample.path, sample.text)
    end
  end
  laravel.run(box, MIGRATE)
end

return laravel
