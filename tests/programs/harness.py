"""Starts unmodified programs under the preload, and judges what Shunt reports of them."""

import contextlib
import dataclasses
import enum
import itertools
import json
import os
import pathlib
import shutil
import signal
import subprocess
import time

PEERS = pathlib.Path(__file__).resolve().parent / "peers"
LIBRARIES = f"usr/lib/{os.uname().machine}-linux-gnu"
NOBODY = 65534
KIB = 1 << 10
MIB = 1 << 20
LINK_PATHS = {"shm": ("shm",), "rdma": ("bcopy", "zcopy")}
TCP_LISTEN = "0A"


class Failure(Exception):
    """A program gave a wrong result, or its bytes took the wrong way."""


def check(condition, complaint):
    if not condition:
        raise Failure(complaint)


def check_equal(what, found, wanted):
    check(found == wanted, f"{what}: {found!r}, not {wanted!r}")


class Course(enum.Enum):
    """What a case's long connections must do. The value opens its result in the table."""

    STEADY = "Shifts"
    RETURNS = "Shifts again"  # goes back at least once, and ends off TCP
    RESTLESS = "Shifts, and goes back for pauses"  # with the product's own stall timeout
    EITHER = "Shifts, or TCP"  # timing decides
    ONE_COPY = "On RDMA, the reader copies under a fifth"
    NO_COPY = "On RDMA, each end copies under a fifth"


@dataclasses.dataclass(frozen=True)
class Case:
    """One test, and one row of the table in docs/compatibility.md."""

    name: str
    body: object
    stays: tuple  # the reasons for which it may be on TCP; empty if it must shift
    on_rdma: bool
    course: Course
    is_long: bool  # so only `make test-full` runs it

    def runs_on(self, carrier):
        if self.course in (Course.ONE_COPY, Course.NO_COPY):
            return carrier == "rdma"
        return self.on_rdma or carrier != "rdma"


CASES = {}


def case(stays=(), on_rdma=False, course=Course.STEADY, is_long=False):
    def register(body):
        name = body.__name__.replace("_", "-")
        CASES[name] = Case(name, body, tuple(stays), on_rdma, course, is_long)
        return body

    return register


@dataclasses.dataclass(frozen=True)
class Site:
    """What all the cases of one run share."""

    carrier: str  # tcp runs the programs without Shunt, which tests the tests
    address: str
    preload: str
    path: str
    unpacked: pathlib.Path
    seconds: int  # how long a load lasts
    patience: int  # seconds after which anything counts as hung


def bytes_by(record, paths):
    return sum(record[way][path] for way in ("sent", "received") for path in paths)


def total_bytes(record):
    return bytes_by(record, ("tcp", "shm", "bcopy", "zcopy"))


