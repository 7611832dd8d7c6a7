#!/usr/bin/env bash
# Runs sql/NAME.sql against the server that the PG* variables name, and compares with expected/.
# With --isolation, runs test/isolation/specs/NAME.spec instead.
#
# usage: regress.sh [--isolation] PG_CONFIG OUTPUT_DIRECTORY [NAME...]
set -euo pipefail
shopt -s nullglob

repository=$(cd "$(dirname "$0")/.." && pwd)
if [[ ${1:-} == --isolation ]]; then
  shift
  driver=isolation/pg_isolation_regress database=isolation_regression
  input=$repository/test/isolation sources=test/isolation/specs extension=spec
else
  driver=regress/pg_regress database=contrib_regression
  input=$repository sources=sql extension=sql
fi

pg_config=${1:?usage: regress.sh [--isolation] PG_CONFIG OUTPUT_DIRECTORY [NAME...]}
output=${2:?no output directory given}
shift 2
bindir=$("$pg_config" --bindir)
driver=$(dirname "$("$pg_config" --pgxs)")/../test/$driver

names=("$@")
if ((${#names[@]} == 0)); then
  for file in "$repository/$sources"/*."$extension"; do
    names+=("$(basename "$file" ".$extension")")
  done
fi

tests=()
vector_tests=()
for name in "${names[@]}"; do
  if [[ ! -f $repository/$sources/$name.$extension ]]; then
    echo "error: there is no $sources/$name.$extension" >&2
    exit 2
  fi
  case $name in
    setup) ;;
    vector_*) vector_tests+=("$name") ;;
    *) tests+=("$name") ;;
  esac
done
if [[ -f $repository/$sources/setup.$extension ]]; then tests=(setup "${tests[@]}"); fi

# pgvector's tests go last, so that the others see the same database with and without it.
if ((${#vector_tests[@]} > 0)); then
  pgvector=$("$bindir/psql" -XAt -d postgres \
    -c "SELECT name FROM pg_available_extensions WHERE name = 'vector'")
  if [[ -n $pgvector ]]; then
    tests+=("${vector_tests[@]}")
  else
    printf 'skipped %s: pgvector is not installed\n' "${vector_tests[@]}"
  fi
fi
if ((${#tests[@]} == 0)); then
  echo "error: no test is left to run" >&2
  exit 2
fi

mkdir -p "$output"
rm -f "$output/regression.diffs"
if ! "$driver" --bindir="$bindir" --inputdir="$input" --outputdir="$output" \
  --dbname="$database" --load-extension=gpuivfpq "${tests[@]}"; then
  if [[ -f $output/regression.diffs ]]; then cat "$output/regression.diffs"; fi
  exit 1
fi
