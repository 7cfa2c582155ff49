#!/bin/sh
# Installs and builds the peers of "make bench", which runs without a network.
set -eu
cd "$(dirname "$0")/../.."

scripts/test-setup.sh caddy:caddy xdp-filter:xdp-tools
"${GO:-go}" test -c -o .tools/bench/guard.test ./edge/internal/guard
scripts/bench/hashiverse.sh
