#!/bin/sh
# Unpacks Debian's CrowdSec into the directory $1. Installing the package would register this host with CrowdSec's online services.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
(cd "$work" && apt-get download -qq crowdsec && dpkg-deb --extract crowdsec_*.deb files)
mkdir -p "$1"
cp "$work/files/usr/bin/crowdsec" "$work/files/usr/bin/cscli" "$1"
touch "$1"
