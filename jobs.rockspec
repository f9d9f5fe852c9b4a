-- LuaRocks wants a version in the file's name: use the link .packaging/jobs-0.2.0-1.rockspec.
rockspec_format = "3.0"
package = "jobs"
version = "0.2.0-1"

-- `luarocks make` builds the checkout that it is run in. To pack or build from elsewhere, put that
-- repository's address here.
source = { url = "git+file://." }

description = {
  summary = "A durable job engine: queues, scheduled tasks and batches",
  detailed = "The program luajobs, and the module jobs, by which any Lua program uses its store.",
  license = "MIT",
}

supported_platforms = { "linux" }
dependencies = { "lua >= 5.4, < 5.5" }

-- CMake finds the C libraries, and names any that is missing.
build = {
  type = "cmake",
  variables = {
    CMAKE_INSTALL_PREFIX = "$(PREFIX)",
    LUAJOBS_MODULE_DIR = "$(LIBDIR)",
    LUAJOBS_ANNOTATIONS_DIR = "$(LUADIR)/luajobs/annotations",
    LUAJOBS_SYSTEM_FILES = "OFF",
  },
}
