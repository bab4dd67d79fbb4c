"""Counts that hold on any machine and on real cards: instructions, system calls, work requests."""

import json
import os
import re
import tempfile
from collections import Counter
from functools import partial

import local
from local import TMP, TOOLS, Load
from model import SHUNT, Failure, Goal, Work

ADDRESS = os.environ["OWN_ADDRESS"]  # loopback addresses never go by RDMA
SIZE = 32
ROUND_TRIPS = 5000
MESSAGES = 2 * ROUND_TRIPS
ALLOCATORS = {"malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "mmap", "pool_take"}
CARD = {"LD_LIBRARY_PATH": str(local.BUILD / "tests/simcard"), "SHUNT_CARRIERS": "rdma"}
CARRIERS = {"shared memory": ("shm", {}), "simulated card": ("bcopy", CARD)}


def count(carrier, wrapper=(), round_trips=ROUND_TRIPS, idle=(), **more):
    path, variables = CARRIERS[carrier]
    Load([[*wrapper, TOOLS / "counted", ADDRESS, SIZE, round_trips, *idle]], path,
         variables={**variables, **more})


def read_profile(text):
    """Returns the instructions executed in each object, and the calls made to each function."""
    instructions, calls = Counter(), Counter()
    place = callee = None
    lines = iter(text.splitlines())
    for line in lines:
        if line.startswith("ob="):
            place = line.rsplit("/", 1)[-1]
        elif line.startswith("cfn="):
            callee = line[4:].split("@")[0]
        elif line.startswith("calls="):
            calls[callee] += int(line[6:].split()[0])
            next(lines)  # the cost of the call, which the callee's own lines give too
        elif re.match(r"\d+ \d+", line):
            instructions[place] += int(line.split()[1])
    return instructions, calls


def profile(carrier, **more):
    with tempfile.NamedTemporaryFile("r", dir=TMP) as file:
        count(carrier, ["valgrind", "-q", "--tool=callgrind", "--fair-sched=yes",
                        "--toggle-collect=counted_messages", "--compress-strings=no",
                        "--compress-pos=no", f"--callgrind-out-file={file.name}"], **more)
        instructions, calls = read_profile(file.read())
    if not instructions["libshunt.so"]:
        raise Failure("callgrind saw no instruction of Shunt's")
    return instructions, calls


def own_instructions(carrier):
    return {"value": profile(carrier)[0]["libshunt.so"] / MESSAGES}


def epoll_growth(carrier):
    few, many = (profile(carrier, idle=[idle], SHUNT_SHIFT_AFTER="0")[0]["libshunt.so"]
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
    return {"value": len(re.findall(r"^\w+\(", parts[1], re.MULTILINE)) / MESSAGES}


def card_counters(command):
    with tempfile.NamedTemporaryFile("r", dir=TMP) as file:
        command(SIMCARD_COUNTERS=file.name)
        return json.loads(file.read())


def work_requests():
    """The difference between a run and one twice as long, which leaves out the meeting."""
    short, long = (card_counters(partial(count, "simulated card", round_trips=n * ROUND_TRIPS))
                   for n in (1, 2))
    return {"value": sum(long[kind] - short[kind] for kind in ("sends", "reads")) / MESSAGES}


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
        yield work(title, "instructions in libshunt.so", partial(own_instructions, carrier), 500)
        yield work(title, "system calls", partial(system_calls, carrier), 0.001)
        yield work(title, "allocations", partial(allocations, carrier), 0)
        yield work(f"{title}, through epoll", "instructions with 200 idle sockets over those with 2",
                   partial(epoll_growth, carrier), 1.2)
    yield work("Simulated card", "Send and Read requests", work_requests, 1.05)
    yield work("Simulated card", "KiB pinned by one end of a link", pinned, 512)
    yield work("Simulated card, a 1 MiB write by zcopy", "bytes in Sends", copied_by_zcopy, 128)
