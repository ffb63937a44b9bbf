"""Quantised layers in host memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from . import native
from .native import InputError, ffi, library

ARRAY_TYPES = {
    "codes": "u1",
    "scales": "f4",
    "zeros": "u1",
    "group_index": "i4",
    "scale_codes": "u1",
    "scale_map": "f4",
    "mins": "f4",
    "min_codes": "u1",
    "bias": "f4",
}


def _copied(pointer: Any, dtype: str, count: int) -> np.ndarray:
    array = np.empty(count, dtype)
    ffi.memmove(array, pointer, array.nbytes)
    return array


def _taken(packed: Any) -> tuple[bytes, np.ndarray]:
    try:
        note = bytes(ffi.buffer(packed.note.words))
        return note, _copied(packed.bytes, "u1", packed.size)
    finally:
        library.t4_packed_layer_free(ffi.addressof(packed))


def dtype_of(array: np.ndarray) -> str:
    """The library's name of an array's type. bf16 is uint16, or ml_dtypes' own."""
    names = {
        "float16": "f16",
        "uint16": "bf16",
        "bfloat16": "bf16",
        "float32": "f32",
        "float64": "f64",
    }
    return names.get(array.dtype.name, array.dtype.name)


def plain(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


@dataclass(frozen=True, eq=False)
class Weights:
    """W [n, k] with its bias. The flat `arrays` are those of t4twin/weights.h."""

    format: str
    n: int
    k: int
    group_size: int
    scale_offset: float = 0.0
    arrays: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    def _shape(self) -> Any:
        sizes = (self.scale_offset, self.n, self.k, self.group_size)
        return ffi.new("t4_weights *", [native.parse("format", self.format), *sizes])

    def count_of(self, name: str, nested: bool) -> int:
        count = native.result_of("weights_count", self._shape(), nested, name.encode())
        return int(count)

    def struct(self) -> Any:
        """A t4_weights that points into the arrays, once their sizes have been checked."""
        made = self._shape()
        for name, array in self.arrays.items():
            count = self.count_of(name, "scale_codes" in self.arrays)
            if not count:
                raise InputError(f"{self.format} weights have no use for `{name}`")
            if (
                array.dtype != ARRAY_TYPES[name]
                or array.size != count
                or not array.flags.c_contiguous
            ):
                raise InputError(
                    f"`{name}` must be {count} contiguous values of type {ARRAY_TYPES[name]}, not {array.size} of {array.dtype}"
                )
            setattr(made, name, native.pointer_to(array))
        return made

    @classmethod
    def taken_from(cls, made: Any) -> "Weights":
        """Copies a t4_weights that the library made, and frees it."""
        try:
            weights = cls(
                native.text(library.t4_format_name(made.format)),
                made.n,
                made.k,
                made.group_size,
                made.scale_offset,
            )
            for name, dtype in ARRAY_TYPES.items():
                if address := getattr(made, name):
                    weights.arrays[name] = _copied(
                        address, dtype, weights.count_of(name, bool(made.scale_codes))
                    )
            return weights
        finally:
            library.t4_weights_free(made)

    @classmethod
    def quantize(
        cls,
        w: np.ndarray,
        format: str,
        group_size: int = 0,
        nested: bool = False,
        bias: np.ndarray | None = None,
    ) -> "Weights":
        """Rounds W [n, k] to nearest. A group size of 0 is the format's usual one, and -1 a row."""
        if w.ndim != 2 or dtype_of(w) not in native.DTYPES:
            raise InputError(
                f"W must be a matrix of floats, not {w.shape} of {w.dtype}"
            )
        w = plain(w)
        array = [native.DTYPES.index(dtype_of(w)), 2, *w.shape, native.pointer_to(w)]
        options = [native.parse("format", format), bool(nested), group_size]
        weights = cls.taken_from(native.result_of("quantize", [array], [options]))
        return (
            weights if bias is None else weights.with_arrays(bias=np.array(bias, "f4"))
        )

    def with_arrays(self, **changes: np.ndarray | None) -> "Weights":
        """None removes an array."""
        arrays = {**self.arrays, **changes}
        return replace(
            self, arrays={name: a for name, a in arrays.items() if a is not None}
        )

    def without_codes(self) -> "Weights":
        """A copy of the small arrays."""
        small = {name: a.copy() for name, a in self.arrays.items() if name != "codes"}
        return replace(self, arrays=small)

    def above(self, other: "Weights") -> "Weights | None":
        """One layer with the rows of both, if their numbers allow it."""
        first, second = (
            w.part(range(w.n), range(w.k)) if w.is_nested_by_rows else w
            for w in (self, other)
        )
        fields = ({**vars(w), "n": 0, "arrays": set(w.arrays)} for w in (first, second))
        is_flat = library.t4_format_is_flat(native.parse("format", self.format))
        if next(fields) != next(fields) or (is_flat and first.k % first.group_size):
            return None
        both = replace(first, n=first.n + second.n, arrays={})
        for name, array in first.arrays.items():
            if both.count_of(name, "scale_codes" in first.arrays) > array.size:
                array = np.concatenate([array.ravel(), second.arrays[name].ravel()])
            elif not np.array_equal(array, second.arrays[name]):
                return None
            both.arrays[name] = array
        return both

    @property
    def is_nested_by_rows(self) -> bool:
        is_flat = library.t4_format_is_flat(native.parse("format", self.format))
        return is_flat and "scale_codes" in self.arrays and not self.k % self.group_size

    def pack(self) -> tuple[bytes, np.ndarray]:
        """The note and the bytes that a GPU takes. They suit this build alone."""
        return _taken(native.result_of("layer_pack", self.struct()))

    def with_codes_of(self, note: bytes, data: np.ndarray) -> "Weights":
        codes = np.empty(self.n * self.k, "u1")
        packed = ffi.new(
            "t4_packed_layer *", {"bytes": native.pointer_to(data), "size": data.size}
        )
        ffi.buffer(packed.note.words)[:] = note
        native.call("packed_layer_codes", packed, native.pointer_to(codes))
        return self.with_arrays(codes=codes)

    def _in_groups_of(self, size: int, flat: bool) -> dict[str, np.ndarray]:
        """The arrays that have a row for each output, with groups split down to this size."""
        arrays = {
            name: a
            for name, a in self.arrays.items()
            if name not in ("group_index", "scale_map")
        }
        if flat and "scale_codes" in arrays:
            mapped = self.arrays["scale_map"][arrays.pop("scale_codes")]
            outer = arrays["scales"].repeat(library.T4_NESTED_BLOCK)[: mapped.size]
            arrays["scales"] = mapped * outer + np.float32(self.scale_offset)
        for name in {"scales", "zeros"} & arrays.keys():
            if self.format == "nvfp4":
                continue
            if flat:
                arrays[name] = arrays[name].repeat(self.group_size // size)[
                    : self.n * self.k // size
                ]
            else:
                arrays[name] = arrays[name].reshape(self.n, -1)[
                    :, np.arange(0, self.k, size) // self.group_size
                ]
        return {name: array.reshape(self.n, -1) for name, array in arrays.items()}

    def part(self, rows: range, columns: range) -> "Weights":
        """Exactly those weights. The bias goes with the part that has the first column."""
        format = native.parse("format", self.format)
        flat = library.t4_format_is_flat(format)
        size = self.group_size if flat else min(self.group_size, self.k)
        index = self.arrays.get("group_index")
        if index is None:
            stop = columns.stop if columns.stop < self.k else 0
            size = math.gcd(size, columns.start, stop, self.k if flat else 0)
        least = library.t4_format_min_group_size(format)
        if size < least:
            raise InputError(
                f"a {self.format} layer of {self.k} inputs can be cut only where they are a multiple of {least}"
            )
        arrays = {}
        for name, array in self._in_groups_of(size, flat).items():
            width = array.shape[1]
            step = (
                1
                if name == "codes"
                else self.k // width
                if name.endswith("_codes")
                else size
            )
            is_whole = (
                name == "bias"
                or (index is not None and name != "codes")
                or (name, self.format) == ("scales", "nvfp4")
            )
            taken = (
                slice(None)
                if is_whole
                else slice(columns.start // step, -(-columns.stop // step))
            )
            arrays[name] = array[rows.start : rows.stop, taken]
        if columns.start:
            arrays.pop("bias", None)
        if index is not None and len(columns) < self.k:
            # Any group may have inputs here, so the nominal size shrinks until all have a place.
            groups = arrays["scales"].shape[1]
            size = max(1, len(columns) // groups)
            spare = -(-len(columns) // size) - groups
            if spare < 0:
                raise InputError(
                    "this act-order layer has more groups than a part has inputs"
                )
            for name in {"scales", "zeros"} & arrays.keys():
                arrays[name] = np.pad(arrays[name], ((0, 0), (0, spare)), "edge")
        if index is not None:
            arrays["group_index"] = index[columns.start : columns.stop]
        return Weights(
            self.format,
            len(rows),
            len(columns),
            size,
            0.0,
            {name: array.flatten() for name, array in arrays.items()},
        )


def structs(experts: Sequence[Weights]) -> tuple[Any, int]:
    """An array of t4_weights that point into their arrays, and its length."""
    made = [weights.struct() for weights in experts]
    return ffi.new("t4_weights[]", [each[0] for each in made]), len(made)


def pack_experts(experts: Sequence[Weights]) -> tuple[bytes, np.ndarray, list[bytes]]:
    """As `Weights.pack`, and the note of each equal share of the bytes."""
    notes = ffi.new("t4_layer_note[]", len(experts))
    packed = _taken(native.result_of("experts_pack", *structs(experts), notes))
    return *packed, [bytes(ffi.buffer(note.words)) for note in notes]
