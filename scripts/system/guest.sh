#!/bin/bash
# Runs in the virtual machine that run.sh boots, once per boot. Visitors live in a
# network namespace behind a veth pair. Any command that fails ends the test.
set -eEuo pipefail
[ -e /etc/systemd/system/system-test.service ] || { echo "run this through run.sh" >&2; exit 1; }
cd /opt/test
host=192.0.2.1 abuser=198.51.100.7 honest=203.0.113.9
config=/etc/hv-edge/hv-edge.toml

fail() {
	echo "FAILED: $*"
	hv-edge status || true
	journalctl -u hv-edge -n 30 --no-pager
	systemctl poweroff
	exit 1
}
trap '[ $BASH_SUBSHELL != 0 ] || fail "line $LINENO, from ${BASH_LINENO[*]}: $BASH_COMMAND"' ERR
step() { echo "=== ${SECONDS}s: $*"; }
refused() { if "$@"; then fail "this should have failed: $*"; fi; }
status_is() { hv-edge status --json | jq -e "$1" >/dev/null; }
outside() { ip netns exec outside "$@"; }
visit() { outside curl -sk -o /dev/null --interface "$1" --connect-timeout "$2" "https://$host/"; }

connect() {
	ip netns add outside
	ip link add eth0 type veth peer eth0 netns outside
	ip addr add $host/24 dev eth0
	ip link set eth0 up
	for address in 192.0.2.2/24 $abuser/32 $honest/32; do outside ip addr add "$address" dev eth0; done
	outside ip link set eth0 up
	ip route add default via 192.0.2.2
}

# A dropped packet is a timeout (28), where a closed port is a refusal (7).
dropped() {
	local code=0
	visit $abuser 1 || code=$?
	[ $code = 28 ] || fail "the abuser got curl's status $code, not a timeout"
}

banned() {
	status_is '.healthy and .enforced_by == ["xdp", "nftables", "accept"]'
	hv-edge bans --json | jq -e "any(.prefix == \"$abuser/32\" and .origin == \"auto\")" >/dev/null
	dropped
	visit $honest 30
}

# without_leak runs a command while the abuser sends datagrams to the guarded port.
# A counter behind all of hv-edge's layers must see none, and then must see an honest client.
without_leak() {
	nft -f - <<-NFT
		table ip leak_check {
			counter abuser {}
			counter honest {}
			chain behind {
				type filter hook input priority 100
				ip saddr $abuser counter name abuser
				ip saddr $honest counter name honest
			}
		}
	NFT
	outside ip route replace $host dev eth0 src $abuser
	local before after
	before=$(outside cat /sys/class/net/eth0/statistics/tx_packets)
	ip netns exec outside timeout 300 bash -c "exec 3<> <(:); while :; do echo >/dev/udp/$host/443; read -rt 0.02 -u 3; done" &
	"$@"
	kill $!
	after=$(outside cat /sys/class/net/eth0/statistics/tx_packets)
	visit $honest 30
	echo "$((after - before)) packets were sent meanwhile"
	[ $((after - before)) -gt 20 ]
	[ "$(counted abuser)" = 0 ]
	[ "$(counted honest)" -gt 0 ]
	nft delete table ip leak_check
}
counted() { nft -j list counter ip leak_check "$1" | jq '.nftables[1].counter.packets'; }

# in_place runs a command that must replace the worker, and keep the process that systemd started.
in_place() {
	local pid worker
	pid=$(systemctl show -P MainPID hv-edge) worker=$(hv-edge status --json | jq .worker.pid)
	"$@"
	status_is ".pid == $pid and .worker.pid != $worker and .worker.replacements == 0"
}

# snapshot lists what an install may touch, leaving out the account files' backups.
snapshot() {
	find /etc /usr/local /var/lib/hv-edge /var/log/hv-edge /run/hv-edge ! -name '*-' ! -name .pwd.lock 2>/dev/null | sort || true
	cat /etc/passwd /etc/group
	# iptables keeps its own empty tables once it has been used.
	nft list ruleset | grep -i 'hv.edge' || true
	ipset list -name
	ip link show eth0 | grep -c xdp || true
}

