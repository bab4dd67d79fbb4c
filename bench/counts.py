"""Counts that hold on any machine and on real cards: instructions, system calls, work requests."""

import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial

import local
from local import TMP, TOOLS, Load
from model import SHUNT, Failure, Goal, Run, Sample, Work

ADDRESS = os.environ["OWN_ADDRESS"]  # loopback addresses never go by RDMA
SIZE = 32
ROUND_TRIPS = 5000
MESSAGES = 2 * ROUND_TRIPS
CROWD = 1000
CROWDED = {"crowd": ["busy", CROWD], "SHUNT_SHIFT_AFTER": "0"}
ALLOCATORS = {"malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "mmap", "pool_take"}
# A write that follows a pause asks the kernel for hidden writes. How often a tracer or a busy
# machine makes such a pause is no count of Shunt's, so these checks are left out.
AUDIT = "audit_write"
AUDIT_CALL = r"getsockopt\(\d+, SOL_TCP, TCP_INFO"
# Nor is how often the service thread, which samples by the clock, holds the socket's lock.
LOCK_CALL = r"futex\(\w+, FUTEX_(?:WAIT(?:_PRIVATE)?, 2|WAKE(?:_PRIVATE)?, 1)\b"
MEBIBYTE = 1 << 20
COLD_RING = 64 * MEBIBYTE  # far more than can stay registered
BULK_PER_SECOND = 2048 * MEBIBYTE
BULK_LEAST = 64 * MEBIBYTE
BCOPY = "Shunt, bcopy only"
CARD = {"LD_LIBRARY_PATH": str(local.BUILD / "tests/simcard"), "SHUNT_CARRIERS": "rdma"}
CARRIERS = {"shared memory": ("shm", {}), "simulated card": ("bcopy", CARD)}


def count(carrier, wrapper=(), round_trips=ROUND_TRIPS, crowd=(), **more):
    path, variables = CARRIERS[carrier]
    Load([[*wrapper, TOOLS / "counted", ADDRESS, SIZE, round_trips, *crowd]], path,
         variables={**variables, **more})


def read_profile(text):
    """Returns the instructions executed in each object, and the calls made to each function."""
    instructions, calls = Counter(), Counter()
    place, stack, callee = None, "", ""
    lines = iter(text.splitlines())
    for line in lines:
        if line.startswith("ob="):
            place = line.rsplit("/", 1)[-1]
        elif line.startswith("fn="):
            stack = line
        elif line.startswith("cfn="):
            callee = re.split("[@']", line[4:])[0]
        elif line.startswith("calls="):
            calls[callee] += int(line[6:].split()[0])
            next(lines)  # its cost, which the callee's own lines give too
        elif re.match(r"\d+ \d+", line) and AUDIT not in stack:
            instructions[place] += int(line.split()[1])
    return instructions, calls


def profile(carrier, **more):
    with tempfile.NamedTemporaryFile("r", dir=TMP) as file:
        count(carrier, ["valgrind", "-q", "--tool=callgrind", "--fair-sched=yes",
                        "--toggle-collect=counted_messages", "--compress-strings=no",
                        "--compress-pos=no", "--separate-callers=4",
                        f"--callgrind-out-file={file.name}"], **more)
        instructions, calls = read_profile(file.read())
    if not instructions["libshunt.so"]:
        raise Failure("callgrind saw no instruction of Shunt's")
    return instructions, calls


def own_instructions(carrier, **more):
    return {"value": profile(carrier, **more)[0]["libshunt.so"] / MESSAGES}


def epoll_growth(carrier):
    few, many = (profile(carrier, crowd=["idle", idle], SHUNT_SHIFT_AFTER="0")[0]["libshunt.so"]
                 for idle in (1, 100))
    return {"value": many / few}


def allocations(carrier):
    calls = profile(carrier)[1]
    return {"value": sum(calls[name] for name in ALLOCATORS) / MESSAGES}


def system_calls(carrier):
    """Of the calling thread. The service thread's depend on the time that the run takes."""
    with tempfile.NamedTemporaryFile("r", dir=TMP) as file:
        count(carrier, ["strace", "-o", file.name, "-E", f"LD_PRELOAD={local.LIBSHUNT}"],
              LD_PRELOAD="")
        parts = re.split(r"^getppid\(.*$", file.read(), flags=re.MULTILINE)
    if len(parts) != 3:
        raise Failure("strace did not show the two marks")
    calls = re.findall(rf"^(?!{AUDIT_CALL}|{LOCK_CALL})\w+\(", parts[1], re.MULTILINE)
    return {"value": len(calls) / MESSAGES}


def card_counters(command):
    with tempfile.NamedTemporaryFile("r", dir=TMP) as file:
        command(SIMCARD_COUNTERS=file.name)
        return json.loads(file.read())


def work_requests(**more):
    """The difference between a short run and a long one, which leaves out the handshakes."""
    short, long = (card_counters(partial(count, "simulated card", (), n * ROUND_TRIPS, **more))
                   for n in (1, 21))
    return {"value": sum(long[kind] - short[kind] for kind in ("sends", "reads")) / 20 / MESSAGES}


def pinned():
    return {"value": card_counters(partial(count, "simulated card"))["most_pinned"] / 2 / 1024}


def copied_by_zcopy():
    """Bytes that Sends carried for each large write: headers, and SDP's inline part."""
    def run(writes, **more):
        Load([[TOOLS / "counted", ADDRESS, 1 << 20, writes]], "zcopy",
             variables={**CARD, **more})
    short, long = (card_counters(partial(run, writes)) for writes in (100, 200))
    return {"value": (long["sent_bytes"] - short["sent_bytes"]) / 200}


def counts(_run):
    """Counts for a 32-byte send and its receive together"""
    def work(title, unit, function, at_most=None):
        return Work(title, unit, {SHUNT: function},
                    [] if at_most is None else [Goal(at_most=at_most)], rounds=1)

    for carrier in CARRIERS:
        title = carrier.capitalize()
        yield work(title, "instructions in libshunt.so", partial(own_instructions, carrier), 600)
        yield work(title, "system calls", partial(system_calls, carrier), 0.001)
        yield work(title, "allocations", partial(allocations, carrier), 0)
        yield work(f"{title}, through epoll", "instructions with 200 idle sockets over those with 2",
                   partial(epoll_growth, carrier), 1.2)
    yield work("Simulated card", "Send and Read requests", work_requests, 1.05)
    local.most_descriptors()
    crowd = f"Simulated card, {CROWD:,} connections"
    yield work(crowd, "instructions in libshunt.so",
               partial(own_instructions, "simulated card", **CROWDED), 600)
    yield work(crowd, "Send and Read requests", partial(work_requests, **CROWDED), 1.05)
    yield work("Simulated card", "KiB pinned by one end of a link", pinned, 512)
    yield work("Simulated card, a 1 MiB write by zcopy", "bytes in Sends", copied_by_zcopy, 128)


def cpu_per_mebibyte(size: int, ring: int, seconds: float, path: str,
                     **more: str) -> Sample:
    writes = max(int(seconds * BULK_PER_SECOND), BULK_LEAST) // size
    load = Load([[TOOLS / "bulk", ADDRESS, size, ring, writes]], path,
                variables={**CARD, "SIMCARD_REGISTRATION_COST": "1", **more})
    return {"value": local.fields(load.output)["cpu_ns"] / 1000 / (writes * size / MEBIBYTE)}


def zero_copy(run: Run) -> Iterator[Work]:
    """CPU of both ends on the simulated card, with its registration costs and not its copying"""
    for title, size, ring, path, gain in (
            ("Reused buffers of 1 MiB", MEBIBYTE, MEBIBYTE, "zcopy", 8),
            ("Buffers of 1 MiB, never reused", MEBIBYTE, COLD_RING, "bcopy+zcopy", 1),
            ("Buffers of 64 KiB, never reused", 64 << 10, COLD_RING, "bcopy+zcopy", 1)):
        sample = partial(cpu_per_mebibyte, size, ring, run.seconds)
        yield Work(title, "µs for 1 MiB",
                   {SHUNT: partial(sample, path),
                    BCOPY: partial(sample, "bcopy", SHUNT_ZCOPY_THRESHOLD="0")},
                   [Goal(BCOPY, at_least=gain)], cost=True)
