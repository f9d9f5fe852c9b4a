# shellcheck shell=bash disable=SC2034 # the lists are for the scripts that source this one
# What each command of ./dev needs, and how it gets there.

# Debian 12's packages. PACKAGE:COMMAND is not installed where the command exists already.
build_packages=(
  gcc libc6-dev cmake ninja-build pkgconf
  liblua5.4-dev lua-argparse libglib2.0-dev libuv1-dev libsqlite3-dev libpq-dev libcbor-dev
  libyajl-dev libcurl4-openssl-dev:curl-config libmicrohttpd-dev libexpat1-dev librabbitmq-dev
  libcsv-dev libmimalloc-dev zlib1g-dev libidn2-dev libssl-dev libmariadb-dev
)
test_packages=(lua5.4 lua-busted lua-luv lua-socket libcmocka-dev sqlite3 faketime tzdata)
test_packages+=(openssl python3-aiosmtpd)
test_packages+=(postgresql pgbouncer mariadb-server)
test_packages+=(ccache git luarocks dpkg-dev file groff-base zsh fish)
test_packages+=(rabbitmq-server amqp-tools)
test_packages+=(prometheus:promtool)
laravel_packages=(php-cli:php php-sqlite3 php-laravel-framework)
test_packages+=("${laravel_packages[@]}" npm:npm ca-certificates)
browser_packages=(chromium:chromium nginx-light:nginx npm:npm ca-certificates)
format_packages=(clang-format npm:npm ca-certificates)
lint_packages=(clang-tidy shellcheck lua-check libcmocka-dev)
fuzz_packages=(clang libclang-rt-14-dev libcmocka-dev tzdata)
bench_packages=(lua5.4 lua-busted lua-luv lua-dkjson wrk nginx-light:/usr/sbin/nginx postgresql)
bench_packages+=(libcmocka-dev)
bench_packages+=("${laravel_packages[@]}" php-pgsql python3-celery python3-redis redis-server)
peer_packages=(redis-server beanstalkd postgresql npm:npm ca-certificates g++ make python3:python3)

# Tools that Debian lacks. They go into the cache folder, which all checkouts share.
stylua_version=2.5.2
biome_version=2.6.12
playwright_version=1.56.1 # it runs on Debian 12's Node.js 18
webhooks_version=1.4.2
language_server_version=3.17.1
cache=${XDG_CACHE_HOME:-$HOME/.cache}/luajobs
stylua=$cache/stylua-$stylua_version/node_modules/.bin/stylua
biome=$cache/biome-$biome_version/node_modules/.bin/biome
playwright=$cache/playwright-$playwright_version/node_modules/playwright-core
webhooks=$cache/standardwebhooks-$webhooks_version/node_modules/standardwebhooks
language_server_prefix=$cache/lua-language-server-$language_server_version
language_server=$language_server_prefix/bin/lua-language-server

has_command() { command -v "$1" >/dev/null; }

is_debian() { grep -qsx 'ID=debian' /etc/os-release; }

has_package() {
  if [[ $1 == *:* ]] && has_command "${1#*:}"; then return; fi
  has_command dpkg-query &&
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "${1%:*}" 2>/dev/null) == installed* ]]
}

# need PACKAGE...: installs the missing ones on Debian. Elsewhere it names them, and goes on.
need() {
  local package missing=() sudo=()
  for package in $(printf '%s\n' "$@" | sort -u); do
    has_package "$package" || missing+=("${package%:*}")
  done
  ((${#missing[@]})) || return 0

  if ! is_debian; then
    echo "This needs your system's equivalents of these Debian packages: ${missing[*]}" >&2
    return
  fi
  echo "Installing Debian packages: ${missing[*]}" >&2
  if ((EUID != 0)); then
    has_command sudo || { echo "That takes root, and sudo is missing: install them as root." >&2; exit 1; }
    sudo=(sudo)
  fi
  "${sudo[@]}" "$(dirname "${BASH_SOURCE[0]}")/install-packages" "${missing[@]}" >&2
}

# need_from_npm PATH PACKAGE: installs it into the folder that PATH starts with, unless PATH exists.
need_from_npm() {
  local prefix=${1%/node_modules/*}
  [[ -e $1 ]] && return
  echo "Installing $2 from npm into $prefix" >&2
  mkdir -p "$prefix"
  npm install --prefix "$prefix" --ignore-scripts --no-audit --no-fund --loglevel=error "$2" >&2
}

need_formatters() {
  need_from_npm "$stylua" "@johnnymorganz/stylua-bin@$stylua_version"
  need_from_npm "$biome" "@biomejs/biome@$biome_version"
}

need_browser() {
  need "${browser_packages[@]}"
  need_from_npm "$playwright" "playwright-core@$playwright_version"
  export LUAJOBS_PLAYWRIGHT=$playwright
}

# The specs check the signatures of jobs.endpoint with the specification's own library.
need_webhooks() {
  need_from_npm "$webhooks" "standardwebhooks@$webhooks_version"
  export LUAJOBS_WEBHOOKS=$webhooks
}

# Prints the name of a client for conda-forge, or fails.
conda_client() {
  local client
  for client in micromamba mamba conda; do
    if has_command "$client"; then echo "$client" && return; fi
  done
  return 1
}

# install_from_conda PREFIX PACKAGE
install_from_conda() {
  local client
  client=$(conda_client) || { echo "Installing $2 takes micromamba, mamba or conda." >&2; return 1; }
  echo "Installing $2 from conda-forge into $1" >&2
  "$client" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "$2" >&2
}

# Leaves $language_server missing where there is no client for conda-forge.
need_language_server() {
  if [[ -x $language_server ]] || ! conda_client >/dev/null; then return; fi
  install_from_conda "$language_server_prefix" "lua-language-server=$language_server_version"
}
