"""
grpc_echo.py serve ADDRESS PORT: echoes unary and streaming calls until its input ends.
grpc_echo.py unary|streaming ADDRESS PORT SECONDS: checks such a server with messages of many sizes.
"""

import concurrent.futures
import itertools
import random
import sys
import time

import grpc


def serve(target):
    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
        "Streaming": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
    }
    handler = grpc.method_handlers_generic_handler("Echo", methods)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [handler])
    server.add_insecure_port(target)
    server.start()
    sys.stdin.read()
    server.stop(None).wait()


def messages():
    """The same every time. The first ones are small, since TCP carries them."""
    chance = random.Random(1)
    for count in itertools.count():
        yield chance.randbytes(chance.randrange(1 << chance.randrange(1, min(21, 2 + count // 8))))


def ask(target, kind, seconds):
    end = time.monotonic() + int(seconds)
    sent = 0

    def requests():
        nonlocal sent
        for message in messages():
            sent += 1
            yield message
            if time.monotonic() > end:
                return

    with grpc.insecure_channel(target) as channel:
        if kind == "unary":
            answers = map(channel.unary_unary("/Echo/Unary"), requests())
        else:
            answers = channel.stream_stream("/Echo/Streaming")(requests())
        right = [answer == message for answer, message in zip(answers, messages())]
    if right != [True] * sent:
        sys.exit(f"{sum(right)} of {sent} answers were right")


role, address, port, *rest = sys.argv[1:]
if role == "serve":
    serve(f"{address}:{port}")
else:
    ask(f"{address}:{port}", role, *rest)
