"""Sections between two hosts: Shunt against rsockets, SMC-R, raw verbs and the kernel's TCP."""

import contextlib
import re
from functools import partial

import carrier
from local import fields, find
from model import SHUNT, TCP, Failure, Goal, Work, progress, size_text

RSOCKETS = "rsockets"
SMC = "SMC-R"
VERBS = "raw verbs"
BCOPY = "Shunt, bcopy"
ZCOPY = "Shunt, zcopy"
RATE = "ops/s"
MBIT = "Mbit/s"
MIB = 1 << 20

PORTS = {TCP: 22865, SHUNT: 22866, RSOCKETS: 22867, VERBS: 22868, SMC: 22872}
LIBRSPRELOAD = '"$(echo /usr/lib/*/rsocket/librspreload.so)"'

# A server that the benchmark could not stop ends by itself after this many seconds.
SERVER_LIFE = 3600

# Each run is this much longer than what is counted of it, which leaves out meeting and slow start.
WARM_UP = 1
INTERVAL = 0.25

# SMC falls back to TCP in silence. Unless it has, TCP carries only netperf's two handshakes.
SHOW_SEGMENTS = "grep '^Tcp: [0-9]' /proc/net/snmp"
HANDSHAKE_SEGMENTS = 40


def preload(host, contender):
    return {TCP: "", RSOCKETS: f"LD_PRELOAD={LIBRSPRELOAD}",
            SMC: f"LD_PRELOAD={host.tools}/as_smc.so",
            SHUNT: f"LD_PRELOAD={host.libshunt} SHUNT_CARRIERS=rdma"}[contender]


@contextlib.contextmanager
def serving(pair, command, port, over_rdma):
    started = pair.server.run(f"timeout {SERVER_LIFE} env {command} </dev/null >/dev/null 2>&1 & "
                              'echo "pid=$!"')
    pid = find(r"^pid=(\d+)", started)[1]
    try:
        listening = (f"[[ $(PATH=$PATH:/usr/sbin rdma resource show cm_id) =~ :{port} ]]"
                     if over_rdma else f"grep -qs ':{port:04X} 0*:0000 0A ' /proc/net/tcp")
        pair.server.run(f"for _ in {{1..100}}; do if {listening}; then exit; fi; sleep 0.1; done; "
                        "echo 'the server does not listen'; exit 1")
        yield
    finally:
        pair.server.run(f"kill {pid} 2>/dev/null || true")


@contextlib.contextmanager
def netservers(pair, *contenders):
    with contextlib.ExitStack() as stack:
        for name in contenders:
            stack.enter_context(serving(
                pair, f"{preload(pair.server, name)} {pair.server.netserver} -D -4 "
                f"-L {pair.address} -p {PORTS[name]} {'-f' if name == RSOCKETS else ''}",
                PORTS[name], over_rdma=name == RSOCKETS))
        yield


def steady_rate(output, bytes_a_unit, tcp_bytes):
    """The rate after the warm-up, and after the intervals in which Shunt was still on TCP."""
    rates, lengths = (map(float, re.findall(rf"^NETPERF_{name}\[\d+\]=([\d.]+)", output, re.M))
                      for name in ("INTERIM_RESULT", "INTERVAL"))
    elapsed = done = counted_time = counted = 0
    for rate, length in zip(rates, lengths):
        if elapsed >= WARM_UP - INTERVAL / 2 and done * bytes_a_unit >= tcp_bytes:
            counted_time += length
            counted += rate * length
        elapsed += length
        done += rate * length
    if not counted_time:
        raise Failure("the run was too short to reach a steady state; raise SECONDS")
    return counted / counted_time


def with_report(command):
    """The command names $report as its SHUNT_REPORT, which then follows its output."""
    return f"report=$(mktemp); {command}; cat $report; rm $report"


def run_netperf(pair, contender, arguments, seconds, variables="", reported=False):
    """Returns netperf's output, followed by the report if there is to be one."""
    command = (f"timeout {seconds + 30} env {preload(pair.client, contender)} {variables} "
               f"SHUNT_REPORT=${{report:-}} netperf -4 -H {pair.address} -p {PORTS[contender]} "
               f"-P 0 {arguments}")
    if contender == SMC:
        command = f"{SHOW_SEGMENTS}; {command}; {SHOW_SEGMENTS}"
    return pair.client.run(with_report(command) if reported else command)


def check_link(output, paths):
    """Returns the data connection's bytes before the shift, and what belongs in its sample."""
    line = carrier.parse(output, PORTS[SHUNT])[0]
    linked = {**line, "sent": {**line["sent"], "tcp": 0}, "received": {**line["received"], "tcp": 0}}
    carrier.check([linked], paths, 0.7)
    return carrier.bytes_by([line], "tcp"), {
        "shifted": carrier.check([line], ("bcopy", "zcopy"), 0),
        "zcopy_percent": 100 * carrier.check([linked], ["zcopy"], 0)}


def check_smc(output):
    before, after = (int(line.split()[10]) for line in re.findall(r"^Tcp: (.*)", output, re.M))
    if after - before > HANDSHAKE_SEGMENTS:
        raise Failure(f"SMC fell back to TCP, which sent {after - before} segments")


