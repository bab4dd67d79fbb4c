"""Sections between two hosts that the benchmark's own programs measure."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Protocol

import carrier
from hosts import Host, Pair
from local import fields
from model import SHUNT, TCP, Failure, Goal, Work, progress, size_text
from rdma import MBIT, MIB, RATE, RSOCKETS, SMC, preload, serving, with_report

Sample = dict[str, float]

PORT = 22869  # and the next two
TOOL_NAMES = {SHUNT: "shunt", TCP: "tcp", RSOCKETS: "rsockets", SMC: "smc"}
CROWD = 400


class Run(Protocol):
    seconds: float

    def pair(self) -> Pair: ...


def take_turns(pair: Pair, work: str, names: list[str], turn: float, seconds: float,
               scale: float) -> dict[str, list[Sample]]:
    """A turn in which Shunt went back to TCP, which may be the faster here, does not count."""
    turns = max(2, round(seconds / turn))

    def command(host: Host, role: str) -> str:
        return (f"{preload(host, SHUNT)} {host.tools}/turns {role} {work} {pair.address} {PORT} "
                f"{turns} {turn * 1e6:.0f} {' '.join(TOOL_NAMES[name] for name in names[1:])}")

    with serving(pair, command(pair.server, "serve"), PORT, over_rdma=False):
        output = pair.client.run(f"timeout {4 * seconds + 120} env {command(pair.client, 'ask')}")
    lines = [line for line in map(fields, output.splitlines()) if line.get("strayed") == 0]
    if len(lines) < turns / 2:
        raise Failure(f"Shunt stayed on RDMA in only {len(lines)} of {turns} turns")
    return {name: [{"value": line[TOOL_NAMES[name]] * scale} for line in lines] for name in names}


def in_turns(run: Run, title: str, work: str, turn: float, goals: dict[str, float],
             size: int = 0) -> Work:
    """`goals` has each rival, and how many times its speed Shunt should reach, if not 0."""
    pair = run.pair()
    names = [SHUNT, *(name for name in goals if name != SMC or pair.emulated)]
    return Work(title, MBIT if size else RATE, dict.fromkeys(names),
                [Goal(name, goals[name]) for name in names[1:] if goals[name]], rounds=2,
                turns=partial(take_turns, pair, work, names, turn, 3 * run.seconds,
                              size * 8 / 1e6 if size else 1))


def rivals(run: Run) -> Iterator[Work]:
    """Against rsockets and the kernel's SMC-R, in short turns"""
    yield in_turns(run, "Round trips, 1 B", "round-trips", 0.1, {RSOCKETS: 1, SMC: 0.95})
    for size, turn, over_rsockets in ((MIB, 0.3, 1.5), (16 << 10, 0.2, 0), (64, 0.2, 10)):
        yield in_turns(run, f"Writes of {size_text(size)}", str(size), turn,
                       {RSOCKETS: over_rsockets, SMC: 0.95}, size)


def short(run: Run) -> Iterator[Work]:
    """Connections between two hosts that are too short to shift, in short turns"""
    yield in_turns(run, "One request a connection", "connections", 0.015, {TCP: 0.95})


def echoes(pair: Pair, contender: str, seconds: float) -> Sample:
    def command(host: Host, role: str) -> str:
        return f"{preload(host, contender)} {host.tools}/crowd {role} {pair.address} {PORT}"

    with serving(pair, command(pair.server, "serve"), PORT, over_rdma=False):
        output = pair.client.run(with_report(
            f"timeout {seconds + 300} env SHUNT_REPORT=$report {command(pair.client, 'ask')} "
            f"{CROWD} {seconds}"))
    result = fields(output)
    if contender == SHUNT:
        left = Counter(line["reason"] for line in carrier.parse(output) if line["reason"])
        causes = ", ".join(f"{count} {reason}" for reason, count in left.most_common())
        if not result["rdma_percent"]:
            raise Failure(f"no byte went by RDMA; reasons: {causes}")
        if left:
            progress(f"  connections that ended on TCP: {causes}")
    return {"value": result.pop("rate"), **result}


def crowd(run: Run) -> Iterator[Work]:
    """Many busy connections between two processes on two hosts"""
    yield Work(f"{CROWD} connections, 64-byte echoes", "requests/s",
               {name: partial(echoes, run.pair(), name, 3 * run.seconds) for name in (TCP, SHUNT)},
               [Goal(at_least=99, key="rdma_percent")], rounds=2)
