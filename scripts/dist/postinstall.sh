#!/bin/sh
# Upgrades a running service. One that is stopped, or not set up, is left to the operator.
set -e
case $1 in
configure) replaced=${2:-} ;; # dpkg names the version that was configured before
1) replaced= ;;               # rpm counts the versions that are installed
[2-9]) replaced=yes ;;
*) exit 0 ;; # dpkg is undoing a step that failed, and the old service still runs
esac

# Under DPKG_ROOT the package goes into another tree, whose service is not the one that runs.
[ -z "${DPKG_ROOT:-}" ] || exit 0

if [ ! -e /etc/systemd/system/hv-edge.service ]; then
	[ -n "$replaced" ] || echo 'To set hv-edge up and start it, run "sudo hv-edge install".'
elif [ -d /run/systemd/system ] && systemctl is-active --quiet hv-edge.service; then
	policy=0
	[ ! -x /usr/sbin/policy-rc.d ] || /usr/sbin/policy-rc.d hv-edge.service restart || policy=$?
	case $policy in
	0 | 104) /usr/bin/hv-edge install </dev/null ;;
	*) echo 'policy-rc.d does not allow a restart, so the old hv-edge runs on. To upgrade it, run "sudo hv-edge install".' ;;
	esac
fi
