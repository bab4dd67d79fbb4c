"""Sections on one host that measure real servers with their usual load generators."""

import contextlib
import math
import os
import signal
import statistics
import subprocess
import time
from collections import Counter
from functools import partial

import local
from local import LOOPBACK, TMP, Load, find
from model import SHUNT, TCP, UNIX, Failure, Goal, Work

RATE = "ops/s"
MANY = 50
WARM_TRANSACTIONS = 25  # a connection shifts after 16
PAGE = "x" * 1024
REDIS_SOCKET = TMP / "redis.socket"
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


@contextlib.contextmanager
def redis_server(contender):
    port = local.free_port()
    with local.server(["redis-server", "--bind", LOOPBACK, "--port", port, "--unixsocket",
                       REDIS_SOCKET, "--save", ""],
                      lambda: local.is_listening(port) and REDIS_SOCKET.exists(),
                      contender == SHUNT):
        yield port


def load_redis(contender, clients, seconds, place, prefix=()):
    def load(test, requests, carrier=None):
        result = Load([[*prefix, "redis-benchmark", *place, "-t", test, "-c", clients, "-n", requests,
                        "--csv"]], carrier, seconds, local.PRELOAD if contender == SHUNT else None)
        row = find(f'^"{test.upper()}",(.*)', result.output)[1]
        return result, [float(cell.strip('"')) for cell in row.split(",")]

    # redis-benchmark takes a count and no time, so short runs find the count.
    requests = 2000
    while (pace := load("set", requests)[1][0]) * seconds > 10 * requests:
        requests *= 4
    requests = max(1000 * clients, int(pace * seconds))
    result, (rate, _, _, p50, _, p99, _) = load("get", requests, path_of(contender))
    return result.sample(rate, requests, p50_us=p50 * 1e3, p99_us=p99 * 1e3)


def redis_get(contender, clients, seconds):
    with redis_server(contender) as port:
        place = ["-s", REDIS_SOCKET] if contender == UNIX else ["-h", LOOPBACK, "-p", port]
        return load_redis(contender, clients, seconds, place)


def redis(run):
    """Redis under redis-benchmark"""
    for clients, times in ((1, 3), (MANY, 2)):
        yield Work(f"GET, {clients} client{'s' * (clients > 1)}", RATE,
                   each_of((TCP, SHUNT, UNIX), redis_get, clients, run.seconds), [Goal(TCP, times)],
                   rounds=run.fewer_rounds if clients == 1 else None)


def nginx_command(address):
    folder = TMP / "nginx"
    folder.mkdir(exist_ok=True)
    (folder / "page").write_text(PAGE)
    (folder / "nginx.conf").write_text(NGINX_CONFIGURATION.format(
        address=address, user="user root;" if os.geteuid() == 0 else ""))
    return ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]


@contextlib.contextmanager
def nginx_server(contender):
    port = local.free_port()
    with local.server(nginx_command(f"{LOOPBACK}:{port}"),
                      partial(local.is_listening, port), contender == SHUNT):
        yield port


def load_nginx(contender, connections, seconds, address, prefix=()):
    load = Load([[*prefix, "wrk", "-t", 1, "-c", connections, "-d", max(1, round(seconds)),
                  "--latency", f"http://{address}/page"]], path_of(contender), seconds)
    if "Non-2xx" in load.output or "Socket errors" in load.output:
        raise Failure("wrk counted errors")
    percentiles = {}
    for percent in (50, 99):
        match = find(rf"^\s+{percent}%\s+([\d.]+)(\w+)", load.output)
        percentiles[f"p{percent}_us"] = float(match[1]) * MICROSECONDS[match[2]]
    return load.sample(float(find(r"^Requests/sec:\s+([\d.]+)", load.output)[1]),
                       int(find(r"(\d+) requests in", load.output)[1]), **percentiles)


def wrk(contender, connections, seconds):
    with nginx_server(contender) as port:
        return load_nginx(contender, connections, seconds, f"{LOOPBACK}:{port}")


def nginx(run):
    """nginx under wrk: one worker, keep-alive, a 1 KiB file"""
    for connections in (1, MANY):
        yield Work(f"{connections} connection{'s' * (connections > 1)}", RATE,
                   each_of((TCP, SHUNT), wrk, connections, run.seconds), [Goal(TCP, 1)],
                   rounds=run.fewer_rounds if connections == 1 else None)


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


