"""Checks from a SHUNT_REPORT that the intended carrier took the bytes."""

import json

from model import Failure


def parse(text, control_port=None):
    """Leaves out connections to `control_port`."""
    lines = [json.loads(line) for line in text.splitlines() if line.startswith("{")]
    lines = [line for line in lines if not line["peer"].endswith(f":{control_port}")]
    if not lines:
        raise Failure("Shunt reported no connection")
    return lines


def bytes_by(lines, *paths):
    return sum(line[way][path] for line in lines for way in ("sent", "received") for path in paths)


def check(lines, paths, at_least=0.9):
    """Returns the share of all bytes that went by `paths`."""
    total = bytes_by(lines, "tcp", "shm", "bcopy", "zcopy")
    share = bytes_by(lines, *paths) / max(total, 1)
    for line in lines:
        if line["carrier"] != "tcp" and line["reason"]:
            raise Failure(f"{line['carrier']} was handed back: {line['reason']}")
    if share < at_least:
        reasons = ", ".join(sorted({line["reason"] for line in lines if line["reason"]}))
        raise Failure(f"only {share:.0%} of the bytes went by {'+'.join(paths)}"
                      + (f"; reasons: {reasons}" if reasons else ""))
    return share
