#!/usr/bin/env python3
"""Runs hv-edge against the stock software. Usage: run.py HV_EDGE [SCENARIO]..."""

import sys
import time

sys.dont_write_bytecode = True

import lan
import our_client
import our_nodes
import stock

SCENARIOS = {scenario.__name__: scenario for scenario in our_nodes.SCENARIOS + our_client.SCENARIOS}

if __name__ == "__main__":
    given = [argument for argument in sys.argv[1:] if argument != "--isolated"]
    if not given or not set(given[1:]) <= set(SCENARIOS):
        sys.exit(f"{__doc__}\nScenarios: {' '.join(SCENARIOS)}")
    stock.isolate()
    lan.build()
    for name in given[1:] or SCENARIOS:
        print(name, flush=True)
        began = time.monotonic()
        with stock.network() as started:
            SCENARIOS[name](started)
        print(f"     {time.monotonic() - began:.0f} s", flush=True)
