"""What a call needs of the library that its arrays belong to, be that NumPy or PyTorch."""

import functools
from collections.abc import Sequence
from typing import Any

from . import native
from .native import InputError, ffi, library

Array = Any
_CODES = {name: code for code, name in enumerate(native.DTYPES)}


@functools.cache
def open_device(backend: str, arch: str = "turing", gpu: int = 0, sms: int = 0) -> Any:
    """Devices stay open for as long as the process lives."""
    options = {
        "backend": native.parse("backend", backend),
        "arch": native.parse("arch", arch),
        "gpu": gpu,
        "sms": sms,
    }
    return native.result_of("device_open", [options])


class Handle:
    """A t4_layer and the launches that it shares with others, or a t4_experts of `count`.

    A trace has only the sizes.
    """

    def __init__(self, n: int, k: int, pointer: Any = None, count: int = 0) -> None:
        self.n, self.k, self.count = n, k, count
        destroy = library.t4_experts_destroy if count else library.t4_layer_destroy
        self.pointer = pointer and ffi.gc(pointer, destroy)
        self._shared: dict[str, tuple[list[Handle], Any]] = {}
        self._last_query: tuple[Any, int] = None, 0

    def scratch_bytes(self, site: "Site", query: str, options: dict[str, Any]) -> int:
        """Decode asks the same again and again."""
        last = self._last_query
        if last[0] != (query, options):
            size = site.scratch_bytes(query, self.pointer, [options])
            last = self._last_query = (query, dict(options)), size
        return last[1]

    def shared_with(self, kind: str, others: list["Handle"]) -> Any:
        """The t4_gate_up or t4_joined that begins with this layer."""
        known, shared = self._shared.get(kind, (None, None))
        if self.pointer and known != others:
            pointers = [self.pointer, *(other.pointer for other in others)]
            given = pointers if kind == "gate_up" else (pointers, len(pointers))
            made = native.result_of(f"{kind}_create", *given)
            shared = ffi.gc(made, getattr(library, f"t4_{kind}_destroy"))
            self._shared[kind] = others, shared
        return shared


class Site:
    """One call's device, stream and memory."""

    device: Any = None
    stream: Any = ffi.NULL
    flags: int = 0

    def dtype_of(self, array: Array) -> str:
        raise NotImplementedError

    def empty(self, shape: Sequence[int], dtype: str) -> Array:
        raise NotImplementedError

    def place(self, array: Array, is_written: bool) -> int:
        """The address of the array, or of a copy that is contiguous and aligned."""
        raise NotImplementedError

    def layer(self, layer: Any) -> tuple[Handle, Array | None]:
        """With the bias that the layer keeps apart, if it does."""
        raise NotImplementedError

    call = staticmethod(native.call)

    def scratch_bytes(self, query: str, *arguments: Any) -> int:
        answer = native.result_of(query, *arguments)
        return answer if isinstance(answer, int) else answer.scratch_bytes

    def workspace(self, scratch_bytes: int) -> Any:
        scratch = scratch_bytes and self.place(
            self.empty([-(-scratch_bytes // 4)], "f32"), False
        )
        counters = native.result_of("stream_counters", self.device, self.stream)
        return [(scratch, scratch_bytes, counters, self.stream)]

    def code_of(self, array: Array | str | None) -> int:
        if array is None:
            return 0
        name = array if type(array) is str else self.dtype_of(array)
        if name not in _CODES:
            raise InputError(f"arrays must be f16, bf16 or f32, not {name}")
        return _CODES[name]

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
        self.check(name, array, shape, dtype)
        return self.place(array, is_written)

    def heads(
        self,
        name: str,
        array: Array,
        shape: Sequence[int],
        dtype: str,
        is_written: bool = False,
    ) -> tuple[int, ...]:
        """A t4_heads."""
        _, heads, tokens, size = shape
        address = self.address(name, array, shape, dtype, is_written)
        return address, heads * tokens * size, tokens * size, size

    def check(
        self, name: str, array: Array, shape: Sequence[int] | None, dtype: str | None
    ) -> None:
        if shape is not None and tuple(array.shape) != tuple(shape):
            raise InputError(
                f"{name} has the shape {tuple(array.shape)}, not {tuple(shape)}"
            )
        if dtype and self.dtype_of(array) != dtype:
            raise InputError(f"{name} is {self.dtype_of(array)}, not {dtype}")

    def output(self, shape: Sequence[int], dtype: str) -> tuple[Array, int]:
        self.code_of(dtype)
        array = self.empty(shape, dtype)
        return array, self.place(array, True)
