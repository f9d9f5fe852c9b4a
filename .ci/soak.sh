# shellcheck shell=bash disable=SC2154 # the variables come from packages.sh and tally.sh
# The long forms of the tests: ./dev soak and ./dev fuzz.

soak_parts=(power chaos features features-postgres workflows workflows-postgres patience threads endurance)
soak_parts+=(chaos-postgres failover newest-postgres)

# seconds_in DURATION: such as 90, 90s, 30m or 2h.
seconds_in() {
  local -A units=([s]=1 [m]=60 [h]=3600)
  if [[ ! $1 =~ ^([1-9][0-9]*)([smh]?)$ ]]; then
    echo "\"$1\" is not a duration; write one such as 90s, 30m or 2h" >&2
    return 2
  fi
  echo $((BASH_REMATCH[1] * ${units[${BASH_REMATCH[2]:-s}]}))
}

# need_one_of WORD CHOICE...
need_one_of() {
  [[ " ${*:2} " == *" $1 "* ]] && return
  echo "\"$1\" is not one of: ${*:2}" >&2
  exit 2
}

build_for_threads() {
  configure build-threads -DLUAJOBS_TESTS=ON -DLUAJOBS_SANITIZE=thread &&
    compile build-threads luajobs jobs
}

# The quick forms of the specs in which the engine's other threads have most to do: the watchdog,
# the log's writer, PostgreSQL's heartbeat with its vacuum, and those that connect or send mail.
soak_threads() {
  check "build-threads: compile" build_for_threads
  $check_passed || return 0
  local -x LUAJOBS_SOAK=''
  run_tests build-threads build-threads \
    tests/spec/guarantees/{chaos,control,log,several,shutdown,workflows}_spec.lua \
    tests/spec/store/isolation_spec.lua tests/spec/postgres/{hosts,vacuum}_spec.lua \
    tests/spec/outside/{connect_mysql,connect_postgres,mail}_spec.lua
  run_on_postgres build-threads tests/spec/guarantees/{chaos,control}_spec.lua \
    tests/spec/store/isolation_spec.lua
}

# The quick forms of the specs that are most about the server, on conda-forge's newest. It goes in a
# temporary folder, since under root the server runs as a user who cannot enter the home folder.
soak_newest_postgres() {
  local prefix label
  prefix=$(mktemp -d)
  chmod 755 "$prefix"
  check "the newest PostgreSQL: install" install_from_conda "$prefix/postgresql" postgresql
  if $check_passed; then
    label=$("$prefix/postgresql/bin/postgres" --version)
    local -x LUAJOBS_TEST_POSTGRES_BIN=$prefix/postgresql/bin LUAJOBS_SOAK=''
    run_tests build "$label" tests/spec/postgres/*_spec.lua tests/soak/failover_spec.lua
    run_on_postgres build tests/spec/guarantees/{chaos,features,workflows}_spec.lua
  fi
  rm -rf "$prefix"
}

# soak [DURATION [PART...]]
soak() {
  local part parts=("${@:2}")
  ((${#parts[@]})) || parts=("${soak_parts[@]}")
  for part in "${parts[@]}"; do need_one_of "$part" "${soak_parts[@]}"; done
  LUAJOBS_SOAK=$(seconds_in "${1:-30m}")
  export LUAJOBS_SOAK LUAJOBS_SEED=${LUAJOBS_SEED:-$RANDOM}
  export LUAJOBS_TEST_TIMEOUT=$((LUAJOBS_SOAK + 3600))
  echo "LUAJOBS_SEED=$LUAJOBS_SEED"

  check "build: compile" build_for_tests build luajobs jobs
  $check_passed || return 0
  for part in "${parts[@]}"; do
    case $part in
      threads) soak_threads ;;
      newest-postgres) soak_newest_postgres ;;
      power | chaos) run_tests build soak "tests/spec/guarantees/${part}_spec.lua" ;;
      # Each of these plays rounds for a quarter of the duration.
      features | workflows)
        LUAJOBS_SOAK=$((LUAJOBS_SOAK / 4)) run_tests build soak "tests/spec/guarantees/${part}_spec.lua"
        ;;
      *-postgres)
        LUAJOBS_SOAK=$((LUAJOBS_SOAK / 4)) run_on_postgres build \
          "tests/spec/guarantees/${part%-postgres}_spec.lua"
        ;;
      *) run_tests build soak "tests/soak/${part}_spec.lua" ;;
    esac
  done
}

build_fuzzer() {
  configure build-fuzz -DCMAKE_C_COMPILER=clang -DLUAJOBS_TESTS=ON \
    -DLUAJOBS_SANITIZE=fuzzer-no-link,address,undefined && compile build-fuzz fuzzer
}

# fuzz_target SECONDS TARGET: what it has learnt, and any input that fails, stay in build-fuzz/.
# Leaks are looked for only at the end, since Lua frees an input's garbage much later.
fuzz_target() {
  local corpus=build-fuzz/corpus/$2 start=$SECONDS
  mkdir -p "$corpus"
  if FUZZ_TARGET=$2.lua FUZZ_CORPUS=$corpus G_SLICE=always-malloc build-fuzz/tests/fuzzer \
    -max_total_time="$1" -timeout=10 -detect_leaks=0 -artifact_prefix="build-fuzz/$2-" \
    "$corpus" &>"$corpus.log"; then
    tally 1 0 0 $((SECONDS - start)) "fuzz: $2 ($(grep -o '[0-9]* runs' "$corpus.log"))"
  else
    tally 0 1 0 $((SECONDS - start)) "fuzz: $2" "$(grep -av '^#[0-9]' "$corpus.log" | tail -n 50)"
  fi
}

# fuzz [DURATION [TARGET...]]
fuzz() {
  local seconds target all targets=("${@:2}")
  mapfile -t all < <(basename -s .lua tests/fuzz/*.lua)
  ((${#targets[@]})) || targets=("${all[@]}")
  for target in "${targets[@]}"; do need_one_of "$target" "${all[@]}"; done
  seconds=$(seconds_in "${1:-10m}")

  check "build-fuzz: compile" build_fuzzer
  $check_passed || return 0
  for target in "${targets[@]}"; do fuzz_target "$seconds" "$target"; done
}
