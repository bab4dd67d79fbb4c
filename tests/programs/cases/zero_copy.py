"""Programs that write in large pieces, with Shunt's own choice between copies and zero copy."""

import json
import signal

import loads
from harness import PEERS, Course, case, check

from .redis import Redis
from .runtimes import JAVA, PYTHON
from .web import start_nginx

# Bytes that go by TCP during the handshake, or by copies while those are being timed, count too.
LEAST_SHARE = 0.8
MESSAGES = 100


def expect_zero_copy(trial, role, way):
    def busiest():
        records = trial.records(role)
        return max(records, key=lambda record: sum(record[way].values()), default=None)

    trial.wait_until(f"{role} has reported", lambda: busiest() and busiest()[way]["bcopy"] > 0)
    record = busiest()
    share = record[way]["zcopy"] / sum(record[way].values())
    check(trial.keeps_course(record), f"{role} has the wrong reason or shifts: {record}")
    check(share >= LEAST_SHARE, f"{role} {way} only {share:.1%} by zero copy: {record}")
    trial.findings.append(f"{role}: {way} {share:.1%} by zero copy")


def exchange(trial, *command):
    """The peer programs take: send or receive, an address, a port, and a count of messages."""
    place = (trial.address, trial.port(), MESSAGES)
    reader = trial.serve("reader", place[1], *command, "receive", *place)
    trial.run("writer", *command, "send", *place)
    trial.finish(reader)
    expect_zero_copy(trial, "reader", "received")


@case(course=Course.NO_COPY)
def python_sendall(trial):
    exchange(trial, PYTHON, PEERS / "sendall.py")
    expect_zero_copy(trial, "writer", "sent")


@case(course=Course.ONE_COPY, is_long=True)
def zeromq(trial):
    exchange(trial, PYTHON, PEERS / "zeromq_requests.py")


@case(course=Course.ONE_COPY, is_long=True)
def java_socket(trial):
    exchange(trial, *JAVA, PEERS / "SocketCopy.java")


@case(course=Course.ONE_COPY, is_long=True)
def iperf3_large(trial):
    place = ("-p", trial.port(), "--json")
    server = trial.serve("server", place[1], "iperf3", "-s1", "-B", trial.address, *place)
    # Emulated TCP outruns emulated RDMA, so an open throttle would measure only the handshake.
    load = ("-l", "1M", "-b", "80M", "-t", 2 * trial.seconds)
    result = json.loads(trial.run("client", "iperf3", "-c", trial.address, *place, *load))
    trial.finish(server)
    check("error" not in result, f"iperf3 failed: {result.get('error')}")
    expect_zero_copy(trial, "server", "received")


@case(course=Course.ONE_COPY, is_long=True)
def nginx_large(trial):
    port, server = start_nginx(trial, "server")
    large = trial.write("large", loads.BLOCK * MESSAGES)
    # The small pages are for the handshake.
    urls = [f"http://{trial.address}:{port}/{name}" for name in ("page?[1-300]", "large")]
    options = ("--silent", "--show-error", "--fail", "--rate", "100/s")
    trial.run("curl", "curl", *options, "-o", "page-copy", "-o", "copy", *urls)
    check((trial.folder / "copy").read_bytes() == large.read_bytes(), "curl got wrong bytes")
    trial.stop(server, signal.SIGQUIT)
    expect_zero_copy(trial, "curl", "received")


@case(course=Course.ONE_COPY)
def redis_large(trial):
    server, value = Redis(trial, "server"), loads.BLOCK * 2
    pace = ("-r", MESSAGES, "-i", trial.seconds / MESSAGES / 4)
    trial.run("cli", "redis-cli", *server.target, *pace, "-x", "set", "value", feed=value)
    stored = trial.run(None, "redis-cli", *server.target, "--raw", "get", "value")
    check(stored == value + b"\n", "SET stored wrong bytes")
    trial.stop(server.process)
    expect_zero_copy(trial, "server", "received")
