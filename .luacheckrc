std = "lua54"
max_line_length = 100
self = false -- a method need not use self
exclude_files = { "build*/" }

files["tests/"] = { std = "+busted" }
files["jobs/*_spec.lua"] = {
  std = "+busted",
  read_globals = { assert = { other_fields = true } },
}
