# shellcheck shell=bash disable=SC2154 # the package lists come from packages.sh
# The two builds: build/ is the release, and build-sanitize/ has ASan and UBSan.

# These let checkouts in different folders share what ccache holds.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1

# configure FOLDER [OPTION...]. A folder keeps the options that it was given before.
configure() {
  local folder=$1 launcher=
  shift
  if has_command ccache; then launcher=ccache; fi
  CMAKE_GENERATOR=Ninja cmake -S . -B "$folder" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_C_COMPILER_LAUNCHER="$launcher" "$@" >/dev/null
}

configure_for_tests() {
  local sanitizers=
  if [[ $1 == build-sanitize ]]; then sanitizers=address,undefined; fi
  configure "$1" -DLUAJOBS_TESTS=ON -DCMAKE_COMPILE_WARNING_AS_ERROR=ON -DLUAJOBS_SANITIZE="$sanitizers"
}

# compile FOLDER TARGET...
compile() { cmake --build "$1" --parallel "$(nproc)" --target "${@:2}"; }

build_for_tests() { configure_for_tests "$1" && compile "$@"; }

build_release() {
  need "${build_packages[@]}"
  configure build -DLUAJOBS_SANITIZE=
  compile build luajobs jobs >&2
}
