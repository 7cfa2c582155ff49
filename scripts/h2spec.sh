#!/bin/sh
# Usage: h2spec.sh PATH. Builds h2spec at PATH.
# It predates Go modules, so it gets a module of its own here, with its dependencies pinned.
set -eu
path=$(realpath -m "$1") go=${GO:-go}
dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
cd "$dir"
"$go" mod init h2spec
"$go" get github.com/summerwind/h2spec/cmd/h2spec@v2.2.1+incompatible \
	github.com/fatih/color@v1.18.0 github.com/spf13/cobra@v1.10.2 golang.org/x/net@v0.65.0
"$go" build -o "$path" github.com/summerwind/h2spec/cmd/h2spec
