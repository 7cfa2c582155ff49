#!/bin/sh
# Fails unless the BPF objects and bindings in bpf/ are what their source compiles to.
set -eu
cd "$(dirname "$0")/.."

for tool in clang-14 llvm-strip-14; do
	if ! command -v "$tool" >/dev/null; then
		echo "check-bpf: $tool is missing; install clang-14, llvm-14 and libbpf-dev" >&2
		exit 1
	fi
done

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
bpf/generate.sh "$fresh"

status=0
for file in "$fresh"/*; do
	name=bpf/${file##*/}
	if ! cmp -s "$file" "$name"; then
		echo "check-bpf: $name does not match its source; run 'go generate ./bpf'" >&2
		status=1
	fi
done
exit $status
