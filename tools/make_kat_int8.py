"""Writes the known answers of matmul_int8, from its contract, in rational arithmetic.

Usage: python3 tools/make_kat_int8.py kat/ops
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import make_kat
from make_kat import F16, F32, TWO, TYPES, Float, entry, floats

SOURCE = "exact arithmetic from the written contract, by tools/make_kat_int8.py"
SCALE = Float(8, 21)
FLOOR, CEILING = TWO**-119, TWO**110
NOT_FINITE, INPUT_UNDERFLOW = 1, 4
Row = Callable[[random.Random, int], float]


def quantised(x: list[Fraction]) -> tuple[Fraction, list[int]]:
    largest = max(*map(abs, x), FLOOR)
    scale = SCALE.truncated(F32.nearest(largest * F32.nearest(Fraction(1, 127))))
    return scale, [round(value * F32.nearest(1 / scale)) for value in x]


def normal(rng: random.Random, _: int) -> float:
    return rng.gauss(0, 1)


def outlier(rng: random.Random, k: int) -> float:
    return 3000 if k == 5 else rng.gauss(0, 1)


def halves(_: random.Random, k: int) -> float:
    """The scale is 1, so every other value is a tie."""
    return 127 if k % 128 == 0 else (k % 41 - 20) / 2


def times(exponent: int) -> Row:
    return lambda rng, k: (1 if k == 0 else rng.uniform(-1, 1)) * 2.0**exponent


@dataclass
class Case:
    format: str
    k: int
    group_size: int
    x_dtype: str
    rows: tuple[Row, ...]
    act_order: bool = False
    scales: Float = F16
    y_dtype: str = "f32"
    n: int = 2

    def runs(self, index: list[int]) -> Iterator[tuple[int, list[int]]]:
        """Each run's group and inputs. No group here is above its nominal size."""
        for group in sorted(set(index)):
            inputs = [k for k in range(self.k) if index[k] == group]
            for first in range(0, len(inputs), 128):
                yield group, inputs[first : first + 128]

    def lines(self, rng: random.Random) -> list[str]:
        limit, y_kind = 1 << int(self.format[1]), TYPES[self.y_dtype]
        index = [k // self.group_size for k in range(self.k)]
        if self.act_order:
            rng.shuffle(index)
        groups = max(index) + 1
        codes = [rng.randrange(limit) for _ in range(self.n * self.k)]
        zeros = [rng.randrange(limit) for _ in range(self.n * groups)]
        scales = [
            self.scales.nearest(Fraction(rng.uniform(1, 4)) / limit) for _ in zeros
        ]
        bias = [F32.nearest(Fraction(rng.gauss(0, 1)) * n) for n in range(self.n)]
        x = [
            [TYPES[self.x_dtype].nearest(Fraction(row(rng, k))) for k in range(self.k)]
            for row in self.rows
        ]

        def integer(n: int, k: int) -> int:
            code = codes[n * self.k + k]
            if self.format == "u4":
                return code - zeros[n * groups + index[k]]
            return code - limit * (2 * code >= limit)

        def output(row: list[Fraction], n: int) -> int:
            if max(map(abs, row)) >= CEILING:
                return 0x7FFFFFFF if y_kind is F32 else 0x7FFF
            total = Fraction(0)
            for group, inputs in self.runs(index):
                s, q = quantised([row[k] for k in inputs])
                i = sum(code * integer(n, k) for code, k in zip(q, inputs, strict=True))
                total = F32.nearest(
                    F32.nearest(i * s) * scales[n * groups + group] + total
                )
            return y_kind.bits(F32.nearest(total + bias[n]))

        largest = [
            max(abs(row[k]) for k in inputs)
            for row in x
            for _, inputs in self.runs(index)
        ]
        flags = NOT_FINITE * any(a >= CEILING for a in largest)
        flags |= INPUT_UNDERFLOW * any(0 < a < FLOOR for a in largest)
        y = [output(row, n) for row in x for n in range(self.n)]
        keys = "format", "n", "k", "group_size", "x_dtype", "y_dtype"
        return [
            *(f"{key} {getattr(self, key)}" for key in keys),
            f"m {len(x)}",
            entry("codes", codes, 1),
            *([entry("zeros", zeros, 1)] if self.format == "u4" else []),
            *([entry("group_index", index, 1)] if self.act_order else []),
            floats("scales", F32, scales),
            floats("bias", F32, bias),
            floats("x", TYPES[self.x_dtype], [value for row in x for value in row]),
            entry("expect.y", y, 8 if y_kind is F32 else 4),
            f"expect.flags {flags:x}",
        ]


CASES = {
    "an outlier, and a short last group": Case("u4", 320, 128, "f16", (outlier,)),
    "ties, and a row of zeros": Case("s4", 128, 128, "f16", (halves, lambda *_: 0)),
    "act-order, f32 scales": Case("u4", 300, 128, "bf16", (normal,), True, F32),
    "groups that end within a run": Case(
        "s4", 300, 150, "f16", (normal,), y_dtype="f16"
    ),
    "a scale a row": Case("s8", 260, 260, "f32", (normal,), scales=F32),
    "just within the limits": Case("s8", 9, 9, "f32", (times(-119), times(109))),
    "below them": Case("u4", 9, 9, "bf16", (times(-121), normal)),
    "above them": Case("s4", 9, 9, "bf16", (times(110), normal), y_dtype="bf16"),
}

if __name__ == "__main__":
    generator = random.Random(1)
    make_kat.write_cases(
        SOURCE,
        (("matmul_int8", name, case.lines(generator)) for name, case in CASES.items()),
    )
