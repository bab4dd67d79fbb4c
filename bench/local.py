"""Runs programs on this machine, with or without Shunt."""

import contextlib
import os
import re
import resource
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import carrier
from model import SHARED_MEMORY, Failure

ROOT, BUILD, TMP, UNPACKED, LIBSHUNT = (
    Path(os.environ[name]) for name in ("ROOT", "BUILD", "TMP", "UNPACKED", "LIBSHUNT"))
TOOLS = BUILD / "bench" / "tools"
LOOPBACK = "127.0.0.1"
PRELOAD = {"LD_PRELOAD": str(LIBSHUNT)}
PATIENCE = 120


def launch(command, variables=None, **options):
    try:
        return subprocess.Popen([str(word) for word in command], cwd=TMP, process_group=0,
                                env={**os.environ, **(variables or {})}, text=True,
                                **{"stdin": subprocess.DEVNULL, **options})
    except OSError as error:
        raise Failure(f"{command[0]}: {error.strerror}") from error


def stop(process, how=signal.SIGTERM):
    """Ends the process group that launch() made."""
    for number in (how, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(10)


def last_line(text):
    return (text.strip().splitlines() or ["no output"])[-1]


def run_together(commands, variables=None, seconds=0, meanwhile=None):
    """Returns what each of them printed. `meanwhile` is called with the processes."""
    processes = [launch(command, variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
                 for command in commands]
    try:
        if meanwhile:
            meanwhile(*processes)
        outputs = [process.communicate(timeout=seconds + PATIENCE)[0] for process in processes]
    except subprocess.TimeoutExpired as error:
        raise Failure(f"{commands[0][0]} did not finish") from error
    finally:
        for process in processes:
            if process.returncode is None:
                stop(process)
    for process, output in zip(processes, outputs):
        if process.returncode != 0:
            raise Failure(f"{process.args[0]} ended with {process.returncode}: {last_line(output)}")
    return outputs


def run(command, variables=None, seconds=0):
    return run_together([command], variables, seconds)[0]


def busy_seconds():
    """Of the whole machine, which includes the kernel's work in interrupts."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:8]]
    return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK")


def stolen_seconds():
    """For how long, on average, the host of a virtual machine has kept each core waiting."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks / os.sysconf("SC_CLK_TCK") / os.cpu_count()


def busy_cores():
    """How many cores are in use while the benchmark rests."""
    before = busy_seconds()
    time.sleep(0.5)
    return (busy_seconds() - before) / 0.5


def descendants():
    """The processes that the benchmark has started, and theirs."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_bytes().rpartition(b")")[2].split()[1])
    found = [os.getpid()]
    for process in found:
        found += [child for child, parent in parents.items() if parent == process]
    return found[1:]


def cpu_by_process(processes):
    """In nanoseconds: /proc counts in ticks, which are too coarse for a light load."""
    used = {}
    for process in processes:
        with contextlib.suppress(OSError):
            used[process] = time.clock_gettime_ns(~process << 3 | 2)  # as clock_getcpuclockid()
    return used


def most_descriptors():
    """Raises the limit, for the programs started from now on, and returns it."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    return limit


class Load:
    """One run of some clients: `outputs`, `cpu_seconds`, and what belongs in every sample.

    With `path`, they run under Shunt, and that path must have carried their bytes, leaving out
    those of connections to `control_port`. If they have no warm-up and few bytes, `shifting` is
    instead how many connections must have used it. "bcopy+zcopy" is either of those.
    """

    def __init__(self, commands, path=None, seconds=0, variables=None, control_port=None,
                 shifting=0, meanwhile=None):
        with tempfile.NamedTemporaryFile("r", dir=TMP) as report:
            shunt = {**PRELOAD, "SHUNT_REPORT": report.name} if path else {}
            before = busy_seconds()
            self.outputs = run_together(commands, {**shunt, **(variables or {})}, seconds,
                                        meanwhile)
            self.cpu_seconds = busy_seconds() - before
            self.output = self.outputs[0]
            self.facts = {}
            if path:
                lines = carrier.parse(report.read(), control_port)
                paths = path.split("+")
                share = carrier.check(lines, paths, 0 if shifting else 1 if path == "tcp" else 0.9)
                if sum(carrier.bytes_by([line], *paths) > 0 for line in lines) < shifting:
                    raise Failure(f"fewer than {shifting} connections used {path}")
                self.facts = ({"shifted": 0, "carrier": "TCP"} if path == "tcp" else
                              {"shifted": share, "carrier": SHARED_MEMORY})

    def sample(self, value, units, **more):
        return {"value": value, "cpu_ns": self.cpu_seconds * 1e9 / max(units, 1), **self.facts,
                **more}


def fields(output):
    return {name: float(value)
            for name, value in re.findall(r"(?<!\S)(\w+)=(-?[\d.]+)(?!\S)", output)}


def find(pattern, output):
    match = re.search(pattern, output, re.MULTILINE)
    if not match:
        raise Failure(f"unexpected output: {last_line(output)}")
    return match


def is_free(port):
    with socket.socket() as probe, contextlib.suppress(OSError, OverflowError):
        probe.bind((LOOPBACK, port))
        return True
    return False


def free_port(run_of=1):
    """The first of so many free ports in a row."""
    for _ in range(10000):
        with socket.socket() as probe:
            probe.bind((LOOPBACK, 0))
            port = probe.getsockname()[1]
            if all(map(is_free, range(port + 1, port + run_of))):
                return port
    raise Failure(f"found no {run_of} free ports in a row")


def is_listening(port):
    return f":{port:04X} 00000000:0000 0A " in Path("/proc/net/tcp").read_text()


@contextlib.contextmanager
def server(command, is_ready, shunted, stop_by=signal.SIGTERM):
    with tempfile.TemporaryFile("w+", dir=TMP) as log:
        process = launch(command, PRELOAD if shunted else None, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + PATIENCE
            while not is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise Failure(f"{command[0]} did not start: {last_line(log.read())}")
                time.sleep(0.005)
            yield
        finally:
            stop(process, stop_by)


def in_turns(work, turns, microseconds):
    """Shunt against TCP on loopback: the fields of each turn."""
    port = free_port(run_of=2)

    def command(role):
        return [TOOLS / "turns", role, work, LOOPBACK, port, turns, microseconds, "tcp"]

    with server(command("serve"), lambda: is_listening(port), shunted=True):
        return [fields(line) for line in run(command("ask"), PRELOAD).splitlines()]
