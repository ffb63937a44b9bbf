"""The backward passes of the ops. Each gets the outputs' gradients, which inputs need theirs, and what it kept."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .native import InputError

ops = torch.ops.t4twin
Needed = Sequence[bool]


def _differentiate(
    op: Any, keep: Callable[..., Sequence[Any]], backward: Callable[..., Sequence[Any]]
) -> None:
    def set_up(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        kept = keep(output, *inputs)
        ctx.save_for_backward(
            *(item if isinstance(item, Tensor) else None for item in kept)
        )
        ctx.others = [None if isinstance(item, Tensor) else item for item in kept]

    def run(ctx: Any, *gradients: Tensor) -> tuple[Any, ...]:
        kept = (
            other if saved is None else saved
            for saved, other in zip(ctx.saved_tensors, ctx.others, strict=True)
        )
        # Arguments that were left at their defaults are not counted.
        count = len(ctx.needs_input_grad)
        results = backward(*gradients, [*ctx.needs_input_grad, *[False] * 16], *kept)
        return (*results, *[None] * count)[:count]

    op.register_autograd(run, setup_context=set_up)


def _sum_of_rows(values: Tensor) -> Tensor:
    return values.reshape(-1, values.shape[-1]).sum(0, dtype=torch.float32)


def _matmul(dy: Tensor, needed: Needed, *kept: Any) -> Sequence[Any]:
    dx = ops.matmul_backward_input(dy, *kept) if needed[0] else None
    return dx, *[None] * 5, _sum_of_rows(dy) if needed[6] else None


def one_hot(choices: Tensor, count: int, scores: Tensor | None = None) -> Tensor:
    """[tokens, top_k, experts] of f32: a choice's score, or 1, at its expert."""
    is_chosen = choices[..., None] == torch.arange(count, device=choices.device)
    return is_chosen * (1.0 if scores is None else scores[..., None].float())


def _keep_grouped(y: Tensor, x: Tensor, *inputs: Any) -> Sequence[Any]:
    experts, note, choices, bias, scores, _, transposed, _, gate, *_ = inputs
    if gate != "none":
        raise InputError("grouped_matmul has no gradient through a gate")
    kept = x if scores is not None and scores.requires_grad else None
    return experts, note, choices, bias, scores, transposed, kept, x.ndim, x.dtype


def _grouped(dy: Tensor, needed: Needed, *kept: Any) -> Sequence[Any]:
    *operands, bias, scores, transposed, x, rank, dtype = kept
    choices = operands[2]

    def back(factors: Tensor | None, adds: bool) -> Any:
        return ops.grouped_matmul(
            dy, *operands, None, factors, adds, not transposed, dtype=dtype
        )

    def by_choice(values: Tensor) -> Tensor:
        return values if values.ndim == 3 else values[:, None]

    # A score's gradient is dy (x W^T + bias), and dy W is needed anyway: no product is kept.
    each = back(None, False) if needed[5] or (needed[0] and rank == 3) else None
    dx = d_bias = d_scores = None
    if needed[0] and rank == 2:
        dx = back(scores, True)
    elif needed[0]:
        dx = each if scores is None else (each * scores[..., None]).to(dtype)
    if needed[4]:
        factors = one_hot(choices, len(bias), scores)
        factors = factors.sum(1) if dy.ndim == 2 else factors.flatten(0, 1)
        d_bias = factors.T @ dy.flatten(0, -2).float()
    if each is not None and needed[5]:
        d_scores = (each.float() * by_choice(x)).sum(-1)
        if bias is not None:
            terms = by_choice(dy.float() @ bias.float().T)
            d_scores += (one_hot(choices, len(bias)) * terms).sum(-1)
    return dx, None, None, None, d_bias, d_scores


def _norm_weight(s: Tensor, eps: float, dy: Tensor) -> Tensor:
    return _sum_of_rows(ops.rmsnorm(s, None, eps, torch.float32) * dy)


def _rmsnorm(
    dy: Tensor, needed: Needed, x: Tensor, weight: Tensor, eps: float, unit_offset: bool
) -> Sequence[Any]:
    dx = ops.rmsnorm_backward(x, weight, eps, dy, None, unit_offset)
    d_weight = _norm_weight(x, eps, dy) if needed[1] else None
    return dx, d_weight, None, None, None, dy if needed[5] else None


