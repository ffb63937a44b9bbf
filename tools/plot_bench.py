"""Draws each matmul cell's time over its floor, from `t4 bench --jsonl`. Needs matplotlib.

Usage: python3 tools/plot_bench.py BENCH.jsonl > docs/performance.svg
"""

import json
import math
import sys
from pathlib import Path

import matplotlib.pyplot as plt

FORMATS = {"u4": "#1f6fb2", "fp8": "#2a9d6a", "q4_k": "#c98a1b", "nf4": "#a24fa0"}
LAYERS = [(14336, 4096), (4096, 14336), (28672, 8192)]
BATCHES = [1, 16, 64, 2048]
BAR = 0.2


def main(path: Path) -> None:
    records = [
        r
        for r in map(json.loads, path.read_text().splitlines())
        if (r["op"], r["variant"]) == ("matmul", "auto") and r["floor_us"]
    ]
    if not records:
        sys.exit(f"{path} has no matmul results with a floor")
    ratios = {
        (r["format"], r["n"], r["k"], r["m"]): r["median_us"] / r["floor_us"]
        for r in records
    }
    plt.rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "t4", "text.parse_math": False}
    )
    figure, panels = plt.subplots(
        ncols=len(LAYERS), sharey=True, figsize=(10, 3.6), layout="constrained"
    )
    for axes, (n, k) in zip(panels, LAYERS):
        for i, (name, colour) in enumerate(FORMATS.items()):
            places = [cell + BAR * (i - 1.5) for cell in range(len(BATCHES))]
            heights = [ratios.get((name, n, k, m), math.nan) for m in BATCHES]
            axes.bar(places, heights, BAR, color=colour, label=name, zorder=2)
        axes.set_xticks(range(len(BATCHES)), [f"M = {m}" for m in BATCHES])
        axes.set_xlabel(f"N x K = {n} x {k}")
        axes.grid(axis="y")
    panels[0].legend(loc="upper left")
    device = records[0]["device"]
    figure.suptitle(f"Time over floor, measured on {device}. Lower is better.")
    figure.savefig(sys.stdout, format="svg", metadata={"Date": None})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
