"""Writes the known answers of the block formats, from ref/blocks.h, in rational arithmetic.

Usage: python3 tools/make_kat_blocks.py kat/ops
"""

from dataclasses import dataclass
from fractions import Fraction

from make_kat import (
    E4M3,
    F16,
    F32,
    TWO,
    Float,
    Layer,
    backward_file,
    binade,
    dequant_file,
    entry,
    floats,
    matmul_file,
    write_files,
)

SOURCE = "exact arithmetic from the written contract, by tools/make_kat_blocks.py"
IQ4 = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
E2M1 = Float(2, 1)
ELEVEN_BITS = Float(8, 10)


@dataclass(frozen=True)
class Format:
    bits: int
    group: int
    range: int
    sub_group: int = 0
    sub_bits: int = 0
    offset: int = 0
    mins: bool = False


FORMATS = {
    "q2_k": Format(2, 256, 14, 16, 4, mins=True),
    "q3_k": Format(3, 256, 7, 16, 6, offset=4),
    "q4_k": Format(4, 256, 14, 32, 6, mins=True),
    "q5_k": Format(5, 256, 14, 32, 6, mins=True),
    "q6_k": Format(6, 256, 12, 16, 8, offset=32),
    "q4_1": Format(4, 32, 14, mins=True),
    "q5_0": Format(5, 32, 14, offset=16),
    "q5_1": Format(5, 32, 14, mins=True),
    "iq4_nl": Format(4, 32, 7),
    "iq4_xs": Format(4, 256, 12, 32, 6),
    "mxfp4": Format(4, 32, 15, 32),
    "nvfp4": Format(4, 16, 12, 16),
}


