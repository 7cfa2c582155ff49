// Package install installs, upgrades and removes hv-edge as a systemd service.
package install

import "github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"

const (
	// Account names the service's user and group.
	Account = "hv-edge"
	// StateDir holds the service's data, identity and control socket.
	StateDir = "/var/lib/hv-edge"

	unit        = "hv-edge.service"
	preloadUnit = "hv-edge-preload.service"
	mountUnit   = `run-hv\x2dedge-bpf.mount`

	unitDir      = "/etc/systemd/system/"
	unitPath     = unitDir + unit
	preloadPath  = unitDir + preloadUnit
	mountPath    = unitDir + mountUnit
	wantedPath   = unitDir + "multi-user.target.wants/" + unit
	dropInDir    = unitPath + ".d"
	accountPath  = "/etc/sysusers.d/hv-edge.conf"
	configPath   = config.DefaultPath
	receiptPath  = "/etc/hv-edge/installed.json"
	localBinary  = "/usr/local/bin/hv-edge"
	logDir       = "/var/log/hv-edge"
	runtimeDir   = "/run/hv-edge"
	rollbackPath = dropInDir + "/rollback.conf"

	// packagedBinary belongs to the package manager, and is never written.
	packagedBinary = "/usr/bin/hv-edge"
	// rollbackBinary runs after a failed upgrade whose binary was already in place.
	rollbackBinary = "/usr/local/lib/hv-edge/hv-edge"
)
