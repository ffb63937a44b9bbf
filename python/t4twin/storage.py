"""A quantised layer's bytes in a tensor, and the library's handle on them."""

import functools
import json
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import native
from .native import InputError, ffi
from .site import Handle, open_device
from .weights import ARRAY_TYPES, Weights, pack_experts, structs

ALIGNMENT = 16
# Where something begins and ends among a tensor's bytes, and its note.
Span = tuple[int, int, str]
_handles: dict[tuple[Any, int, int, str], tuple[Handle, int]] = {}


def to_tensor(weights: Weights, device: torch.device) -> tuple[Tensor, str]:
    """A layer as bytes, and the note that says how to read them: packed for a GPU, plain for the CPU."""
    note: dict[str, Any] = {"n": weights.n, "k": weights.k, "format": weights.format}
    if device.type == "cuda":
        packing, data = weights.pack()
        note["packing"] = packing.hex()
    elif device.type == "cpu":
        native.call("weights_check", weights.struct())
        arrays = sorted(weights.arrays.items(), key=lambda item: -item[1].itemsize)
        data = np.concatenate([array.reshape(-1).view("u1") for _, array in arrays])
        note |= {
            "group_size": weights.group_size,
            "scale_offset": weights.scale_offset,
            "bytes": {name: array.nbytes for name, array in arrays},
        }
    else:
        raise InputError(
            f"a quantised layer stays on the CPU or on CUDA; it cannot be offloaded, or moved to {device}"
        )
    with torch.inference_mode(False):
        return torch.from_numpy(data).to(device), json.dumps(note)


def stack_to_tensor(
    experts: Sequence[Weights], device: torch.device
) -> tuple[Tensor, str, list[Span]]:
    """The same for a stack of experts, with each of them as a layer."""
    first = experts[0]
    shape = {"n": first.n, "k": first.k, "format": first.format}
    if device.type == "cuda":
        packing, values, notes = pack_experts(experts)
        size = values.size // len(experts)
        spans = [
            (i * size, (i + 1) * size, json.dumps(shape | {"packing": note.hex()}))
            for i, note in enumerate(notes)
        ]
        rest: dict[str, Any] = {"packing": packing.hex()}
    else:
        # Which refuses what a GPU would.
        checked = native.result_of(
            "experts_borrow", open_device("ref"), *structs(experts)
        )
        native.library.t4_experts_destroy(checked)
        layers = [to_tensor(weights, device) for weights in experts]
        size = -(-max(len(data) for data, _ in layers) // ALIGNMENT) * ALIGNMENT
        values, spans = np.zeros(len(layers) * size, "u1"), []
        for i, (data, note) in enumerate(layers):
            values[i * size :][: len(data)] = data.numpy()
            spans.append((i * size, i * size + len(data), note))
        rest = {"layers": spans}
    with torch.inference_mode(False):
        data = torch.from_numpy(values).to(device)
    return data, json.dumps(shape | rest | {"count": len(experts)}), spans


@functools.lru_cache(maxsize=4096)
def read_note(note: str) -> dict[str, Any]:
    return dict(json.loads(note))


def from_tensor(data: Tensor, note: str, side: Weights | None = None) -> Weights:
    """A packed layer needs `side`, which has all of its arrays but the codes."""
    fields, values = dict(read_note(note)), data.cpu().numpy()
    if side and "packing" in fields:
        return side.with_codes_of(bytes.fromhex(fields["packing"]), values)
    sizes = fields.pop("bytes")
    parts = np.split(values, np.cumsum(list(sizes.values()))[:-1])
    return replace(
        Weights(**fields),
        arrays={
            name: part.view(ARRAY_TYPES[name])
            for name, part in zip(sizes, parts, strict=True)
        },
    )


def _attach(device: Any, data: Tensor, note: str) -> Handle:
    fields = read_note(note)
    if (
        data.dtype != torch.uint8
        or data.is_cuda != ("packing" in fields)
        or not data.is_contiguous()
    ):
        raise InputError("this is not the weight that the note belongs to")
    count = fields.get("count", 0)
    if data.is_cuda:
        packing = ffi.new("t4_layer_note *")
        ffi.buffer(packing)[:] = bytes.fromhex(fields["packing"])
        attach = "experts_attach" if count else "layer_attach"
        pointer = native.result_of(
            attach, device, packing, data.data_ptr(), data.numel()
        )
    elif count:
        layers = [from_tensor(data[a:b], text) for a, b, text in fields["layers"]]
        pointer = native.result_of("experts_borrow", device, *structs(layers))
    else:
        pointer = native.result_of(
            "layer_borrow", device, from_tensor(data, note).struct()
        )
    return Handle(fields["n"], fields["k"], pointer, count)


def handle_of(device: Any, data: Tensor, note: str) -> Handle:
    """It lasts until the bytes change or are freed."""
    key = device, data.data_ptr(), data.numel(), note
    version = 0 if data.is_inference() else data._version
    known = _handles.get(key)
    if known is None or known[1] != version:
        handle = _attach(device, data, note)
        if known is None:
            weakref.finalize(data.untyped_storage(), _handles.pop, key, None)
        known = _handles[key] = handle, version
    return known[0]
