"""Results as Markdown tables, which also read well in a terminal."""

import math
import statistics

from model import CPU, MICROSECONDS, P50, P99, SHUNT, TCP, median_of, size_text
from rdma import BCOPY, ZCOPY

EMULATED = ("Emulated: Soft-RoCE between two QEMU guests, where RDMA is slower than TCP. For "
            "shifted traffic only the ratios to other users of RDMA mean anything.")

# What counts as level, over a hundredfold growth in connections.
LEVEL = 2

# The figures that a sample may have beside its value, and their columns.
EXTRAS = {"wakeups": "Wake-ups", "over_few": "Times that with 10", "kibibytes": "KiB/connection",
          "descriptors": "Descriptors", "mappings": "Mappings",
          "address_kibibytes": "KiB of address space", "rdma_percent": "% of bytes on RDMA",
          "pinned_kibibytes": "KiB pinned by the client", "zcopy_percent": "% by zcopy"}
GOAL_NAMES = {"value": "", P99: "p99 ", CPU: "CPU ", "rdma_percent": "% on RDMA ",
              "zcopy_percent": "% by zcopy "}


def number(value, digits=3):
    if value is None:
        return ""
    value = float(f"{value:.{digits}g}")
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:g}"


def supported(value, values):
    """`value`, down to the first digit that the spread of `values` leaves in doubt."""
    if not value or len(values) < 2 or min(values) == max(values):
        return number(value)
    doubt = (max(values) - min(values)) / 2 / math.sqrt(len(values))
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(doubt)) + 1
    return number(value, min(max(digits, 1), 3))


def values_of(samples, key):
    return [sample[key] for sample in samples if key in sample]


def figure(samples, key="value", scale=1):
    values = [value * scale for value in values_of(samples, key)]
    return supported(median_of(samples, key) * scale, values) if values else ""


def spread(samples):
    values = values_of(samples, "value")
    ends = [number(end(values), 2) for end in (min, max)] if values else []
    return " to ".join(ends) if len(set(ends)) == 2 else ""


def gain(work, key, ours, theirs):
    """Above 1 if Shunt is the better."""
    if not ours or not theirs:
        return None
    return theirs / ours if key != "value" or work.get("cost") else ours / theirs


def gains_by_round(work, name, key):
    gains = (gain(work, key, ours.get(key), theirs.get(key))
             for ours, theirs in zip(work["samples"][SHUNT], work["samples"][name]))
    return [each for each in gains if each]


def ratio(work, name, key="value"):
    """Short turns side by side meet the same machine, so each is compared with its neighbour."""
    if work.get("paired"):
        gains = gains_by_round(work, name, key)
        return statistics.median(gains) if gains else None
    return gain(work, key, *(median_of(work["samples"].get(who, []), key) for who in (SHUNT, name)))


def ratio_text(work, name, key="value"):
    if name == SHUNT or not (times := ratio(work, name, key)):
        return ""
    return supported(times, gains_by_round(work, name, key)) + "x"


def verdict(work, goal):
    key, against = goal.get("key", "value"), goal["against"]
    value = ratio(work, against, key) if against else median_of(work["samples"][SHUNT], key)
    floor = goal["at_least"] is not None
    bound = goal["at_least"] if floor else goal["at_most"]
    met = value is not None and (value >= bound if floor else value <= bound)
    return (f"{GOAL_NAMES.get(key, key + ' ')}{'≥' if floor else '≤'} {bound:g}"
            f"{'x' if against else ''}: " + ("met" if met else f"**missed** ({number(value)})"))


def carrier_of(samples):
    return " or ".join(sorted(set(values_of(samples, "carrier"))))


def cpu_text(work, samples):
    scale, unit = (1, "ns/B") if work["cpu_per"] == "B" else (1e-3, "µs")
    return f"{figure(samples, CPU, scale)} {unit}" if median_of(samples, CPU) else ""


def row(work, name, goals):
    samples = work["samples"][name]
    failed = sum("error" in sample for sample in samples)
    is_crowd = "of CPU" in work["unit"]
    return {
        "Work": f"{work['title']} ({work['unit']})" if name == next(iter(work["samples"])) else "",
        "Contender": " on ".join(filter(None, (name, carrier_of(samples)))),
        "Median": (figure(samples) + (f" ({failed} failed)" if failed else "")).strip(),
        "Range": spread(samples),
        "p50 µs": "" if work["unit"] == MICROSECONDS else figure(samples, P50),
        "p99 µs": figure(samples, P99),
        "CPU": "" if is_crowd else cpu_text(work, samples),
        "% shifted": figure(samples, "shifted", 100) if is_crowd else "",
        **{column: figure(samples, key) for key, column in EXTRAS.items()},
        "Shunt's ratio": ratio_text(work, name),
        "Goal": "; ".join(verdict(work, goal) for goal in work["goals"]
                          if goals and (goal["against"] or SHUNT) == name),
    }


def markdown(rows):
    widths = {column: max(len(column), *(len(each[column]) for each in rows))
              for column in rows[0] if any(each[column] for each in rows)}
    lines = [[column.ljust(width) for column, width in widths.items()],
             ["-" * width for width in widths.values()],
             *([each[column].ljust(width) for column, width in widths.items()] for each in rows)]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def crossover(works):
    """The smallest size from which zero copy is the faster at every size tried."""
    found = None
    for work in reversed(works):
        bcopy, zcopy = (median_of(work["samples"][name]) for name in (BCOPY, ZCOPY))
        if not bcopy or not zcopy:
            return "The crossover is unknown, as a measurement failed."
        if zcopy <= bcopy:
            break
        found = work["size"]
    if found:
        return f"Crossover: zero copy is the faster from {size_text(found)} up."
    return f"No crossover: copying is the faster at {size_text(works[-1]['size'])}."


