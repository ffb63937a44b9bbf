"""Writes the known answers of the quantised layers, from their contracts, in rational arithmetic.

Usage: python3 tools/make_kat.py kat/ops
"""

import random
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import groupby
from pathlib import Path

SOURCE = "exact arithmetic from the written contract, by tools/make_kat.py"
BITS = {"u4": 4, "s4": 4, "u3": 3, "s3": 3, "u8": 8, "s8": 8, "fp8": 8}
BITS |= {"nf4": 4, "fp4": 4}
CODE_RANGE = BITS | {"fp8": 9, "nf4": 1, "fp4": 1}
ALIGNMENT_BITS = {"turing": 24, "hopper": 25}
# The tables of bitsandbytes, as f32 patterns.
NF4 = """bf800000 bf3239b1 bf066b30 beca32a0 be91a24d be3d353f bdba7871 0
         3da2faff 3e24cae3 3e7c04dd 3ead033a 3ee1a4b8 3f1007ab 3f3913b3 3f800000"""
FP4 = """0 3baaaaab 3f2aaaab 3f800000 3eaaaaab 3f000000 3e2aaaab 3e800000
         80000000 bbaaaaab bf2aaaab bf800000 beaaaaab bf000000 be2aaaab be800000"""
TABLES = {
    name: [int(word, 16) for word in text.split()]
    for name, text in [("nf4", NF4), ("fp4", FP4)]
}
UNITS = {"nf4": Fraction("0.53"), "fp4": Fraction(2, 3)}
SECOND_CONTRACT = ("op matmul", "op matmul_backward_input", "op norm_gate_up")
TWO = Fraction(2)


def binade(value: Fraction) -> int:
    """floor(log2 |value|)"""
    guess = abs(value.numerator).bit_length() - value.denominator.bit_length()
    return guess if abs(value) >= TWO**guess else guess - 1


@dataclass(frozen=True)
class Float:
    """A binary format's finite values."""

    exponent_bits: int
    fraction_bits: int

    def exponent(self, value: Fraction) -> int:
        lowest = 2 - (1 << self.exponent_bits - 1)
        return max(binade(value), lowest) if value else lowest

    def nearest(self, value: Fraction) -> Fraction:
        unit = TWO ** (self.exponent(value) - self.fraction_bits)
        return round(value / unit) * unit

    def truncated(self, value: Fraction) -> Fraction:
        unit = TWO ** (self.exponent(value) - self.fraction_bits)
        return int(value / unit) * unit

    def bits(self, value: Fraction, negative_zero: bool = False) -> int:
        rounded = abs(self.nearest(value))
        exponent = self.exponent(rounded)
        above_lowest = exponent - self.exponent(Fraction(0))
        magnitude = (above_lowest << self.fraction_bits) + int(
            rounded / TWO ** (exponent - self.fraction_bits)
        )
        negative = value < 0 or (value == 0 and negative_zero)
        return negative << self.exponent_bits + self.fraction_bits | magnitude

    def value(self, bits: int) -> Fraction:
        stored = bits >> self.fraction_bits & (1 << self.exponent_bits) - 1
        significand = bits % (1 << self.fraction_bits) + (
            bool(stored) << self.fraction_bits
        )
        exponent = self.exponent(Fraction(0)) + max(stored - 1, 0) - self.fraction_bits
        return (
            (-1 if bits >> self.exponent_bits + self.fraction_bits else 1)
            * significand
            * TWO**exponent
        )


F16, BF16, F32, E4M3 = Float(5, 10), Float(8, 7), Float(8, 23), Float(4, 3)
TYPES = {"f16": F16, "bf16": BF16, "f32": F32}


def entry(key: str, values: Iterable[int], digits: int) -> str:
    runs = [(value, len(list(run))) for value, run in groupby(values)]
    words = [
        f"{value:0{digits}x}" + (f"*{count}" if count > 1 else "")
        for value, count in runs
    ]
    return textwrap.fill(f"{key} {' '.join(words)}", 100, subsequent_indent="  ")


def floats(key: str, kind: Float, values: Iterable[Fraction]) -> str:
    return entry(
        key, map(kind.bits, values), (1 + kind.exponent_bits + kind.fraction_bits) // 4
    )


