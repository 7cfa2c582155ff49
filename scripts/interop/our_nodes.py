"""Stock clients and servers against `hv-edge run`, through the edge with its default limits."""

import base64
import itertools
import json
import os

import lan
import stock
from selftest import LIKE, bodies, check, post_read_vote, stored_votes

FOLLOWS = 200
REFUSALS = ("refused", "shed", "requests_delayed", "requests_limited", "requests_over_budget", "offences", "bans", "dropped_packets", "over_budget")


def counters(node):
    return {name: counter["total"] for name, counter in node("status")["counters"].items()}


def check_never_refused(node):
    status, totals = node("status"), counters(node)
    check(f"the kernel enforces, by {status['enforced_by']}", "nftables" in status["enforced_by"], True)
    check("the edge limits the stock software's address", status["tables"]["sources"]["used"] > 0, True)
    check(f"none of {totals['requests']} requests refused or delayed", {name: totals[name] for name in REFUSALS if totals[name]}, {})
    check("every request paid", totals["requests_paid"], totals["requests"])


def our_votes(node, post):
    tallies = node("client", "feedback", post["client_id"], post["post_id"])["feedback"]
    return [(post["post_id"], tally["type"], tally["bits"]) for tally in tallies]


def stored(node):
    store = node("status")["node"]["store"]
    return store["posts"], store["feedback"]


def join(network, seed):
    """Starts one of our nodes, and waits for the seed to know it."""
    node = lan.host(network).run("--bootstrap", seed.greeting["address"])
    stock.wait_for("our node to join", lambda: node.address in str(seed("peers")))
    return node


def rust_client(network):
    first = lan.host(network).run()
    nodes = [first, join(network, first), join(network, first)]
    stock.wait_for("full tables", lambda: all(len(node("peers")) == 2 for node in nodes))
    post_read_vote(network, first, pypi=False, votes=our_votes)
    # The post is in three timelines, and the reply in two.
    check("each of three nodes holds every post and the vote", [stored(node) for node in nodes], [(5, 1)] * 3)
    for node in nodes:
        check_never_refused(node)


def strangers_reply(network):
    node = lan.host(network).run()
    alice, carol = network.client("alice", node), network.client("carol", node)
    alice("post", text="for anyone")
    (parent,) = carol("read", timeline="user", id=alice.greeting["client_id"])["posts"]
    reply = carol("post", html=stock.quoting("reply", parent, "from a stranger"))["html"]
    check("a stranger's reply is kept", bodies(alice("read", timeline="replies", id=parent["post_id"])), [reply])
    for n in range(25):
        alice("post", text=f"#busy {n}")
    page = carol("read", timeline="hashtag", id="busy")["posts"]
    for _ in range(3):
        page += carol("read", timeline="hashtag", id="busy", more=True)["posts"]
    check("an overflowed bucket is read in full", len({post["post_id"] for post in page}), 25)
    check_never_refused(node)


def long_feed(network):
    """One node takes every request, which is the worst case for its limits."""
    node = lan.host(network).run()
    alice, reader = network.client("alice", node), network.client("carol", node)
    html = alice("post", text="followed")["html"]
    before = counters(node)["requests"]
    reader("follow", ids=[f"{n:064x}" for n in range(FOLLOWS - 1)] + [alice.greeting["client_id"]])
    check(f"{FOLLOWS}-follow feed", bodies(reader("feed")), [html])
    check("a request for each follow at least", counters(node)["requests"] - before >= FOLLOWS, True)
    check_never_refused(node)


def pypi_client(network):
    node = lan.host(network, "main")
    node("identity", "import", stock.MAIN_IDENTITY)
    node.run("--bootstrap", node.address)
    status = node("status")["node"]
    check("the node is on main, with the 32-bit identity", (status["network"], status["id"]), ("main", stock.identity(stock.MAIN_IDENTITY)["id"]))
    post_read_vote(network, node, pypi=True, votes=our_votes)
    check_never_refused(node)


def publish(network, server):
    """Returns a post with a vote, both by a stock client."""
    alice = network.client("alice", server)
    alice("post", text="heal me")
    bob = network.client("bob", server)
    (post,) = bob("read", timeline="user", id=alice.greeting["client_id"])["posts"]
    bob("vote", feedback_type=LIKE, location=post["location"], post_id=post["post_id"])
    return post


def stock_heals(network, server, post, has_post):
    reader = network.client("carol", server)
    reader("read", timeline="user", id=post["client_id"])
    stock.wait_for("the post to heal", has_post)
    reader("feedback", location=post["location"], post_id=post["post_id"])


def ours_heals(network, server, post, _):
    host, seed = lan.host(network), ("--bootstrap", server.greeting["address"])
    host("client", "read", post["client_id"], *seed)
    host("client", "feedback", post["client_id"], post["post_id"], *seed)


def heals_stock_to_ours(network, heal):
    server = network.server("--advertise", lan.STOCK)
    post = publish(network, server)
    node = join(network, server)
    check("our late node starts empty", stored(node), (0, 0))
    heal(network, server, post, lambda: stored(node)[0])
    stock.wait_for("the vote to heal", lambda: stored(node)[1])
    votes = stored_votes(server, post)
    server.stop()
    check(f"{heal.__name__}: our node alone serves the stock server's post", bodies(network.client("dave", node)("read", timeline="user", id=post["client_id"])), [post["html"]])
    check(f"{heal.__name__}: and its vote", our_votes(node, post), votes)
    check_never_refused(node)


def mixed_network(_):
    for heal in (stock_heals, ours_heals):
        with stock.network() as apart:
            heals_stock_to_ours(apart, heal)


