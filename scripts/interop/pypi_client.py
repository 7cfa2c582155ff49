"""Runs PyPI's stock Hashiverse client under the control of JSON lines.

It takes the commands of `stock-driver client`; README.md lists them.
"""

import argparse
import json
import sys
from pathlib import Path

import hashiverse_client as stock


class Commands:
    """Each method is the command of that name."""

    def __init__(self, client):
        self._client = client

    def html(self, text):
        return {"html": stock.convert_text_to_hashiverse_html(text)}

    def post(self, text=None, html=None):
        if (text is None) == (html is None):
            raise ValueError("post takes either text or html")
        if html is None:
            html = stock.convert_text_to_hashiverse_html(text)
        self._client.submit_post(html)
        return {"html": html}

    def read(self, timeline, id, more=False):
        readers = {
            "user": self._client.get_user_timeline,
            "hashtag": self._client.get_hashtag_timeline,
            "mentions": self._client.get_user_mentions_timeline,
            "replies": self._client.get_replies_timeline,
            "sequels": self._client.get_sequel_timeline,
        }
        if timeline not in readers:
            raise ValueError(f"unknown timeline {timeline!r}")
        if not more:
            self._client.single_timeline_reset()
        return describe(readers[timeline](id))

    def follow(self, ids):
        self._client.set_followed_users(ids)
        return {}

    def feed(self, more=False):
        if not more:
            self._client.multiple_timeline_reset()
        return describe(self._client.get_followed_users_timeline())

    def vote(self, location, post_id, feedback_type):
        self._client.submit_feedback(location, post_id, feedback_type)
        return {}

    def feedback(self, location, post_id):
        counts = self._client.get_post_feedbacks(location, post_id)
        return {"counts": {kind: count for kind, count in enumerate(counts) if count}}

    def reset(self):
        self._client.reset_storage()
        return {}

    def trending(self, limit):
        tags = self._client.fetch_trending_hashtags(limit)
        return {"hashtags": [{"hashtag": tag.hashtag, "count": tag.count} for tag in tags]}


def describe(page):
    posts = [
        {
            "post_id": post.post_id,
            "client_id": post.client_id,
            "time_millis": post.time_millis,
            "html": post.post,
            "location": post.bucket_location,
            "header_hex": post.encoded_post_header_hex,
            "healed": post.healed,
        }
        for post in page.posts
    ]
    return {"posts": posts}


def answer(commands, line):
    try:
        arguments = dict(json.loads(line))
        return getattr(commands, arguments.pop("op", ""))(**arguments)
    except (stock.HashiverseError, AttributeError, OverflowError, TypeError, ValueError) as error:
        return {"error": str(error)}


def require_isolation():
    """Stock software dials any address that a peer names, so it must have no way out."""
    routes = Path("/proc/net/route").read_text().splitlines()
    if any(route.split()[1] == "00000000" for route in routes):
        sys.exit("this network has a default route: run inside `unshare -n`")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bootstrap", action="append", required=True, help="a server's ip:port")
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--phrase", required=True, help="the phrase that the user's keys derive from")
    options = parser.parse_args()
    require_isolation()

    client = stock.HashiverseClient.create_from_keyphrase(
        options.phrase, options.data_dir, bootstrap_addresses=options.bootstrap
    )
    print(json.dumps({"client_id": client.client_id}), flush=True)
    commands = Commands(client)
    for line in sys.stdin:
        print(json.dumps(answer(commands, line)), flush=True)


if __name__ == "__main__":
    main()
