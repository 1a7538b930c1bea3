"""The latency ratios as a chart."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from harness import Ratio


def draw(rows: dict[str, dict[str, Ratio]], title: str, path: Path) -> None:
    """One group of bars for each model, and in it one bar for each rival."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    rivals = list(next(iter(rows.values())))
    width = 0.8 / len(rivals)
    for index, rival in enumerate(rivals):
        ratios = [row[rival] for row in rows.values()]
        spread = [[r.median - r.least for r in ratios], [r.most - r.median for r in ratios]]
        places = np.arange(len(rows)) - 0.4 + (index + 0.5) * width
        bars = axes.bar(places, [r.median for r in ratios], width, yerr=spread, label=rival, ecolor="#444444")
        axes.bar_label(bars, fmt="%.2f", label_type="center", fontsize=8, color="white")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(rows)), list(rows))
    axes.set(ylabel="its time over our bf16's", title=title)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(rivals), frameon=False)
    figure.savefig(path, dpi=100)
