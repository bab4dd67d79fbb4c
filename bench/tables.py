"""Results as Markdown tables, which also read well in a terminal."""

from model import SHUNT, TCP, median_of, size_text
from rdma import BCOPY, ZCOPY

EMULATED = ("Emulated: Soft-RoCE between two QEMU guests, where RDMA is slower than TCP. For "
            "shifted traffic only the ratios to rsockets and raw verbs mean anything.")

# What counts as level, over a hundredfold growth in connections.
LEVEL = 2


def number(value):
    if value is None:
        return ""
    if abs(value) >= 1000:
        return f"{float(f'{value:.3g}'):,.0f}"
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(samples, key="value"):
    values = [sample[key] for sample in samples if key in sample]
    if len(values) < 2 or min(values) == max(values):
        return ""
    return f"{number(min(values))} to {number(max(values))}"


def ratio(work, name):
    ours, theirs = (median_of(work["samples"].get(who, [])) for who in (SHUNT, name))
    return ours / theirs if ours and theirs and name != SHUNT else None


def verdict(work, name):
    for goal in work["goals"]:
        if (goal["against"] or SHUNT) == name:
            value = ratio(work, name) if goal["against"] else median_of(work["samples"][name])
            floor = goal["at_least"] is not None
            bound = goal["at_least"] if floor else goal["at_most"]
            met = value is not None and (value >= bound if floor else value <= bound)
            return (f"{'≥' if floor else '≤'} {bound:g}{'x' if goal['against'] else ''}: "
                    + ("met" if met else "**missed**"))
    return ""


def row(work, name):
    samples = work["samples"][name]
    failed = sum("error" in sample for sample in samples)
    times, cpu = ratio(work, name), median_of(samples, "cpu_ns")
    return {
        "Work": f"{work['title']} ({work['unit']})" if name == next(iter(work["samples"])) else "",
        "Contender": name,
        "Median": (number(median_of(samples)) + (f" ({failed} failed)" if failed else "")).strip(),
        "Range": spread(samples),
        "p50 µs": number(median_of(samples, "p50_us")),
        "p99 µs": number(median_of(samples, "p99_us")),
        "CPU ns": f"{number(cpu)}/{work['cpu_per']}" if cpu else "",
        "Times that with 10": number(median_of(samples, "over_few")),
        "Its range": spread(samples, "over_few"),
        "KiB/connection": number(median_of(samples, "kibibytes")),
        "Shunt's ratio": f"{number(times) if times >= 10 else f'{times:.2f}'}x" if times else "",
        "Goal": verdict(work, name),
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
                **{name: " / ".join(number(median_of(samples, key)) for key in ("p50_us", "p99_us"))
                   for name, samples in work["samples"].items()}}
    return {"Work": f"{work['title']} ({work['unit']})",
            **{name: number(median_of(samples)) for name, samples in work["samples"].items()}}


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


def section_text(section, brief=False):
    """If `brief`, a sweep over sizes has one row for each size."""
    works = section["works"]
    parts = [EMULATED] if section["emulated"] else []
    if works and brief and works[0]["size"]:
        parts.append(markdown([brief_row(work) for work in works]))
    elif works:
        parts.append(markdown([row(work, name) for work in works for name in work["samples"]]))
    if works and ZCOPY in works[0]["samples"]:
        parts.append(crossover(works))
    if works and median_of(works[0]["samples"].get(SHUNT, []), "kibibytes"):
        parts.append(levelness(works))
    return "\n\n".join(parts)


def headline(sections):
    """For the README. None unless all of its sections were measured."""
    programs = {"netperf": "netperf", "redis": "Redis", "nginx": "nginx", "pgbench": "pgbench -S"}
    if not programs.keys() <= sections.keys():
        return None
    table = markdown([{"Work on one host": f"{program}: {work['title']} ({work['unit']})",
                       **{name: number(median_of(work["samples"][name])) for name in (TCP, SHUNT)},
                       "Ratio": f"{ratio(work, TCP):.1f}x"}
                      for section, program in programs.items()
                      for work in sections[section]["works"]])
    busy = any(sections[section]["disturbed"] for section in programs)
    return (f"{table}\n\nMedians on {sections['netperf']['machine']}"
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