def brief_row(work):
    """Round trips by their percentiles, and anything else by its median."""
    if work["plot"] == "latency":
        return {"Work": f"{work['title']} (µs, p50 / p99)",
                **{name: " / ".join(figure(samples, key) for key in (P50, P99))
                   for name, samples in work["samples"].items()}}
    return {"Work": f"{work['title']} ({work['unit']})",
            **{name: figure(samples) for name, samples in work["samples"].items()}}


def length_row(work):
    return {**brief_row(work), "Shunt's ratio": ratio_text(work, TCP),
            "Ends on": carrier_of(work["samples"][SHUNT])}


def side_by_side(work, key, scale=1):
    return " / ".join(filter(None, (figure(each, key, scale) for each in work["samples"].values())))


def load_row(work):
    """A work with no requests has only its CPU."""
    idle = work["unit"] != MICROSECONDS
    return {"Load": work["title"], "p50 µs": side_by_side(work, P50),
            "p99 µs": side_by_side(work, P99),
            "CPU µs": (f"{side_by_side(work, 'value')} ({work['unit']})" if idle
                       else side_by_side(work, CPU, 1e-3)),
            "Wake-ups": side_by_side(work, "wakeups"),
            "p50 ratio": ratio_text(work, TCP, P50), "CPU ratio": ratio_text(work, TCP, CPU)}


def levelness(works):
    """How far Shunt's figures with more connections lie from those with the fewest."""
    times, sizes = ([median_of(work["samples"][SHUNT], key) for work in works]
                    for key in ("over_few", "kibibytes"))
    if len(works) < 2 or not all(times + sizes):
        return ""
    parts = [f"{name} is at most {worst:.2f}x "
             f"(≤ {LEVEL:g}x: {'met' if worst <= LEVEL else '**missed**'})"
             for name, worst in (("time a message", max(times[1:])),
                                 ("memory a connection", max(sizes[1:]) / sizes[0]))]
    return f"In the median round, against {works[0]['title']}, Shunt's {' and '.join(parts)}."


def section_text(section, goals=True, one_row=None):
    """`one_row` puts all the contenders of a work in one row."""
    works = section["works"]
    parts = [EMULATED] if section["emulated"] else []
    if not works:
        return "".join(parts)
    parts.append(markdown([one_row(work) for work in works] if one_row else
                          [row(work, name, goals) for work in works for name in work["samples"]]))
    if ZCOPY in works[0]["samples"]:
        parts.append(crossover(works))
    if goals and median_of(works[0]["samples"].get(SHUNT, []), "over_few"):
        parts.append(levelness(works))
    return "\n\n".join(parts)


def published(name, section):
    """For the manual: shorter, and with no goals."""
    by_size = any(work["size"] for work in section["works"])
    rows = {"loads": load_row, "paced": load_row, "lengths": length_row}
    return section_text(section, False, rows.get(name, brief_row if by_size else None))


def headline_row(title, work):
    ours, theirs = (work["samples"][name] for name in (SHUNT, TCP))
    return {"Work on one host": title, TCP: figure(theirs),
            f"Shunt on {carrier_of(ours)}": figure(ours),
            "CPU on TCP": cpu_text(work, theirs), "CPU on Shunt": cpu_text(work, ours)}


def headline(sections):
    """For the README. None unless all of its sections were measured."""
    programs = {"redis": "Redis", "nginx": "nginx", "pgbench": "PostgreSQL"}
    needed = {*programs, "paced", "netperf"}
    if not needed <= sections.keys():
        return None
    rows = []
    for section, program in programs.items():
        light = next(work for work in sections["paced"]["works"]
                     if work["title"].startswith(program))
        rows += [headline_row(f"{program}, saturated (requests/s)", sections[section]["works"][-1]),
                 headline_row(f"{program}, {light['rate']:,} requests/s (median µs)", light)]
    rows += [headline_row(f"netperf {work['title']} ({work['unit']})", work)
             for work in sections["netperf"]["works"][:2]]
    busy = any(sections[section]["disturbed"] for section in needed)
    return (f"{markdown(rows)}\n\nMedians on {sections['netperf']['machine']}"
            f"{', while other programs kept it busy' if busy else ''}.")


def errors(section):
    found = [section["error"]] if "error" in section else []
    for work in section["works"]:
        for name, samples in work["samples"].items():
            found += sorted({f"{work['title']}, {name}: {sample['error']}"
                             for sample in samples if "error" in sample})
    return found


def method(sections):
    """One line for each combination of machine and settings, with the sections that used it."""
    groups = {}
    for name, section in sections.items():
        key = f"{section['machine']}; rounds: up to {section['rounds']}, of {section['seconds']:g} s"
        if section["disturbed"] and name != "counts":
            key += "; **while other programs kept the machine busy**"
        groups.setdefault(key, []).append(name)
    if len(groups) == 1:
        text = f"Measured on {next(iter(groups))}."
    else:
        text = "\n".join(f"- {', '.join(names)}: {key}." for key, names in groups.items())
    stolen = max((section.get("stolen", 0) for section in sections.values()), default=0)
    if stolen >= 0.01:
        text += f"\n\nIts host withheld the cores for up to {stolen:.0%} of a section's time."
    return text


def document(sections):
    parts = [method(sections)]
    for section in sections.values():
        parts += [f"## {section['title']}", section_text(section),
                  *(f"FAILED: {error}" for error in errors(section))]
    return "\n\n".join(part for part in parts if part) + "\n"
