"""`hv-edge client` against stock servers that score abuse."""

import time
from concurrent.futures import ThreadPoolExecutor

import lan
import stock
from selftest import bodies, check

SCORING = ("--abuse-scoring", "--advertise", lan.STOCK)
DRAIN_SECONDS = 20


def client(network):
    """Gives our client an address of its own, so that its score is its own doing."""
    host = lan.host(network)
    return lambda server, *arguments, **options: host("client", *arguments, "--bootstrap", server.greeting["address"], **options)


def copies(receipt):
    return [placed["copies"] for placed in receipt["timelines"]]


def join(network, seed):
    """Stock servers and clients share an address here, and a server's own announces cost up to 14 points."""
    time.sleep(DRAIN_SECONDS)
    server = network.server(*SCORING, "--bootstrap", seed.greeting["address"])
    time.sleep(DRAIN_SECONDS)
    if len(seed("peers")["peers"]) == 1:
        server("announce", id=seed.greeting["id"])
    check("the seed knows the late server", len(seed("peers")["peers"]), 2)
    return server


def post_vote_heal(network):
    ours = client(network)
    first = network.server(*SCORING)
    receipt = ours(first, "post", "hello <you> #Interop")
    check("post stored in both timelines", copies(receipt), [1, 1])
    (post,) = bodies(network.client("bob", first)("read", timeline="hashtag", id="interop"))
    reader = network.client("carol", first)
    (found,) = reader("read", timeline="user", id=receipt["client_id"])["posts"]
    check("stock client reads our post", (found["post_id"], found["html"]), (receipt["post_id"], post))
    check("our HTML is stock's", post, reader("html", text="hello <you> #Interop")["html"])

    voted = ours(first, "feedback", receipt["client_id"], receipt["post_id"], "like")
    vote = [{"post_id": receipt["post_id"], "feedback_type": 1, "bits": voted["feedback"][0]["bits"]}]
    check("vote stored", first("stored", location=found["location"])["feedback"], vote)

    late = join(network, first)
    check("a late server starts empty", late("stored", location=found["location"])["header"], None)
    ours(first, "read", receipt["client_id"], "--limit", "1")
    check("post healed", late("stored", location=found["location"])["header"]["encoded_post_healed"], [receipt["post_id"]])
    ours(first, "feedback", receipt["client_id"], receipt["post_id"])
    check("vote healed", late("stored", location=found["location"])["feedback"], vote)


def read_reply_continue(network):
    ours = client(network)
    server = network.server(*SCORING)
    alice = network.client("alice", server)
    html = alice("post", text="from stock: caf\u00e9 " * 20)["html"]
    (read,) = ours(server, "read", alice.greeting["client_id"], "--limit", "1")
    check("we read a stock post", read["html"], html)
    (parent,) = alice("read", timeline="user", id=alice.greeting["client_id"])["posts"]

    receipt = ours(server, "post", "--html", stock.quoting("reply", parent, "hi"), succeeds=False)
    check("a reply that stock would refuse is not sent", copies(receipt), [1, 0])
    (own,) = alice("read", timeline="user", id=receipt["client_id"])["posts"]
    for element, timeline in (("sequel", "sequels"), ("reply", "replies")):
        receipt = ours(server, "post", "--html", stock.quoting(element, own, "more"))
        (read,) = ours(server, "read", f"{timeline}:{own['post_id']}", "--limit", "1")
        check(f"{element} to our own post", read["post_id"], receipt["post_id"])


def many_runs(network):
    ours = client(network)
    server = network.server(*SCORING)
    with ThreadPoolExecutor(4) as pool:
        receipts = list(pool.map(lambda n: ours(server, "post", f"post {n}"), range(12)))
    check("12 posts by 4 processes at once, never refused", [copies(r) for r in receipts], [[1]] * 12)
    check("one key", len({r["client_id"] for r in receipts}), 1)


def overflow(network):
    ours = client(network)
    server = network.server("--advertise", lan.STOCK)
    alice = network.client("alice", server)
    for n in range(21):
        alice("post", text=f"#busy {n}")
    receipt = ours(server, "post", "#busy last")
    page = network.client("bob", server)("read", timeline="hashtag", id="busy")["posts"]
    check("our post descends to the week", [p["location"].split("~")[3] for p in page if p["post_id"] == receipt["post_id"]], ["1W"])
    check("we read both levels", len(ours(server, "read", "#busy")), 22)


def main_work(network):
    ours = client(network)
    server = network.server(*SCORING, "--identity", stock.MAIN_IDENTITY)
    receipt = ours(server, "post", "with real work", "--network", "main")
    page = network.client("bob", server, pypi=True)("read", timeline="user", id=receipt["client_id"])
    check("the PyPI client reads our post with main work", bodies(page), ["with real work"])


SCENARIOS = (post_vote_heal, read_reply_continue, many_runs, overflow, main_work)
