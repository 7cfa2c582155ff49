"""Usage: grpc_call.py HOST:PORT CERTIFICATE. Makes a single and a streaming call five times, and prints how each ended."""
import sys
import threading

import grpc

with open(sys.argv[2], "rb") as file:
    credentials = grpc.ssl_channel_credentials(file.read())


def unfinished():
    yield b"hello"
    threading.Event().wait()


with grpc.secure_channel(sys.argv[1], credentials) as channel:
    for _ in range(5):
        for call in (
            lambda: channel.unary_unary("/album.Album/Get")(b"hello", timeout=120),
            lambda: list(channel.stream_stream("/album.Album/Watch")(unfinished(), timeout=120)),
        ):
            try:
                call()
                print("OK")
            except grpc.RpcError as error:
                print(error.code().name, error.details())
