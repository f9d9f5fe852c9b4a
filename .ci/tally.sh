# shellcheck shell=bash
# Counts results over several processes, in a file under $scratch. A check counts as one test.

tally_open() {
  scratch=$(mktemp -d -t luajobs-dev.XXXXXX)
  trap 'rm -rf "$scratch"' EXIT
  : >"$scratch/tally"
}

# tally PASSED FAILED SKIPPED SECONDS NAME [DETAILS]: counts, and prints a line and the details.
tally() {
  local verdict=ok
  if (($2 > 0)); then verdict=FAIL; elif (($1 == 0)); then verdict=skip; fi
  {
    flock 9 # tests end at the same time, and their details must not mix
    echo "$1 $2 $3" >&9
    printf '%-4s %4d s  %s\n' "$verdict" "$4" "$5"
    if [[ -n ${6-} ]]; then printf '%s\n' "$6" | sed 's/^/    /'; fi
  } 9>>"$scratch/tally"
}

# check NAME COMMAND...: runs it, shows its output only if it fails, and sets $check_passed.
# shellcheck disable=SC2034
check() {
  local start=$SECONDS output
  if output=$("${@:2}" 2>&1); then
    check_passed=true
    tally 1 0 0 $((SECONDS - start)) "$1"
  else
    check_passed=false
    tally 0 1 0 $((SECONDS - start)) "$1" "$output"
  fi
}

# Prints the closing line, and fails if anything failed.
tally_close() {
  awk '{ passed += $1; failed += $2; skipped += $3 }
       END {
         printf "%d passed, %d failed%s\n", passed, failed, skipped ? ", " skipped " skipped" : ""
         exit failed > 0
       }' "$scratch/tally"
}
