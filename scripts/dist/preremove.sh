#!/bin/sh
# dpkg says "remove", and rpm "0", when this is no upgrade.
set -e
[ "$1" = remove ] || [ "$1" = 0 ] || exit 0

if [ -n "${DPKG_ROOT:-}" ] || [ ! -d /run/systemd/system ]; then
	exec "${DPKG_ROOT:-}"/usr/bin/hv-edge uninstall --root "${DPKG_ROOT:-/}"
fi

policy=0
if [ -x /usr/sbin/policy-rc.d ] && systemctl is-active --quiet hv-edge.service; then
	/usr/sbin/policy-rc.d hv-edge.service stop || policy=$?
fi
case $policy in
0 | 104) exec /usr/bin/hv-edge uninstall ;;
esac
# Without the binary, nothing could lift the bans that the service leaves in the kernel.
echo 'policy-rc.d does not allow stopping hv-edge. Run "sudo systemctl stop hv-edge", and remove the package again.' >&2
exit 1
