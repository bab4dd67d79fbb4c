"""
Shows that a program makes the system calls that its case is about. A release that stopped making
them would otherwise pass, and test nothing.
"""

import contextlib
import pathlib
import re

from harness import check


def strace(calls):
    """What goes before a command, which should run without Shunt."""
    return "strace", "-f", "-qq", "-A", "-o", "calls", "-e", f"trace={calls}"


def expect_call(trial, pattern):
    calls = (trial.folder / "calls").read_text()
    check(re.search(pattern, calls), f"no system call matches {pattern}: {calls[:400]}")


def expect_ring_in_use(process):
    """An io_uring of the process has completed something."""
    files = pathlib.Path(f"/proc/{process.pid}/fdinfo").iterdir()
    tails = []
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            tails += re.findall(r"^CqTail:\s*(\d+)", file.read_text(), re.MULTILINE)
    check(any(map(int, tails)), f"{process.args[0]} has no io_uring in use: {tails}")
