"""Sections on one host that measure the sockets themselves."""

import os
import statistics
from functools import partial

import local
from local import LOOPBACK, TOOLS, Load, fields
from model import BARE, SHARED_MEMORY, SHUNT, TCP, UNIX, Goal, Work, size_text

RATE = "ops/s"
GBIT = "Gbit/s"
SIZES = (1, 64, 1 << 10, 16 << 10, 128 << 10, 1 << 20)


def netperf(test, seconds, path=None, *, options=(), pairs=1, prefix=(), plain_peer=False,
            transactions=None):
    """`path` is None for the kernel's TCP without Shunt. `transactions` overrides `seconds`."""
    port = local.free_port()
    seconds = max(1, round(seconds))
    extent = -transactions if transactions else seconds
    clients = pairs * [[*prefix, "netperf", "-H", LOOPBACK, "-p", port, "-P", 0, "-l", extent,
                        "-t", test, "--", "-k", "THROUGHPUT,ELAPSED_TIME", *options]]
    with local.server([*prefix, "netserver", "-D", "-4", "-L", LOOPBACK, "-p", port],
                      partial(local.is_listening, port), shunted=path and not plain_peer):
        load = Load(clients, path, seconds, control_port=port)
    results = [fields(output) for output in load.outputs]
    rate = sum(result["THROUGHPUT"] for result in results)
    done = sum(result["THROUGHPUT"] * result["ELAPSED_TIME"] for result in results)
    return load.sample(rate / 1e3, done * 1e6 / 8) if "STREAM" in test else load.sample(rate, done)


def exchange(mode, channel, size, seconds, path=None):
    load = Load([[TOOLS / "exchange", mode, channel, size, seconds]], path, seconds)
    result = fields(load.output)
    rate = result.pop("rate")
    if mode == "rr":
        return load.sample(rate, rate * seconds, **result)
    return load.sample(rate * size * 8 / 1e9, rate * size * seconds)


def bare_limit(mode, size, seconds):
    """The best of the rings, each of which gets a part of the time."""
    best = exchange(mode, "bare", size, max(seconds / 4, 0.01))
    del best["cpu_ns"]  # two whole cores, and over too short a time to be read from ticks
    return best


def beside_bare(mode, size, seconds, value):
    """`value` turns messages a second into the figure."""
    load = Load([[TOOLS / "exchange", mode, "turns", size, seconds]], "shm", 6 * seconds)
    rounds = [fields(line) for line in load.output.splitlines()]
    return {SHUNT: [{"value": value(turn["socket"]), **load.facts} for turn in rounds],
            BARE: [{"value": value(turn["bare"])} for turn in rounds]}


def as_time(function):
    sample = function()
    return {**sample, "value": 1e6 / sample["value"]}


def tcp_and_shunt(function, *arguments, path="shm", **options):
    return {TCP: partial(function, *arguments, **options),
            SHUNT: partial(function, *arguments, path=path, **options)}


def writes_of(size):
    return ("-m", size, "-M", max(size, 128 << 10), *(["-D"] if size < 1024 else []))


def headline(run):
    """netperf on one host"""
    round_trips = tcp_and_shunt(netperf, "TCP_RR", run.seconds)
    yield Work("TCP_RR, 1 B", "µs a round trip",
               {name: partial(as_time, function) for name, function in round_trips.items()},
               [Goal(TCP, 20)], cost=True)
    yield Work("TCP_STREAM, 128 KiB", GBIT,
               tcp_and_shunt(netperf, "TCP_STREAM", run.seconds, options=writes_of(128 << 10)),
               [Goal(TCP, 3)], cpu_per="B")
    yield Work("TCP_STREAM, 64 B, TCP_NODELAY", GBIT,
               tcp_and_shunt(netperf, "TCP_STREAM", run.seconds, options=writes_of(64)),
               [Goal(TCP, 30)], cpu_per="B", rounds=run.fewer_rounds)