def hand_over(network):
    """No one reads after the stock server joins, and it scores abuse."""
    node = lan.host(network).run()
    post = publish(network, node)
    votes = our_votes(node, post)
    small = [node("client", "post", f"#tag{n}")["post_id"] for n in range(6)]
    # Its author's bucket then holds more than one commit can.
    large = [node("client", "post", "-", stdin=base64.b64encode(os.urandom(1_100_000)).decode())["post_id"] for _ in range(3)]
    author = node("client", "whoami")["client_id"]

    record = network.directory / "served"
    server = network.server("--abuse-scoring", "--advertise", lan.STOCK, "--bootstrap", node.address, "--record", record)
    stock.wait_for("the bootstrap", lambda: len(server("peers")["peers"]) > 1)
    server("announce", id=node("status")["node"]["id"])
    failures = []  # A call that is refused leaves its bucket waiting, or its peer failing, for 2 s or more.

    def handed_over():
        status = node("status")["node"]
        failures.append(status["repair"]["waiting"] + sum(peer["failures"] for peer in node("peers")))
        return status["repair"]["posts_sent"] == status["store"]["posts"]

    stock.wait_for("the hand-over", handed_over, seconds=180)
    stock.wait_for("the vote", lambda: stored_votes(server, post))
    check("the stock server has the post, unread", server("stored", location=post["location"])["header"]["encoded_post_healed"], [post["post_id"]])
    check("and its vote", stored_votes(server, post), votes)
    check_never_refused(node)

    drain = node("node", "drain")
    check("a drain has its signature for every bucket", (drain["placed"], drain["unplaced"]), (8, []))
    # The stock server also calls itself. A request names its sponsor after four bytes, and both envelopes their kind after two.
    served = [json.loads(line) for line in record.read_text().splitlines()]
    own_id = node("status")["node"]["id"]
    ours = [call for call in served if call["request"][8:].startswith(own_id)]
    refused = [call["request"][4:6] for call in ours if (call["response"] or "000000")[4:6] == "00"]
    check(f"no error among the stock server's {len(ours)} responses to us", (refused, len(ours) > 20), ([], True))
    check("no call of the hand-over failed", sum(failures), 0)
    node.stop()
    found = network.client("dave", server)("read", timeline="user", id=author)["posts"]
    check("a stock client reads them there", {post["post_id"] for post in found}, {*small, *large})


def far_donor(network):
    """Three stock servers share 3 bits with a bucket, and our node shares none."""
    node = lan.host(network).run()
    own = leading_bits(node("status")["node"]["id"])
    for n in itertools.count():
        post = node("client", "post", f"#far{n}")["post_id"]
        (row,) = node("node", "posts", "--bucket", f"#far{n}")
        if leading_bits(row["bucket"])[0] != own[0]:
            break
    servers = []
    while len(servers) < 3:
        drawn = network.server()
        drawn.stop()
        if leading_bits(drawn.greeting["id"]) != leading_bits(row["bucket"]):
            continue
        identity = network.directory / drawn.greeting["id"]
        identity.write_bytes(bytes.fromhex(drawn.greeting["identity"]))
        seed = ["--bootstrap", servers[0].greeting["address"]] if servers else []
        server = network.server("--advertise", lan.STOCK, "--identity", identity, *seed)
        stock.wait_for("the bootstrap", lambda: len(server("peers")["peers"]) > len(servers))
        for other in servers:
            server("announce", id=other.greeting["id"])
        servers.append(server)
    node.restart("--bootstrap", servers[0].greeting["address"])
    stock.wait_for("our node to know them", lambda: len(node("peers")) == 3)
    drain = node("node", "drain")
    check("every bucket is on all three", (drain["copies"], drain["unplaced"]), (3, []))
    node.stop()
    found = network.client("dave", servers[0])("read", timeline="hashtag", id=f"far{n}")["posts"]
    check("a stock client reads the far one there", [p["post_id"] for p in found], [post])


def leading_bits(hex_id):
    return f"{int(hex_id[0], 16):04b}"[:3]


def take_over(network):
    """Our node takes a stock server's directory, as it was when that was killed."""
    server = network.server("--advertise", lan.STOCK)
    voted = publish(network, server)
    votes = stored_votes(server, voted)
    alice = network.client("alice", server)
    posts = [alice("post", text=f"#moving {n}")["post_id"] for n in range(23)]
    server.stop()
    node = lan.host(network)
    imported = node("node", "import", network.directory / "0")
    check("every post and the identity come in", (imported["added"], imported["identity"]), (47, "imported"))
    check("the node has the stock server's id", node.run()("status")["node"]["id"], server.greeting["id"])
    check("an overflowed timeline is read in full", [post["post_id"] for post in node("client", "read", "#moving")], posts[::-1])
    check("the vote comes in", (our_votes(node, voted), len(votes)), (votes, 1))
    stock.wait_for("that read to identify every bucket", lambda: node("status")["node"]["store"]["unlocated"] == 0)


def shared_user(network):
    node = lan.host(network).run()
    alice, bob = network.client("alice", node), network.client("bob", node)
    check("a stock client's phrase gives its id", node("client", "login", stdin="alice\n")["client_id"], alice.greeting["client_id"])
    parent = bob("post", text="#question")["post_id"]
    reply = node("client", "reply", "#question", parent, "an answer")["post_id"]
    (found,) = bob("read", timeline="replies", id=parent)["posts"]
    check("a stock client reads our reply as that user's", (found["post_id"], found["client_id"]), (reply, alice.greeting["client_id"]))


SCENARIOS = (rust_client, strangers_reply, long_feed, pypi_client, mixed_network, hand_over, far_donor, take_over, shared_user)
