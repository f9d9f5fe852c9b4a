# shellcheck shell=bash disable=SC2154 # the variables come from packages.sh and tally.sh
# Formatters and static checks. Their settings are the dotfiles at the top of the tree.

# sources FIND_TEST...: the project's files that match, each ended by a zero byte.
sources() {
  find . \( -path './build*' -o -name .git -o -name node_modules \) -prune -o \
    -type f \( "$@" \) -printf '%P\0'
}

on_c() { sources -name '*.[ch]' | xargs -0 "$@"; }
on_lua() { sources -name '*.lua' | xargs -0 "$@"; }
on_shell() {
  sources -name '*.sh' -o -executable |
    xargs -0 grep -lZE '^(#!.*\b(ba)?sh$|# shellcheck shell=)' | xargs -0 "$@"
}

# Formats and lints the JavaScript and CSS.
run_biome() { "$biome" check --config-path=.biome.json --error-on-warnings --colors=off "$@"; }

run_clang_tidy() {
  configure_for_tests build &&
    sources -name '*.c' | xargs -0 -n 4 -P "$(nproc)" clang-tidy -p build --quiet
}

# Tests are left out, since they pass wrong types on purpose: .luarc.json names what is ignored.
run_language_server() {
  "$language_server" --check=. --checklevel=Warning --check_format=pretty \
    --logpath="$scratch/language-server" --metapath="$scratch/language-server/meta"
}

# need_linters [PACKAGE...]: installs the linters, and these packages with them.
need_linters() {
  need "${build_packages[@]}" "${format_packages[@]}" "${lint_packages[@]}" "$@"
  need_formatters
  need_language_server
}

format() {
  need "${format_packages[@]}"
  need_formatters
  on_c clang-format -i
  on_lua "$stylua"
  run_biome --write --linter-enabled=false
}

lint() {
  local advice="It comes from conda-forge: put micromamba, mamba or conda on PATH, and run this again."
  check clang-format on_c clang-format --dry-run --Werror
  check stylua on_lua "$stylua" --check
  check biome run_biome
  check shellcheck on_shell shellcheck --external-sources
  check luacheck on_lua luacheck --quiet --no-color
  if [[ -x $language_server ]]; then
    check lua-language-server run_language_server
  elif [[ ${CI-} == true ]]; then
    tally 0 1 0 0 "lua-language-server is not installed" "$advice"
  else
    tally 0 0 1 0 "lua-language-server is not installed" "$advice"
  fi
  check clang-tidy run_clang_tidy
}
