"""PyTorch's side of a call: CUDA tensors run the kernels, and CPU tensors the twins."""

import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .native import InputError, ffi, library, text
from .site import Handle, Site, open_device
from .storage import ALIGNMENT, handle_of, read_note

TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
_NAMES = {dtype: name for name, dtype in TYPES.items()}
_CPU = torch.device("cpu")
_STREAM = ffi.typeof("void *")
# A QuantLinear's note ends in "@" and its key here, by which an op finds the bias.
LAYERS: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


def name_of(dtype: torch.dtype) -> str:
    return _NAMES.get(dtype) or str(dtype).removeprefix("torch.")


class set_arch:
    """From now on, or for a `with` block, CPU tensors get the bits of this GPU. It holds for all threads.

    The number of SMs matters too, as it chooses a matmul's path; 0 is a T4's.
    """

    twins = open_device("ref")

    def __init__(self, arch: str = "turing", sms: int = 0) -> None:
        self.before, set_arch.twins = set_arch.twins, open_device("ref", arch, sms=sms)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        set_arch.twins = self.before


def get_arch(device: torch.device | str | int = "cpu") -> tuple[str, int]:
    """The arguments of `set_arch` that give this device's bits."""
    place = torch.empty(0, device=device).device
    info = library.t4_device_describe(_open(place))
    if not info.arch_is_known:
        raise InputError(
            f"the tensor-core arithmetic of {text(info.name)} is not known"
        )
    return text(library.t4_arch_name(info.arch)), info.sms


def _open(device: torch.device) -> Any:
    return set_arch.twins if device == _CPU else _open_gpu(device)


@functools.cache
def _open_gpu(device: torch.device) -> Any:
    if device.type != "cuda":
        raise InputError(f"t4twin runs on the CPU or on CUDA, not on {device}")
    with torch.cuda.device(device):
        # The library takes the thread's context, which PyTorch makes current only when it must.
        torch.cuda.mem_get_info(device)
        return open_device("cuda", gpu=device.index)


class TracingSite(Site):
    """Checks the arguments and makes the outputs, and calls nothing."""

    def __init__(self, first: Tensor, others: Iterable[Tensor | None]) -> None:
        self.first, self.torch_device = first, first.device
        for tensor in others:
            if tensor is not None:
                self.check_device(tensor)

    def check_device(self, tensor: Tensor) -> None:
        if tensor.device != self.torch_device:
            raise InputError(
                f"the tensors must be on one device, not on {self.torch_device} and {tensor.device}"
            )

    def dtype_of(self, array: Tensor) -> str:
        return name_of(array.dtype)

    def empty(self, shape: Sequence[int], dtype: str) -> Tensor:
        return self.first.new_empty(shape, dtype=TYPES[dtype])

    def place(self, array: Tensor, is_written: bool) -> int:
        return 0

    def layer(self, layer: tuple[Tensor, str]) -> tuple[Handle, Tensor | None]:
        fields = read_note(layer[1].partition("@")[0])
        return Handle(fields["n"], fields["k"], None, fields.get("count", 0)), None

    @staticmethod
    def call(name: str, *arguments: Any) -> None:
        pass

    def scratch_bytes(self, query: str, *arguments: Any) -> int:
        return 0

    def workspace(self, scratch_bytes: int) -> None:
        pass

    def fetch_outputs(self) -> None:
        pass


class TorchSite(TracingSite):
    call = staticmethod(Site.call)
    scratch_bytes = Site.scratch_bytes
    workspace = Site.workspace

    def __init__(self, first: Tensor, others: Iterable[Tensor | None]) -> None:
        super().__init__(first, others)
        self.device = _open(self.torch_device)
        self.held: list[Tensor] = []
        self.copies: list[tuple[Tensor, Tensor]] = []
        if first.is_cuda:
            raw = torch._C._cuda_getCurrentRawStream(self.torch_device.index)
            self.stream = ffi.cast(_STREAM, raw)

    def place(self, array: Tensor, is_written: bool) -> int:
        address: int = array.data_ptr()
        if address % ALIGNMENT or not array.is_contiguous():
            view, array = array, array.clone(memory_format=torch.contiguous_format)
            address = array.data_ptr()
            if is_written:
                self.copies.append((view, array))
        self.held.append(array)
        return address

    def heads(
        self,
        name: str,
        array: Tensor,
        shape: Sequence[int],
        dtype: str,
        is_written: bool = False,
    ) -> tuple[int, ...]:
        """A view needs no copy, so a cache is read and written where it lies."""
        self.check(name, array, shape, dtype)
        *outer, inner = (
            stride if size > 1 else 0
            for size, stride in zip(shape, array.stride(), strict=True)
        )
        address = array.data_ptr()
        if address % ALIGNMENT or inner != 1 or any(stride % 8 for stride in outer):
            return super().heads(name, array, shape, dtype, is_written)
        return address, *outer

    def layer(self, layer: tuple[Tensor, str]) -> tuple[Handle, Tensor | None]:
        (data, note), bias = layer, None
        if note[-1:] != "}":
            note, _, key = note.partition("@")
            if key not in LAYERS:
                raise InputError("the note's layer, which has the bias, is gone")
            if (bias := LAYERS[key].bias) is not None:
                self.check_device(bias)
        return handle_of(self.device, data, note), bias

    def fetch_outputs(self) -> None:
        for view, copy in self.copies:
            view.copy_(copy)