class Trial:
    """One run of a case: its folder, its processes and their reports."""

    ports = itertools.count(20000)

    def __init__(self, site, subject, folder):
        self.site = site
        self.case = subject
        self.folder = folder
        self.address = site.address
        self.seconds = site.seconds
        self.libraries = str(site.unpacked / LIBRARIES)
        self.processes = []
        self.findings = []
        folder.mkdir()
        folder.chmod(0o777)

    def port(self):
        return next(self.ports)

    def write(self, name, content):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def program(self, name):
        found = shutil.which(name, path=self.site.path)
        check(found, f"{name} is neither installed nor unpacked")
        return found

    def conda(self, environment, name):
        """A program of conda-forge's. They are not on the path, where they would hide Debian's."""
        return self.program(str(self.site.unpacked / "conda" / environment / "bin" / name))

    def shared_file(self, name):
        """A file that a program can still append to once it has dropped root."""
        path = self.folder / name
        path.touch()
        path.chmod(0o666)
        return path

    def environment(self, role):
        """Programs of one role share a report. Those of none run without Shunt."""
        variables = {"PATH": self.site.path, "HOME": str(self.folder), "LC_ALL": "C"}
        variables.update(LD_LIBRARY_PATH=self.libraries, PYTHONDONTWRITEBYTECODE="1")
        if role and self.site.carrier != "tcp":
            variables.update(
                (name, value)
                for name, value in os.environ.items()
                if name.startswith("SHUNT_") or name.endswith("SAN_OPTIONS")
            )
            variables["LD_PRELOAD"] = self.site.preload
            variables["SHUNT_CARRIERS"] = self.site.carrier
            if self.case.course != Course.RESTLESS:
                # So that a busy machine sends no connection back to TCP.
                variables.setdefault("SHUNT_STALL_TIMEOUT_MS", "5000")
            variables["SHUNT_REPORT"] = str(self.shared_file(f"{role}.report"))
        return variables

    def start(self, role, *command, unprivileged=False, variables=(), **streams):
        words = [self.program(str(command[0])), *map(str, command[1:])]
        identity = {}
        if unprivileged and os.geteuid() == 0:
            identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        with open(self.shared_file(f"{role or 'plain'}.log"), "ab") as log:
            process = subprocess.Popen(
                words,
                cwd=self.folder,
                env={**self.environment(role), **dict(variables)},
                start_new_session=True,
                **identity,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **streams},
            )
        self.processes.append(process)
        return process

    def finish(self, process, feed=None):
        """Waits for a program, which must succeed, and gives what it printed into a pipe."""
        output, _ = process.communicate(feed)
        check_equal(f"the status of {process.args[0]}", process.returncode, 0)
        return output

    def launch(self, role, *command, **options):
        return self.start(role, *command, stdout=subprocess.PIPE, **options)

    def run(self, role, *command, feed=None, **options):
        if feed is not None:
            options["stdin"] = subprocess.PIPE
        return self.finish(self.launch(role, *command, **options), feed)

    def text(self, role, *command, **options):
        return self.run(role, *command, **options).decode().strip()

    def wait_until(self, what, condition):
        deadline = time.monotonic() + self.site.patience
        while not condition():
            check(time.monotonic() < deadline, f"timed out waiting until {what}")
            time.sleep(0.03)

    def serve(self, role, port, *command, **options):
        """Starts a server and waits for its port, without making a connection."""
        server = self.start(role, *command, **options)

        def ready():
            check(server.poll() is None, f"{command[0]} ended with status {server.returncode}")
            return port in listening_ports()

        self.wait_until(f"{command[0]} listens", ready)
        return server

    def stop(self, server, how=signal.SIGTERM):
        server.send_signal(how)
        self.finish(server)

    def records(self, role):
        lines = (self.folder / f"{role}.report").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def expect(self, role, connections, size, peers=(), share=0.9):
        """
        Judges every connection of a role that carried `size` bytes, of which there must be at least
        `connections`. Given `peers`, only connections with programs of those roles count.
        One that shifts must carry over `share` of its bytes off TCP.
        """
        if self.site.carrier == "tcp":
            self.findings.append(f"{role}: run without Shunt")
            return

        far_ends = {record["local"] for peer in peers for record in self.records(peer)}

        def long_ones():
            return [
                record
                for record in self.records(role)
                if total_bytes(record) >= size and (not peers or record["peer"] in far_ends)
            ]

        self.wait_until(
            f"{role} has reported {connections} connections of {size} bytes",
            lambda: len(long_ones()) >= connections,
        )
        if self.case.course == Course.EITHER:
            self.judge_either(role, long_ones())
        elif self.case.stays:
            self.judge_staying(role, long_ones())
        else:
            self.judge_shifted(role, long_ones(), share)

    def expect_reason(self, role, connections, reason):
        """The end that kept the connections on TCP says why. It may have seen none of their bytes."""
        if self.site.carrier == "tcp":
            return
        self.wait_until(
            f"{role} has reported {reason} for {connections} connections",
            lambda: sum(r["reason"] == reason for r in self.records(role)) >= connections,
        )
        self.findings.append(f"{role}: {connections} or more on TCP ({reason})")

    def keeps_course(self, record):
        reason, shifts = record["reason"], record["shifts"]
        if self.case.course == Course.RESTLESS:
            return reason in (None, "stall", "hidden-io") and shifts >= 1
        if self.case.course == Course.RETURNS:
            return reason is None and shifts > 1
        return reason is None and shifts == 1

    def judge_shifted(self, role, records, least_share):
        carrier = self.site.carrier
        shares = []
        for record in records:
            share = bytes_by(record, LINK_PATHS[carrier]) / total_bytes(record)
            check(record["carrier"] == carrier, f"{role} did not use {carrier}: {record}")
            check(self.keeps_course(record), f"{role} has the wrong reason or shifts: {record}")
            check(share > least_share, f"{role} had only {share:.1%} on {carrier}: {record}")
            shares.append(share)
        self.findings.append(f"{role}: {len(shares)} with {min(shares):.1%} or more on {carrier}")

    def judge_either(self, role, records):
        for record in records:
            check(
                record["reason"] in self.case.stays
                or (record["reason"] is None and record["carrier"] == self.site.carrier),
                f"{role} should have shifted, or be on TCP for one of {self.case.stays}: {record}",
            )
        self.findings.append(f"{role}: shifts {[record['shifts'] for record in records]}")

    def judge_staying(self, role, records):
        for record in records:
            check(
                record["reason"] in self.case.stays
                and bytes_by(record, ["tcp"]) >= 0.9 * total_bytes(record),
                f"{role} should be on TCP for one of {self.case.stays}: {record}",
            )
        reasons = ", ".join(sorted({record["reason"] for record in records}))
        self.findings.append(f"{role}: {len(records)} on TCP ({reasons})")

    @contextlib.contextmanager
    def watchdog(self):
        """Ends the waits that have no limit of their own, for a process or on a pipe."""

        def expire(*_):
            raise Failure("the case hung")

        signal.signal(signal.SIGALRM, expire)
        signal.alarm(self.site.patience + 10 * self.seconds)
        try:
            yield
        finally:
            signal.alarm(0)

    def clean_up(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def evidence(self):
        for path in sorted([*self.folder.glob("*.log"), *self.folder.glob("*.report")]):
            for line in path.read_text(errors="replace").splitlines()[-8:]:
                yield f"{path.name}: {line[:400]}"


def listening_ports():
    tables = (pathlib.Path("/proc/net", name) for name in ("tcp", "tcp6"))
    rows = (line.split() for t in tables if t.exists() for line in t.read_text().splitlines()[1:])
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == TCP_LISTEN}
