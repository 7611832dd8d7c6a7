#!/usr/bin/env bash
# Writes the release tarball of the last commit. The same commit gives the same bytes.
#
# usage: dist.sh OUTPUT_DIRECTORY
set -euo pipefail
output=$(realpath --canonicalize-missing "${1:?usage: dist.sh OUTPUT_DIRECTORY}")
cd "$(dirname "$0")/.."

if [[ ! -e .git ]]; then
  echo "error: a release is made from a git checkout, and this is not one" >&2
  exit 1
fi
git diff --quiet HEAD || echo "warning: uncommitted changes are left out" >&2

committed=$(mktemp -d)
trap 'rm -rf "$committed"' EXIT
git archive HEAD | tar -x -C "$committed"
name=gpuivfpq-$(cmake -P "$committed/cmake/Version.cmake")

mkdir -p "$output"
git -c tar.umask=022 -c core.autocrlf=false archive --prefix="$name/" HEAD |
  gzip --no-name --best >"$output/$name.tar.gz"
echo "$output/$name.tar.gz"
