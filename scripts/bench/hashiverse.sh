#!/usr/bin/env bash
# Builds what the Hashiverse rows of "make bench" run: our driver, and the stock software's.
set -euo pipefail
cd "$(dirname "$0")/../.."
peers=.tools/bench

mkdir -p "$peers"
rm -f "$peers/benchdriver" "$peers/stock-driver"
CGO_ENABLED=0 "${GO:-go}" build -buildvcs=false -o "$peers/" ./node/internal/benchdriver

built=$(scripts/interop/build.sh rust)
eval "$built"
ln -s "$STOCK_DRIVER" "$peers/stock-driver"
