# The packages hold no unit and no configuration: "hv-edge install" writes those, after asking.
name: hv-edge
arch: ${ARCH}
version: ${VERSION}
section: net
priority: optional
maintainer: ${MAINTAINER}
homepage: ${HOMEPAGE}
license: MIT
description: |
  Edge firewall and Hashiverse node
  Listens on a host's public port, drops abusive clients in the kernel with XDP
  and nftables, and passes the rest to a Hashiverse node or to any HTTP server.
recommends: [ca-certificates]
umask: 0o022
contents:
  - {src: "${STAGE}/hv-edge", dst: /usr/bin/hv-edge, expand: true, file_info: {mode: 0o755}}
  - {src: "${STAGE}/hv-edge.1.gz", dst: /usr/share/man/man1/hv-edge.1.gz, expand: true}
  - {src: "${STAGE}/completion.bash", dst: /usr/share/bash-completion/completions/hv-edge, expand: true}
  - {src: "${STAGE}/completion.fish", dst: /usr/share/fish/vendor_completions.d/hv-edge.fish, expand: true}
  - {src: "${STAGE}/completion.zsh", dst: /usr/share/zsh/vendor-completions/_hv-edge, expand: true, packager: deb}
  - {src: "${STAGE}/completion.zsh", dst: /usr/share/zsh/site-functions/_hv-edge, expand: true, packager: rpm}
  - {src: scripts/fail2ban/hv-edge.conf, dst: /etc/fail2ban/action.d/hv-edge.conf, type: "config|noreplace"}
  - {src: docs, dst: /usr/share/doc/hv-edge, type: tree}
  - {src: LICENSE, dst: /usr/share/doc/hv-edge/copyright}
scripts:
  postinstall: scripts/dist/postinstall.sh
  preremove: scripts/dist/preremove.sh
  postremove: scripts/dist/postremove.sh
