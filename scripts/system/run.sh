#!/bin/sh
# Boots Debian 12, with its own kernel and systemd, in a machine that has no network
# card, and runs guest.sh there. Needs root, debootstrap, mke2fs and qemu-system-x86.
# CACHE keeps the Debian tree between runs; MIRROR is debootstrap's; ACCEL=kvm is faster.
# PARTS picks from "upgrade service conformance".
set -eu
cd "$(dirname "$0")/../.."
go=${GO:-go}
cache=${CACHE:-/var/cache/hv-edge-system-test}
parts=${PARTS:-upgrade service conformance}
export CGO_ENABLED=0 PATH="$PATH:/usr/sbin:/sbin"

[ "$(id -u)" = 0 ] || { echo "this needs root, to build a Debian tree" >&2; exit 1; }
for program in debootstrap mke2fs qemu-system-x86_64; do
	command -v $program >/dev/null || { echo "$program is not installed" >&2; exit 1; }
done

if [ ! -e "$cache/complete" ]; then
	rm -rf "$cache/root"
	mkdir -p "$cache"
	debootstrap --variant=minbase \
		--include=systemd,systemd-sysv,udev,dbus,kmod,iproute2,nftables,ipset,iptables,curl,jq,procps,openssh-server \
		bookworm "$cache/root" ${MIRROR:+"$MIRROR"} >"$cache/debootstrap.log"
	# The cloud kernel has NVMe and ext4 built in, so it needs no initramfs.
	# shellcheck disable=SC2016 # expanded in the tree
	chroot "$cache/root" sh -ec '
		cd /tmp
		apt-get update -qq
		image=$(apt-cache depends linux-image-cloud-amd64 | sed -n "s/ *Depends: //p")
		apt-get download -qq "$image"
		dpkg --fsys-tarfile linux-image-*.deb | tar -x --keep-directory-symlink -C /
		depmod "${image#linux-image-}"
		rm -rf linux-image-*.deb /var/cache/apt/* /var/lib/apt/lists/*'
	touch "$cache/complete"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
cp -a "$cache/root/." "$work/root"
stage=$work/root/opt/test
mkdir -p "$stage"
for version in 1.0.0 1.0.1; do
	VERSION=$version ARCHES=amd64 OUT=$stage/$version scripts/dist/build.sh >/dev/null
done
GOARCH=amd64 "$go" -C "$RELEASE_SOURCE" build -buildvcs=false -o "$stage/release/hv-edge" ./cmd/hv-edge
case $parts in *conformance*)
	GOARCH=amd64 "$go" test -vet=off -c -o "$stage/kernel.test" ./kernel
	GOARCH=amd64 "$go" test -vet=off -c -o "$stage/xdp.test" ./kernel/internal/xdp
	;;
esac
GOARCH=amd64 "$go" test -vet=off -c -o "$stage/daemon.test" ./cmd/hv-edge/internal/daemon
cp scripts/system/guest.sh "$stage"
cat >"$work/root/etc/systemd/system/system-test.service" <<UNIT
[Unit]
After=multi-user.target
[Service]
ExecStart=/bin/bash /opt/test/guest.sh $parts
StandardOutput=append:/dev/ttyS1
UNIT
mkdir -p "$work/root/etc/systemd/system/multi-user.target.wants"
ln -s ../system-test.service "$work/root/etc/systemd/system/multi-user.target.wants/"
# The machine has no devices to discover and no one to log in, and emulation is slow.
for unit in getty.target systemd-udevd.service systemd-udevd-control.socket systemd-udevd-kernel.socket \
	systemd-udev-trigger.service systemd-logind.service e2scrub_reap.service timers.target; do
	ln -sf /dev/null "$work/root/etc/systemd/system/$unit"
done
mke2fs -q -t ext4 -d "$work/root" "$work/disk" 3G >/dev/null

timeout --foreground 60m qemu-system-x86_64 -accel "${ACCEL:-tcg}" -nic none -smp 2 -m 2048 -display none -monitor none \
	-drive "file=$work/disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=disk \
	-kernel "$cache"/root/boot/vmlinuz-* \
	-append 'root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet mitigations=off' \
	-serial "file:$cache/console.log" -serial stdio </dev/null | tee "$work/log"
grep -q '^PASSED' "$work/log" || { echo "the system test failed; the console is in $cache/console.log" >&2; exit 1; }
