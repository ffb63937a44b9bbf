"""One projection of all of a mixture's experts, quantised, which passes for transformers' tensor."""

import json
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from .lazy import Lazy
from .quantized import DTYPES, Matrix, QuantizedWeight
from .storage import Span, stack_to_tensor
from .weights import Weights

aten = torch.ops.aten
Part = Sequence[Weights]


@dataclass
class _Place:
    """One of a module's parameters, under the name that a Matrix expects."""

    module: nn.Module
    name: str

    @property
    def weight(self) -> Any:
        return self.module._parameters.get(self.name)

    @weight.setter
    def weight(self, value: nn.Parameter) -> None:
        setattr(self.module, self.name, value)


@dataclass(eq=False)
class Stack(Matrix):
    """Its bytes are one part, or two where gate and up cannot be one layer. A part is what
    `grouped_matmul` takes, and each of its members is also a layer.
    """

    shape: tuple[int, ...] = ()
    parts: tuple[Span, ...] = ()
    members: tuple[tuple[Span, ...], ...] = ()
    sides: Sequence[Sequence[Weights | None]] = ()
    is_transposed: bool = False  # whether transformers has [experts, inputs, outputs]
    is_interleaved: bool = False  # whether gate and up take turns among the outputs

    def holding(self, parts: Sequence[Part], device: torch.device) -> "Stack":
        tensors, spans, members, start = [], [], [], 0
        for part in parts:
            data, note, own = stack_to_tensor(part, device)
            tensors.append(data)
            spans.append((start, start + len(data), note))
            members.append(tuple((start + a, start + b, text) for a, b, text in own))
            start += len(data)
        with torch.inference_mode(False):
            data = torch.cat(tensors) if tensors[1:] else tensors[0]
        sides = [
            [weights.without_codes() if data.is_cuda else None for weights in part]
            for part in parts
        ]
        n, k = sum(part[0].n for part in parts), parts[0][0].k
        return replace(
            self,
            shape=(len(parts[0]), *((k, n) if self.is_transposed else (n, k))),
            data=data,
            note=json.dumps({"format": "+".join(part[0].format for part in parts)}),
            parts=tuple(spans),
            members=tuple(members),
            sides=sides,
        )

    def operands(self) -> list[tuple[Tensor, str]]:
        """Each part as the ops take it."""
        if len(self.parts) == 1:
            return [(self.data, self.parts[0][2])]
        return [(self.data[start:end], note) for start, end, note in self.parts]

    def member(self, part: int, expert: int) -> Matrix:
        start, end, note = self.members[part][expert]
        side = self.sides[part][expert] if self.sides else None
        return Matrix(self.data[start:end], note, self.dtype, side)

    def unpacked(self) -> list[Part]:
        return [
            [self.member(part, expert).weights() for expert in range(len(members))]
            for part, members in enumerate(self.members)
        ]

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Along their last dimension, which has their outputs."""
        if len(parts) == 1:
            return parts[0]
        return torch.stack(list(parts), -1 if self.is_interleaved else -2).flatten(-2)

    def values(self, experts: range | None = None) -> Tensor:
        if self.note is None:
            return self.data
        count, *size = self.shape
        experts = experts or range(count)
        values = self.data.new_empty((len(experts), *size), dtype=self.dtype)
        for into, expert in zip(values, experts, strict=True):
            parts = (self.member(part, expert) for part in range(len(self.parts)))
            turned = self.join([part.values().T for part in parts])
            into.copy_(turned if self.is_transposed else turned.T)
        return values

    def to(self, device: torch.device, dtype: torch.dtype) -> "Stack":
        if device.type == self.data.device.type or not self.data.numel():
            return replace(self, data=self.data.to(device), dtype=dtype)
        return replace(self, dtype=dtype).holding(self.unpacked(), device)

    def owners(self) -> list[Any]:
        return [
            _Place(module, name)
            for module in filter(None, (reference() for reference in self.layers))
            for name, parameter in module._parameters.items()
            if getattr(parameter, "matrix", None) is self
        ]

    def give_to(self, module: nn.Module) -> None:
        self.layers = (weakref.ref(module),)


class StackedWeight(QuantizedWeight):
    """[experts, outputs, inputs] or its transpose, or a view. Reading it dequantises those experts."""

    matrix: Any

    def is_whole(self) -> bool:
        return is_stacked(self)

    def dequantize(self) -> Tensor:
        stack = self.matrix
        if stack.note is None or self.dtype != stack.dtype or not self.numel():
            return super().dequantize()
        size, offset = stack.shape[1] * stack.shape[2], int(self.storage_offset())
        reach = sum((n - 1) * s for n, s in zip(self.shape, self.stride(), strict=True))
        values = stack.values(range(offset // size, (offset + reach) // size + 1))
        return values.as_strided(self.shape, self.stride(), offset % size)

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        fields = {"data": None, "layers": (), "sides": ()}
        bare = tuple((vars(self.matrix) | fields).items())
        return ["packed"], (bare, (self.storage_offset(), self.dtype))

    @staticmethod
    def __tensor_unflatten__(inner: Any, context: Any, size: Any, stride: Any) -> Any:
        stack = Stack(**dict(context[0]) | {"data": inner["packed"]})
        return StackedWeight.of(stack, size, stride, *context[1])

    @classmethod
    def __torch_dispatch__(
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        first, options = args[0], kwargs or {}
        if is_stacked(first) and func is aten._to_copy.default:
            dtype = options.get("dtype") or first.dtype
            if dtype in DTYPES:
                device = options.get("device") or first.device
                return first._over(first.matrix.to(device, dtype))

        def compute() -> Any:
            return QuantizedWeight.__torch_dispatch__(func, types, args, kwargs)

        # PEFT adds an adapter so before each pass, and our forward does not read the sum.
        if is_stacked(first) and func is aten.baddbmm.default:
            return Lazy(first.shape, first.dtype, first.device, None, compute)
        return compute()

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not is_stacked(self):
            return self.dequantize().__reduce_ex__(protocol)
        stack = self.matrix
        layout = stack.is_transposed, stack.is_interleaved
        return stacked, (stack.unpacked(), self.device, self.dtype, *layout)


def is_stacked(tensor: Any) -> bool:
    """As `is_whole`, which torch.compile would take for an operation on the tensor."""
    return (
        isinstance(tensor, StackedWeight)
        and tensor.note is not None
        and tensor.dtype == tensor.matrix.dtype
        and tensor.is_contiguous()
        and tensor.shape == tensor.matrix.shape
    )


def _empty(dtype: torch.dtype, **fields: Any) -> Stack:
    return Stack(torch.empty(0, dtype=torch.uint8, device="cpu"), "{}", dtype, **fields)


def stacked(
    parts: Sequence[Part],
    device: torch.device,
    dtype: torch.dtype,
    is_transposed: bool,
    is_interleaved: bool,
) -> StackedWeight:
    stack = _empty(dtype, is_transposed=is_transposed, is_interleaved=is_interleaved)
    stack = stack.holding(parts, device)
    return nn.Parameter(StackedWeight.of(stack, stack.shape), False)


def placeholder_like(weight: Tensor) -> StackedWeight:
    """Holds a stack's place while a model loads. It has no bytes."""
    stack = _empty(weight.dtype, shape=tuple(weight.shape))
    return nn.Parameter(StackedWeight.of(stack, stack.shape), False)
