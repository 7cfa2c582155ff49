#!/bin/sh
# Installs and builds the peers of "make bench", which runs without a network.
set -eu
cd "$(dirname "$0")/../.."

scripts/test-setup.sh caddy:caddy wrk:wrk xdp-filter:xdp-tools
