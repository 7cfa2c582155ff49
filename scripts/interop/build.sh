#!/usr/bin/env bash
# Builds the drivers over the stock Hashiverse software, and prints their paths
# as shell assignments. With the argument "rust", it leaves Python out. See README.md.
set -euo pipefail

stock_version=1.0.8 # also in driver/Cargo.toml
moka_version=0.12.15

if ! command -v cargo >/dev/null; then
	echo "$0: the stock software needs Rust's cargo, which is not in PATH" >&2
	exit 1
fi

here=$(cd "$(dirname "$0")" && pwd)
cache=${HV_INTEROP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hv-edge/interop}
mkdir -p "$cache"
cd "$cache"
cache=$PWD

# unpack NAME VERSION DIR puts a published crate's files into DIR.
unpack() {
	cargo info --quiet "$1@$2" >/dev/null
	local archives=("${CARGO_HOME:-$HOME/.cargo}"/registry/cache/*/"$1-$2.crate")
	rm -rf "$3"
	mkdir "$3"
	tar -xf "${archives[0]}" -C "$3" --strip-components=1
}

# The stock crates call a clock hook that only upstream's unpublished fork of
# moka has. The driver runs on the real clock, so the hook can do nothing.
patch_moka() {
	[[ -d moka ]] && return
	unpack moka "$moka_version" moka.new
	cat >>moka.new/src/lib.rs <<-'RUST'
		pub trait ExternalClock: Send + Sync {
		    fn elapsed_since_origin(&self) -> std::time::Duration;
		}
		impl<K, V, C> sync::CacheBuilder<K, V, C> {
		    pub fn external_clock(self, _: std::sync::Arc<dyn ExternalClock>) -> Self { self }
		}
	RUST
	mv moka.new moka
}

build_rust() {
	patch_moka
	mkdir -p driver
	rm -rf driver/src
	cp -Rp "$here/driver/Cargo.toml" "$here/driver/src" driver/
	if [[ ! -f driver/Cargo.lock ]]; then
		# The release's own lock file pins the versions that upstream tested.
		unpack hashiverse-server-lib "$stock_version" server-lib
		cp server-lib/Cargo.lock driver/
	fi
	# The stock crates use the unstable try_blocks feature, and our manifest profile-rustflags.
	RUSTC_BOOTSTRAP=1 cargo build --release --manifest-path driver/Cargo.toml --target-dir "$cache/target"
}

build_python() {
	[[ -x venv/bin/pip ]] || python3 -m venv venv
	venv/bin/pip install --quiet --only-binary :all: "hashiverse-client==$stock_version"
}

build_rust >&2
printf 'STOCK_DRIVER=%q\n' "$cache/target/release/stock-driver"
[[ ${1:-} == rust ]] && exit

build_python >&2
printf 'STOCK_PYTHON=%q\n' "$cache/venv/bin/python"
printf 'STOCK_PYTHON_DRIVER=%q\n' "$here/pypi_client.py"
