"""Measures Shunt against its contenders, and writes a table, JSON and plots to $BUILD/bench/.

A run replaces the sections that it measured in results.json, and keeps the others. The status is 1
if a measurement failed or used the wrong carrier; a missed goal shows only in results.md.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import signal
import sys
import time
from pathlib import Path

import containers
import counts
import hosts
import loads
import local
import paced
import plots
import rdma
import rivals
import servers
import sockets
import tables
from model import Failure, measure, progress

ONE_HOST = {"netperf": sockets.headline, "limits": sockets.limits, "harmless": sockets.harmless,
            "sizes": sockets.sizes, "redis": servers.redis, "nginx": servers.nginx,
            "pgbench": servers.pgbench, "paced": paced.paced, "sweep": paced.sweep,
            "loads": loads.loads, "lengths": loads.lengths, "crowd": loads.crowd,
            "containers": containers.containers, "scaling": sockets.scaling,
            "overhead": sockets.overhead, "counts": counts.counts, "zcopy": counts.zero_copy}
TWO_HOSTS = {"rdma": rdma.headline, "rivals": rivals.rivals, "rdma-crowd": rivals.crowd,
             "rdma-short": rivals.short, "crossover": rdma.crossover, "rdma-sizes": rdma.sizes}
GROUPS = {"native": list(ONE_HOST), "emulated": list(TWO_HOSTS)[:-1]}
SECTIONS = {**ONE_HOST, **TWO_HOSTS}
OUTPUT = local.BUILD / "bench"
RESULTS = OUTPUT / "results.json"


class Run:
    """What a section is given: the settings, and two hosts that are set up when first needed."""

    def __init__(self, options, stack):
        self.rounds, self.seconds = options.rounds, options.seconds
        self.fewer_rounds = max(3, options.rounds // 2)
        self._hosts = (hosts.over_ssh(options.peer, options.peer_address, options.seconds)
                       if options.peer else hosts.guests())
        self._stack, self._pair = stack, None

    def pair(self):
        if self._hosts:
            setting_up, self._hosts = self._hosts, None
            self._pair = self._stack.enter_context(setting_up)
        if not self._pair:
            raise Failure("the two hosts could not be set up")
        return self._pair


def positive(kind):
    def parse(text):
        if not kind(text) > 0:
            raise ValueError
        return kind(text)
    parse.__name__ = f"positive {kind.__name__}"
    return parse


def parse_options():
    listing = "\n".join(f"  {name:11} {section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="bench/run", description=__doc__, formatter_class=argparse.RawTextHelpFormatter,
        epilog=f"sections:\n{listing}\n\n"
               "`native` stands for all before rdma, and `emulated` for the rest but rdma-sizes.")
    parser.add_argument("sections", nargs="*", metavar="SECTION",
                        help="default: all but rdma-sizes; with --peer, rdma and those after")
    parser.add_argument("--rounds", type=positive(int), default=5, help="default: 5")
    parser.add_argument("--seconds", type=positive(float), default=1, help="of a run; default: 1")
    parser.add_argument("--peer", help="a host for ssh (or $BENCH_SSH), in place of the guests")
    parser.add_argument("--peer-address", help="its IPv4 address on the RDMA device, if another")
    parser.add_argument("--publish", action="store_true",
                        help="measure nothing; copy the results into docs/performance.md")
    options = parser.parse_args()
    known = TWO_HOSTS if options.peer else {**SECTIONS, **GROUPS}
    for name in options.sections:
        if name not in known:
            parser.error(f"'{name}' is not one of: {', '.join(known)}")
    wanted = {section for name in options.sections or (TWO_HOSTS if options.peer else GROUPS)
              for section in GROUPS.get(name, [name])}
    options.sections = [name for name in SECTIONS if name in wanted]
    return options


def machine():
    processor = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", processor, re.MULTILINE)
    return (f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
            f"{' (virtual)' if ' hypervisor' in processor else ''}, "
            f"Linux {platform.release().split('-')[0]}, {' '.join(platform.libc_ver())}")


def measure_section(name, run, peer):
    start, stolen = time.monotonic(), local.stolen_seconds()
    section = {"title": SECTIONS[name].__doc__, "machine": machine(), "rounds": run.rounds,
               "seconds": run.seconds, "emulated": name in TWO_HOSTS and not peer, "works": []}
    progress(f"{name}: {section['title']}" + (" (emulated)" if section["emulated"] else ""))
    other_work = local.busy_cores()
    try:
        with contextlib.closing(SECTIONS[name](run)) as works:
            for work in works:
                section["works"].append(measure(work, run.rounds))
    except Failure as failure:
        section["error"] = str(failure)
        progress(f"  FAILED: {failure}")
    section["stolen"] = (local.stolen_seconds() - stolen) / (time.monotonic() - start)
    section["disturbed"] = max(other_work, local.busy_cores()) > 0.5
    progress(f"  took {time.monotonic() - start:.0f} s"
             + ("; other programs were keeping the machine busy" if section["disturbed"] else ""))
    return section


def load():
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def save(name, section):
    merged = {**load(), name: section}
    sections = {each: merged[each] for each in SECTIONS if each in merged}
    RESULTS.write_text(json.dumps(sections, indent=1) + "\n")
    (OUTPUT / "results.md").write_text(tables.document(sections), encoding="utf-8")
    plots.draw(section, OUTPUT / f"{name}.svg")


def rewrite(page, blocks):
    """Replaces what lies between each pair of markers for which there is a block."""
    page.write_text(re.sub(
        r"(<!-- bench: (\S+) -->\n).*?(<!-- end -->)",
        lambda old: f"{old[1]}{blocks[old[2]]}\n{old[3]}" if blocks.get(old[2]) else old[0],
        page.read_text(encoding="utf-8"), flags=re.DOTALL), encoding="utf-8")


def publish():
    sections = load()
    if not sections:
        raise Failure(f"there is no {RESULTS}; run make bench first")
    for name, section in sections.items():
        for error in tables.errors(section):
            raise Failure(f"section {name} has a failure, so nothing is published: {error}")
    page = local.ROOT / "docs/performance.md"
    for marker, group in (("method", ONE_HOST), ("rdma-method", TWO_HOSTS)):
        rewrite(page, {marker: tables.method({name: sections[name] for name in sections
                                              if name in group})})
    rewrite(page, {name: tables.published(name, section) for name, section in sections.items()})
    rewrite(local.ROOT / "README.md", {"headline": tables.headline(sections)})
    for name, picture in (("sizes", "performance.svg"), ("sweep", "performance-load.svg")):
        if name in sections:
            plots.draw(sections[name], page.with_name(picture))
    print(f"Refreshed in {page} and README.md: {', '.join(sections)}")


def main():
    options = parse_options()
    if options.publish:
        publish()
        return 0
    OUTPUT.mkdir(exist_ok=True)
    measured = {}
    with contextlib.ExitStack() as stack:
        run = Run(options, stack)
        for name in options.sections:
            measured[name] = measure_section(name, run, options.peer)
            save(name, measured[name])
    print(f"\n{tables.document(measured)}\nThe table, JSON and plots are in {OUTPUT}.")
    return int(any(tables.errors(section) for section in measured.values()))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except Failure as reason:
        sys.exit(f"bench: {reason}")
    except KeyboardInterrupt:
        sys.exit(130)
