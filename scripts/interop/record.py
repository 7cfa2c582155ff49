#!/usr/bin/env python3
"""Records stock clients talking to stock servers, into node/testdata/stock."""

import base64
import gzip
import json
import sys
import time

sys.dont_write_bytecode = True

import stock

LIKE, LOVE = 1, 2
ERROR, CACHE_POSTS, CACHE_FEEDBACK, URL_PREVIEW, ANNOUNCE_V2 = 0, 12, 13, 14, 17
CACHE_HITS = 10
BUNDLE_POSTS = 21
QUIET_SECONDS = 0.5

TEXTS = [
    "one & two < three > \"four\" 'five'\r\nnext line",
    "#Tag mid#word #snake_case #kebab-case # ##twice https://example.com/#part",
    "#ΟΔΟΣ #ΣΟΦΟΣ1 #İstanbul #Straße #日本語 #हिन्दी #Ⅷ #½ #cafe\u0301 #🙂",
    f"@{'aB' * 32} @{'a' * 63} @{'a' * 65} @{'a' * 64}z",
]


def kind(envelope):
    return int.from_bytes(envelope[2:4], "little")


class Recording:
    """Runs commands, and keeps the exchanges that each one causes."""

    def __init__(self, network, pypi):
        self._network, self._pypi = network, pypi
        self._log = network.directory / "exchanges"
        self._log.touch()
        self._taken = 0
        self._drivers, self._names = {}, {}
        self.servers, self.clients, self.steps = {}, {}, []

    def add_server(self, name, *flags):
        server = self._network.server("--record", self._log, *flags)
        self._drivers[name], self.servers[name] = server, server.greeting
        self._names[server.greeting["address"]] = name
        return server

    def add_client(self, name, server):
        phrase = f"hv-edge test user {name}"
        client = self._drivers[name] = self._network.client(phrase, server, self._pypi)
        self.clients[name] = {"phrase": phrase, **client.greeting, **stock.keys(phrase)}
        return client

    def step(self, name, actor, op, **arguments):
        result = self._drivers[actor](op, **arguments)
        self.collect(name, actor, command={"op": op, **arguments}, result=result)
        return result

    def collect(self, name, actor, **details):
        # Heals and cache uploads follow in the background.
        size = None
        while size != (size := self._log.stat().st_size):
            time.sleep(QUIET_SECONDS)
        lines = self._log.read_text().splitlines()[self._taken :]
        self._taken += len(lines)
        exchanges = [json.loads(line) for line in lines]
        for exchange in exchanges:
            exchange["server"] = self._names[exchange["server"]]
            for side in ("request", "response"):
                exchange[side] = bytes.fromhex(exchange[side])
        self.steps.append({"name": name, "actor": actor, **details, "exchanges": exchanges})

    def kinds_served(self):
        return {kind(exchange["response"]) for step in self.steps for exchange in step["exchanges"]}

    def repeat_until(self, wanted, name, actor, op, **arguments):
        for attempt in range(1, CACHE_HITS + 1):
            self._drivers[actor]("reset")
            self.step(f"{name} {attempt}", actor, op, **arguments)
            if wanted in self.kinds_served():
                break
        self._drivers[actor]("reset")

    def save(self, name, expected_kinds):
        if missing := expected_kinds - self.kinds_served():
            sys.exit(f"{name} has no response of kinds {sorted(missing)}")
        document = {
            "format": 1,
            "network": "main" if self._pypi else "dev",
            "stock_version": self._drivers["a"]("peers")["peers"][0]["ver"],
            "servers": self.servers,
            "clients": self.clients,
            "steps": self.steps,
        }
        text = json.dumps(document, indent=1, ensure_ascii=False, default=lambda raw: base64.b64encode(raw).decode())
        (stock.TEST_DATA / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def record_dev(network):
    tape = Recording(network, pypi=False)
    a = tape.add_server("a", "--port", "9001")
    for name in ("alice", "bob", "carol"):
        tape.add_client(name, a)
    alice_id, bob_id = (tape.clients[name]["client_id"] for name in ("alice", "bob"))

    for number, text in enumerate(TEXTS, 1):
        tape.step(f"text to html {number}", "alice", "html", text=text)
    tape.step("plain post", "alice", "post", text="A plain post: café, 日本語.")
    tape.step("hashtag post", "alice", "post", text="#Edge twice is one link: #edge")
    tape.step("mention post", "alice", "post", text=f"Hello @{bob_id}")
    plain, _, mention = tape.step("read user", "bob", "read", timeline="user", id=alice_id)["posts"]
    tape.step("read mentions", "bob", "read", timeline="mentions", id=bob_id)
    tape.step("reply", "bob", "post", html=stock.quoting("reply", mention, "Hello to you."))
    tape.step("read replies", "carol", "read", timeline="replies", id=mention["post_id"])
    tape.step("sequel", "alice", "post", html=stock.quoting("sequel", plain, "There is more."))
    tape.step("trending", "bob", "trending", limit=5)
    tape.step("stats", "bob", "stats", id=a.greeting["id"])

    target = {"location": plain["location"], "post_id": plain["post_id"]}
    tape.step("vote", "bob", "vote", feedback_type=LIKE, **target)
    # One record alone, since a merge of several seldom matches its header's hash.
    tape.repeat_until(CACHE_FEEDBACK, "feedback hit", "bob", "feedback", **target)
    tape.step("read cached feedback", "bob", "feedback", **target)
    tape.step("second vote", "carol", "vote", feedback_type=LOVE, **target)
    tape.repeat_until(CACHE_POSTS, "hashtag hit", "bob", "read", timeline="hashtag", id="edge")
    tape.step("read cached hashtag", "bob", "read", timeline="hashtag", id="edge")

    b = tape.add_server("b", "--port", "9002", "--bootstrap", a.greeting["address"])
    stock.wait_for("the bootstrap", lambda: len(b("peers")["peers"]) == 2)
    # A stock server announces to a peer of its own choice, once a minute.
    stock.wait_for("an announce", lambda: len(a("peers")["peers"]) == 2, seconds=600)
    tape.collect("join", "b")
    tape.step("ping", "b", "ping", id=a.greeting["id"])
    tape.add_client("dave", a)
    tape.step("heal posts", "dave", "read", timeline="user", id=alice_id)
    tape.step("heal feedback", "dave", "feedback", **target)

    tape.step("stranger's reply", "carol", "post", html=stock.quoting("reply", plain, "We have not met."))
    # The refusal repeats at every finer bucket. The first one is enough.
    exchanges = tape.steps[-1]["exchanges"]
    del exchanges[[kind(exchange["response"]) for exchange in exchanges].index(ERROR) + 1 :]

    # AnnounceV2 succeeds only with a publicly trusted certificate.
    tape.save("dev", set(range(ANNOUNCE_V2)) - {URL_PREVIEW})


def record_overflow(network):
    tape = Recording(network, pypi=False)
    a = tape.add_server("a", "--port", "9001")
    alice, _ = (tape.add_client(name, a) for name in ("alice", "bob"))

    for number in range(1, BUNDLE_POSTS + 2):
        result = tape.step(f"post {number}", "alice", "post", text=f"Post {number}")
    if "~1W~" not in result["commits"][0]["location"]:
        sys.exit("the last post did not move to the week's bucket")
    tape.step("read user", "bob", "read", timeline="user", id=alice.greeting["client_id"])
    tape.save("overflow", {2, 4, 6, 7})


def record_main(network):
    tape = Recording(network, pypi=True)
    a = tape.add_server("a", "--port", "9001", "--identity", stock.MAIN_IDENTITY)
    alice, _ = (tape.add_client(name, a) for name in ("alice", "bob"))

    tape.step("hashtag post", "alice", "post", text="Real work on #Edge")
    (post,) = tape.step("read user", "bob", "read", timeline="user", id=alice.greeting["client_id"])["posts"]
    target = {"location": post["location"], "post_id": post["post_id"]}
    tape.step("vote", "bob", "vote", feedback_type=LIKE, **target)
    tape.step("read feedback", "alice", "feedback", **target)
    tape.step("trending", "bob", "trending", limit=5)
    tape.save("main", {2, 4, 5, 6, 7, 8, 15})


if __name__ == "__main__":
    stock.isolate()
    for record in (record_dev, record_overflow, record_main):
        with stock.network() as started:
            record(started)
