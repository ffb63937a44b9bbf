"""A block's linear layers, in as few launches as they allow."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from . import ops
from .classes import is_intercepted
from .head import dense_operands
from .linear import QuantLinear, autocast
from .native import InputError, library
from .notices import left_to_pytorch
from .quantized import QuantizedWeight
from .tensors import TorchSite

JOINED_ROWS = library.T4_JOINED_MAX_M


def is_bare(layer: Any) -> bool:
    """Whether a kernel may stand for this layer in decode, and nobody could tell."""
    weight = layer._parameters.get("weight")
    return (
        type(layer) is QuantLinear
        and isinstance(weight, QuantizedWeight)
        and weight.note is not None
        and layer.activations_at(1) == "exact"
        and not is_intercepted(layer)
    )


def can_share(kind: str, layers: Sequence[Any]) -> bool:
    """Whether the library makes a "gate_up" or a "joined" of them."""
    if not all(map(is_bare, layers)):
        return False
    types = [layer.bias.dtype for layer in layers if layer.bias is not None]
    if any(dtype != types[0] for dtype in types):
        return False
    # A compiler cannot ask the library, and takes the last answer.
    if not torch.compiler.is_compiling():
        vars(layers[0])[f"_is_{kind}"] = _ask_library(
            kind, [each.weight for each in layers]
        )
    return bool(getattr(layers[0], f"_is_{kind}", False))


def _ask_library(kind: str, weights: Sequence[Any]) -> bool:
    try:
        site = TorchSite(weights[0].packed, [w.packed for w in weights])
        first, *rest = (site.layer((w.packed, w.note))[0] for w in weights)
        first.shared_with(kind, rest)
    except InputError:
        return False
    return True


class OurProducts(TorchFunctionMode):
    """Takes the 16-bit products inside an adapter or a hooked layer, which runs as itself. A T4 has no bf16."""

    def __init__(self, batch_invariant: bool) -> None:
        super().__init__()
        self.batch_invariant = batch_invariant

    def __torch_function__(
        self, func: Any, _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.linear and not kwargs:
            operands = dense_operands(*args)
            if operands and operands[0].dtype != torch.float32:
                return ops.quick.dense_matmul(*operands, self.batch_invariant)
            left_to_pytorch("the products of f32 adapters and hooked f32 layers")
        return func(*args, **(kwargs or {}))


def project(layer: Any, x: Tensor, batch_invariant: bool = False) -> Tensor:
    if isinstance(layer, QuantLinear):
        return layer(x)
    is_plain = type(layer) is nn.Linear and not is_intercepted(layer)
    if is_plain and (operands := dense_operands(x, layer.weight, layer.bias)):
        return ops.quick.dense_matmul(*operands, batch_invariant)
    with OurProducts(batch_invariant):
        return layer(x)


def project_each(
    layers: Sequence[Any], x: Tensor, batch_invariant: bool = False
) -> Sequence[Tensor]:
    if (
        x.numel() <= JOINED_ROWS * x.shape[-1]
        and can_share("joined", layers)
        and all(each.batch_invariant == layers[0].batch_invariant for each in layers)
        and not ops.needs_gradient(x, *(biases := [layer.bias for layer in layers]))
    ):
        data, notes = (
            [getattr(layer.weight, part) for layer in layers]
            for part in ("packed", "note")
        )
        return ops.quick.joined_matmul(
            autocast(x), data, notes, biases, layers[0].batch_invariant
        )
    return [project(layer, x, batch_invariant) for layer in layers]


def project_and_add(
    layer: Any, x: Tensor, residual: Tensor, batch_invariant: bool = False
) -> Tensor:
    """For one row, the residual rides in the bias's place."""
    if (
        x.numel() == x.shape[-1]
        and is_bare(layer)
        and layer.bias is None
        and not layer.batch_invariant
        and autocast(x).dtype == residual.dtype
        and not ops.needs_gradient(x, residual)
    ):
        weight = layer.weight
        return ops.quick.matmul(
            autocast(x),
            weight.packed,
            weight.note,
            None,
            "auto",
            False,
            residual.flatten(),
        )
    return residual + project(layer, x, batch_invariant)