def _add_rmsnorm(
    dy: Tensor,
    d_total: Tensor,
    needed: Needed,
    total: Tensor,
    weight: Tensor,
    eps: float,
) -> Sequence[Any]:
    ds = ops.rmsnorm_backward(total, weight, eps, dy, d_total)
    return ds.to(dy.dtype), ds, _norm_weight(total, eps, dy) if needed[2] else None


def _linear(dy: Tensor, needed: Needed, x: Tensor, w: Tensor, _: Any) -> Sequence[Any]:
    return (
        ops.linear_backward_input(dy.half(), w) if needed[0] else None,
        ops.linear_backward_weight(dy.half(), x, torch.float16) if needed[1] else None,
    )


def dense_gradients(dy: Tensor, needed: Needed, x: Tensor, w: Tensor) -> Sequence[Any]:
    dw = None
    if needed[1]:
        dw = torch.zeros_like(w, dtype=torch.float32)
        ops.dense_backward_weight(dy, x, dw)
    return ops.dense_backward_input(dy, w) if needed[0] else None, dw


def _dense(dy: Tensor, needed: Needed, x: Tensor, w: Tensor, *_: Any) -> Sequence[Any]:
    return *dense_gradients(dy, needed, x, w), _sum_of_rows(dy) if needed[2] else None


def _keep_attention(outputs: Sequence[Tensor], *inputs: Any) -> Sequence[Any]:
    if inputs[9] is not None:
        raise InputError("attention has no gradient when its length is on the device")
    return *outputs, *inputs[:9]


def _attention(dy: Tensor, _: Tensor, needed: Needed, *kept: Any) -> Sequence[Any]:
    *by_token, d_sinks = ops.attention_backward(dy, *kept)
    return (
        *(d.transpose(1, 2) for d in by_token),
        *[None] * 5,
        d_sinks if needed[8] else None,
    )


def _keep_rope(
    _: Any, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, inverse: bool, *norms: Any
) -> Sequence[Any]:
    if (
        norms[0] is not None
        or norms[1] is not None
        or cos.requires_grad
        or sin.requires_grad
    ):
        raise InputError(
            "rope has gradients only for q and k, and only without its norms"
        )
    return cos, sin, not inverse


def _gemm(multiply: Callable[..., Tensor]) -> Callable[..., Sequence[Any]]:
    return lambda dc, needed, a, b, *rest: (
        multiply(dc, b.T, *rest) if needed[0] else None,
        multiply(a.T, dc, *rest) if needed[1] else None,
    )


def _inputs(_: Any, *inputs: Any) -> Sequence[Any]:
    return inputs


def register(op: Any) -> None:
    _differentiate(
        op.matmul, lambda y, x, layer, note, *_: (layer, note, x.dtype), _matmul
    )
    _differentiate(op.grouped_matmul, _keep_grouped, _grouped)
    _differentiate(
        op.rmsnorm,
        lambda y, x, weight, eps, _, unit, addend: (x, weight, eps, unit),
        _rmsnorm,
    )
    _differentiate(
        op.add_rmsnorm,
        lambda outputs, x, residual, *rest: (outputs[1], *rest),
        _add_rmsnorm,
    )
    _differentiate(
        op.swiglu,
        _inputs,
        lambda dy, _, gate, up, dtype, gelu: ops.swiglu_backward(gate, up, dy, gelu),
    )
    _differentiate(op.linear, _inputs, _linear)
    _differentiate(op.dense_matmul, _inputs, _dense)
    _differentiate(
        op.cross_entropy,
        _inputs,
        lambda d, _, logits, labels, ignored: [
            ops.cross_entropy_backward(logits, labels, d, ignored)
        ],
    )
    _differentiate(op.attention, _keep_attention, _attention)
    _differentiate(
        op.rope, _keep_rope, lambda dq, dk, _, *kept: ops.rope(dq, dk, *kept)
    )
    _differentiate(op.sgemm, _inputs, _gemm(op.sgemm))
    _differentiate(op.dgemm, _inputs, _gemm(op.dgemm))
