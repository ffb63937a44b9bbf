"""Writes the known answers of the grouped matmul, from its contract, in rational arithmetic.

Usage: python3 tools/make_kat_experts.py kat/ops
"""

import random
import struct
from collections.abc import Iterable
from fractions import Fraction

import make_kat
from make_kat import F16, F32, TWO, TYPES, Layer, entry, floats, in_order
from make_kat_layers import (
    ARCHS,
    ZERO,
    Values,
    drawn,
    logistic,
    rows_of,
    single,
    swiglu,
)

SOURCE = "exact arithmetic from the written contract, by tools/make_kat_experts.py"
EXPERTS, TOP_K, N, K = 3, 2, 2, 256
ALPHA, LIMIT = 1.702, 0.5


def forward(
    layer: Layer, expert: int, x: list[Fraction], dtype: str, arch: str, is_decode: bool
) -> Values:
    steps = layer.k // 64
    chains = make_kat.splits_of("mma", 1, steps) if is_decode else [[range(steps)]]
    return [
        make_kat.output(layer, expert * N + n, x, dtype, arch, chains) for n in range(N)
    ]


def transposed(layer: Layer, expert: int, dy: Values, arch: str) -> Values:
    """An expert's two rows fall in two instructions of the first step."""
    rows = range(expert * N, (expert + 1) * N)
    e, dx = max(map(layer.row_exponent, rows)), []
    for column in range(layer.k):
        total = ZERO
        for row, gradient in zip(rows, dy, strict=True):
            v = F16.nearest(layer.weight(row * layer.k + column)[0] / TWO**e)
            total = make_kat.mma(arch, [(v, gradient)], total)
        dx.append(total * TWO**e)
    return dx


def clamped(gate: Fraction, up: Fraction) -> Fraction:
    limit = Fraction(LIMIT)
    gate, up = min(gate, limit), max(-limit, min(up, limit))
    slope = logistic(single(single(Fraction(ALPHA)) * gate))
    return single(single(gate * slope) * single(up + 1))


def case(
    rng: random.Random, arch: str, tokens: int, dtype: str, finish: str
) -> list[str]:
    """`finish` is a gate, "sum", or "transposed", which also sums."""
    kind, count, is_turned = TYPES[dtype], tokens * TOP_K, finish == "transposed"
    k = 64 if is_turned else K
    codes = [rng.randrange(16) for _ in range(EXPERTS * N * k)]
    layer = Layer("u4", EXPERTS * N, k, codes, rng)
    choices = [rng.randrange(EXPERTS) for _ in range(count)]
    # A long x has runs of equal values, which the file shortens.
    width, run = (N, 1) if is_turned else (k, 1 if tokens == 1 else 32)
    x = [v for v in drawn(rng, kind, tokens * width // run, 0.2) for _ in range(run)]
    bias, scores = drawn(rng, kind, EXPERTS * N), drawn(rng, F32, count)
    products = []
    for i, expert in enumerate(choices):
        row = list(rows_of(x, width)[i // TOP_K])
        if is_turned:
            products.append(transposed(layer, expert, row, arch))
        else:
            sums = forward(layer, expert, row, dtype, arch, count <= 8 * EXPERTS)
            products.append(
                [single(s + bias[expert * N + n]) for n, s in enumerate(sums)]
            )
    lines = [f"arch {arch}", *layer.lines(), f"m {tokens}", f"top_k {TOP_K}"]
    lines += [f"experts {EXPERTS}", f"x_dtype {dtype}", f"bias_dtype {dtype}"]
    lines += ["y_dtype f32", "scores_dtype f32", entry("choices", choices, 16)]
    lines += [
        floats("x", kind, x),
        "transposed 1" if is_turned else floats("biases", kind, bias),
    ]
    if finish == "silu":
        return [
            *lines,
            "gate 1",
            floats("expect.y", F32, (swiglu(*p) for p in products)),
        ]
    if finish == "clamped":
        for key, value in (("alpha", ALPHA), ("limit", LIMIT)):
            lines.append(f"{key} {struct.pack('>d', value).hex()}")
        return [
            *lines,
            "gate 2",
            floats("expect.y", F32, (clamped(*p) for p in products)),
        ]
    y = [
        in_order(scores[i] * products[i][n] for i in range(first, first + TOP_K))
        for first in range(0, count, TOP_K)
        for n in range(len(products[0]))
    ]
    lines += ["gate 0", "adds_choices 1", floats("scores", F32, scores)]
    return [*lines, floats("expect.y", F32, y)]


def all_cases(rng: random.Random) -> Iterable[tuple[str, str, list[str]]]:
    for arch in ARCHS:
        for tokens, dtype, finish in (
            (1, "bf16", "sum"),
            (3, "f16", "clamped"),
            (13, "f32", "silu"),
            (2, "f16", "transposed"),
        ):
            name = f"{tokens} token(s) of {dtype}, {finish}, {arch}"
            yield "grouped_matmul", name, case(rng, arch, tokens, dtype, finish)


if __name__ == "__main__":
    make_kat.write_cases(SOURCE, all_cases(random.Random(1)), "expect.flags 0")
