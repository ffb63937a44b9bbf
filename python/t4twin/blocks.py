"""The parts of a decoder block, on our kernels. A module that anyone could be watching runs as itself."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache

from . import attention, ops
from .classes import is_intercepted
from .linear import autocast
from .native import library
from .notices import left_to_pytorch
from .projections import can_share, project, project_and_add, project_each
from .quantized import DTYPES
from .step import StepCache, release_past

FUSED_ROWS = library.T4_NORM_GATE_UP_MAX_M
# By class, whether an activation is GELU's tanh form, or else SiLU.
IS_GELU = {"SiLU": False, "SiLUActivation": False, "GELUTanh": True}


def runs_as(module: nn.Module, ours: type) -> bool:
    return isinstance(module, ours) and not is_intercepted(module)


class RMSNorm(nn.Module):
    unit_offset = False

    @property
    def epsilon(self) -> float:
        return float(self.eps if self.unit_offset else self.variance_epsilon)

    def forward(self, hidden_states: Tensor, addend: Tensor | None = None) -> Tensor:
        x, weight = hidden_states, self.weight
        if x.dtype not in DTYPES or weight.dtype not in DTYPES:
            y = super().forward(x)
        elif addend is not None and addend.dtype == x.dtype:
            return ops.quick.rmsnorm(
                x, weight, self.epsilon, None, self.unit_offset, addend
            )
        else:
            y = ops.quick.rmsnorm(x, weight, self.epsilon, None, self.unit_offset)
        return y if addend is None else addend + y


class GemmaRMSNorm(RMSNorm):
    unit_offset = True


class GatedMLP(nn.Module):
    batch_invariant = False

    def _is_gelu(self) -> bool | None:
        return (
            None
            if is_intercepted(self.act_fn)
            else IS_GELU.get(type(self.act_fn).__name__)
        )

    def activations(self, x: Tensor) -> Tensor:
        gate, up = project_each([self.gate_proj, self.up_proj], x, self.batch_invariant)
        is_gelu = self._is_gelu()
        if is_gelu is None or gate.dtype != up.dtype or gate.dtype not in DTYPES:
            left_to_pytorch("an activation that is hooked, or is neither SiLU nor GELU")
            return self.act_fn(gate) * up
        return ops.quick.swiglu(gate, up, None, is_gelu)

    def forward(self, x: Tensor) -> Tensor:
        return project(self.down_proj, self.activations(x), self.batch_invariant)

    @property
    def is_paired(self) -> bool:
        """Whether one launch can stand for a norm, gate, up and SiLU."""
        layers = [self.gate_proj, self.up_proj]
        return (
            can_share("gate_up", layers)
            and not any(layer.batch_invariant for layer in layers)
            and self._is_gelu() is False
        )

    def extra_repr(self) -> str:
        return f"is_paired={self.is_paired}"


class Attention(nn.Module):
    batch_invariant = False

    def _norms(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor, tuple[Any, ...]]:
        """Applies the norms of q and k, or gives the arguments by which `rope` does so in the same bits."""
        if "q_norm" not in self._modules:
            return q, k, ()
        first, second = self.q_norm, self.k_norm
        if (
            runs_as(first, RMSNorm)
            and runs_as(second, type(first))
            and (first.epsilon, first.weight.dtype)
            == (second.epsilon, second.weight.dtype)
            and not ops.needs_gradient(q, k, first.weight, second.weight)
        ):
            return q, k, (first.weight, second.weight, first.epsilon, first.unit_offset)
        # Gemma applies them after its transpose, and Qwen before.
        if self.norms_follow_transpose:
            return first(q), second(k), ()
        return (
            first(q.transpose(1, 2)).transpose(1, 2),
            second(k.transpose(1, 2)).transpose(1, 2),
            (),
        )

    @property
    def norms_follow_transpose(self) -> bool:
        return type(self).__name__.startswith("Gemma")

    def is_ours(self, x: Tensor) -> bool:
        size = self.head_dim
        is_covered = (
            x.dtype in DTYPES and size % 16 == 0 and size <= attention.HEAD_SIZES[-1]
        )
        return is_covered and self.config._attn_implementation == attention.NAME

    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        x = hidden_states
        if args or not self.is_ours(x):
            left_to_pytorch(
                'attention blocks that are not "t4twin", or whose heads are no multiple of 16'
            )
            return super().forward(x, *args, **kwargs)
        tables, mask = (
            kwargs.pop("position_embeddings"),
            kwargs.pop("attention_mask", None),
        )
        cache = next(
            (
                kwargs.pop(k)
                for k in list(kwargs)
                if isinstance(kwargs[k], Cache | StepCache)
            ),
            None,
        )
        outputs = project_each(
            [self.q_proj, self.k_proj, self.v_proj], x, self.batch_invariant
        )
        q, k, v = (
            y.view(*x.shape[:-1], -1, self.head_dim).transpose(1, 2) for y in outputs
        )
        q, k, norms = self._norms(q, k)
        if "sinks" in self._parameters:
            kwargs["s_aux"] = self.sinks
        if 2 * tables[0].shape[-1] == self.head_dim:  # as gpt-oss has them
            tables = [torch.cat([table, table], -1) for table in tables]
        k, v, cos, sin = (tensor.to(q.dtype) for tensor in (k, v, *tables))
        if isinstance(cache, StepCache):
            keys, values = cache.buffers[self.layer_idx]
            q = ops.quick.rope_to_cache(
                q, k, v, cos, sin, keys, values, mask.length, *norms
            )
            k, v = keys, values
        else:
            q, k = ops.quick.rope(q, k, cos, sin, False, *norms)
            if cache is not None:
                k, v = cache.update(k, v, self.layer_idx)
                release_past(cache, self.layer_idx, k.shape[2])
        dropout = self.attention_dropout if self.training else 0.0
        y, weights = attention.attention_forward(
            self, q, k, v, mask, dropout=dropout, scaling=self.scaling, **kwargs
        )
        return project(
            self.o_proj, y.reshape(*x.shape[:-1], -1), self.batch_invariant
        ), weights


class Block(nn.Module):
    def _norm_gate_up(self, x: Tensor) -> Tensor | None:
        norm, mlp = self.post_attention_layernorm, self.mlp
        if not (
            # That kernel rounds the norm to f16, whose range other types need not fit.
            x.dtype == autocast(x).dtype == torch.float16
            and x.numel() <= FUSED_ROWS * x.shape[-1]
            and runs_as(norm, RMSNorm)
            and mlp.is_paired
        ):
            return None
        gate, up = mlp.gate_proj, mlp.up_proj
        if ops.needs_gradient(x, norm.weight, gate.bias, up.bias):
            return None
        layers = gate.weight.packed, gate.weight.note, up.weight.packed, up.weight.note
        return ops.quick.norm_gate_up(
            x, norm.weight, norm.epsilon, *layers, gate.bias, up.bias
        )

    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        x, mlp = hidden_states, self.mlp
        if args or not runs_as(mlp, GatedMLP):
            return super().forward(x, *args, **kwargs)
        x = x + self.self_attn(hidden_states=self.input_layernorm(x), **kwargs)[0]
        if (y := self._norm_gate_up(x)) is None:
            y = mlp.activations(self.post_attention_layernorm(x))
        return project_and_add(mlp.down_proj, y, x, mlp.batch_invariant)


def _add_norm(x: Tensor, norm: nn.Module, y: Tensor) -> Tensor:
    return norm(y, x) if runs_as(norm, RMSNorm) else x + norm(y)


class GemmaBlock(nn.Module):
    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        if args:
            return super().forward(hidden_states, *args, **kwargs)
        x = hidden_states
        y = self.self_attn(hidden_states=self.input_layernorm(x), **kwargs)[0]
        x = _add_norm(x, self.post_attention_layernorm, y)
        y = self.mlp(self.pre_feedforward_layernorm(x))
        return _add_norm(x, self.post_feedforward_layernorm, y)
