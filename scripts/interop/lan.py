"""A private LAN inside the script's namespace, and hv-edge on hosts of its own.

Stock software stays on the bridge's address. No host has a gateway, so to each edge that address is a stranger's.
"""

import itertools
import json
import os
import subprocess
import sys

# The main network refuses private addresses. Nothing routes these out of the namespace.
PREFIX = "44.0.0"
STOCK = f"{PREFIX}.1"
_numbers = itertools.count(2)


def _ip(commands, inside=()):
    subprocess.run([*inside, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def build():
    _ip(["link add lan type bridge", f"address add {STOCK}/24 dev lan", "link set lan up"])


class Host:
    """A network namespace on the LAN, with a state directory and a configuration."""

    def __init__(self, directory, network):
        number = next(_numbers)
        self.ip = f"{PREFIX}.{number}"
        self.address = f"{self.ip}:443"
        self._holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self._inside = ["nsenter", "--net", "--target", str(self._holder.pid)]
        _ip([f"link add host{number} type veth peer name eth0 netns {self._holder.pid}", f"link set host{number} master lan up"])
        _ip([f"address add {self.ip}/24 dev eth0", "link set eth0 up", "link set lo up"], self._inside)

        self._daemon = None
        self._directory = directory / f"host{number}"
        self._directory.mkdir()
        config = self._directory / "hv-edge.toml"
        config.write_text(f'listen = "{self.address}"\nnetwork = "{network}"\npin_dir = "pins"\n[node]\nseeds = []\naddress_services = []\n')
        self._environment = {**os.environ, "HV_EDGE_CONFIG": str(config), "HV_EDGE_STATE_DIR": str(self._directory / "state")}

    def __call__(self, *arguments, succeeds=True, stdin=""):
        """Runs an hv-edge command, and returns its JSON."""
        done = subprocess.run([*self._inside, sys.argv[1], *arguments, "--json"], env=self._environment, input=stdin, capture_output=True, text=True)
        if (done.returncode == 0) != succeeds:
            sys.exit(f"FAIL {arguments}: status {done.returncode}: {done.stderr}")
        return json.loads(done.stdout)

    def run(self, *flags):
        """Starts the edge and its node, with the default limits."""
        with open(self._directory / "log", "w") as log:
            self._daemon = subprocess.Popen([*self._inside, sys.argv[1], "run", *flags], env=self._environment, stdout=subprocess.PIPE, stderr=log)
        if not self._daemon.stdout.readline():
            sys.exit(f"FAIL hv-edge run: {(self._directory / 'log').read_text()}")
        return self

    def restart(self, *flags):
        self._daemon.terminate()
        self._daemon.wait()
        return self.run(*flags)

    @property
    def greeting(self):
        """Lets a host stand in for a stock server's driver."""
        return {"address": self.address}

    def stop(self):
        for process in filter(None, (self._daemon, self._holder)):
            process.kill()
            process.wait()


def host(started, network="dev"):
    """Returns a host that stops with the drivers."""
    made = Host(started.directory, network)
    started.drivers.append(made)
    return made
