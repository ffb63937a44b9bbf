"""The parts of a Llama-style block, on the fused kernels. Their state dicts are the originals'."""

import torch
from torch import Tensor, nn

from . import ops
from .linear import QuantLinear
from .native import InputError

FUSED_ROWS = 16


class RMSNorm(nn.Module):
    """One that `is_deferred` passes x on, and the GatedMLP after it applies the norm."""

    def __init__(
        self, weight: nn.Parameter, eps: float, is_deferred: bool = False
    ) -> None:
        super().__init__()
        self.weight, self.variance_epsilon, self.is_deferred = weight, eps, is_deferred

    def forward(self, x: Tensor) -> Tensor:
        return (
            x
            if self.is_deferred
            else ops.rmsnorm(x, self.weight, self.variance_epsilon)
        )

    def extra_repr(self) -> str:
        return f"eps={self.variance_epsilon}" + (
            ", applied by the MLP" if self.is_deferred else ""
        )


def _can_pair(gate: nn.Module, up: nn.Module) -> bool:
    if not (type(gate) is type(up) is QuantLinear):
        return False
    no_rows = gate.weight.new_empty((0, gate.in_features), dtype=torch.float16)
    try:
        ops.norm_gate_up(no_rows, None, 0, gate.weight, gate.note, up.weight, up.note)
    except InputError:
        return False
    return True


class GatedMLP(nn.Module):
    """down(SiLU(gate(h)) * up(h)) with h = norm(x). `is_paired` says if decode takes one launch for all but down."""

    def __init__(self, mlp: nn.Module, norm: RMSNorm) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = (
            mlp.gate_proj,
            mlp.up_proj,
            mlp.down_proj,
        )
        self._norm = (norm,)  # which stays the block's child, not ours
        self._pair()
        self.register_load_state_dict_post_hook(GatedMLP._pair)

    def _pair(self, *_: object) -> None:
        self.is_paired = _can_pair(self.gate_proj, self.up_proj)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_proj, self.up_proj
        weight, eps = self._norm[0].weight, self._norm[0].variance_epsilon
        needs_gradient = torch.is_grad_enabled() and (
            x.requires_grad or weight.requires_grad
        )
        # An adapter may have wrapped either layer since.
        is_bare = type(gate) is type(up) is QuantLinear and not gate.batch_invariant
        if (
            self.is_paired
            and is_bare
            and not needs_gradient
            and x.numel() <= FUSED_ROWS * x.shape[-1]
        ):
            return self.down_proj(
                ops.norm_gate_up(
                    x, weight, eps, gate.weight, gate.note, up.weight, up.note
                )
            )
        h = ops.rmsnorm(x, weight, eps)
        return self.down_proj(ops.swiglu(gate(h), up(h)))

    def extra_repr(self) -> str:
        return f"is_paired={self.is_paired}"
