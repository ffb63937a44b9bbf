"""Draws each matmul cell's time over its floor, from `t4 bench --jsonl`.

Usage: python3 tools/plot_bench.py BENCH.jsonl > docs/performance.svg
"""

import json
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

FORMATS = {"u4": "#1f6fb2", "fp8": "#2a9d6a", "u3": "#c98a1b", "nf4": "#a24fa0"}
LAYERS = [(14336, 4096), (4096, 14336), (28672, 8192)]
TARGETS = {1: 1.35, 16: 1.6, 64: 1.8, 2048: 1.43}
LEFT, BASE, UNIT, BAR, GAP = 40, 270, 62, 13, 14
CELL = BAR * len(FORMATS) + GAP
PANEL = CELL * len(TARGETS) + GAP
WIDTH = LEFT + PANEL * len(LAYERS)


def text(x: float, y: float, words: str, extra: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:g}" y="{y:g}" {extra}>{escape(words)}</text>'


def line(x: float, width: float, ratio: float, colour: str) -> str:
    return f'<path d="M{x:g} {BASE - UNIT * ratio:.1f}h{width:g}" stroke="{colour}"/>'


def shapes(records: list[dict[str, Any]]) -> Iterator[str]:
    ratios = {
        (r["format"], r["n"], r["k"], r["m"]): r["median_us"] / r["floor_us"]
        for r in records
    }
    yield f'<rect width="{WIDTH}" height="320" fill="white"/>'
    yield text(
        LEFT,
        20,
        f"Time over floor, measured on {records[0]['device']}. Lower is better.",
        "",
    )
    for i, (name, colour) in enumerate(FORMATS.items()):
        yield text(LEFT + 40 * i, 40, name, f'fill="{colour}" font-weight="bold"')
    yield text(
        LEFT + 40 * len(FORMATS), 40, "Black lines: the targets for u4 and fp8", ""
    )
    for ratio in (1, 2, 3):
        yield line(LEFT, WIDTH - LEFT - GAP, ratio, "#ccc")
        yield text(LEFT / 2, BASE - UNIT * ratio + 4, f"{ratio}x")
    for panel, (n, k) in enumerate(LAYERS):
        yield text(LEFT + PANEL * (panel + 0.5) - GAP, BASE + 38, f"N x K = {n} x {k}")
        for cell, (m, target) in enumerate(TARGETS.items()):
            x = LEFT + PANEL * panel + CELL * cell
            for i, (name, colour) in enumerate(FORMATS.items()):
                height = UNIT * ratios.get((name, n, k, m), 0)
                size = f'width="{BAR - 1}" height="{height:.1f}"'
                yield f'<rect x="{x + BAR * i}" y="{BASE - height:.1f}" {size} fill="{colour}"/>'
            yield line(x - 2, 2 * BAR + 3, target, "black")
            yield text(x + 2 * BAR, BASE + 16, f"M = {m}")


def main(path: Path) -> None:
    records = [json.loads(row) for row in path.read_text().splitlines()]
    chosen = [
        r
        for r in records
        if (r["op"], r["variant"]) == ("matmul", "auto") and r["floor_us"]
    ]
    if not chosen:
        sys.exit(f"{path} has no matmul results with a floor")
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} 320" font-family="sans-serif" font-size="12">'
    )
    print(*shapes(chosen), "</svg>", sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
