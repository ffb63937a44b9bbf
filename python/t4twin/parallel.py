"""Quantised layers shared between processes, over torch.distributed."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from . import ops
from .classes import is_intercepted
from .fusion import LLAMA_STYLE
from .linear import QuantLinear, autocast
from .native import InputError

BY_ROWS = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")
BY_COLUMNS = ("o_proj", "down_proj")


def _summed(values: Tensor, group: Any) -> Tensor:
    total = values.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    dist.all_reduce(total, group=group)
    return total.to(values.dtype)


def _gathered(values: Tensor, group: Any) -> Tensor:
    parts = [values.new_empty(values.shape) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, values.contiguous(), group)
    return torch.cat(parts, -1)


def _own_part(values: Tensor, group: Any) -> Tensor:
    return values.chunk(dist.get_world_size(group), -1)[dist.get_rank(group)]


def _unchanged(values: Tensor, _: Any) -> Tensor:
    return values


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, group: Any, forward: Any, backward: Any
    ) -> Tensor:
        ctx.group, ctx.backward_exchange = group, backward
        return forward(values, group)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.backward_exchange(gradient, ctx.group), None, None, None


class ShardedLinear(nn.Module):
    """This process's equal part of a layer: some "rows" of W (outputs), or some "columns" (inputs).

    It takes and gives whole tensors. With `split`, the side that is cut stays so, which lets a layer
    cut by rows feed one cut by columns with no exchange between.
    """

    def __init__(
        self,
        layer: QuantLinear,
        by: str,
        group: Any = None,
        split: bool = False,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        if by not in ("rows", "columns"):
            raise InputError(f'a layer is cut by "rows" or "columns", not {by!r}')
        spans = {"rows": range(layer.out_features), "columns": range(layer.in_features)}
        count, rank = dist.get_world_size(group), dist.get_rank(group)
        size, left_over = divmod(len(spans[by]), count)
        if left_over:
            raise InputError(
                f"{len(spans[by])} {by} cannot be shared evenly among {count} processes"
            )
        spans[by] = range(rank * size, (rank + 1) * size)
        self.part = QuantLinear(
            layer.weights().part(**spans),
            device or layer.weight.device,
            layer.weight.dtype,
        )
        self.part.batch_invariant = layer.batch_invariant
        self.part.activations = layer.activations
        self.by, self.group, self.split = by, group, split

    def forward(self, x: Tensor) -> Tensor:
        part = self.part
        if self.by == "rows":
            y = part(_Exchange.apply(x, self.group, _unchanged, _summed))
            return (
                y
                if self.split
                else _Exchange.apply(y, self.group, _gathered, _own_part)
            )
        if not self.split:
            x = _Exchange.apply(x, self.group, _own_part, _gathered)
        x, w = autocast(x), part.weight
        activations = part.activations_at(x.numel() // part.in_features)
        options = torch.float32, "auto", part.batch_invariant, part.bias, activations
        y = ops.matmul(x, w.packed, w.note, *options)
        return _Exchange.apply(y, self.group, _summed, _unchanged).to(x.dtype)


def shard(
    model: Any, group: Any = None, device: torch.device | str | None = None
) -> Any:
    """Shares out the heads and MLPs of a Llama-style model, in place, and moves it to `device`."""
    config, count = model.config, dist.get_world_size(group)
    if config.model_type not in LLAMA_STYLE:
        raise InputError(
            f"only {', '.join(LLAMA_STYLE)} are sharded whole; use ShardedLinear"
        )
    if config.num_key_value_heads % count:
        raise InputError(
            f"{config.num_key_value_heads} key-value heads cannot be shared evenly among {count} processes"
        )
    parts = {}
    for name, module in model.named_modules():
        if (role := name.rpartition(".")[2]) in BY_ROWS + BY_COLUMNS:
            if type(module) is not QuantLinear or is_intercepted(module):
                raise InputError(f"{name} is not a bare quantised layer")
            parts[name] = ShardedLinear(
                module, "rows" if role in BY_ROWS else "columns", group, True, device
            )
    for name, part in parts.items():
        model.set_submodule(name, part.train(model.training))
    return model.to(device) if device else model
