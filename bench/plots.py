"""Two panels side by side in one picture, against message size or offered load, through gnuplot."""

import local
from model import BARE, CPU, P50, SHUNT, TCP, median_of, size_text

STYLES = {SHUNT: "lc '#0072b2' lw 3 pt 7", TCP: "lc '#d55e00' lw 2 pt 5",
          BARE: "lc '#777777' lw 1.5 dt 2 pt 6"}
OTHER_STYLE = "lc '#009e73' lw 2 pt 9"


def tick(work):
    """A label, and its place on the axis."""
    if work["size"]:
        return size_text(work["size"]), work["size"]
    return f"{work['rate']:,}", work["rate"]


def panel(works, key, title, legend, scale=1):
    names = list(works[0]["samples"])
    ticks = ", ".join(f"'{label}' {place}" for label, place in map(tick, works))
    curves = ", ".join(f"'-' with linespoints {STYLES.get(name, OTHER_STYLE)} ps 0.6 title '{name}'"
                       for name in names)
    lines = [f"set title '{title}'", f"set xtics rotate by 35 right ({ticks})", f"set key {legend}",
             f"plot {curves}"]
    for name in names:
        for work in works:
            value = median_of(work["samples"][name], key)
            lines.append(f"{tick(work)[1]} {value * scale if value else 'NaN'}")
        lines.append("e")
    return lines


def by_size(section):
    latency, throughput = ([work for work in section["works"] if work["plot"] == plot]
                           for plot in ("latency", "throughput"))
    if not latency or not throughput:
        return []
    caveat = ", emulated" if section["emulated"] else ""
    return ["set logscale xy; set xlabel 'message size'",
            *panel(latency, P50, f"Round trip, median µs (lower is better){caveat}", "off"),
            *panel(throughput, "value",
                   f"Stream, {throughput[0]['unit']} (higher is better){caveat}",
                   "on bottom right")]


def by_load(section):
    works = [work for work in section["works"] if work["plot"] == "load"]
    if not works:
        return []
    return [f"set xrange [{works[0]['rate'] * 0.9}:{works[-1]['rate'] * 1.1}]",
            "set logscale x; set yrange [0:*]; set xlabel 'requests offered a second'",
            *panel(works, CPU, "CPU a request, both ends, µs (lower is better)", "on top right",
                   1e-3),
            "set autoscale y; set logscale y",
            *panel(works, P50, "Latency, median µs (lower is better)", "off")]


def draw(section, file):
    """False if the section has nothing to plot."""
    panels = by_size(section) or by_load(section)
    if not panels:
        return False
    script = local.TMP / "plot.gp"
    script.write_text("\n".join([
        "set encoding utf8",
        "set terminal svg size 920,360 font 'sans-serif,13' background 'white'",
        "set multiplot layout 1,2; set autoscale xfix; set rmargin 4",
        "set format y '%g'; set grid lc '#dddddd' dt 1", *panels,
        "unset multiplot", ""]), encoding="utf-8")
    local.run(["sh", "-c", 'gnuplot "$0" >"$1"', script, file])
    return True
