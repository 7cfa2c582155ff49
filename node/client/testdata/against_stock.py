#!/usr/bin/env python3
"""Runs `hv-edge client` against stock servers that score abuse. Takes the path of hv-edge."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "scripts/interop"))

import stock
from selftest import bodies, check

SERVERS, CLIENT = "10.7.0.1", "10.7.0.2"
SCORING = ("--abuse-scoring", "--advertise", SERVERS)
DRAIN_SECONDS = 20
in_client_namespace = []


def connect_client_namespace():
    """Gives our client an address of its own, so that its score is its own doing."""
    holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    holder.stdout.readline()
    in_client_namespace.extend(["nsenter", "--net", "--target", str(holder.pid)])
    subprocess.run(f"ip link add servers type veth peer name client netns {holder.pid}".split(), check=True)
    for where, link, address in (([], "servers", SERVERS), (in_client_namespace, "client", CLIENT)):
        subprocess.run([*where, "sh", "-c", f"ip address add {address}/24 dev {link} && ip link set {link} up"], check=True)
    return holder


def ours(network, server, *arguments, succeeds=True):
    command = [*in_client_namespace, sys.argv[1], "client", *arguments, "--json", "--bootstrap", server.greeting["address"]]
    done = subprocess.run([*command, "--state-dir", network.directory / "ours"], capture_output=True, text=True)
    if (done.returncode == 0) != succeeds:
        sys.exit(f"FAIL {arguments}: status {done.returncode}: {done.stderr}")
    return json.loads(done.stdout)


def copies(receipt):
    return [placed["copies"] for placed in receipt["timelines"]]


def join(network, seed):
    """Stock servers and clients share an address here, and a server's own announces cost up to 14 points."""
    time.sleep(DRAIN_SECONDS)
    server = network.server(*SCORING, "--bootstrap", seed.greeting["address"])
    time.sleep(DRAIN_SECONDS)
    if len(seed("peers")["peers"]) == 1:
        server("announce", id=seed.greeting["id"])
    return server


def post_vote_heal(network):
    first = network.server(*SCORING)
    receipt = ours(network, first, "post", "hello <you> #Interop")
    check("post stored in both timelines", copies(receipt), [1, 1])
    (post,) = bodies(network.client("bob", first)("read", timeline="hashtag", id="interop"))
    reader = network.client("carol", first)
    (found,) = reader("read", timeline="user", id=receipt["client_id"])["posts"]
    check("stock client reads our post", (found["post_id"], found["html"]), (receipt["post_id"], post))
    check("our HTML is stock's", post, reader("html", text="hello <you> #Interop")["html"])

    voted = ours(network, first, "feedback", receipt["client_id"], receipt["post_id"], "like")
    vote = [{"post_id": receipt["post_id"], "feedback_type": 1, "bits": voted["feedback"][0]["bits"]}]
    check("vote stored", first("stored", location=found["location"])["feedback"], vote)

    late = join(network, first)
    check("a late server starts empty", late("stored", location=found["location"])["header"], None)
    ours(network, first, "read", receipt["client_id"], "--limit", "1")
    check("post healed", late("stored", location=found["location"])["header"]["encoded_post_healed"], [receipt["post_id"]])
    ours(network, first, "feedback", receipt["client_id"], receipt["post_id"])
    check("vote healed", late("stored", location=found["location"])["feedback"], vote)


def read_reply_continue(network):
    server = network.server(*SCORING)
    alice = network.client("alice", server)
    html = alice("post", text="from stock: caf\u00e9 " * 20)["html"]
    (read,) = ours(network, server, "read", alice.greeting["client_id"], "--limit", "1")
    check("we read a stock post", read["html"], html)
    (parent,) = alice("read", timeline="user", id=alice.greeting["client_id"])["posts"]

    receipt = ours(network, server, "post", "--html", stock.quoting("reply", parent, "hi"), succeeds=False)
    check("a reply that stock would refuse is not sent", copies(receipt), [1, 0])
    (own,) = alice("read", timeline="user", id=receipt["client_id"])["posts"]
    for element, timeline in (("sequel", "sequels"), ("reply", "replies")):
        receipt = ours(network, server, "post", "--html", stock.quoting(element, own, "more"))
        (read,) = ours(network, server, "read", f"{timeline}:{own['post_id']}", "--limit", "1")
        check(f"{element} to our own post", read["post_id"], receipt["post_id"])


def many_runs(network):
    server = network.server(*SCORING)
    with ThreadPoolExecutor(4) as pool:
        receipts = list(pool.map(lambda n: ours(network, server, "post", f"post {n}"), range(12)))
    check("12 posts by 4 processes at once, never refused", [copies(r) for r in receipts], [[1]] * 12)
    check("one key", len({r["client_id"] for r in receipts}), 1)


def overflow(network):
    server = network.server("--advertise", SERVERS)
    alice = network.client("alice", server)
    for n in range(21):
        alice("post", text=f"#busy {n}")
    receipt = ours(network, server, "post", "#busy last")
    page = network.client("bob", server)("read", timeline="hashtag", id="busy")["posts"]
    check("our post descends to the week", [p["location"].split("~")[3] for p in page if p["post_id"] == receipt["post_id"]], ["1W"])
    check("we read both levels", len(ours(network, server, "read", "#busy")), 22)


def main_work(network):
    server = network.server(*SCORING, "--identity", stock.MAIN_IDENTITY)
    receipt = ours(network, server, "post", "with real work", "--network", "main")
    page = network.client("bob", server, pypi=True)("read", timeline="user", id=receipt["client_id"])
    check("the PyPI client reads our post with main work", bodies(page), ["with real work"])


def run(scenario):
    with stock.network() as started:
        scenario(started)


if __name__ == "__main__":
    stock.isolate()
    with connect_client_namespace(), ThreadPoolExecutor(5) as scenarios:
        list(scenarios.map(run, (post_vote_heal, read_reply_continue, many_runs, overflow, main_work)))
