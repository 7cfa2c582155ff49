#!/bin/sh
# Installs the programs that the kernel tests compare against, where it can.
# Without them those tests skip and say why.
set -eu
PATH=$PATH:/usr/sbin:/sbin

missing=
for pair in nft:nftables ipset:ipset iptables:iptables ip:iproute2; do
	command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done

if [ "$(id -u)" != 0 ]; then
	echo "Not root: the kernel tests will skip. \"sudo make test\" runs them, in private namespaces." >&2
elif [ -n "$missing" ] && command -v apt-get >/dev/null; then
	echo "Installing for the tests:$missing" >&2
	apt-get update -qq
	# shellcheck disable=SC2086
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
elif [ -n "$missing" ]; then
	echo "Some tests will skip without these packages:$missing" >&2
fi