@dataclass
class Layer:
    """Its scales are positive, and K is a whole number of groups."""

    format: str
    n: int
    k: int
    codes: list[int]
    rng: random.Random
    arrays: dict[str, list[int]] = field(default_factory=dict)

    @staticmethod
    def bits_of(name: str) -> int:
        return BITS[name]

    @staticmethod
    def least_k(name: str) -> int:
        return 64

    def __post_init__(self) -> None:
        self.group = 64
        groups = self.n * self.k // self.group
        precision = F32 if self.format in TABLES else F16
        self.scales, self.mins = (
            [
                precision.nearest(
                    Fraction(self.rng.uniform(1, 4)) / 2 ** CODE_RANGE[self.format]
                )
                for _ in range(groups)
            ]
            for _ in range(2)
        )
        if self.format[0] == "u":
            top = 1 << BITS[self.format]
            self.arrays["zeros"] = [self.rng.randrange(1, top) for _ in range(groups)]

    def weight(self, i: int) -> tuple[Fraction, bool]:
        """Its f32 value, and whether a zero there is negative."""
        code, scale, half = (
            self.codes[i],
            self.scales[i // self.group],
            1 << BITS[self.format] - 1,
        )
        if self.format in TABLES:
            return F32.nearest(F32.value(TABLES[self.format][code]) * scale), code == 8
        if self.format == "fp8":
            return F32.nearest(E4M3.value(code) * scale), code >= 128
        whole = (
            code - self.arrays["zeros"][i // self.group]
            if self.arrays
            else (code ^ half) - half
        )
        return F32.nearest(whole * scale), False

    def is_nan(self, i: int) -> bool:
        return self.format == "fp8" and self.codes[i] & 0x7F == 0x7F

    def row_exponent(self, n: int) -> int:
        row = slice(n * self.k // self.group, (n + 1) * self.k // self.group)
        return binade(max(self.scales[row])) + 1 + CODE_RANGE[self.format] - 16

    def operand(self, i: int, e: int) -> Fraction:
        """The contract's V."""
        return F16.nearest(self.weight(i)[0] / TWO**e)

    def forward_row(self, n: int, e: int) -> tuple[list[Fraction], Fraction]:
        """Its operands, and what multiplies its total."""
        return [self.operand(n * self.k + k, e) for k in range(self.k)], TWO**e

    def lines(self) -> list[str]:
        lines = [
            f"format {self.format}",
            f"n {self.n}",
            f"k {self.k}",
            f"group_size {self.group}",
        ]
        lines += [
            entry("codes", self.codes, 1 + (BITS[self.format] > 4)),
            floats("scales", F32, self.scales),
        ]
        return lines + [entry(name, values, 2) for name, values in self.arrays.items()]


def mma(arch: str, pairs: Sequence[tuple[Fraction, Fraction]], c: Fraction) -> Fraction:
    terms = [(a * b, F16.exponent(a) + F16.exponent(b)) for a, b in pairs if a and b]
    terms += [(c, F32.exponent(c))] if c else []
    unit = TWO ** (
        max((exponent for _, exponent in terms), default=0) - ALIGNMENT_BITS[arch]
    )
    return F32.truncated(sum(int(term / unit) for term, _ in terms) * unit)


def in_order(values: Iterable[Fraction]) -> Fraction:
    total = Fraction(0)
    for value in values:
        total = F32.nearest(total + value)
    return total


def splits_of(path: str, m: int, steps: int) -> list[list[range]]:
    """Each split's chains of steps, as docs/operations.md gives them for a layer of one tile."""
    if path == "simt" or m <= 8:
        k_slices, splits = (
            next(
                k_slices
                for k_slices in (16, 8, 4, 2)
                if 4 * k_slices <= steps or k_slices == 2
            ),
            1,
        )
    else:
        k_slices, splits = (
            4 if m <= 16 else 2 if m <= 128 else 1,
            max(1, min(steps // 16, 8)),
        )
    length = 2 * -(-steps // (2 * k_slices * splits))
    chains = [
        range(first, min(first + length, steps)) for first in range(0, steps, length)
    ]
    return [
        chains[first : first + k_slices] for first in range(0, len(chains), k_slices)
    ]


def simt_chain(w: Sequence[Fraction], x: Sequence[Fraction], chain: range) -> Fraction:
    lanes = [
        in_order(
            w[k] * x[k]
            for step in chain
            for k in range(64 * step + 16 * t, 64 * step + 16 * t + 16)
        )
        for t in range(4)
    ]
    return in_order([in_order(lanes[:2]), in_order(lanes[2:])])


def mma_chain(
    arch: str,
    v: Sequence[Fraction],
    planes: list[list[Fraction]],
    chain: range,
    scales: Sequence[Fraction] = (),
) -> Fraction:
    """`scales` has one for each step, where the sums are scaled."""
    total = Fraction(0)
    for plane in reversed(planes):
        total /= 2**11
        for step in chain:
            c = Fraction(0) if scales else total
            for first in range(64 * step, 64 * step + 16, 2):
                columns = (first + 16 * t + i for t in range(4) for i in range(2))
                c = mma(arch, [(v[k], plane[k]) for k in columns], c)
            total = F32.nearest(c * scales[step] + total) if scales else c
    return total


def output(
    layer: Layer,
    n: int,
    x: list[Fraction],
    x_dtype: str,
    arch: str,
    splits: list[list[range]],
) -> Fraction:
    """One sum, before the bias. `arch` is empty for the SIMT path."""
    w = [layer.weight(n * layer.k + k)[0] for k in range(layer.k)]
    if not arch:
        return in_order(simt_chain(w, x, chain) for chain in splits[0])
    e, d = (
        layer.row_exponent(n),
        0 if x_dtype == "f16" else binade(max(map(abs, x))) - 14,
    )
    v, factor = layer.forward_row(n, e)
    scales: list[Fraction] = []
    if layer.format in TABLES:
        unit, row = F32.nearest(UNITS[layer.format]), range(n * layer.k, (n + 1) * layer.k)
        table = [F16.nearest(F32.value(bits) / unit) for bits in TABLES[layer.format]]
        v = [table[layer.codes[i]] for i in row]
        scales = [F32.nearest(layer.scales[i // 64] * unit / TWO**e) for i in row[::64]]
    rest, planes = [value / TWO**d for value in x], []
    for _ in range(3 if x_dtype == "f32" else 1):
        planes.append([F16.truncated(value) for value in rest])
        rest = [
            (value - part) * 2**11 for value, part in zip(rest, planes[-1], strict=True)
        ]
    total = in_order(
        in_order(mma_chain(arch, v, planes, chain, scales) for chain in split)
        for split in splits
    )
    return F32.nearest(total * factor) * TWO**d


def dequant_file(name: str, kind: type[Layer] = Layer) -> list[str]:
    """Each code stands at each column of a vec8, in every row that shares words with others."""
    count = 1 << kind.bits_of(name)
    n, k = 1 if count == 256 else 4, max(8 * count, kind.least_k(name))
    codes = [(i % k // 8 + i % 8 + i // k) % count for i in range(n * k)]
    layer = kind(name, n, k, codes, random.Random(name))
    lines = ["op dequant", *layer.lines(), f"expect.flags {int(name == 'fp8')}"]
    for dtype in ["f16"] if count == 256 else ["f16", "f32"]:
        nan = 0x7FFF if dtype == "f16" else 0x7FFFFFFF
        expected = [
            nan if layer.is_nan(i) else TYPES[dtype].bits(*layer.weight(i))
            for i in range(n * k)
        ]
        lines += [
            "",
            f"case {name}: every code at every position, to {dtype}",
            f"dtype {dtype}",
        ]
        lines += [entry("expect.w", expected, int(dtype[1:]) // 4)]
    return lines


def matmul_file(
    name: str, n: int, k: int, m: int, x_dtype: str, kind: type[Layer] = Layer
) -> list[str]:
    rng = random.Random(f"{name} {m} {k}")
    codes = [rng.randrange(1 << kind.bits_of(name)) for _ in range(n * k)]
    layer = kind(
        name,
        n,
        k,
        [code - (name == "fp8" and code & 0x7F == 0x7F) for code in codes],
        rng,
    )
    # Long rows and large batches repeat values, to keep the file short.
    run = max(1, m * k // 600)
    values = [TYPES[x_dtype].nearest(Fraction(rng.gauss(0, 1))) for _ in range(m * k)]
    x = [[values[(row * k + i) // run] for i in range(k)] for row in range(m)]
    bias = [F32.nearest(Fraction(rng.gauss(0, 1))) for _ in range(n)]
    lines = [
        "op matmul",
        *layer.lines(),
        floats("bias", F32, bias),
        f"m {m}",
        f"x_dtype {x_dtype}",
    ]
    lines += [
        floats("x", TYPES[x_dtype], (value for row in x for value in row)),
        "dtype f32",
        "expect.flags 0",
    ]
    for path, arch in [("simt", ""), ("mma", "turing"), ("mma", "hopper")]:
        splits = splits_of(path, m, k // 64)
        y = [
            output(layer, i, row, x_dtype, arch, splits) + bias[i]
            for row in x
            for i in range(n)
        ]
        lines += [
            "",
            f"case {name}: m={m} k={k} {x_dtype} x, {arch or path}",
            f"path {path}",
        ]
        lines += [*([f"arch {arch}"] if arch else []), floats("expect.y", F32, y)]
    return lines


def backward_file(name: str, n: int, m: int, kind: type[Layer] = Layer) -> list[str]:
    rng = random.Random(f"{name} backward")
    k = kind.least_k(name)
    codes = [rng.randrange(min(1 << kind.bits_of(name), 0x7F)) for _ in range(n * k)]
    layer = kind(name, n, k, codes, rng)
    dy = [[F16.nearest(Fraction(rng.gauss(0, 1))) for _ in range(n)] for _ in range(m)]
    e = max(layer.row_exponent(row) for row in range(n))
    steps = 2 * -(-n // 128)
    rows = [
        64 * step + 32 * (j // 4) + 8 * t + j % 4 + 4 * b
        for step in range(steps)
        for t in range(4)
        for j in range(8)
        for b in range(2)
    ]

    def total(arch: str, gradients: list[Fraction], column: int) -> Fraction:
        zero = Fraction(0)
        v = [layer.operand(i * k + column, e) if i < n else zero for i in rows]
        plane = [gradients[i] if i < n else zero for i in rows]
        (chains,) = splits_of("mma", max(m, 17), steps)
        return in_order(mma_chain(arch, v, [plane], chain) for chain in chains) * TWO**e

    lines = ["op matmul_backward_input", *layer.lines(), f"m {m}", "dy_dtype f16"]
    lines += [floats("dy", F16, (value for row in dy for value in row))]
    lines += ["dtype f32", "expect.flags 0"]
    for arch in ALIGNMENT_BITS:
        dx = [total(arch, row, column) for row in dy for column in range(k)]
        lines += ["", f"case {name}: n={n}, {arch}", f"arch {arch}"]
        lines += [floats("expect.dx", F32, dx)]
    return lines


def write_files(source: str, files: dict[str, list[str]]) -> None:
    """Into the folder that the command line names."""
    for name, lines in files.items():
        contract = ["contract 2"] * (lines[0] in SECOND_CONTRACT)
        text = "\n".join(["t4twin-kat 1", f"source {source}", *contract, *lines, ""])
        Path(sys.argv[1], f"{name}.kat").write_text(text)


def write_cases(
    source: str, cases: Iterable[tuple[str, str, list[str]]], *shared: str
) -> None:
    """A file for each operation, from each case's operation, name and lines."""
    files: dict[str, list[str]] = {}
    for op, name, lines in cases:
        files.setdefault(op, [f"op {op}", *shared])
        files[op] += ["", f"case {op}: {name}", *lines]
    write_files(source, files)


def main() -> None:
    files = {f"dequant_{name}": dequant_file(name) for name in BITS}
    files |= {f"matmul_{name}": matmul_file(name, 4, 256, 2, "f16") for name in BITS}
    files |= {
        f"matmul_u4_{x_dtype}": matmul_file("u4", 4, 256, 2, x_dtype)
        for x_dtype in ("bf16", "f32")
    }
    files |= {
        f"matmul_u4_m{m}": matmul_file("u4", 1, 2304, m, "f16")
        for m in (1, 9, 17, 33, 193)
    }
    files |= {
        f"backward_input_{name}": backward_file(name, n, m)
        for name, n, m in [
            ("u4", 136, 2),
            ("nf4", 40, 1),
            ("s3", 40, 1),
            ("fp8", 12, 1),
        ]
    }
    write_files(SOURCE, files)


if __name__ == "__main__":
    main()
