-- Builds a copy of the tree each way that users do, deletes it, and only then uses the results.
local process = require "support.process"
local sandbox = require "support.sandbox"
local uv = require "luv"

if os.getenv "LUAJOBS_PRELOAD" or sandbox.postgres_port then
  return describe("the packages", function() pending "are built in the release pass only" end)
end

local BUILD_TIME = 280
local NOBODY = "65534"

-- With the tests' own compiler options, ccache already holds every object.
local PREPARE = [[
  set -e
  mkdir source tmp
  tar -C "$CHECKOUT" --exclude=./build* --exclude=./.git --exclude=./jobs.db* -c . | tar -xC source
  echo 'set(CMAKE_COMPILE_WARNING_AS_ERROR ON)' > options.cmake
  cd source
  git init --quiet
  git add .
  git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit --quiet -m all
  sed "s|git+file://\.|git+file://$PWD|" jobs.rockspec > ../jobs-0.2.0-1.rockspec
]]

local BUILDS = {
  package = [[
    cmake -S source -B source/build
    cmake --build source/build
    cmake --install source/build --strip --prefix "$PWD/installed"
    (cd source/build && cpack -B ../..)
    dpkg-deb --extract luajobs_*.deb package
  ]],
  ["rock from git"] = [[luarocks --lua-version 5.4 --tree git build jobs-0.2.0-1.rockspec]],
  ["packed rock"] = [[
    luarocks --lua-version 5.4 pack jobs-0.2.0-1.rockspec
    luarocks --lua-version 5.4 --tree packed install ./jobs-0.2.0-1.src.rock
  ]],
}

local PREFIXES = {
  ["cmake --install"] = "installed",
  ["the Debian package"] = "package/usr",
  ["the rock from a git URL"] = "git",
  ["the packed rock"] = "packed",
}

-- A mistake on each line but the first and the last, which only the annotations can reveal.
local WRONG = [[
local jobs, testing = require "jobs", require "jobs.testing"
jobs.queue("mail"):shove({})
jobs.worker("mail", {}, function(_, job) job:progress("half") end)
jobs.http.get(404)
testing.clock:advance({})
assert.pushed("mail")
]]

