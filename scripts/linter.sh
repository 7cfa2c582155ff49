#!/bin/sh
# Usage: linter.sh VERSION PATH. Puts that golangci-lint at PATH.
set -eu
version=$1 path=$2
dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT

# Building it takes minutes on a small machine.
if command -v micromamba >/dev/null; then
	micromamba create --quiet --yes --prefix "$dir/env" --override-channels --channel conda-forge "golangci-lint=$version"
else
	GOBIN=$dir/env/bin "${GO:-go}" install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
fi
install -D "$dir/env/bin/golangci-lint" "$path"
