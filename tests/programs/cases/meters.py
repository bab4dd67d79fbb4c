"""iperf3 and sockperf: select, sendfile, and runs that end by a signal."""

import json
import re
import signal

from harness import KIB, MIB, case, check


def run_iperf(trial, role, streams, *options):
    port = trial.port()
    place = ("-p", port, "--json")
    server = trial.serve(f"{role}-server", port, "iperf3", "-s1", "-B", trial.address, *place)
    # Emulated TCP outruns emulated RDMA, so an open throttle would measure only the meeting.
    rate = ("-b", "20M") if trial.site.carrier == "rdma" else ()
    load = ("-t", trial.seconds, "-P", streams, *rate, *options)
    result = json.loads(trial.run(role, "iperf3", "-c", trial.address, *place, *load))
    trial.finish(server)
    check("error" not in result, f"iperf3 failed: {result.get('error')}")
    sent, received = (result["end"][name]["bytes"] for name in ("sum_sent", "sum_received"))
    check(0 < received <= sent, f"iperf3 sent {sent} bytes and received {received}")
    check(sent - received < 16 * MIB, f"{sent - received} bytes are more than buffers hold")
    trial.expect(role, streams, MIB)
    trial.expect(f"{role}-server", streams, MIB)


@case(on_rdma=True)
def iperf3(trial):
    run_iperf(trial, "reverse", 1, "--reverse")
    run_iperf(trial, "sendfile", 2, "--zerocopy")


def run_sockperf(trial, role, wait):
    port = trial.port()
    place = ("--tcp", "-i", trial.address, "-p", port)
    if wait:
        place = ("-f", trial.write(f"{role}.feed", f"T:{trial.address}:{port}\n"), "-F", wait)
    server = trial.serve(f"{role}-server", port, "sockperf", "server", *place)
    # Without a rate, sockperf has room for 600,000 messages a second, and gives up beyond that.
    load = ("--mps=500000", "-t", trial.seconds, "-m", 300, "--data-integrity")
    report = trial.text(role, "sockperf", "ping-pong", *place, *load)
    trial.stop(server, signal.SIGINT)
    check("ERROR" not in report, f"sockperf failed: {report}")
    faults = re.findall(r"# (?:dropped|duplicated|out-of-order) messages = (\d+)", report)
    check(faults == ["0"] * 3, f"sockperf lost or confused messages: {report}")
    trial.expect(role, 1, 16 * KIB)
    trial.expect(f"{role}-server", 1, 16 * KIB)


@case()
def sockperf(trial):
    run_sockperf(trial, "blocking", None)
    run_sockperf(trial, "epoll", "epoll")
