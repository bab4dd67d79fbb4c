"""Checks Prometheus text on standard input against the format's grammar, and copies it out."""

import re
import sys

LABEL = r'[a-z_]+="(?:[^"\\\n]|\\[\\"n])*"'
SAMPLE = re.compile(rf"(([a-z_]+)\{{{LABEL}(?:,{LABEL})*\}}) [0-9]+")
COMMENT = re.compile(r"# (?:HELP [a-z_]+ .+|TYPE ([a-z_]+) (?:gauge|counter))")

family = None
seen = set()
for line in sys.stdin.read().splitlines():
    comment, sample = COMMENT.fullmatch(line), SAMPLE.fullmatch(line)
    if comment:
        family = comment[1]
    elif not sample or sample[2] != family or sample[1] in seen:
        sys.exit(f"malformed, misplaced or repeated: {line}")
    else:
        seen.add(sample[1])
    print(line)
