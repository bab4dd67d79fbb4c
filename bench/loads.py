"""Sections on one host that do not saturate: light loads, short connections and crowds."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import local
from local import TOOLS, fields
from model import (BARE, CPU, MICROSECONDS, P99, SHARED_MEMORY, SHUNT, TCP, Failure, Goal, Run,
                   Sample, Work, size_text)

CHEAPER = [Goal(TCP, 1.25), Goal(TCP, 1.25, key=CPU), Goal(TCP, 1, key=P99),
           Goal(BARE, 0.8), Goal(BARE, 0.8, key=CPU)]
NO_WORSE = [Goal(TCP, 0.95), Goal(TCP, 0.95, key=CPU)]
TURN_MICROSECONDS = 2000

AUDITED = "bare, audited"
BARE_OPTIONS = {BARE: "-m", AUDITED: "-k"}

BRIEF = 0.2
CLOSE_CONTEST = 7  # the contenders differ by less than one run does from the next
# Where a connection sees a few requests a second, a run must span the service thread's period.
TWO_SAMPLES = 2.56
WITH_A_LIMIT = (
    ("1 connection, 1 ms apart", "-g 1000", BRIEF, CHEAPER),
    ("50 connections, 200 µs apart", "-c 50 -g 200", BRIEF, CHEAPER),
    ("50 connections, 200 µs apart, 4 KiB, 100 µs of work", "-c 50 -g 200 -s 4096 -w 100", BRIEF,
     CHEAPER),
    ("500 connections, 100 µs apart", "-c 500 -g 100", BRIEF, CHEAPER),
    ("1 connection, blocking, 1 ms apart", "-b -g 1000", BRIEF, CHEAPER),
    ("500 blocking threads, 200 µs apart", "-b -c 500 -g 200", TWO_SAMPLES,
     [Goal(TCP, 1, key=CPU)]),
    ("200 server processes, 200 µs apart", "-c 200 -p 200 -g 200", TWO_SAMPLES, NO_WORSE))
WITHOUT_A_LIMIT = (
    ("4 busy threads at each end, blocking", "-b -c 4 -j 4", BRIEF, NO_WORSE),
    ("64 threads on one epoll set, 1 ms apart", "-e 64 -g 1000", BRIEF,
     [Goal(at_most=1.1, key="wakeups")]))


def run_tool(contender: str, command: list[object], must_shift: bool = True) -> Sample:
    """The tools ask Shunt what share of their connections is on shared memory."""
    result: Sample = fields(local.run([TOOLS / str(command[0]), *command[1:]],
                                      local.PRELOAD if contender == SHUNT else None))
    shifted = result.pop("shifted")
    if contender != SHUNT:
        return result
    if must_shift and shifted < 0.9:
        raise Failure(f"only {shifted:.0%} of the connections were on shared memory")
    return {**result, "shifted": shifted, "carrier": SHARED_MEMORY if shifted >= 0.5 else "TCP"}


def sample(contender: str, command: list[object], key: str, scale: float = 1,
           must_shift: bool = True) -> Sample:
    result = run_tool(contender, command, must_shift)
    return {**result, "value": result[key] * scale}


def both(*arguments: Any, **options: Any) -> dict[str, Callable[[], Sample]]:
    return {name: partial(sample, name, *arguments, **options) for name in (TCP, SHUNT)}


def loads(run: Run) -> Iterator[Work]:
    """Requests and replies between ends that mostly sleep"""
    def command(options: str, seconds: float) -> list[object]:
        return ["load", "-t", run.seconds * seconds, *options.split()]

    # Under the usual limit, most of the 200 processes would be reached by TCP.
    local.most_descriptors()
    for title, options, seconds, goals in WITH_A_LIMIT:
        bare = {name: partial(sample, name, command(f"{option} {options}", seconds), "p50_us")
                for name, option in BARE_OPTIONS.items()}
        yield Work(title, MICROSECONDS, {**both(command(options, seconds), "p50_us"), **bare},
                   goals, cost=True, rounds=run.fewer_rounds,
                   repeats=CLOSE_CONTEST if seconds == BRIEF else 1)
    for title, options, seconds, goals in WITHOUT_A_LIMIT:
        yield Work(title, MICROSECONDS, both(command(options, seconds), "p50_us"), goals,
                   cost=True, rounds=run.fewer_rounds)
    yield Work("500 blocking threads, idle", "% of a core",
               both(["load", "-t", run.seconds, "-b", "-c", 500, "-i"], "cores", 100),
               [Goal(at_most=0.5)], cost=True, rounds=2)


def connections(work: str, turns: int, must_shift: bool) -> dict[str, list[Sample]]:
    lines = local.in_turns(work, turns, TURN_MICROSECONDS)
    shifted = statistics.mean(line["shifted"] for line in lines)
    if must_shift and shifted < 0.5:
        raise Failure(f"only {shifted:.0%} of the turns ended on shared memory")
    carrier = SHARED_MEMORY if shifted >= 0.5 else "TCP"
    return {TCP: [{"value": line["tcp"]} for line in lines],
            SHUNT: [{"value": line["shunt"], "carrier": carrier} for line in lines]}


def lengths(run: Run) -> Iterator[Work]:
    """Connections to one port, one after another, in short turns"""
    def work(title: str, kind: str, is_long: bool, gain: float) -> Work:
        # The scheduler keeps the two ends on one core, or apart, for dozens of turns at a time.
        turns = max(7, round(run.seconds * (3 if is_long else 150)))
        return Work(title, "connections/s", dict.fromkeys((TCP, SHUNT)), [Goal(TCP, gain)],
                    turns=partial(connections, kind, turns, is_long))

    for count in (1, 10, 25, 100, 1000):
        yield work(f"{count:,} request{'s' * (count > 1)}", f"requests={count}", count == 1000,
                   2 if count >= 100 else 0.95)
    for size in (64 << 10, 256 << 10, 1 << 20, 8 << 20, 64 << 20):
        yield work(f"A download of {size_text(size)}", f"download={size}", size == 64 << 20, 0.95)


def crowd(run: Run) -> Iterator[Work]:
    """Many connections that turn busy together, or rest"""
    # A trial with short runs gets a smaller crowd.
    count = max(1, min(round(10000 * min(run.seconds, 1)), local.most_descriptors() - 100))
    yield Work(f"{count:,} turn busy together, 100 rounds", "µs of CPU a request",
               both(["crowd", "together", count, 100], CPU, 1e-3, must_shift=False),
               [Goal(TCP, 1), Goal(at_least=1, key="shifted")], cost=True, rounds=2)
    yield Work(f"100 rest for {4 * run.seconds:g} s after 4 MiB each", "KiB a connection",
               {name: partial(sample, name, ["crowd", "rest", 100, rest], "memory")
                for name, rest in ((TCP, 0), (SHUNT, 4 * run.seconds))},
               [Goal(at_most=8), Goal(at_most=2.1, key="descriptors"),
                Goal(at_most=0.1, key="mappings")], cost=True, rounds=1)