describe("away from the checkout,", function()
  local box

  local function shell(script, env, ...)
    local words = { ... }
    table.move({ "sh", "-ec", script, { env = env } }, 1, 4, #words + 1, words)
    local result = box:spawn(table.unpack(words)):wait(BUILD_TIME)
    assert(result.code == 0, script .. result.out:sub(-2000) .. result.err:sub(-4000))
    return result.out .. result.err
  end

  -- In a folder of that user's, with nothing from the environment of the tests.
  local function as_user(prefix, script)
    local home = assert(uv.fs_mkdtemp(box.root .. "/home-XXXXXX"))
    local words = { "env", "-i", "-C", home, "HOME=" .. home }
    words[#words + 1] = ("PATH=%s/%s/bin:/usr/bin:/bin"):format(box.root, prefix)
    words[#words + 1] = ("LUA_CPATH=%s/%s/lib/lua/5.4/?.so;;"):format(box.root, prefix)
    if uv.getuid() == 0 then
      assert(uv.fs_chown(home, tonumber(NOBODY), tonumber(NOBODY)))
      table.move(
        { "setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups" },
        1,
        6,
        #words + 1,
        words
      )
    end
    return shell(script, nil, table.unpack(words)), home
  end

  setup(function()
    box = sandbox.new(nil, { init = false })
    assert(uv.fs_chmod(box.root, tonumber("755", 8)))
    shell(PREPARE, { CHECKOUT = uv.cwd() })
    local env = {
      TMPDIR = box.root .. "/tmp",
      CMAKE_GENERATOR = "Ninja",
      CMAKE_TOOLCHAIN_FILE = box.root .. "/options.cmake",
      CMAKE_C_COMPILER_LAUNCHER = shell("command -v ccache || true"):match "%S+",
      CCACHE_BASEDIR = box.root,
    }
    for _, script in pairs(BUILDS) do
      shell("umask 022\n" .. script, env)
    end
    shell "rm -rf source tmp"
  end)

  teardown(sandbox.close_all)

  for name, prefix in pairs(PREFIXES) do
    it(name .. " runs a worker, a spec and a host program for an ordinary user", function()
      local out, home = as_user(
        prefix,
        [[luajobs init
          luajobs queue push hello '{"name": "Ada"}'
          lua5.4 -e 'require("jobs").open().queue("hello"):push { name = "Lin" }'
          luajobs run --until-idle
          busted]]
      )
      assert.matches("Hello, Ada!", out)
      assert.matches("Hello, Lin!", out)
      assert.matches("1 success / 0 failures / 0 errors", out)
      local library = process.read(home .. "/.luarc.json"):match '"(/[^"]*/annotations)"'
      assert.matches("jobs.worker = ", process.read(library .. "/jobs/init.lua"))
    end)
  end

  it("each has the clients for other languages", function()
    for _, prefix in pairs(PREFIXES) do
      for name in uv.fs_scandir_next, assert(uv.fs_scandir "clients") do
        local path =
          shell(("find %s -path '*/luajobs/clients/%s'"):format(prefix, name)):match "%S+"
        assert.equal(
          process.read("clients/" .. name),
          path and box:read(path),
          prefix .. ": " .. name
        )
      end
    end
  end)

  it("an editor knows the types of what `init` points it to", function()
    local cache = "${XDG_CACHE_HOME:-$HOME/.cache}/luajobs"
    local server = shell("ls " .. cache .. "/*/bin/lua-language-server || true"):match "^/[^\n]*"
    if not server then return pending "needs lua-language-server, which ./dev lint installs" end
    local _, home = as_user("package/usr", "luajobs init")
    process.write(home .. "/jobs/wrong.lua", WRONG)
    local check = [["$SERVER" --check="$FOLDER" --check_format=pretty \
      --logpath="$PWD/server" --metapath="$PWD/server/meta" || true]]
    local out = shell(check, { SERVER = server, FOLDER = home }):gsub("\27%[%d*m", "")
    local lines = {}
    for file, line in out:gmatch "([%w_]+)%.lua:(%d+):%d+ %[" do
      lines[file .. line] = true
    end
    assert.same({ wrong2 = true, wrong3 = true, wrong4 = true, wrong5 = true }, lines, out)
  end)

  it("the package declares what it needs, and creates its user", function()
    local depends = shell "dpkg-deb --field luajobs_*.deb Depends"
    for _, library in ipairs { "libsqlite3", "libuv1", "libglib2", "tzdata" } do
      assert.matches(library, depends)
    end
    for _, loaded_at_first_use in ipairs { "libcurl", "libpq", "libmicrohttpd", "librabbitmq" } do
      assert.matches(loaded_at_first_use .. "%w+ %(>= %d", depends)
    end
    shell([[dpkg-checkbuilddeps -I -d "$DEPENDS" /dev/null]], { DEPENDS = depends })
    assert.matches("sysusers", shell "dpkg-deb --info luajobs_*.deb postinst")
    assert.matches("^u luajobs ", box:read "package/usr/lib/sysusers.d/luajobs.conf")
  end)

  it("the man page has every command, and no warnings", function()
    local page = "package/usr/share/man/man1/luajobs.1.gz"
    assert.equal("", shell("zcat " .. page .. " | groff -man -ww -z"))
    local text = shell("zcat " .. page .. " | groff -man -Tascii -P-cbou")
    assert.matches("luajobs queue push <name>.*%-%-priority N.*luajobs store backup", text)
  end)

  it("bash, zsh and fish complete its commands", function()
    local share = box.root .. "/package/usr/share"
    local env = { SHARE = share, HOME = box.root }
    local bash = [[bash -c '. "$SHARE/bash-completion/completions/luajobs"
      COMP_WORDS=(luajobs queue pa) COMP_CWORD=2; _luajobs; echo "${COMPREPLY[@]}"']]
    assert.equal("pause\n", shell(bash, env))
    local fish = [[fish --no-config -c 'source $SHARE/fish/vendor_completions.d/luajobs.fish
      complete -C "luajobs run --until"']]
    assert.matches("^%-%-until%-idle\tExit once", shell(fish, env))
    local zsh = [[zsh -n "$SHARE/zsh/vendor-completions/_luajobs"
      zsh -fc 'fpath+=($SHARE/zsh/vendor-completions); autoload compinit; compinit -Du
        echo $_comps[luajobs]']]
    assert.equal("_luajobs\n", shell(zsh, env))
  end)

  it("systemd finds no fault in the units", function()
    if shell "command -v systemd-analyze || true" == "" then return pending "needs systemd" end
    local unit = box:read "package/usr/lib/systemd/system/luajobs.service"
    box:file("luajobs.service", (unit:gsub("(Exec%a+=)", "%1" .. box.root .. "/package/usr/bin/")))
    box:file("luajobs.socket", box:read "package/usr/lib/systemd/system/luajobs.socket")
    assert.equal(
      "",
      shell "systemd-analyze verify --man=no ./luajobs.socket ./luajobs.service 2>&1"
    )
  end)
end)
