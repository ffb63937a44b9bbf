"""A quantised layer in a state dict: format version 1, which docs/pytorch.md describes."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from . import native
from .native import InputError, library
from .weights import ARRAY_TYPES, Weights

VERSION = 1
LAYOUT = "t4twin_layout"
# Under this name another loader meets a wrong shape and stops. Under another it would make weights up.
CODES = "weight"
SIDE_ARRAYS = tuple(name for name in ARRAY_TYPES if name != "codes")
KEYS = (LAYOUT, CODES, "scale_offset", *SIDE_ARRAYS)


def _has_nibbles(format: str) -> bool:
    return bool(library.t4_format_bits(native.parse("format", format)) <= 4)


def to_state(weights: Weights) -> dict[str, Tensor]:
    arrays = {
        name: array.copy() for name, array in weights.arrays.items() if name != "codes"
    }
    codes = weights.arrays["codes"]
    if _has_nibbles(weights.format):
        arrays[CODES] = codes[::2].copy()
        arrays[CODES][: codes.size // 2] |= codes[1::2] << 4
    else:
        arrays[CODES] = codes.copy()
    arrays[LAYOUT] = np.array(
        [
            VERSION,
            native.parse("format", weights.format),
            weights.n,
            weights.k,
            weights.group_size,
        ],
        "i8",
    )
    arrays["scale_offset"] = np.array([weights.scale_offset], "f4")
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def from_state(state: Mapping[str, Tensor]) -> Weights:
    for name in (LAYOUT, "scale_offset", CODES):
        if name not in state:
            raise InputError(f"the saved layer has no `{name}`")
    layout = state[LAYOUT].flatten().tolist()
    if layout[:1] != [VERSION]:
        raise InputError(
            f"the layer is saved in format version {layout[:1]}, and this release reads {VERSION}"
        )
    if (
        len(layout) != 5
        or state[LAYOUT].dtype != torch.int64
        or not 0 <= layout[1] < library.T4_FORMAT_COUNT
        or state["scale_offset"].numel() != 1
    ):
        raise InputError(f"`{LAYOUT}` or `scale_offset` is damaged")
    format = native.text(library.t4_format_name(layout[1]))
    n, k, group_size = layout[2:]
    arrays = {
        name: state[name].cpu().flatten().numpy()
        for name in (CODES, *SIDE_ARRAYS)
        if name in state
    }
    arrays["codes"] = arrays.pop(CODES)
    if _has_nibbles(format):
        pairs = arrays["codes"]
        if pairs.dtype != "u1" or pairs.size != (n * k + 1) // 2:
            raise InputError(
                f"`{CODES}` must be {(n * k + 1) // 2} bytes, not {pairs.size} of {pairs.dtype}"
            )
        arrays["codes"] = np.stack([pairs & 15, pairs >> 4], -1).reshape(-1)[: n * k]
    return Weights(format, n, k, group_size, state["scale_offset"].item(), arrays)
