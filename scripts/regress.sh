#!/usr/bin/env bash
# Runs sql/NAME.sql against the server that the PG* variables name, and compares with expected/.
#
# usage: regress.sh PG_CONFIG OUTPUT_DIRECTORY [NAME...]
set -euo pipefail
shopt -s nullglob

pg_config=${1:?usage: regress.sh PG_CONFIG OUTPUT_DIRECTORY [NAME...]}
output=${2:?no output directory given}
shift 2
repository=$(cd "$(dirname "$0")/.." && pwd)
bindir=$("$pg_config" --bindir)
pg_regress=$(dirname "$("$pg_config" --pgxs)")/../test/regress/pg_regress

names=("$@")
if ((${#names[@]} == 0)); then
  for file in "$repository"/sql/*.sql; do names+=("$(basename "$file" .sql)"); done
fi

tests=()
vector_tests=()
for name in "${names[@]}"; do
  if [[ ! -f $repository/sql/$name.sql ]]; then
    echo "error: there is no sql/$name.sql" >&2
    exit 2
  fi
  case $name in
    setup) ;;
    vector_*) vector_tests+=("$name") ;;
    *) tests+=("$name") ;;
  esac
done
if [[ -f $repository/sql/setup.sql ]]; then tests=(setup "${tests[@]}"); fi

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
if ! "$pg_regress" --bindir="$bindir" --inputdir="$repository" --outputdir="$output" \
  --dbname=contrib_regression --load-extension=gpuivfpq "${tests[@]}"; then
  if [[ -f $output/regression.diffs ]]; then cat "$output/regression.diffs"; fi
  exit 1
fi
