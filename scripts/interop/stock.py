"""Starts the drivers, for the scripts beside this file."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
TEST_DATA = HERE.parents[1] / "node/testdata/stock"
MAIN_IDENTITY = TEST_DATA / "throwaway-identity.bin"
TIME_LIMIT = "15m"


def isolate():
    """Builds the drivers, then runs this script again with loopback as its only network."""
    if sys.argv[1:2] == ["--isolated"]:
        del sys.argv[1]
        return
    paths = subprocess.run([HERE / "build.sh"], check=True, stdout=subprocess.PIPE, text=True).stdout
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment.update(assignment.split("=", 1) for assignment in shlex.split(paths))
    environment["RUST_BACKTRACE"] = "0"
    # XDP needs the real root; nftables works in a user namespace too.
    command = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command += ["timeout", "--foreground", TIME_LIMIT, sys.executable, sys.argv[0], "--isolated", *sys.argv[1:]]
    os.execvpe(command[0], command, environment)


def wait_for(what, condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)


def keys(phrase):
    return json.loads(subprocess.check_output([os.environ["STOCK_DRIVER"], "keys", phrase]))


def identity(path):
    return json.loads(subprocess.check_output([os.environ["STOCK_DRIVER"], "identity", path]))


class DriverError(Exception):
    pass


class Driver:
    """One running driver. Calling it sends a command and returns the answer."""

    def __init__(self, command):
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.greeting = self._read()

    def __call__(self, op, **arguments):
        print(json.dumps({"op": op, **arguments}), file=self._process.stdin, flush=True)
        return self._read()

    def _read(self):
        line = self._process.stdout.readline()
        if not line:
            raise DriverError(f"the driver exited with status {self._process.wait()}")
        answer = json.loads(line)
        if "error" in answer:
            raise DriverError(answer["error"])
        return answer

    def stop(self):
        self._process.kill()
        self._process.wait()


class Network:
    """Drivers, each with a fresh data directory."""

    def __init__(self, directory):
        self.directory = directory
        self.drivers = []

    def server(self, *flags):
        return self._start([os.environ["STOCK_DRIVER"], "server", *flags])

    def client(self, phrase, server, pypi=False):
        if pypi:
            program = [os.environ["STOCK_PYTHON"], os.environ["STOCK_PYTHON_DRIVER"]]
        else:
            program = [os.environ["STOCK_DRIVER"], "client"]
        return self._start([*program, "--phrase", phrase, "--bootstrap", server.greeting["address"]])

    def _start(self, command):
        driver = Driver([*command, "--data-dir", self.directory / str(len(self.drivers))])
        self.drivers.append(driver)
        return driver


@contextmanager
def network():
    with tempfile.TemporaryDirectory() as directory:
        started = Network(Path(directory))
        try:
            yield started
        finally:
            for driver in started.drivers:
                driver.stop()


def quoting(element, parent, text):
    """The HTML of a reply or sequel to a post that a timeline returned."""
    return f'<{element} post_id="{parent["post_id"]}" post_header_hex="{parent["header_hex"]}"></{element}>{text}'
