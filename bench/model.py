"""What is measured: works, their contenders and goals, and the taking of turns."""

import statistics
import sys
from dataclasses import asdict, dataclass, field

SHUNT = "Shunt"
TCP = "kernel TCP"
UNIX = "Unix socket"
BARE = "bare limit"


class Failure(Exception):
    """A measurement that gave no figure, or one that must not be believed."""


@dataclass
class Goal:
    """Shunt's median over that of the contender `against`; or, without one, its own."""

    against: str = None
    at_least: float = None
    at_most: float = None


@dataclass
class Work:
    """Each contender is a function that runs once and returns a sample: a dictionary with `value`,
    and perhaps `p50_us`, `p99_us`, `cpu_ns` (for each `cpu_per`) and `shifted` (a share of bytes).
    """

    title: str
    unit: str
    contenders: dict
    goals: list = field(default_factory=list)
    cpu_per: str = "op"
    size: int = None  # its place on a plot's axis
    plot: str = None
    rounds: int = None  # the most that are worth running
    repeats: int = 1  # a close contest needs this many times the rounds


def median_of(samples, key="value"):
    values = [sample[key] for sample in samples if key in sample]
    return statistics.median(values) if values else None


def progress(text):
    print(text, file=sys.stderr, flush=True)


def take_sample(work, name):
    try:
        sample = work.contenders[name]()
        return sample, f"{name} {sample['value']:,.{0 if sample['value'] >= 100 else 2}f}"
    except Failure as failure:
        return {"error": str(failure)}, f"{name} FAILED ({failure})"


def measure(work, rounds):
    """Contenders take turns, each round starting with the next, so that drift favours none."""
    names = list(work.contenders)
    samples = {name: [] for name in names}
    rounds = min(rounds, work.rounds or rounds) * work.repeats
    for turn in range(rounds):
        shown = {}
        for name in names[turn % len(names):] + names[:turn % len(names)]:
            sample, shown[name] = take_sample(work, name)
            samples[name].append(sample)
        progress(f"  {work.title}, {work.unit} [{turn + 1}/{rounds}]: "
                 + "; ".join(shown[name] for name in names))
    return {"title": work.title, "unit": work.unit, "cpu_per": work.cpu_per, "size": work.size,
            "plot": work.plot, "goals": [asdict(goal) for goal in work.goals], "samples": samples}


def size_text(size):
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{size // unit} {name}"
    return f"{size} B"