class Blocks(Layer):
    """GGUF's blocks with f16 scales. Mins lie far from their scales too, where the recipe shows."""

    @staticmethod
    def bits_of(name: str) -> int:
        return FORMATS[name].bits

    @staticmethod
    def least_k(name: str) -> int:
        return max(64, FORMATS[name].group)

    def __post_init__(self) -> None:
        kind = self.kind = FORMATS[self.format]
        self.group = kind.group
        count = self.n * self.k
        self.scales = [
            F16.nearest(Fraction(self.rng.uniform(1, 4)) / 2**12)
            for _ in range(count // self.group)
        ]
        self.mins = [
            F16.nearest(scale * Fraction(self.rng.uniform(1, 2) * [8, 0.1, 90][i % 3]))
            for i, scale in enumerate(self.scales if kind.mins else [])
        ]
        for name in ["scale_codes", "min_codes"][
            : bool(kind.sub_bits) * (1 + kind.mins)
        ]:
            self.arrays[name] = [
                self.rng.randrange(1, 1 << kind.sub_bits)
                for _ in range(count // kind.sub_group)
            ]

    def terms(self, i: int) -> tuple[Fraction, int, int, Fraction, int]:
        """The contract's d, s, q, m and t."""
        kind, d, q = self.kind, self.scales[i // self.group], self.codes[i]
        s, t = (
            self.arrays[name][i // kind.sub_group] if name in self.arrays else 1
            for name in ("scale_codes", "min_codes")
        )
        if kind.mins:
            return d, s, q, self.mins[i // self.group] * (1 if kind.sub_bits else -1), t
        if self.format == "q5_0":
            return d, 1, q, d, 16
        s -= (s >> kind.sub_bits - 1 << kind.sub_bits) if kind.sub_bits else 0
        return (
            d,
            s,
            IQ4[q] if self.format[0] == "i" else q - kind.offset,
            Fraction(0),
            0,
        )

    def weight(self, i: int) -> tuple[Fraction, bool]:
        d, s, q, m, t = self.terms(i)
        return F32.nearest(d * s * q - m * t), s < 0

    def row_exponent(self, n: int) -> int:
        row = slice(n * self.k // self.group, (n + 1) * self.k // self.group)
        least = -1 if self.kind.range == 14 else -15
        return max(
            least, binade(max(self.scales[row] + self.mins[row])) + self.kind.range - 15
        )

    def operand(self, i: int, e: int) -> Fraction:
        d, s, q, m, t = self.terms(i)
        half = F16.nearest
        if not t:
            return half(half(d / TWO**e) * s * q)
        ratio = half(m / d) if "min_codes" in self.arrays else Fraction(0)
        c = TWO ** binade(ELEVEN_BITS.nearest(256 * ratio + 1024))
        z = ELEVEN_BITS.nearest(c + ratio * t) - c
        d, low = d / TWO**e, m / TWO**e * t
        r = half(half(half(low) - z * d) + half(low - half(low)))
        return half(ELEVEN_BITS.nearest(s * q - z) * d - r)

    def lines(self) -> list[str]:
        lines = [
            f"format {self.format}",
            f"n {self.n}",
            f"k {self.k}",
            f"group_size {self.group}",
        ]
        lines += [entry("codes", self.codes, 1 + (self.kind.bits > 4))]
        for name, values in ("scales", self.scales), ("mins", self.mins):
            lines += [floats(name, F32, values)] if values else []
        return lines + [entry(name, values, 2) for name, values in self.arrays.items()]


class Microscaled(Blocks):
    """NVFP4's even rows multiply, and its odd ones divide."""

    def __post_init__(self) -> None:
        self.kind = FORMATS[self.format]
        self.group, self.scales, self.mins = self.kind.group, [], []
        codes = range(116, 126) if self.format == "mxfp4" else range(1, 0x7F)
        self.arrays["scale_codes"] = self.rng.choices(
            codes, k=self.n * self.k // self.group
        )
        for n in range(self.n if self.format == "nvfp4" else 0):
            size = Fraction(self.rng.uniform(1000, 4000))
            pair = [Fraction(1), size] if n % 2 else [1 / size, Fraction(1)]
            self.scales += map(F32.nearest, pair)

    def scaled(self, value: Fraction, n: int) -> Fraction:
        return F32.nearest(
            F32.nearest(value * self.scales[2 * n]) / self.scales[2 * n + 1]
        )

    def weight(self, i: int) -> tuple[Fraction, bool]:
        code = self.arrays["scale_codes"][i // self.group]
        scale = (
            self.scaled(E4M3.value(code), i // self.k)
            if self.scales
            else TWO ** (code - 127)
        )
        return F32.nearest(E2M1.value(self.codes[i]) * scale), self.codes[i] == 8

    def row_exponent(self, n: int) -> int:
        if self.scales:
            return binade(self.scaled(Fraction(1), n)) + self.kind.range - 15
        return (
            max(self.arrays["scale_codes"][n * self.k // 32 : (n + 1) * self.k // 32])
            - 128
        )

    def operand(self, i: int, e: int) -> Fraction:
        half = F16.nearest
        if not self.scales:
            return half(self.weight(i)[0] / TWO**e)
        g = self.scaled(Fraction(1), i // self.k) * TWO ** (7 - e)
        p = self.unscaled(i)
        return half(p * half(g) + half(p * half(g - half(g))))

    def unscaled(self, i: int) -> Fraction:
        scale = E4M3.value(self.arrays["scale_codes"][i // 16])
        return E2M1.value(self.codes[i]) * scale / 128

    def forward_row(self, n: int, e: int) -> tuple[list[Fraction], Fraction]:
        if not self.scales:
            return super().forward_row(n, e)
        row = [self.unscaled(n * self.k + k) for k in range(self.k)]
        return row, 128 * self.scaled(Fraction(1), n)


def main() -> None:
    files = {}
    for name in FORMATS:
        kind = Microscaled if name.endswith("fp4") else Blocks
        files[f"dequant_{name}"] = dequant_file(name, kind)
        files[f"matmul_{name}"] = matmul_file(name, 4, 256, 2, "f16", kind)
        if name in ("q5_1", "iq4_nl", "mxfp4", "nvfp4"):
            files[f"backward_input_{name}"] = backward_file(name, 6, 1, kind)
    write_files(SOURCE, files)


if __name__ == "__main__":
    main()
