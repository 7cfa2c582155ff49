#!/bin/sh
# dpkg says "remove", and rpm "0", when this is no upgrade.
set -e
case $1 in
remove | 0)
	if [ -d /run/systemd/system ]; then
		/usr/bin/hv-edge uninstall
	else
		/usr/bin/hv-edge uninstall --root /
	fi
	;;
esac
