#!/bin/sh
# Builds static binaries, .deb and .rpm packages, and their checksums.
# VERSION, ARCHES and OUT override the version, "amd64 arm64" and dist/.
# MAINTAINER, as "Name <address>", and HOMEPAGE go into the packages.
set -eu
cd "$(dirname "$0")/../.."
go=${GO:-go}
out=${OUT:-dist}
nfpm_version=v2.45.2
nfpm=${NFPM:-$PWD/.tools/nfpm-$nfpm_version}
export CGO_ENABLED=0

if [ ! -x "$nfpm" ]; then
	GOBIN=$PWD/.tools "$go" install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version"
	mv .tools/nfpm "$nfpm"
fi

# A commit that is not tagged counts up from the last tag, so that its package is an upgrade.
describe() {
	git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null && return
	tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null) || tag=v0.0.0
	commits=$(git rev-list --count HEAD 2>/dev/null) || commits=0
	echo "$tag+git$commits"
}
VERSION=${VERSION:-$(describe)}
export VERSION="${VERSION#v}"
# The same commit gives the same bytes.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

if [ -z "${MAINTAINER:-}" ] && [ -n "${DEBFULLNAME:-}" ] && [ -n "${DEBEMAIL:-}" ]; then
	MAINTAINER="$DEBFULLNAME <$DEBEMAIL>"
fi
MAINTAINER=${MAINTAINER:-$(git log -1 --format='%cn <%ce>' 2>/dev/null || true)}
case $MAINTAINER in
?*' <'*@*'>') export MAINTAINER ;;
*) echo 'A package needs a maintainer: set MAINTAINER="Name <address>".' >&2 && exit 1 ;;
esac

STAGE=$(mktemp -d)
export STAGE
trap 'rm -rf "$STAGE"' EXIT
mkdir -p "$out" "$STAGE/out"

build() {
	GOOS=linux GOARCH=$1 "$go" build -trimpath -buildvcs=false -pgo cmd/hv-edge/cpu.pprof -o "$2" \
		-ldflags "-s -w -X github.com/hv-edge/hv-edge/cmd/hv-edge/internal/cli.release=v$VERSION" ./cmd/hv-edge
}

build "$("$go" env GOHOSTARCH)" "$STAGE/native"
"$STAGE/native" man >"$STAGE/hv-edge.1"
gzip -9n "$STAGE/hv-edge.1"
for shell in bash zsh fish; do
	"$STAGE/native" completion $shell >"$STAGE/completion.$shell"
done

for ARCH in ${ARCHES:-amd64 arm64}; do
	export ARCH
	build "$ARCH" "$STAGE/hv-edge"
	cp "$STAGE/hv-edge" "$STAGE/out/hv-edge-linux-$ARCH"
	for format in deb rpm; do
		"$nfpm" package --config scripts/dist/nfpm.yaml --packager $format --target "$STAGE/out" >/dev/null
	done
done

(cd "$STAGE/out" && sha256sum hv-edge* >SHA256SUMS)
rm -f "$out"/hv-edge*.deb "$out"/hv-edge*.rpm "$out"/hv-edge-linux-*
mv "$STAGE"/out/* "$out"
ls "$out"