def netperf(pair, contender, test, size, seconds, paths=("bcopy", "zcopy"), variables=""):
    stream = test == "TCP_STREAM"
    shifts = contender == SHUNT
    length = WARM_UP + max(1, round(seconds))
    options = (f"-m {size} -M {max(size, 1 << 17)} {'-D' if size < 1024 else ''}" if stream
               else f"-r {size},{size}")
    output = run_netperf(
        pair, contender, f"-t {test} -l {length} -D {-INTERVAL} -c -C -- {options} -k "
        "LOCAL_CPU_UTIL,LOCAL_CPU_COUNT,REMOTE_CPU_UTIL,REMOTE_CPU_COUNT,THROUGHPUT"
        + ("" if stream else ",P50_LATENCY,P99_LATENCY"), length, variables, reported=shifts)
    if contender == SMC:
        check_smc(output)
    tcp_bytes, shares = check_link(output, paths) if shifts else (0, {"shifted": 0})
    rate = steady_rate(output, 1e6 / 8 if stream else 2 * size, tcp_bytes)
    result = fields(output)
    cores = sum(result[f"{end}_CPU_UTIL"] / 100 * result[f"{end}_CPU_COUNT"]
                for end in ("LOCAL", "REMOTE"))
    sample = {"value": rate, "cpu_ns": cores * 1e9 / (rate * (1e6 / 8 if stream else 1)),
              **shares}
    if not stream:
        sample.update(p50_us=result["P50_LATENCY"], p99_us=result["P99_LATENCY"])
    return sample


def run_perftest(pair, command):
    with serving(pair, command, PORTS[VERBS], over_rdma=True):
        return pair.client.run(f"timeout 120 {command} {pair.address}")


def perftest(pair, program, options):
    """Returns the numbers in its row of results. It crashes now and then, so it gets two tries."""
    command = f"{program} -F -R -p {PORTS[VERBS]} {options}"
    try:
        output = run_perftest(pair, command)
    except Failure as failure:
        progress(f"  {program} failed, and runs again: {failure}")
        output = run_perftest(pair, command)
    return [float(word) for word in find(r"^ *(\d+ +\d+ +[\d.]+.*)", output)[1].split()]


def send_latency(pair):
    row = perftest(pair, "ib_send_lat", f"-s 1 -n {1000 if pair.emulated else 200000}")
    return {"value": 1e6 / (2 * row[5]), "p50_us": 2 * row[4], "p99_us": 2 * row[7]}


def read_bandwidth(pair):
    row = perftest(pair, "ib_read_bw", f"-s {MIB} -t 2 -n {30 if pair.emulated else 5000}")
    if not row[3]:
        raise Failure("ib_read_bw gave a rate of 0")
    return {"value": row[3] * MIB * 8 / 1e6}


def everybody_on(pair):
    """SMC-R needs root to set a host up, so only the guests have it."""
    return (TCP, SHUNT, RSOCKETS, *([SMC] if pair.emulated else []))


def each_of(pair, contenders, *arguments):
    return {name: partial(netperf, pair, name, *arguments) for name in contenders}


def headline(run):
    """netperf between two hosts"""
    pair = run.pair()
    everybody = everybody_on(pair)
    rounds = run.fewer_rounds if pair.emulated else None

    def stream(size):
        return each_of(pair, everybody, "TCP_STREAM", size, run.seconds)

    with netservers(pair, *everybody):
        yield Work("TCP_RR, 1 B", RATE, {**each_of(pair, everybody, "TCP_RR", 1, run.seconds),
                                         VERBS: partial(send_latency, pair)},
                   [Goal(VERBS, 0.87)], rounds=rounds)
        yield Work("TCP_STREAM, 1 MiB", MBIT, {**stream(MIB), VERBS: partial(read_bandwidth, pair)},
                   [Goal(VERBS, 0.95)], cpu_per="B", rounds=rounds)
        yield Work("TCP_STREAM, 256 KiB", MBIT,
                   each_of(pair, [SHUNT], "TCP_STREAM", 256 << 10, run.seconds),
                   [Goal(at_least=90, key="zcopy_percent")], cpu_per="B", rounds=rounds)
        yield Work("TCP_STREAM, 64 B, TCP_NODELAY", MBIT, stream(64), cpu_per="B", rounds=rounds)


def crossover(run):
    """Copying against zero copy, by the size of a write"""
    pair = run.pair()
    with netservers(pair, SHUNT):
        for size in (16 << 10, 64 << 10, 256 << 10, MIB):
            stream = partial(netperf, pair, SHUNT, "TCP_STREAM", size, run.seconds)
            yield Work(f"TCP_STREAM, {size_text(size)}", MBIT,
                       {BCOPY: partial(stream, ["bcopy"], "SHUNT_ZCOPY_THRESHOLD=0"),
                        ZCOPY: partial(stream, ["zcopy"], "SHUNT_ZCOPY_THRESHOLD=8K")},
                       cpu_per="B", size=size, rounds=max(2, run.rounds // 2))


def sizes(run):
    """Round trips and streams between two hosts, by message size"""
    pair = run.pair()
    everybody = everybody_on(pair)
    with netservers(pair, *everybody):
        for test, unit, cpu_per, plot in (("TCP_RR", RATE, "op", "latency"),
                                          ("TCP_STREAM", MBIT, "B", "throughput")):
            for size in (64, 1 << 10, 16 << 10, 128 << 10, MIB):
                yield Work(f"{test}, {size_text(size)}", unit,
                           each_of(pair, everybody, test, size, run.seconds), cpu_per=cpu_per,
                           size=size, plot=plot, rounds=max(3, run.rounds // 2))
