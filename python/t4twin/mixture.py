"""experts_implementation="t4twin", through transformers' ExpertsInterface."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.integrations import moe

from . import ops
from .blocks import IS_GELU
from .classes import is_intercepted
from .experts import projections_of
from .gradients import one_hot
from .head import dense_operands
from .linear import autocast
from .notices import left_to_pytorch
from .projections import OurProducts
from .quantized import DTYPES, QuantizedWeight
from .stacks import is_stacked

NAME = "t4twin"
# Outputs of one projection that are held at once when no gradient is needed.
CHUNK = 2**26
GPT_OSS = "GptOssExperts._apply_gate"


def _linear(x: Tensor, w: Tensor, batch_invariant: bool) -> Tensor:
    if (operands := dense_operands(x, w.to(x.dtype))) and x.dtype != torch.float32:
        return ops.quick.dense_matmul(*operands, batch_invariant)
    return nn.functional.linear(x, w.to(x.dtype))


class _Projection(NamedTuple):
    weight: Any
    bias: Tensor | None
    lora: Any  # PEFT's parametrisation, which has each expert's two factors
    batch_invariant: bool

    @classmethod
    def of(cls, module: Any, name: str) -> "_Projection | None":
        weight, lora = module._parameters.get(name), None
        if weight is None:
            lora, *others = changes = module.parametrizations[name]
            if others or type(lora).__name__ != "_LoraFactorsProxy":
                return None
            weight = changes.original
        if not is_stacked(weight):
            return None
        bias = getattr(module, f"{name}_bias") if module.has_bias else None
        return cls(weight, bias, lora, module.batch_invariant)

    @property
    def is_one_call(self) -> bool:
        return self.lora is None and len(self.weight.matrix.parts) == 1

    def _adapted(self, x: Tensor, choices: Tensor, scores: Tensor | None) -> Tensor:
        """All the experts' factors side by side, less those not chosen: no expert is ever dense."""
        a, b = self.lora.rhs, self.lora.lhs
        if self.weight.matrix.is_transposed:
            a, b = b.mT, a.mT
        count, rank, _ = a.shape
        low = _linear(x, a.flatten(0, 1), self.batch_invariant)
        factors = one_hot(choices, count, scores) * self.lora.scaling
        low = low.view(len(x), -1, count, rank) * factors.to(low.dtype)[..., None]
        low = low if scores is None else low.sum(1)
        return _linear(
            low.flatten(-2), b.transpose(0, 1).flatten(1), self.batch_invariant
        )

    def __call__(
        self, x: Tensor, choices: Tensor, scores: Tensor | None = None, *gate: Any
    ) -> Tensor:
        """With scores, it adds each token's choices."""
        stack = self.weight.matrix
        operands = stack.operands()
        options = scores, scores is not None, False, self.batch_invariant, *gate
        if len(operands) == 1 or self.bias is None:
            biases = [self.bias] * len(operands)
        elif stack.is_interleaved:
            biases = [self.bias[:, ::2], self.bias[:, 1::2]]
        else:
            biases = list(self.bias.chunk(2, 1))
        y = stack.join(
            [
                ops.quick.grouped_matmul(x, *part, choices, bias, *options)
                for part, bias in zip(operands, biases, strict=True)
            ]
        )
        return y if self.lora is None else y + self._adapted(x, choices, scores)


def gate_of(module: Any) -> tuple[Any, ...] | None:
    """The arguments by which `grouped_matmul` applies the module's activation, if it can."""
    if not module.has_gate or "_apply_gate" in vars(module):
        return None
    method = type(module)._apply_gate
    if method.__qualname__ == GPT_OSS:
        return "clamped", float(module.alpha), float(module.limit)
    is_silu = (
        method is moe._default_apply_gate
        and IS_GELU.get(type(module.act_fn).__name__) is False
        and not is_intercepted(module.act_fn)
    )
    return ("silu",) if is_silu else None


def _activations(module: Any, up: _Projection, x: Tensor, choices: Tensor) -> Tensor:
    gate = gate_of(module)
    if gate and up.is_one_call and not ops.needs_gradient(x, up.bias):
        return up(x, choices, None, *gate)
    y = up(x, choices)
    if gate == ("silu",):
        return ops.quick.swiglu(*y.chunk(2, -1))
    activation = module._apply_gate if module.has_gate else module.act_fn
    return activation(y.flatten(0, 1)).unflatten(0, choices.shape).to(y.dtype)


def _mix(
    module: Any,
    up: _Projection,
    down: _Projection,
    x: Tensor,
    choices: Tensor,
    scores: Tensor,
) -> Tensor:
    h = _activations(module, up, x, choices)
    if not getattr(module, "has_post_expert_norm", False):
        return down(h, choices, scores)
    y = module._apply_post_expert_norm(
        down(h, choices).flatten(0, 1), choices.flatten()
    )
    terms = y.unflatten(0, choices.shape).float() * scores[..., None]
    return sum(terms.unbind(1))


def _in_pytorch(module: Any, *arguments: Tensor) -> Tensor:
    if not any(isinstance(p, QuantizedWeight) for p in module.parameters()):
        return moe.ALL_EXPERTS_FUNCTIONS["auto"](module, *arguments)
    left_to_pytorch(
        "experts that are partly dense, or have several adapters, which it dequantises"
    )
    return type(module).forward.__wrapped__(module, *arguments)


def experts_forward(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    up, down = (_Projection.of(module, name) for name in projections_of(module))
    if up is None or down is None:
        return _in_pytorch(module, hidden_states, top_k_index, top_k_weights)
    x, choices = autocast(hidden_states), top_k_index.long()
    scores = top_k_weights if top_k_weights.dtype in DTYPES else top_k_weights.float()
    runs = -(-choices.numel() * max(up.weight.shape[1:]) // CHUNK)
    if runs <= 1 or ops.needs_gradient(x, scores, *module.parameters()):
        y = _mix(module, up, down, x, choices, scores)
    else:
        chunks = zip(*(t.chunk(runs) for t in (x, choices, scores)), strict=True)
        y = torch.cat([_mix(module, up, down, *chunk) for chunk in chunks])
    return y.to(hidden_states.dtype)


def is_all_ours(module: Any) -> bool:
    """Whether these experts run on our kernels alone."""
    return (
        module.config._experts_implementation == NAME
        and len(module.stacks()) == 2
        and gate_of(module) is not None
    )


class Router(nn.Module):
    """Its product is ours, as a T4 has no bf16. The softmax and the choice stay PyTorch's."""

    batch_invariant = False

    def forward(self, hidden_states: Tensor) -> Any:
        if hidden_states.dtype == torch.float32:
            return super().forward(hidden_states)
        with OurProducts(self.batch_invariant):
            return super().forward(hidden_states)


class SparseBlock(nn.Module):
    """A router and its experts, which is known to do nothing else."""
