"""Sections on one host that measure real servers with their usual load generators."""

import contextlib
import os
import signal
import statistics
import subprocess
from functools import partial

import local
from local import LOOPBACK, TMP, Load, find
from model import SHUNT, TCP, UNIX, Failure, Goal, Work

RATE = "ops/s"
MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}
POSTGRES = local.UNPACKED / "usr/lib/postgresql/15/bin"

# PostgreSQL refuses to run as root, and another user might not reach the checkout.
NOT_ROOT = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []

NGINX_CONFIGURATION = """
daemon off; worker_processes 1; pid nginx.pid; error_log stderr; {user}
events {{}}
http {{
    access_log off; keepalive_requests 1000000000; open_file_cache max=10;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server {{ listen {address}; root .; }}
}}
"""


def path_of(contender):
    return "shm" if contender == SHUNT else None


def each_of(contenders, function, *arguments):
    return {name: partial(function, name, *arguments) for name in contenders}


def redis_get(contender, clients, seconds):
    port = local.free_port()
    path = TMP / "redis.socket"
    place = ["-s", path] if contender == UNIX else ["-h", LOOPBACK, "-p", port]

    def load(test, requests, carrier=None):
        result = Load([["redis-benchmark", *place, "-t", test, "-c", clients, "-n", requests,
                        "--csv"]], carrier, seconds, local.PRELOAD if contender == SHUNT else None)
        row = find(f'^"{test.upper()}",(.*)', result.output)[1]
        return result, [float(cell.strip('"')) for cell in row.split(",")]

    with local.server(["redis-server", "--bind", LOOPBACK, "--port", port, "--unixsocket", path,
                       "--save", ""], lambda: local.is_listening(port) and path.exists(),
                      contender == SHUNT):
        # redis-benchmark takes a count and no time, so short runs find the count.
        requests = 2000
        while (pace := load("set", requests)[1][0]) * seconds > 10 * requests:
            requests *= 4
        requests = max(1000 * clients, int(pace * seconds))
        result, (rate, _, _, p50, _, p99, _) = load("get", requests, path_of(contender))
    return result.sample(rate, requests, p50_us=p50 * 1e3, p99_us=p99 * 1e3)


def redis(run):
    """Redis under redis-benchmark"""
    for clients, times in ((1, 3), (50, 2)):
        yield Work(f"GET, {clients} client{'s' * (clients > 1)}", RATE,
                   each_of((TCP, SHUNT, UNIX), redis_get, clients, run.seconds), [Goal(TCP, times)])


def wrk(contender, connections, seconds):
    port = local.free_port()
    folder = TMP / "nginx"
    folder.mkdir(exist_ok=True)
    (folder / "page").write_bytes(b"x" * 1024)
    (folder / "nginx.conf").write_text(NGINX_CONFIGURATION.format(
        address=f"{LOOPBACK}:{port}", user="user root;" if os.geteuid() == 0 else ""))
    with local.server(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"],
                      partial(local.is_listening, port), contender == SHUNT):
        load = Load([["wrk", "-t", 1, "-c", connections, "-d", max(1, round(seconds)), "--latency",
                      f"http://{LOOPBACK}:{port}/page"]], path_of(contender), seconds)
    if "Non-2xx" in load.output or "Socket errors" in load.output:
        raise Failure("wrk counted errors")
    percentiles = {}
    for percent in (50, 99):
        match = find(rf"^\s+{percent}%\s+([\d.]+)(\w+)", load.output)
        percentiles[f"p{percent}_us"] = float(match[1]) * MICROSECONDS[match[2]]
    return load.sample(float(find(r"^Requests/sec:\s+([\d.]+)", load.output)[1]),
                       int(find(r"(\d+) requests in", load.output)[1]), **percentiles)


def nginx(run):
    """nginx under wrk: one worker, keep-alive, a 1 KiB file"""
    for connections in (1, 50):
        yield Work(f"{connections} connection{'s' * (connections > 1)}", RATE,
                   each_of((TCP, SHUNT), wrk, connections, run.seconds), [Goal(TCP, 1)])


@contextlib.contextmanager
def postgres(contender):
    """Gives the start of a pgbench command that reaches the server."""
    port = local.free_port()
    place = ["-h", TMP if contender == UNIX else LOOPBACK, "-p", port, "-U", "bench"]

    def is_ready():
        return local.launch([POSTGRES / "pg_isready", *place], stdout=subprocess.DEVNULL).wait() == 0

    with local.server([*NOT_ROOT, POSTGRES / "postgres", "-D", "database", "-h", LOOPBACK, "-p",
                       port, "-k", TMP, "-F"], is_ready, contender == SHUNT, signal.SIGINT):
        yield [*NOT_ROOT, POSTGRES / "pgbench", *place]


def select_only(contender, clients, seconds):
    with postgres(contender) as command:
        load = Load([[*command, "-S", "-n", "-M", "prepared", "-c", clients, "-T",
                      max(1, round(seconds)), "--log", "--sampling-rate", 0.05, "postgres"]],
                    path_of(contender), seconds)
    latencies = []
    for log in TMP.glob("pgbench_log.*"):
        latencies += [int(line.split()[2]) for line in log.read_text().splitlines()]
        log.unlink()
    cuts = statistics.quantiles(latencies, n=100)
    return load.sample(float(find(r"^tps = ([\d.]+)", load.output)[1]),
                       int(find(r"actually processed: (\d+)", load.output)[1]),
                       p50_us=cuts[49], p99_us=cuts[98])


def pgbench(run):
    """PostgreSQL under pgbench -S -M prepared"""
    local.run([*NOT_ROOT, POSTGRES / "initdb", "-D", "database", "-U", "bench", "-A", "trust",
               "--no-sync", "--no-locale"])
    with postgres(TCP) as command:
        local.run([*command, "-i", "postgres"])
    yield Work("1 client", RATE, each_of((TCP, SHUNT, UNIX), select_only, 1, run.seconds),
               [Goal(TCP, 1)])
