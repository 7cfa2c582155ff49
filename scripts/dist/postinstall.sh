#!/bin/sh
# Upgrades a running service. One that is stopped, or not set up, is left to the operator.
set -e
if [ ! -e /etc/systemd/system/hv-edge.service ]; then
	echo 'To set hv-edge up and start it, run "sudo hv-edge install".'
elif [ -d /run/systemd/system ] && systemctl is-active --quiet hv-edge.service; then
	/usr/bin/hv-edge install </dev/null
fi
