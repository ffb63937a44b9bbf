"""What a call needs of the library that its arrays belong to, be that NumPy or PyTorch."""

import ctypes
import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from . import native
from .native import InputError

Array = Any


@functools.cache
def open_device(backend: str, arch: str = "turing", gpu: int = 0) -> ctypes.c_void_p:
    """Devices stay open for as long as the process lives."""
    options = native.DeviceOptions(
        native.parse("backend", backend), native.parse("arch", arch), gpu=gpu
    )
    device: ctypes.c_void_p = native.result_of("device_open", ctypes.c_void_p, options)
    return device


class Site(ExitStack, ABC):
    """One call's device, stream and memory. Leaving it puts the outputs in their arrays."""

    device: ctypes.c_void_p
    stream: int = 0
    flags: int = 0

    @abstractmethod
    def dtype_of(self, array: Array) -> str: ...

    @abstractmethod
    def empty(self, shape: Sequence[int], dtype: str) -> Array: ...

    @abstractmethod
    def place(self, array: Array, is_written: bool) -> int:
        """The address of the array, or of a copy that is contiguous and aligned."""

    @abstractmethod
    def layer(self, layer: Any) -> tuple[ctypes.c_void_p, int, int]:
        """A t4_layer, with its N and K."""

    def code_of(self, array: Array | str | None) -> int:
        if array is None:
            return 0
        name = array if isinstance(array, str) else self.dtype_of(array)
        if name not in native.DTYPES:
            raise InputError(f"arrays must be f16, bf16 or f32, not {name}")
        return native.DTYPES.index(name)

    def address(
        self,
        name: str,
        array: Array | None,
        shape: Sequence[int] | None = None,
        dtype: str | None = None,
        is_written: bool = False,
    ) -> int:
        if array is None:
            return 0
        if shape is not None and tuple(array.shape) != tuple(shape):
            raise InputError(
                f"{name} has the shape {tuple(array.shape)}, not {tuple(shape)}"
            )
        if dtype and self.dtype_of(array) != dtype:
            raise InputError(f"{name} is {self.dtype_of(array)}, not {dtype}")
        return self.place(array, is_written)

    def output(self, shape: Sequence[int], dtype: str) -> tuple[Array, int]:
        self.code_of(dtype)
        array = self.empty(shape, dtype)
        return array, self.place(array, True)

    def workspace(self, scratch_bytes: int) -> Any:
        scratch = (
            self.place(self.empty([-(-scratch_bytes // 4)], "f32"), False)
            if scratch_bytes
            else 0
        )
        counters = native.result_of(
            "stream_counters", native.Address, self.device, self.stream
        )
        return native.Workspace(scratch, scratch_bytes, counters, self.stream)

    def own_layer(self, maker: str, *arguments: Any) -> ctypes.c_void_p:
        layer: ctypes.c_void_p = native.result_of(
            maker, ctypes.c_void_p, self.device, *arguments
        )
        self.callback(native.library.t4_layer_destroy, layer)
        return layer
