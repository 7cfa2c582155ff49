"""Usage: grpc_server.py HOST:PORT. Echoes single and streaming calls, and fails /echo.Echo/Fail with trailers."""
import sys
from concurrent import futures

import grpc


def fail(_request, context):
    context.set_trailing_metadata((("cause", "asked"),))
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


def once(request, context):
    context.set_trailing_metadata((("client", dict(context.invocation_metadata())["x-forwarded-for"]),))
    return request


server = grpc.server(futures.ThreadPoolExecutor(4))
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("echo.Echo", {
    "Once": grpc.unary_unary_rpc_method_handler(once),
    "Fail": grpc.unary_unary_rpc_method_handler(fail),
    "Each": grpc.stream_stream_rpc_method_handler(lambda requests, _context: requests),
})])
server.add_insecure_port(sys.argv[1])
server.start()
server.wait_for_termination()
