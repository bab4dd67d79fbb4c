"""What is measured: works, their contenders and goals, and the taking of turns."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

SHUNT = "Shunt"
TCP = "kernel TCP"
UNIX = "Unix socket"
BARE = "bare limit"
SHARED_MEMORY = "shared memory"
MICROSECONDS = "µs"
P50, P99, CPU = "p50_us", "p99_us", "cpu_ns"

Sample = dict[str, Any]


class Run(Protocol):
    """The settings that a section is given."""

    seconds: float
    rounds: int
    fewer_rounds: int


class Failure(Exception):
    """A measurement that gave no figure, or one that must not be believed."""


@dataclass
class Goal:
    """How many times better Shunt's median is than that of `against`; or, without one, its own."""

    against: str = None
    at_least: float = None
    at_most: float = None
    key: str = "value"


@dataclass
class Work:
    """Each contender is a function that runs once and returns a sample: a dictionary with `value`,
    and perhaps `p50_us`, `p99_us`, `cpu_ns` (for each `cpu_per`), `carrier` and `shifted` (a share
    of bytes or connections). If one program lets the contenders take short turns, `turns` is called
    in their place, and returns a list of samples for each.
    """

    title: str
    unit: str
    contenders: dict
    goals: list = field(default_factory=list)
    cpu_per: str = "op"
    size: int = None  # its place on a plot's axis
    rate: int = None  # likewise, in requests offered a second
    plot: str = None
    cost: bool = False  # whether a lower value is the better
    rounds: int = None  # the most that are worth running
    repeats: int = 1  # a close contest needs this many times the rounds
    turns: Callable = None


def median_of(samples, key="value"):
    values = [sample[key] for sample in samples if key in sample]
    return statistics.median(values) if values else None


def progress(text):
    print(text, file=sys.stderr, flush=True)


def take_sample(function):
    try:
        return function()
    except Failure as failure:
        return {"error": str(failure)}


def take_round(work, number):
    """Contenders take turns, each round starting with the next, so that drift favours none."""
    names = list(work.contenders)
    if work.turns:
        taken = take_sample(work.turns)
        return {name: [taken] for name in names} if "error" in taken else taken
    first = number % len(names)
    return {name: [take_sample(work.contenders[name])] for name in names[first:] + names[:first]}


def brief(samples):
    value = median_of(samples)
    if value is None:
        return f"FAILED ({samples[0]['error']})"
    return f"{value:,.{0 if value >= 100 else 2}f}"


def measure(work, rounds):
    samples = {name: [] for name in work.contenders}
    rounds = min(rounds, work.rounds or rounds) * work.repeats
    for number in range(rounds):
        taken = take_round(work, number)
        for name in samples:
            samples[name] += taken[name]
        progress(f"  {work.title}, {work.unit} [{number + 1}/{rounds}]: "
                 + "; ".join(f"{name} {brief(taken[name])}" for name in samples))
    return {"title": work.title, "unit": work.unit, "cpu_per": work.cpu_per, "size": work.size,
            "rate": work.rate, "plot": work.plot, "cost": work.cost, "paired": bool(work.turns),
            "goals": [asdict(goal) for goal in work.goals], "samples": samples}


def size_text(size):
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{size // unit} {name}"
    return f"{size} B"
