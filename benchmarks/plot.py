"""Draws run.py's ratios beside their limits: python benchmarks/plot.py bench.txt figures.svg"""

import re
import sys
from pathlib import Path

from matplotlib import pyplot

# These have limits too, but compare Graft with itself or with nothing.
LEFT_OUT = ("startup", "memory", "rules", "ten times")


def ratios(printed: str) -> list[tuple[str, float, float]]:
    found, group = [], ""
    for line in printed.splitlines():
        if heading := re.match(r"(\w+): PyTorch", line):
            group = heading[1]
        figure = re.match(r"(.+?) +(\d+\.\d\d)  (?:ok|MISSED) +limit ([\d.]+)", line)
        if figure and group not in LEFT_OUT and not line.startswith(LEFT_OUT):
            found.append((f"{group}: {figure[1]}", float(figure[2]), float(figure[3])))
    return found


def main() -> None:
    names, values, limits = zip(*reversed(ratios(Path(sys.argv[1]).read_text())), strict=True)
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graft", "font.size": 8})
    figure, axes = pyplot.subplots(figsize=(8, 0.17 * len(names) + 0.8), layout="constrained")
    colours = [
        "tab:red" if v > limit else "tab:blue" for v, limit in zip(values, limits, strict=True)
    ]
    axes.barh(names, values, color=colours, height=0.6)
    axes.scatter(limits, names, marker="|", color="black", label="limit", zorder=3)
    axes.axvline(1, color="grey", linewidth=0.5)
    axes.set(xlabel="Graft's time over its baseline's (red: past the limit)", ymargin=0.01)
    axes.legend(loc="lower right")
    figure.savefig(sys.argv[2], metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
