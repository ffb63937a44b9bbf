"""Rotary tables that are the same on every host."""

import decimal
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from . import ops
from .notices import left_to_pytorch
from .quantized import DTYPES

TURNS_A_RADIAN = 2**64 / math.tau


class _ExactPowers(TorchFunctionMode):
    """The one step of transformers' frequencies whose rounding depends on the CPU's vector unit."""

    def __torch_function__(
        self, func: Any, _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not Tensor.__rpow__:
            return func(*args, **(kwargs or {}))
        exponents, base = args
        context = decimal.Context(prec=40)
        powers = [
            float(context.power(decimal.Decimal(base), decimal.Decimal(exponent)))
            for exponent in exponents.tolist()
        ]
        return torch.tensor(powers, dtype=exponents.dtype)


def settle_frequencies(module: nn.Module) -> None:
    """Computes them again, exactly. Those that the user has changed stay."""
    with torch.device("cpu"), _ExactPowers():
        exact = type(module)(module.config)
    for name, buffer in module.named_buffers():
        values = getattr(exact, name).to(buffer.device)
        tolerance = 8 * torch.finfo(buffer.dtype).eps
        rounded = values.to(buffer.dtype)
        if values.shape == buffer.shape and torch.allclose(
            rounded, buffer, tolerance, 0
        ):
            setattr(module, name, values)


class Rotary(nn.Module):
    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """A cast leaves the frequencies in f32, as they are when the model is loaded again."""

        def move(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        return super()._apply(move, recurse)

    def follows_length(self) -> bool:
        kinds = (
            self.rope_type.values()
            if isinstance(self.rope_type, dict)
            else [self.rope_type]
        )
        return any("dynamic" in kind or kind == "longrope" for kind in kinds)

    def forward(
        self, x: Tensor, position_ids: Tensor, layer_type: str | None = None
    ) -> Any:
        if (
            self.follows_length()
            or x.dtype not in DTYPES
            or position_ids.is_floating_point()
        ):
            left_to_pytorch(
                "rotary tables that follow the length, or are not of whole positions"
            )
            return super().forward(x, position_ids, *filter(None, [layer_type]))
        prefix = f"{layer_type}_" if layer_type else ""
        frequencies = getattr(self, f"{prefix}inv_freq").to(x.device, torch.float64)
        turns, factor = (
            (frequencies * TURNS_A_RADIAN).long(),
            getattr(self, f"{prefix}attention_scaling"),
        )
        return ops.quick.rope_tables(
            position_ids.to(x.device, torch.int64), turns, float(factor), x.dtype
        )


class HalfRotary(Rotary):
    """gpt-oss's tables have each angle once."""

    def forward(self, x: Tensor, position_ids: Tensor, *_: Any) -> Any:
        half = len(self.inv_freq)
        return tuple(t[..., :half] for t in super().forward(x, position_ids))
