#!/bin/sh
# "apt purge" does what "hv-edge uninstall --purge" would, now that the binary is gone.
set -e
root=${DPKG_ROOT:-}
if [ "$1" = purge ] && [ ! -e "$root"/etc/systemd/system/hv-edge.service ]; then
	rm -rf "$root"/etc/hv-edge "$root"/var/lib/hv-edge "$root"/var/log/hv-edge "$root"/etc/systemd/system/hv-edge.service.d
fi
