"""Real servers at a fixed share of the most that they serve over TCP."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import loads
import local
import servers
from model import CPU, MICROSECONDS, SHUNT, TCP, Failure, Goal, Run, Sample, Work

CONNECTIONS = servers.MANY
VALUE = "x" * 100
CHEAPER = [Goal(TCP, 1), Goal(TCP, 1, key=CPU)]

Service = tuple[int, str, str]  # a port, a request, and how its reply ends


def reply_length(port: int, request: str, ending: str) -> int:
    reply = b""
    try:
        with socket.create_connection((local.LOOPBACK, port), local.PATIENCE) as connection:
            connection.sendall(request.encode())
            while not reply.endswith(ending.encode()):
                if not (more := connection.recv(4096)):
                    raise Failure(f"unexpected reply: {reply[:80]!r}")
                reply += more
    except OSError as error:
        raise Failure(f"no reply to {request.split()[0]}: {error}") from error
    return len(reply)


@contextlib.contextmanager
def redis(contender: str) -> Iterator[Service]:
    with servers.redis_server(contender) as port:
        reply_length(port, f"SET key {VALUE}\r\n", "\r\n")
        yield port, "*2\r\n$3\r\nGET\r\n$3\r\nkey\r\n", f"{VALUE}\r\n"


@contextlib.contextmanager
def nginx(contender: str) -> Iterator[Service]:
    with servers.nginx_server(contender) as port:
        yield port, "GET /page HTTP/1.1\r\nHost: bench\r\n\r\n", servers.PAGE


def offer(server: Callable[[str], contextlib.AbstractContextManager[Service]], contender: str,
          seconds: float, rate: int) -> Sample:
    with server(contender) as (port, request, ending):
        length = reply_length(port, request, ending)
        result = loads.sample(contender, ["load", "-c", CONNECTIONS, "-r", rate, "-t", seconds / 2,
                                          "-x", port, "-q", request, "-s", length,
                                          *local.descendants()], "p50_us")
    del result["wakeups"]
    return result


def offer_queries(contender: str, seconds: float, rate: int) -> Sample:
    result = servers.select_in_window(contender, seconds, rate)
    return {**result, "value": result["p50_us"]}


def at_shares(run: Run, program: str, top: Sample, function: Callable[[str, float, int], Sample],
              percents: tuple[int, ...], **more: Any) -> Iterator[Work]:
    for percent in percents:
        rate = max(1, int(float(f"{top['value'] * percent / 100:.2g}")))
        yield Work(f"{program} at {percent}%, {rate:,} a second", MICROSECONDS,
                   {name: partial(function, name, run.seconds, rate) for name in (TCP, SHUNT)},
                   CHEAPER, cost=True, rounds=run.fewer_rounds, rate=rate, **more)


def paced(run: Run) -> Iterator[Work]:
    """Servers at 10% and 50% of their top rate on TCP, with 50 connections"""
    yield from at_shares(run, "Redis", servers.redis_get(TCP, CONNECTIONS, run.seconds),
                         partial(offer, redis), (10, 50))
    yield from at_shares(run, "nginx", servers.wrk(TCP, CONNECTIONS, run.seconds),
                         partial(offer, nginx), (10, 50))
    servers.make_database()
    yield from at_shares(run, "PostgreSQL", servers.select_in_window(TCP, run.seconds),
                         offer_queries, (10, 50))


def sweep(run: Run) -> Iterator[Work]:
    """Redis by offered load, with 50 connections"""
    yield from at_shares(run, "Redis", servers.redis_get(TCP, CONNECTIONS, run.seconds),
                         partial(offer, redis), (2, 5, 15, 40, 80), plot="load")