def take_logs():
    """The fields of each line that pgbench has logged."""
    lines = []
    for log in TMP.glob("pgbench_log.*"):
        lines += [[int(word) for word in line.split()] for line in log.read_text().splitlines()]
        log.unlink()
    return lines


def percentiles_of(latencies):
    if len(latencies) < 2:
        raise Failure("pgbench logged too few transactions")
    cuts = statistics.quantiles(latencies, n=100)
    return {"p50_us": cuts[49], "p99_us": cuts[98]}


class Window:
    """The part of a run of pgbench that counts. It opens when every client is warm, since starting
    and shifting the backends takes no fixed time, and would outweigh the rest.
    """

    def __init__(self, seconds):
        self.seconds = seconds
        self.start = self.end = self.cpu_ns = 0

    def watch(self, process):
        log = TMP / f"pgbench_log.{process.pid}"

        def wait_until(condition):
            while not condition():
                if process.poll() is not None:
                    raise Failure(f"pgbench ended early: {local.last_line(process.stdout.read())}")
                time.sleep(0.05)

        def is_warm():
            done = Counter(line.split()[0] for line in log.read_text().split("\n")[:-1])
            return len(done) == MANY and min(done.values()) >= WARM_TRANSACTIONS

        wait_until(log.exists)
        time.sleep(0.4)  # a saturated run would have done its transactions before its handshakes
        wait_until(is_warm)
        before, self.start = local.cpu_by_process(local.descendants()), time.time()
        # The log is written a block at a time, and the next may have been begun already.
        enough = log.stat().st_size + 2 * log.stat().st_blksize
        time.sleep(self.seconds)
        wait_until(lambda: log.stat().st_size >= enough)
        after, self.end = local.cpu_by_process(before), time.time()
        self.cpu_ns = sum(after[each] - before[each] for each in after)
        process.send_signal(signal.SIGALRM)  # as its own time limit would


def select_in_window(contender, seconds, rate=None):
    window = Window(seconds * 0.6)
    with postgres(contender) as command:
        load = Load([[*command, "-S", "-n", "-M", "prepared", "-c", MANY, "--log",
                      "-T", math.ceil(seconds + local.PATIENCE), *(["--rate", rate] if rate else []),
                      "postgres"]], path_of(contender), shifting=MANY, meanwhile=window.watch)
    # With a rate, the last field is how late pgbench itself began the transaction.
    latencies = [latency - sum(lag) for _, _, latency, _, second, micros, *lag in take_logs()
                 if window.start <= second + micros / 1e6 < window.end]
    return {**percentiles_of(latencies), "value": len(latencies) / (window.end - window.start),
            "cpu_ns": window.cpu_ns / len(latencies), **load.facts}


def select_only(contender, clients, seconds):
    with postgres(contender) as command:
        load = Load([[*command, "-S", "-n", "-M", "prepared", "-c", clients, "-T",
                      max(1, round(seconds)), "--log", "--sampling-rate", 0.05, "postgres"]],
                    path_of(contender), seconds)
    return load.sample(float(find(r"^tps = ([\d.]+)", load.output)[1]),
                       int(find(r"actually processed: (\d+)", load.output)[1]),
                       **percentiles_of([line[2] for line in take_logs()]))


def make_database():
    if (TMP / "database").exists():
        return
    local.run([*NOT_ROOT, POSTGRES / "initdb", "-D", "database", "-U", "bench", "-A", "trust",
               "--no-sync", "--no-locale"])
    with postgres(TCP) as command:
        local.run([*command, "-i", "postgres"])


def pgbench(run):
    """PostgreSQL under pgbench -S -M prepared"""
    make_database()
    yield Work("1 client", RATE, each_of((TCP, SHUNT, UNIX), select_only, 1, run.seconds),
               [Goal(TCP, 1)], rounds=run.fewer_rounds)
    yield Work(f"{MANY} clients", RATE, each_of((TCP, SHUNT), select_in_window, run.seconds),
               [Goal(TCP, 1)], rounds=run.fewer_rounds)
