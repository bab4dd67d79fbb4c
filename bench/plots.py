"""Latency and throughput against message size, side by side in one picture, through gnuplot."""

import local
from model import BARE, SHUNT, TCP, median_of, size_text

STYLES = {SHUNT: "lc '#0072b2' lw 3 pt 7", TCP: "lc '#d55e00' lw 2 pt 5",
          BARE: "lc '#777777' lw 1.5 dt 2 pt 6"}
OTHER_STYLE = "lc '#009e73' lw 2 pt 9"


def panel(works, key, title, legend):
    names = list(works[0]["samples"])
    ticks = ", ".join(f"'{size_text(work['size'])}' {work['size']}" for work in works)
    curves = ", ".join(f"'-' with linespoints {STYLES.get(name, OTHER_STYLE)} ps 0.6 title '{name}'"
                       for name in names)
    lines = [f"set title '{title}'", f"set xtics rotate by 35 right ({ticks})", f"set key {legend}",
             f"plot {curves}"]
    for name in names:
        lines += [f"{work['size']} {median_of(work['samples'][name], key) or 'NaN'}"
                  for work in works] + ["e"]
    return lines


def draw(section, file):
    """False if the section has nothing to plot."""
    latency, throughput = ([work for work in section["works"] if work["plot"] == plot]
                           for plot in ("latency", "throughput"))
    if not latency or not throughput:
        return False
    caveat = ", emulated" if section["emulated"] else ""
    script = local.TMP / "plot.gp"
    script.write_text("\n".join([
        "set encoding utf8",
        "set terminal svg size 920,360 font 'sans-serif,13' background 'white'",
        "set multiplot layout 1,2; set autoscale xfix; set rmargin 4",
        "set logscale xy; set format y '%g'; set grid lc '#dddddd' dt 1; set xlabel 'message size'",
        *panel(latency, "p50_us", f"Round trip, median µs (lower is better){caveat}", "off"),
        *panel(throughput, "value", f"Stream, {throughput[0]['unit']} (higher is better){caveat}",
               "on bottom right"),
        "unset multiplot", ""]), encoding="utf-8")
    local.run(["sh", "-c", 'gnuplot "$0" >"$1"', script, file])
    return True
