"""The operations on NumPy arrays. Each also takes `on` ("ref", "emu", "sass" or "cuda") and `arch`.

Types are NumPy's, or are named "f16", "bf16", "f32" and "f64". bf16 values are held as uint16.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from . import calls, native
from .native import ffi, library
from .site import Handle, Site, open_device
from .weights import Weights, dtype_of, plain, structs

_TYPES = {"f16": "f2", "bf16": "u2", "f32": "f4", "f64": "f8"}
_FLAGS = {
    library.T4_FLAG_NOT_FINITE: "an output is Inf or NaN",
    library.T4_FLAG_OUTPUT_UNDERFLOW: "an output underflowed to zero",
    library.T4_FLAG_INPUT_UNDERFLOW: "an activation lost bits",
    library.T4_FLAG_WEIGHT_UNDERFLOW: "a weight lost bits",
    library.T4_FLAG_SKIPPED: "the step was skipped",
    library.T4_FLAG_BAD_LENGTH: "a length lies outside the cache",
    library.T4_FLAG_BAD_CHOICE: "a token chose an expert that there is not",
}


class _NumpySite(Site, ExitStack):
    def __init__(self, on: str, arch: str) -> None:
        super().__init__()
        self.on, self.device = on, open_device(on, arch)
        self.layers: list[Handle] = []
        self.outputs: list[tuple[np.ndarray, int]] = []

    def dtype_of(self, array: np.ndarray) -> str:
        return dtype_of(array)

    def empty(self, shape: Sequence[int], dtype: str) -> np.ndarray:
        return np.zeros(shape, _TYPES[dtype])

    def place(self, array: np.ndarray, is_written: bool) -> int:
        if is_written and not array.flags.writeable:
            raise native.InputError("an array that the call changes is read-only")
        values = plain(array)
        address: int = native.result_of("device_alloc", self.device, values.nbytes)
        self.callback(library.t4_device_free, self.device, address)
        self._copy("device_write", address, values)
        if is_written:
            self.outputs.append((array, address))
        return address

    def _copy(self, name: str, address: int, host: np.ndarray) -> None:
        native.call(name, self.device, address, native.pointer_to(host), host.nbytes)

    def layer(self, layer: Weights | Sequence[Weights]) -> tuple[Handle, None]:
        way = "borrow" if self.on == "ref" else "create"
        if isinstance(layer, Weights):
            pointer = native.result_of(f"layer_{way}", self.device, layer.struct())
            self.layers.append(Handle(layer.n, layer.k, pointer))
        else:
            pointer = native.result_of(f"experts_{way}", self.device, *structs(layer))
            self.layers.append(Handle(layer[0].n, layer[0].k, pointer, len(layer)))
        return self.layers[-1], None

    def fetch_outputs(self) -> None:
        native.call("device_wait", self.device, ffi.NULL)
        for array, address in self.outputs:
            values = np.empty(array.shape, array.dtype.newbyteorder("="))
            self._copy("device_read", address, values)
            array[...] = values


def _with_type_named(argument: Any) -> Any:
    is_type = isinstance(argument, (type, np.dtype))
    return dtype_of(np.empty(0, argument)) if is_type else argument


def _on_arrays(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def run(
        *arguments: Any, on: str = "ref", arch: str = "turing", **named: Any
    ) -> Any:
        arguments = tuple(map(_with_type_named, arguments))
        named = {name: _with_type_named(value) for name, value in named.items()}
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


globals().update({name: _on_arrays(call) for name, call in calls.OPERATIONS.items()})
if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
