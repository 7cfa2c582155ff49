#!/usr/bin/env python3
"""Checks the drivers by running stock clients against stock servers."""

import sys

sys.dont_write_bytecode = True

import stock

LIKE = 1


def check(what, got, want):
    if got != want:
        sys.exit(f"FAIL {what}: got {got!r}, want {want!r}")
    sys.stdout.write(f"ok   {what}\n")
    sys.stdout.flush()


def bodies(page):
    return [post["html"] for post in page["posts"]]


def join(network, seed):
    server = network.server("--bootstrap", seed.greeting["address"])
    stock.wait_for("the bootstrap", lambda: len(server("peers")["peers"]) > 1)
    for peer in server("peers")["peers"]:
        if peer["id"] != server.greeting["id"]:
            server("announce", id=peer["id"])
    return server


def stored_votes(server, post):
    return [(vote["post_id"], vote["feedback_type"], vote["bits"]) for vote in server("stored", location=post["location"])["feedback"]]


def post_read_vote(network, server, pypi, votes=stored_votes):
    """Returns the post, as its author's timeline shows it."""
    alice, bob = (network.client(phrase, server, pypi) for phrase in ("alice", "bob"))
    alice_id, bob_id = alice.greeting["client_id"], bob.greeting["client_id"]
    html = alice("post", text=f"hello #Interop @{bob_id}")["html"]

    page = bob("read", timeline="user", id=alice_id)
    check("user timeline", bodies(page), [html])
    check("hashtag timeline", bodies(bob("read", timeline="hashtag", id="interop")), [html])
    check("mentions", bodies(bob("read", timeline="mentions", id=bob_id)), [html])
    bob("follow", ids=[alice_id, "00" * 32])
    check("followed feed", bodies(bob("feed")), [html])
    check("trending", bob("trending", limit=1)["hashtags"], [{"hashtag": "interop", "count": 1}])

    post = page["posts"][0]
    reply = bob("post", html=stock.quoting("reply", post, "hello to you"))["html"]
    check("replies", bodies(alice("read", timeline="replies", id=post["post_id"])), [reply])

    target = {"location": post["location"], "post_id": post["post_id"]}
    bob("vote", feedback_type=LIKE, **target)
    ((post_id, feedback_type, bits),) = votes(server, post)
    check("vote", (post_id, feedback_type), (post["post_id"], LIKE))
    bob("reset")
    count = 2 ** bits // 16384
    check("vote count", bob("feedback", **target)["counts"], {str(LIKE): count} if count else {})
    return post


def dev_network(network):
    first = network.server()
    join(network, first)
    post = post_read_vote(network, first, pypi=False)

    late = join(network, first)

    def stored():
        return late("stored", location=post["location"])

    check("a late server starts empty", stored(), {"header": None, "feedback": []})
    reader = network.client("carol", first)
    reader("read", timeline="user", id=post["client_id"])
    stock.wait_for("the post to heal", lambda: stored()["header"])
    check("post healed", stored()["header"]["encoded_post_healed"], [post["post_id"]])
    reader("feedback", location=post["location"], post_id=post["post_id"])
    stock.wait_for("the vote to heal", lambda: stored()["feedback"])
    check("vote healed", stored()["feedback"], first("stored", location=post["location"])["feedback"])


def long_feed(network):
    for flags, refused in (([], False), (["--abuse-scoring"], True)):
        reader = network.client("carol", network.server(*flags))
        reader("follow", ids=[f"{n:064x}" for n in range(200)])
        try:
            reader("feed")
            failed = False
        except stock.DriverError:
            failed = True
        check(f"200-follow feed {'refused with' if refused else 'served without'} abuse scoring", failed, refused)


def pypi_client(network):
    post_read_vote(network, network.server("--identity", stock.MAIN_IDENTITY), pypi=True)


if __name__ == "__main__":
    stock.isolate()
    for scenario in (dev_network, long_feed, pypi_client):
        print(scenario.__name__, flush=True)
        with stock.network() as started:
            scenario(started)
