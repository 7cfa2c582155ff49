#!/bin/sh
# Runs each fuzz target whose PACKAGE/NAME matches $FUZZ, for $FUZZTIME, and lists those that fail.
set -eu
cd "$(dirname "$0")/.."
GO=${GO:-go}

targets=$(grep -rEo --exclude-dir .tools --include '*_test.go' '^func Fuzz\w*' . | sed 's|[^/]*:func ||' | sort | grep -E -- "${FUZZ:-.}") ||
	{ echo "no fuzz target matches ${FUZZ:-}" >&2; exit 1; }

# Go's fuzzer sometimes reports the end of -fuzztime as a failure, with no failing input.
ran_out_of_time() {
	echo "$1" | grep -qx '    context deadline exceeded' && ! echo "$1" | grep -q 'Failing input'
}

failed=
for target in $targets; do
	if output=$($GO test "${target%/*}" -run '^$' -fuzz "^${target##*/}\$" -fuzztime "${FUZZTIME:-5s}" -fuzzminimizetime 20x 2>&1) ||
		ran_out_of_time "$output"; then
		echo "ok    $target  $(echo "$output" | grep -o 'execs: [0-9]*' | tail -n 1)"
	else
		printf 'FAIL  %s\n%s\n' "$target" "$output"
		failed="$failed $target"
	fi
done
[ -z "$failed" ] || { echo "failed:$failed" >&2; exit 1; }
