#!/bin/sh
# Installs the programs that the tests run, where it can, and leaves none of them
# running or enabled. Without them those tests skip and say why.
# Arguments name further ones, as PROGRAM:PACKAGE.
set -eu
PATH=$PATH:/usr/sbin:/sbin

missing=
for pair in nft:nftables ipset:ipset iptables:iptables ip:iproute2 ethtool:ethtool nginx:nginx haproxy:haproxy \
	slowhttptest:slowhttptest fail2ban-client:fail2ban nats-server:nats-server sshd:openssh-server "$@"; do
	command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done

# Debian starts a package's service on installation, unless this program forbids it.
policy=/usr/sbin/policy-rc.d

forbid_services() {
	if [ -e $policy ] || [ -L $policy ]; then
		mv $policy $policy.before-hv-edge
	fi
	printf '#!/bin/sh\nexit 101\n' >$policy
	chmod 755 $policy
}

# Debian also enables the service for the next boot.
disable_services() {
	# shellcheck disable=SC2086
	for file in $(dpkg-query --listfiles $missing 2>/dev/null); do
		name=${file##*/}
		case $file in
		*/systemd/system/*@.*) ;;
		*/systemd/system/*.service | */systemd/system/*.socket)
			systemctl --quiet disable "$name" 2>/dev/null || rm -f /etc/systemd/system/*.wants/"$name"
			;;
		/etc/init.d/*)
			update-rc.d "$name" disable || echo "Could not disable the service $name." >&2
			;;
		esac
	done
}

restore_policy() {
	rm -f $policy
	if [ -e $policy.before-hv-edge ] || [ -L $policy.before-hv-edge ]; then
		mv $policy.before-hv-edge $policy
	fi
}

if [ "$(id -u)" != 0 ]; then
	echo "Not root: the kernel tests will skip. \"sudo make test\" runs them, in private namespaces." >&2
elif [ -n "$missing" ] && command -v apt-get >/dev/null; then
	echo "Installing for the tests:$missing" >&2
	apt-get update -qq
	forbid_services
	trap 'restore_policy; disable_services' EXIT
	trap 'exit 1' HUP INT TERM
	# shellcheck disable=SC2086
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
elif [ -n "$missing" ]; then
	echo "Some tests will skip without these packages:$missing" >&2
fi