before_reboot() {
	step "a failed install leaves no trace"
	echo 'Port 2222' >/etc/ssh/sshd_config.d/port.conf
	systemctl restart ssh
	mkdir /etc/systemd/system/hv-edge.service.d
	printf '[Service]\nExecStartPost=/bin/false\n' >/etc/systemd/system/hv-edge.service.d/broken.conf
	snapshot >broken
	refused 1.0.0/hv-edge-linux-amd64 install --network dev --accept-terms=false
	snapshot | diff broken -
	rm -r /etc/systemd/system/hv-edge.service.d
	snapshot >pristine

	step "install the package"
	dpkg -i 1.0.0/*.deb
	refused hv-edge install </dev/null
	printf 'n\nn\n' | hv-edge install
	grep -qx 'keep_open = \[2222\]' $config
	[ ! -e /usr/local/bin/hv-edge ]
	status_is '.capabilities == ["CAP_NET_ADMIN"]'
	systemd-analyze security --threshold=19 hv-edge | tail -n 1
	hv-edge doctor
	status_is '.unconfined == []'
	[ "$(grep -c '^Cap\(Prm\|Eff\|Amb\):.0\{16\}\|^Seccomp:.2\|^NoNewPrivs:.1' "/proc/$(hv-edge status --json | jq .worker.pid)/status")" = 5 ]

	step "an abuser is banned"
	sed -i 's/^\[limits\]/&\nattempts_per_source = 10\nattempt_window = "1m"\nsoft_ban = "1h"\nladder = ["1h"]/' $config
	cp $config edited.toml
	systemctl reload hv-edge
	outside ip route replace $host dev eth0 src $abuser
	outside timeout 5 bash -c "for _ in {1..30}; do : </dev/tcp/$host/443; done" 2>/dev/null || true
	banned

	step "the group reads, and cannot change"
	useradd -M -G hv-edge reader
	runuser -u reader -- hv-edge bans | grep $abuser
	refused runuser -u reader -- hv-edge unban $abuser
	refused runuser -u reader -- cat /var/lib/hv-edge/bans.db
	refused runuser -u nobody -- hv-edge bans
	userdel reader

	step "failed logins in the journal earn a ban, under the unit"
	printf '\n[[service]]\nname = "ssh"\nports = [2222]\ndetector = "sshd"\n' >>$config
	# Under emulation, loading these can outlast the daemon's wait for nftables.
	modprobe -a nft_ct nft_connlimit nft_limit nft_log nft_fib_inet nft_reject_inet nfnetlink_log
	hv-edge restart
	for _ in {1..30}; do if status_is '.healthy | not'; then break; fi; sleep 1; done
	status_is '.problems[0] | contains("hv-edge install")'
	hv-edge install
	local guesser=198.51.100.8
	outside ip addr add $guesser/32 dev eth0
	for _ in {1..5}; do
		refused outside ssh -b $guesser -p 2222 -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null intruder@$host true
	done
	for _ in {1..30}; do if status_is '.services[0].failures == 5'; then break; fi; sleep 1; done
	hv-edge why $guesser | grep 'failed logins: 5 in'
	status_is '.healthy and .services[0].slots and .capabilities == ["CAP_DAC_READ_SEARCH", "CAP_NET_ADMIN"]'
	hv-edge unban $guesser
	cp edited.toml $config
	hv-edge install

	step "restart"
	without_leak systemctl restart hv-edge
	banned
	in_place without_leak hv-edge restart
	banned

	step "the pins alone drop while it is stopped"
	systemctl stop hv-edge
	nft flush ruleset
	dropped
	systemctl start hv-edge

	step "upgrade the package"
	in_place without_leak dpkg -i 1.0.1/*.deb
	status_is '.version == "v1.0.1"'
	cmp edited.toml $config
	banned

	step "a package that does not work is rolled back"
	# Only the packaged binary fails this check, whatever its version.
	mkdir /etc/systemd/system/hv-edge.service.d
	cat >/etc/systemd/system/hv-edge.service.d/broken.conf <<-'UNIT'
		[Service]
		ExecStartPost=+sh -c '! test /proc/$MAINPID/exe -ef /usr/bin/hv-edge'
	UNIT
	# That check runs only if systemd restarts the unit, as it must for a service that reads a log.
	printf '\n[[service]]\nname = "ssh"\nports = [2222]\ndetector = "sshd"\n' >>$config
	without_leak refused dpkg -i 1.0.0/*.deb
	status_is '.version == "v1.0.1"'
	cp edited.toml $config
	rm /etc/systemd/system/hv-edge.service.d/broken.conf
	dpkg --configure hv-edge
	status_is '.version == "v1.0.0"'
	[ ! -e /usr/local/lib/hv-edge ]
	banned

	step "reboot"
	printf '\n[watch]\nports = [2223]\n' >>$config
	cat >/etc/systemd/system/before-network.service <<-UNIT
		[Unit]
		DefaultDependencies=no
		After=network-pre.target
		Before=hv-edge.service
		[Service]
		Type=oneshot
		ExecStart=/bin/sh -c 'nft list ruleset >/run/ruleset-before-network'
	UNIT
	ln -s ../before-network.service /etc/systemd/system/multi-user.target.wants/
	touch rebooted
	systemctl reboot
	exit
}

after_reboot() {
	step "the ban covered the watched port before the network came up"
	grep -q "$abuser" /run/ruleset-before-network
	grep -q 2223 /run/ruleset-before-network
	refused journalctl -qb --grep 'ordering cycle'
	rm /etc/systemd/system/{,multi-user.target.wants/}before-network.service

	step "the ban is back after the reboot"
	for _ in {1..30}; do if status_is '.enforced_by[0] == "xdp"'; then break; fi; sleep 1; done
	banned

	step "the watchdog leaves a responsive daemon alone, and replaces a frozen one"
	mkdir -p /run/systemd/system/hv-edge.service.d
	printf '[Service]\nWatchdogSec=6s\nTimeoutAbortSec=1s\n' >/run/systemd/system/hv-edge.service.d/watchdog.conf
	systemctl daemon-reload
	systemctl restart hv-edge
	local pid
	pid=$(systemctl show -P MainPID hv-edge)
	sleep 8
	status_is ".pid == $pid"
	# A new version may take longer to start than the watchdog waits.
	mv /usr/bin/hv-edge /usr/bin/hv-edge.real
	cat >/usr/bin/hv-edge <<-'SLOW'
		#!/bin/sh
		[ -z "${HV_EDGE_HANDOVER:-}" ] || sleep 8
		exec /usr/bin/hv-edge.real "$@"
	SLOW
	chmod 755 /usr/bin/hv-edge
	in_place hv-edge restart
	mv /usr/bin/hv-edge.real /usr/bin/hv-edge
	# The allowance for that start ends with the first answer to the watchdog.
	local answered
	answered=$(systemctl show -P WatchdogTimestampMonotonic hv-edge)
	while [ "$(systemctl show -P WatchdogTimestampMonotonic hv-edge)" = "$answered" ]; do sleep 1; done
	kill -STOP "$pid"
	timeout 60 tail --pid="$pid" -f /dev/null
	rm -r /run/systemd/system/hv-edge.service.d
	systemctl daemon-reload

	step "ipset works under the unit"
	sed -i '1i backend = "ipset"' $config
	systemctl restart hv-edge
	status_is '.healthy and .enforced_by == ["ipset", "accept"]'
	dropped

	step "so does iptables-legacy"
	systemctl stop hv-edge
	hv-edge cleanup
	local tool
	for tool in iptables ip6tables; do update-alternatives --quiet --set $tool /usr/sbin/$tool-legacy; done
	systemctl start hv-edge
	status_is '.healthy and .enforced_by == ["ipset", "accept"]'
	dropped
	systemctl stop hv-edge
	hv-edge cleanup
	for tool in iptables ip6tables; do update-alternatives --quiet --auto $tool; done
	cp edited.toml $config
	systemctl start hv-edge

	step "remove the package: the ban leaves the kernel, and the data stays"
	local identity code=0
	identity=$(sha256sum /var/lib/hv-edge/dev/identity)
	dpkg -r hv-edge
	hash -r
	visit $abuser 10 || code=$?
	[ $code = 7 ]
	refused id hv-edge

	step "the bare binary reuses the data, upgrades and purges"
	1.0.0/hv-edge-linux-amd64 install
	sha256sum --check <<<"$identity"
	banned
	without_leak 1.0.1/hv-edge-linux-amd64 install
	status_is '.version == "v1.0.1"'
	hv-edge uninstall --purge
	dpkg --purge hv-edge
	snapshot | diff pristine -
}

conformance() {
	1.0.0/hv-edge-linux-amd64 install --root /run/unit >/dev/null
	local capabilities mask
	capabilities=$(grep ^AmbientCapabilities= /run/unit/etc/systemd/system/hv-edge.service)
	mask=$(systemd-run -qP -p User=nobody -p "$capabilities" sed -n 's/^CapEff:\t//p' /proc/self/status)
	step "the kernel suite on $(uname -r), with $capabilities ($mask)"
	CI=1 HV_TEST_CAPABILITIES=$mask ./kernel.test -test.v -test.parallel 2 -test.timeout 20m | grep -v '^ *=== \|^ \+--- PASS'
	step "XDP on stacked devices, and on frames in fragments"
	CI=1 ./xdp.test -test.v -test.parallel 2 -test.run 'Beneath|Fragments' | grep -v '^ *=== '
}

from_release() {
	step "an upgrade from the release keeps every ban and post"
	release/hv-edge install --network dev --accept-terms=false
	hv-edge ban $abuser --for 1h
	hv-edge client post --bootstrap $host:443 'from the release'
	without_leak 1.0.1/hv-edge-linux-amd64 install
	status_is '.version == "v1.0.1" and .healthy and .unconfined == [] and .bans.manual == 1'
	dropped
	hv-edge node posts --json | jq -e 'length == 1' >/dev/null

	step "a stopped worker is replaced"
	local worker
	worker=$(hv-edge status --json | jq .worker.pid)
	kill -STOP "$worker"
	visit $honest 30
	timeout 60 tail --pid="$worker" -f /dev/null
	hv-edge uninstall --purge
	hash -r

	step "a hostile worker on $(uname -r)"
	CI=1 ./daemon.test -test.v -test.run Hostile | grep -e '--- \|can:\|succeeds:'
}

if [[ $* == *upgrade* ]] && [ ! -e rebooted ]; then
	connect
	from_release
	ip netns delete outside
	ip link delete eth0 2>/dev/null || true
fi
if [[ $* == *service* ]]; then
	connect
	[ -e rebooted ] || before_reboot
	after_reboot
fi
if [[ $* == *conformance* ]]; then conformance; fi
echo PASSED
systemctl poweroff
