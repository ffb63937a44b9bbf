"""PyTorch's side of a call: CUDA tensors run the kernels, and CPU tensors the twins."""

import ctypes
import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import native
from .native import InputError
from .site import Site, open_device
from .weights import ARRAY_TYPES, Weights

TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
_NAMES = {dtype: name for name, dtype in TYPES.items()}
ALIGNMENT = 16


def name_of(dtype: torch.dtype) -> str:
    return _NAMES.get(dtype, str(dtype).removeprefix("torch."))


def to_tensor(weights: Weights, device: torch.device) -> tuple[Tensor, str]:
    """A layer as bytes, and the note that says how to read them: packed for a GPU, plain for the CPU."""
    note: dict[str, Any] = {"n": weights.n, "k": weights.k}
    if device.type == "cuda":
        packing, data = weights.pack()
        note["packing"] = packing.hex()
    elif device.type == "cpu":
        native.call("weights_check", weights.struct())
        arrays = sorted(weights.arrays.items(), key=lambda item: -item[1].itemsize)
        data = np.concatenate([array.reshape(-1).view("u1") for _, array in arrays])
        note |= {
            "format": weights.format,
            "group_size": weights.group_size,
            "scale_offset": weights.scale_offset,
            "bytes": {name: array.nbytes for name, array in arrays},
        }
    else:
        raise InputError(
            f"a quantised layer runs on the CPU or on CUDA, not on {device}"
        )
    return torch.from_numpy(data).to(device), json.dumps(note)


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


@functools.cache
def _open_gpu(index: int) -> ctypes.c_void_p:
    with torch.cuda.device(index):
        # The library takes the thread's context, which PyTorch makes current only when it must.
        torch.cuda.mem_get_info(index)
        return open_device("cuda", gpu=index)


class TorchSite(Site):
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        devices = {tensor.device for tensor in tensors}
        if len(devices) != 1:
            raise InputError(
                f"the tensors must be on one device, not on {sorted(map(str, devices))}"
            )
        self.torch_device = devices.pop()
        self.held: list[Tensor] = []
        self.copies: list[tuple[Tensor, Tensor]] = []
        if self.torch_device.type == "cuda":
            self.device = _open_gpu(self.torch_device.index)
            self.stream = torch.cuda.current_stream(self.torch_device).cuda_stream
        elif self.torch_device.type == "cpu":
            self.device = open_device("ref")
        else:
            raise InputError(
                f"t4twin runs on the CPU or on CUDA, not on {self.torch_device}"
            )

    def dtype_of(self, array: Tensor) -> str:
        return name_of(array.dtype)

    def empty(self, shape: Sequence[int], dtype: str) -> Tensor:
        return torch.empty(tuple(shape), dtype=TYPES[dtype], device=self.torch_device)

    def place(self, array: Tensor, is_written: bool) -> int:
        if not array.is_contiguous() or array.data_ptr() % ALIGNMENT:
            view, array = array, array.clone(memory_format=torch.contiguous_format)
            if is_written:
                self.copies.append((view, array))
        self.held.append(array)
        return int(array.data_ptr())

    def layer(self, layer: tuple[Tensor, str]) -> tuple[ctypes.c_void_p, int, int]:
        data, fields = layer[0], read_note(layer[1])
        if data.dtype != torch.uint8 or data.is_cuda != ("packing" in fields):
            raise InputError(
                "a layer's bytes cannot be moved or cast by themselves; use the module's .to()"
            )
        if data.is_cuda:
            note = native.LayerNote.from_buffer_copy(bytes.fromhex(fields["packing"]))
            handle = self.own_layer(
                "layer_attach", note, self.place(data, False), data.numel()
            )
        else:
            handle = self.own_layer("layer_create", from_tensor(*layer).struct())
        return handle, fields["n"], fields["k"]

    def fetch_outputs(self) -> None:
        for view, copy in self.copies:
            view.copy_(copy)