def limits(run):
    """Against bare shared memory, in short turns"""
    contenders = dict.fromkeys((SHUNT, BARE))
    yield Work("Round trips, 1 B", "µs a round trip", contenders, [Goal(BARE, 0.54)], cost=True,
               turns=partial(beside_bare, "rr", 1, run.seconds, lambda rate: 1e6 / rate))
    yield Work("Writes of 128 KiB", GBIT, contenders, [Goal(BARE, 0.8)],
               turns=partial(beside_bare, "stream", 128 << 10, run.seconds / 2,
                             lambda rate: rate * (128 << 10) * 8 / 1e9))


def connections_in_turns():
    """The tool checks the carrier itself."""
    turns = local.in_turns("connections", 2000, 100)
    return {"value": statistics.median(turn["shunt"] / turn["tcp"] for turn in turns)}


def harmless(run):
    """netperf where Shunt has little or nothing to gain"""
    cores = sorted(os.sched_getaffinity(0))
    one_core, two_cores = (("taskset", "-c", ",".join(map(str, cores[:n]))) for n in (1, 2))
    large = writes_of(128 << 10)
    # The machine changes speed within a second, so a near tie needs many short runs.
    yield Work("TCP_RR, plain peer", RATE,
               tcp_and_shunt(netperf, "TCP_RR", run.seconds, path="tcp", transactions=2000,
                             plain_peer=True), [Goal(TCP, 0.95)], repeats=5)
    yield Work("TCP_CRR, in short turns", "times kernel TCP", {SHUNT: connections_in_turns},
               [Goal(at_least=0.95)], rounds=run.fewer_rounds)
    for title, test, options in (
            ("TCP_RR, one core", "TCP_RR", {"prefix": one_core}),
            ("TCP_STREAM, one core", "TCP_STREAM", {"prefix": one_core, "options": large}),
            ("TCP_RR, 8 pairs on 2 cores", "TCP_RR", {"prefix": two_cores, "pairs": 8})):
        stream = test == "TCP_STREAM"
        yield Work(title, GBIT if stream else RATE,
                   tcp_and_shunt(netperf, test, run.seconds, **options), [Goal(TCP, 0.95)],
                   cpu_per="B" if stream else "op", rounds=run.fewer_rounds)


def sizes(run):
    """Round trips and streams by message size"""
    seconds = run.seconds / 5
    for mode, title, unit, cpu_per, plot in (("rr", "Round trip", RATE, "op", "latency"),
                                             ("stream", "Stream", GBIT, "B", "throughput")):
        for size in SIZES:
            yield Work(f"{title}, {size_text(size)}", unit,
                       {**tcp_and_shunt(exchange, mode, "tcp", size, seconds),
                        UNIX: partial(exchange, mode, "unix", size, seconds),
                        BARE: partial(bare_limit, mode, size, seconds)},
                       cpu_per=cpu_per, size=size, plot=plot, rounds=run.fewer_rounds)


def crowd(busy, idle, seconds, path=None):
    """The tool itself waits until each connection has shifted, so no share of bytes is checked."""
    result = fields(local.run([TOOLS / "crowd", busy, idle, seconds],
                              local.PRELOAD if path else None, seconds))
    return {"value": result["ns"], "over_few": result["over_few"],
            **({"kibibytes": result["kibibytes"], "carrier": SHARED_MEMORY} if path else {})}


def scaling(run):
    """64-byte echoes over many connections in one epoll set"""
    most_idle = min(10000, local.most_descriptors() // 2 - 100)
    for busy, idle in ((10, 0), (1000, 0), (10, most_idle)):
        yield Work(f"{busy:,} busy" + (f", {idle:,} idle" if idle else ""), "ns/message",
                   tcp_and_shunt(crowd, busy, idle, run.seconds / 4), cost=True,
                   rounds=1 if idle else run.fewer_rounds)


def added(*arguments, variables=None):
    result = fields(local.run([TOOLS / "overhead", *arguments], variables))
    return {"value": result["added"], "plain": result["plain"]}


def overhead(_run):
    """What Shunt adds to calls that it passes on"""
    for call in ("read", "write"):
        yield Work(f"{call}() on a file", "ns added",
                   {SHUNT: partial(added, call, variables=local.PRELOAD)}, [Goal(at_most=10)])
    yield Work("Starting a process", "µs added",
               {SHUNT: partial(added, "start", f"LD_PRELOAD={local.LIBSHUNT}")},
               [Goal(at_most=300)])
