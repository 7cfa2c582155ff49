"""Usage: grpc_echo.py HOST:PORT CERTIFICATE NAME. Calls grpc_server.py, and prints what came back."""
import queue
import sys

import grpc

with open(sys.argv[2], "rb") as file:
    credentials = grpc.ssl_channel_credentials(file.read())

with grpc.secure_channel(sys.argv[1], credentials, [("grpc.ssl_target_name_override", sys.argv[3])]) as channel:
    answer, call = channel.unary_unary("/echo.Echo/Once").with_call(b"x" * 3_000_000, timeout=60)
    print(len(answer), dict(call.trailing_metadata())["client"])
    try:
        channel.unary_unary("/echo.Echo/Fail")(b"", timeout=60)
    except grpc.RpcError as error:
        print(error.code().name, error.details(), dict(error.trailing_metadata())["cause"])
    # Each message waits for the answer to the one before.
    outgoing = queue.Queue()
    answers = channel.stream_stream("/echo.Echo/Each")(iter(outgoing.get, None), timeout=60)
    for word in (b"one", b"two"):
        outgoing.put(word)
        print(next(answers).decode())
    outgoing.put(None)
    print(list(answers), answers.code().name)
