"""Redis: epoll, I/O threads, and children that hold every connection for a while."""

import time

from harness import KIB, Course, case, check, check_equal
from loads import BLOCK

CLIENTS = 4


class Redis:
    def __init__(self, trial, role, *options):
        self.trial = trial
        self.port = trial.port()
        self.target = ("-h", trial.address, "-p", self.port)
        place = ("--bind", trial.address, "--port", self.port, "--protected-mode", "no")
        files = ("--save", "", "--dbfilename", f"{role}.rdb", "--enable-debug-command", "yes")
        self.process = trial.serve(role, self.port, "redis-server", *place, *files, *options)

    def ask(self, *command, **options):
        return self.trial.text(None, "redis-cli", *self.target, *command, **options)

    def info(self, field):
        return dict(line.partition(":")[::2] for line in self.ask("info").splitlines())[field]

    def start_counting(self, requests):
        load = ("-c", CLIENTS, "-n", requests, "-q", "incr", "counter")
        return self.trial.start("benchmark", "redis-benchmark", *self.target, *load)

    def finish_counting(self, benchmark, requests, share=0.9):
        self.trial.finish(benchmark)
        check_equal("the counter", self.ask("get", "counter"), str(requests))
        self.trial.expect("benchmark", CLIENTS, 4 * KIB, share=share)


def requests_for(trial):
    """Emulated RDMA answers some hundreds of requests a second."""
    return trial.seconds * (1000 if trial.site.carrier == "rdma" else 50_000)


def count_and_fetch(trial, server):
    requests = requests_for(trial)
    server.finish_counting(server.start_counting(requests), requests)

    value, times = BLOCK[: 256 * KIB], 100
    check_equal("the answer to SET", server.ask("-x", "set", "value", feed=value), "OK")
    pace = ("-r", times, "-i", trial.seconds / times)
    answers = trial.run("cli", "redis-cli", *server.target, *pace, "--raw", "get", "value")
    check(answers == (value + b"\n") * times, "GET gave wrong bytes")
    trial.expect("cli", 1, times * len(value))


@case(on_rdma=True)
def redis(trial):
    server = Redis(trial, "server")
    count_and_fetch(trial, server)
    trial.stop(server.process)
    trial.expect("server", CLIENTS + 1, 4 * KIB, peers=("benchmark", "cli"))


@case(course=Course.RESTLESS)
def redis_default_stall(trial):
    """The server sleeps in mid-load, for longer than requests may stay unread."""
    server = Redis(trial, "server")
    requests = 4 * requests_for(trial)
    benchmark = server.start_counting(requests)
    trial.wait_until("the load has begun", lambda: int(server.ask("get", "counter") or 0) > 1000)
    check_equal("the answer to DEBUG SLEEP", server.ask("debug", "sleep", 0.4), "OK")
    server.finish_counting(benchmark, requests, share=0.5)
    trial.stop(server.process)
    trial.expect("server", CLIENTS, 4 * KIB, peers=("benchmark",), share=0.5)


@case()
def redis_io_threads(trial):
    """These threads spin, so on a busy machine no fixed number of requests would do."""
    server = Redis(trial, "server", "--io-threads", 2, "--io-threads-do-reads", "yes")
    benchmark = server.start_counting(1_000_000_000)
    end = time.monotonic() + trial.seconds

    def has_done_enough():
        check(benchmark.poll() is None, "the benchmark failed")
        return time.monotonic() >= end and int(server.ask("get", "counter") or 0) >= 3000

    trial.wait_until("the counter has grown", has_done_enough)
    check_equal("clients dismissed", server.ask("client", "kill", "type", "normal"), str(CLIENTS))
    check_equal("errors in answer", server.info("total_error_replies"), "0")
    check(int(server.info("io_threaded_reads_processed")) > 0, "the threads read nothing")
    trial.expect("server", CLIENTS, 16 * KIB)


@case()
def redis_bgsave(trial):
    server = Redis(trial, "server")
    requests = 3 * requests_for(trial)
    benchmark = server.start_counting(requests)
    saves = 0
    while benchmark.poll() is None:
        check_equal("the answer to BGSAVE", server.ask("bgsave"), "Background saving started")
        trial.wait_until("BGSAVE ends", lambda: server.info("rdb_bgsave_in_progress") == "0")
        check_equal("the status of BGSAVE", server.info("rdb_last_bgsave_status"), "ok")
        saves += 1
    check(saves >= 2, "the load ended before a second BGSAVE")
    server.finish_counting(benchmark, requests)
    trial.run(None, "redis-check-rdb", "server.rdb")
    trial.expect("server", CLIENTS, 4 * KIB, peers=("benchmark",))


@case()
def redis_replication(trial):
    primary = Redis(trial, "primary", "--repl-diskless-sync-delay", 0)
    primary.ask("debug", "populate", 5000, "key", 200)
    replica = Redis(trial, "replica", "--replicaof", trial.address, primary.port)
    trial.wait_until("the replica is up", lambda: replica.info("master_link_status") == "up")

    load = ("-c", CLIENTS, "-n", 20_000, "-r", 5000, "-d", 1000, "-q", "-t", "set")
    end = time.monotonic() + trial.seconds
    while time.monotonic() < end:
        trial.run(None, "redis-benchmark", *primary.target, *load)
    digest = primary.ask("debug", "digest")
    trial.wait_until("the replica catches up", lambda: replica.ask("debug", "digest") == digest)
    check_equal("full synchronisations", primary.info("sync_full"), "1")
    check_equal("partial synchronisations", primary.info("sync_partial_ok"), "0")
    trial.stop(replica.process)
    trial.expect("replica", 1, 20_000 * 1000)
