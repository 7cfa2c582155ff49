#!/bin/sh
# "apt purge" does what "hv-edge uninstall --purge" would, now that the binary is gone.
set -e
if [ "$1" = purge ] && [ ! -e /etc/systemd/system/hv-edge.service ]; then
	rm -rf /etc/hv-edge /var/lib/hv-edge /etc/systemd/system/hv-edge.service.d
fi
