#!/usr/bin/env python3
"""Draws dgemm's error against the inputs' dynamic range, as an SVG on standard output.

Usage: tools/plot_dgemm_error.py build/t4 > docs/dgemm_error.svg
"""

import math
import random
import statistics
import struct
import subprocess
import sys
import tempfile
from fractions import Fraction
from pathlib import Path

SIDE, LENGTH = 16, 256
SPREADS = [0, 4, 8, 16, 32, 64, 128, 200]
PLAIN = "plain double loop"
# Label, colour, and the options of `t4 dgemm`.
CURVES = [
    ("12 moduli (46 bits)", "#cc79a7", ["--pieces", "12"]),
    ("14 moduli (54 bits)", "#e69f00", ["--pieces", "14"]),
    (PLAIN, "#000000", []),
    ("15 moduli (58 bits, default)", "#0072b2", []),
    ("16 moduli (62 bits)", "#56b4e9", ["--pieces", "16"]),
    ("exact", "#009e73", ["--scheme", "exact"]),
]
# Each panel's title, and the powers of ten that its y axis runs over.
PANELS = [
    ("Summed absolute error over summed |C|", range(-17, -11)),
    ("Median relative error", range(-17, -6)),
]
WIDTH, MARGIN, TOP, BOTTOM = 330, 70, 45, 305

Matrix = list[list[float]]


def write_npy(path: Path, rows: Matrix) -> None:
    shape = (len(rows), len(rows[0]))
    header = (
        f"{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}}}".ljust(117)
        + "\n"
    )
    values = b"".join(struct.pack(f"<{len(row)}d", *row) for row in rows)
    path.write_bytes(
        b"\x93NUMPY\x01\x00" + struct.pack("<H", 118) + header.encode() + values
    )


def plain_dot(row: list[float], column: list[float]) -> float:
    total = 0.0
    for a, b in zip(row, column):
        total += a * b
    return total


def exact_dot(row: list[float], column: list[float]) -> Fraction:
    return sum((Fraction(a) * Fraction(b) for a, b in zip(row, column)), Fraction(0))


def errors_at(t4: str, spread: int, folder: Path) -> Matrix:
    """For each curve, its value in each panel."""
    draw = random.Random(spread)
    lines = [
        [
            math.ldexp(draw.gauss(0, 1), draw.randint(-spread, spread))
            for _ in range(LENGTH)
        ]
        for _ in range(2 * SIDE)
    ]
    pairs = [(row, column) for row in lines[:SIDE] for column in lines[SIDE:]]
    exact = [exact_dot(*pair) for pair in pairs]
    write_npy(folder / "a.npy", lines[:SIDE])
    write_npy(folder / "b.npy", [list(row) for row in zip(*lines[SIDE:])])
    errors = []
    for label, _, options in CURVES:
        if label == PLAIN:
            product = tuple(plain_dot(*pair) for pair in pairs)
        else:
            command = [
                t4,
                "dgemm",
                "a.npy",
                "b.npy",
                "-o",
                "c.bin",
                "--on",
                "ref",
                *options,
            ]
            subprocess.run(command, cwd=folder, check=True)
            product = struct.unpack(f"<{len(pairs)}d", (folder / "c.bin").read_bytes())
        lost = [abs(Fraction(got) - want) for got, want in zip(product, exact)]
        median = statistics.median(
            error / abs(want) for error, want in zip(lost, exact)
        )
        errors.append(
            [float(sum(lost) / sum(abs(want) for want in exact)), float(median)]
        )
    return errors


def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def line(points: list[tuple[float, float]], colour: str, width: int = 2) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def panel(index: int, errors: list[Matrix]) -> list[str]:
    title, powers = PANELS[index]
    left = MARGIN + index * (WIDTH + MARGIN)
    xs = [left + WIDTH * i / (len(SPREADS) - 1) for i in range(len(SPREADS))]

    def y_of(power: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (power - powers[0]) / (powers[-1] - powers[0])

    parts = [text(left, 25, title, "start")]
    for power in powers:
        parts.append(
            line([(left, y_of(power)), (left + WIDTH, y_of(power))], "#dddddd", 1)
        )
        parts.append(text(left - 8, y_of(power) + 4, f"1e{power}", "end"))
    parts += [text(x, BOTTOM + 18, str(spread)) for x, spread in zip(xs, SPREADS)]
    for curve, (_, colour, _) in enumerate(CURVES):
        ys = [y_of(math.log10(at_spread[curve][index])) for at_spread in errors]
        parts.append(line(list(zip(xs, ys)), colour))
    return parts


def plot(errors: list[Matrix]) -> list[str]:
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="830" height="420" font-size="13">',
        "<style>text { font-family: sans-serif }</style>",
        '<rect width="830" height="420" fill="white"/>',
        *panel(0, errors),
        *panel(1, errors),
        text(
            435,
            347,
            f"s: inputs are normal, times 2^e for e from -s to s; K = {LENGTH}",
        ),
    ]
    for curve, (label, colour, _) in enumerate(CURVES):
        x, y = MARGIN + curve % 3 * 250, 375 + curve // 3 * 22
        parts += [
            line([(x, y), (x + 20, y)], colour),
            text(x + 26, y + 4, label, "start"),
        ]
    return [*parts, "</svg>"]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    t4 = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        print(
            "\n".join(plot([errors_at(t4, spread, Path(folder)) for spread in SPREADS]))
        )


if __name__ == "__main__":
    main()
