"""The operations on NumPy arrays. Each also takes `on` ("ref", "emu" or "cuda") and `arch`.

Types are named "f16", "bf16", "f32" and "f64". bf16 values are held as uint16.
"""

import ctypes
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import calls, native
from .site import Site, open_device
from .weights import Weights, dtype_of, plain

_TYPES = {"f16": "f2", "bf16": "u2", "f32": "f4", "f64": "f8"}
_FLAGS = {
    1: "an output is Inf or NaN",
    2: "an output underflowed to zero",
    4: "an activation lost bits",
    8: "a weight lost bits",
    16: "the step was skipped",
}


class _NumpySite(Site):
    def __init__(self, on: str, arch: str) -> None:
        super().__init__()
        self.device = open_device(on, arch)
        self.outputs: list[tuple[np.ndarray, int]] = []

    def dtype_of(self, array: np.ndarray) -> str:
        return dtype_of(array)

    def empty(self, shape: Sequence[int], dtype: str) -> np.ndarray:
        return np.zeros(shape, _TYPES[dtype])

    def place(self, array: np.ndarray, is_written: bool) -> int:
        if is_written and not array.flags.writeable:
            raise native.InputError("an array that the call changes is read-only")
        values = plain(array)
        address = native.result_of(
            "device_alloc", native.Address, self.device, values.nbytes
        )
        self.callback(native.library.t4_device_free, self.device, address)
        native.call(
            "device_write", self.device, address, values.ctypes.data, values.nbytes
        )
        if is_written:
            self.outputs.append((array, address.value))
        return int(address.value)

    def layer(self, layer: Weights) -> tuple[ctypes.c_void_p, int, int]:
        return self.own_layer("layer_create", layer.struct()), layer.n, layer.k

    def fetch_outputs(self) -> None:
        native.call("device_wait", self.device, None)
        for array, address in self.outputs:
            values = np.empty(array.shape, array.dtype.newbyteorder("="))
            native.call(
                "device_read", self.device, address, values.ctypes.data, values.nbytes
            )
            array[...] = values


def _on_arrays(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def run(
        *arguments: Any, on: str = "ref", arch: str = "turing", **named: Any
    ) -> Any:
        flags = np.zeros((), "u4")
        with _NumpySite(on, arch) as site:
            site.flags = site.place(flags, True)
            result = call(site, *arguments, **named)
            site.fetch_outputs()
        for bit, meaning in _FLAGS.items():
            if flags & bit:
                warnings.warn(
                    f"{call.__name__}: {meaning}", RuntimeWarning, stacklevel=2
                )
        return result

    del run.__wrapped__  # whose signature begins with the site
    return run


matmul = _on_arrays(calls.matmul)
matmul_backward_input = _on_arrays(calls.matmul_backward_input)
dequant = _on_arrays(calls.dequant)
rmsnorm = _on_arrays(calls.rmsnorm)
add_rmsnorm = _on_arrays(calls.add_rmsnorm)
rmsnorm_backward = _on_arrays(calls.rmsnorm_backward)
swiglu = _on_arrays(calls.swiglu)
swiglu_backward = _on_arrays(calls.swiglu_backward)
norm_gate_up = _on_arrays(calls.norm_gate_up)
linear = _on_arrays(calls.linear)
linear_backward_input = _on_arrays(calls.linear_backward_input)
linear_backward_weight = _on_arrays(calls.linear_backward_weight)
backward_silu = _on_arrays(calls.backward_silu)
backward_adamw = _on_arrays(calls.backward_adamw)
adamw = _on_arrays(calls.adamw)
gradient_norm = _on_arrays(calls.gradient_norm)
saxpy = _on_arrays(calls.saxpy)
sgemm = _on_arrays(calls.sgemm)
dgemm = _on_arrays(calls.dgemm)
