"""Every operation as a torch.library op, also known as torch.ops.t4twin.<name>.

A quantised layer is two arguments: a QuantLinear's `weight` and `note`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import calls
from .tensors import TorchSite, name_of, read_note


def _tensors_in(arguments: Sequence[Any]) -> list[Tensor]:
    nested = [_tensors_in(item) for item in arguments if isinstance(item, list | tuple)]
    return [
        item
        for group in (arguments, *nested)
        for item in group
        if isinstance(item, Tensor)
    ]


def _run(call: Callable[..., Any], *arguments: Any) -> Any:
    with TorchSite(_tensors_in(arguments)) as site:
        result = call(
            site,
            *(
                name_of(item) if isinstance(item, torch.dtype) else item
                for item in arguments
            ),
        )
        site.fetch_outputs()
    return result


def _op(
    fake: Callable[..., Any], mutates: Sequence[str] = ()
) -> Callable[[Callable[..., Any]], Any]:
    def register(function: Callable[..., Any]) -> Any:
        op = torch.library.custom_op(
            f"t4twin::{function.__name__}", function, mutates_args=mutates
        )
        op.register_fake(fake)
        return op

    return register


def _like(
    x: Tensor, dtype: torch.dtype | None = None, last: int | None = None
) -> Tensor:
    return x.new_empty(x.shape if last is None else (*x.shape[:-1], last), dtype=dtype)


def _nothing(*_: Any) -> None:
    return None


@_op(lambda x, layer, note, dtype=None, *_: _like(x, dtype, read_note(note)["n"]))
def matmul(
    x: Tensor,
    layer: Tensor,
    note: str,
    dtype: torch.dtype | None = None,
    path: str = "auto",
    batch_invariant: bool = False,
) -> Tensor:
    return _run(calls.matmul, x, (layer, note), dtype, path, batch_invariant)


@_op(lambda dy, layer, note, dtype=None: _like(dy, dtype, read_note(note)["k"]))
def matmul_backward_input(
    dy: Tensor, layer: Tensor, note: str, dtype: torch.dtype | None = None
) -> Tensor:
    return _run(calls.matmul_backward_input, dy, (layer, note), dtype)


@_op(
    lambda layer, note, dtype: layer.new_empty(
        [read_note(note)[size] for size in "nk"], dtype=dtype
    )
)
def dequant(layer: Tensor, note: str, dtype: torch.dtype) -> Tensor:
    return _run(calls.dequant, (layer, note), dtype)


@_op(lambda x, weight, eps, dtype=None: _like(x, dtype))
def rmsnorm(
    x: Tensor, weight: Tensor | None, eps: float, dtype: torch.dtype | None = None
) -> Tensor:
    return _run(calls.rmsnorm, x, weight, eps, dtype)


@_op(lambda x, *_: (_like(x), _like(x, torch.float32)))
def add_rmsnorm(
    x: Tensor, residual: Tensor, weight: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    return tuple(_run(calls.add_rmsnorm, x, residual, weight, eps))


@_op(lambda x, *_: _like(x))
def rmsnorm_backward(
    x: Tensor,
    weight: Tensor | None,
    eps: float,
    dy: Tensor,
    d_residual: Tensor | None = None,
) -> Tensor:
    return _run(calls.rmsnorm_backward, x, weight, eps, dy, d_residual)


@_op(lambda gate, up, dtype=None: _like(gate, dtype))
def swiglu(gate: Tensor, up: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return _run(calls.swiglu, gate, up, dtype)


@_op(lambda gate, up, dy: (_like(gate), _like(gate)))
def swiglu_backward(gate: Tensor, up: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    return tuple(_run(calls.swiglu_backward, gate, up, dy))


@_op(lambda x, weight, eps, gate, note, *_: _like(x, None, read_note(note)["n"]))
def norm_gate_up(
    x: Tensor,
    weight: Tensor | None,
    eps: float,
    gate: Tensor,
    gate_note: str,
    up: Tensor,
    up_note: str,
) -> Tensor:
    return _run(calls.norm_gate_up, x, weight, eps, (gate, gate_note), (up, up_note))


@_op(lambda x, w, dtype=None: _like(x, dtype, w.shape[0]))
def linear(x: Tensor, w: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return _run(calls.linear, x, w, dtype or "f16")


@_op(lambda dy, w, dtype=None: _like(dy, dtype, w.shape[1]))
def linear_backward_input(
    dy: Tensor, w: Tensor, dtype: torch.dtype | None = None
) -> Tensor:
    return _run(calls.linear_backward_input, dy, w, dtype or "f16")


@_op(
    lambda dy, x, dtype=None: x.new_empty(
        (dy.shape[-1], x.shape[-1]), dtype=dtype or torch.float32
    )
)
def linear_backward_weight(
    dy: Tensor, x: Tensor, dtype: torch.dtype | None = None
) -> Tensor:
    return _run(calls.linear_backward_weight, dy, x, dtype or "f32")


@_op(lambda dy, w, gate, up: (_like(gate), _like(gate)))
def backward_silu(
    dy: Tensor, w: Tensor, gate: Tensor, up: Tensor
) -> tuple[Tensor, Tensor]:
    return tuple(_run(calls.backward_silu, dy, w, gate, up))


_STATE = ("master", "exp_avg", "exp_avg_sq", "weights", "step", "flags")


@_op(_nothing, _STATE)
def backward_adamw(
    dy: Tensor,
    x: Tensor,
    master: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    weights: Tensor | None,
    step: Tensor,
    flags: Tensor | None,
    numbers: Sequence[float],
    lr_factor: Tensor | None = None,
    loss_scale: Tensor | None = None,
    clip: Tensor | None = None,
) -> None:
    _run(
        calls.backward_adamw,
        dy,
        x,
        master,
        exp_avg,
        exp_avg_sq,
        weights,
        step,
        flags,
        numbers,
        lr_factor,
        loss_scale,
        clip,
    )


@_op(_nothing, _STATE)
def adamw(
    gradient: Tensor,
    master: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    weights: Tensor | None,
    step: Tensor,
    flags: Tensor | None,
    numbers: Sequence[float],
    lr_factor: Tensor | None = None,
    loss_scale: Tensor | None = None,
    clip: Tensor | None = None,
) -> None:
    _run(
        calls.adamw,
        gradient,
        master,
        exp_avg,
        exp_avg_sq,
        weights,
        step,
        flags,
        numbers,
        lr_factor,
        loss_scale,
        clip,
    )


@_op(lambda gradients, *_: (gradients[0].new_empty(()), gradients[0].new_empty(())))
def gradient_norm(
    gradients: Sequence[Tensor], max_norm: float, loss_scale: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return tuple(_run(calls.gradient_norm, gradients, max_norm, loss_scale))


@_op(_nothing, ["y"])
def saxpy(alpha: float, x: Tensor, y: Tensor) -> None:
    _run(calls.saxpy, alpha, x, y)


@_op(lambda a, b: _like(a, None, b.shape[1]))
def sgemm(a: Tensor, b: Tensor) -> Tensor:
    return _run(calls.sgemm, a, b)


@_op(lambda a, b, *_: _like(a, None, b.shape[1]))
def dgemm(a: Tensor, b: Tensor, scheme: str = "oz2-int8") -> Tensor:
    return _run(calls.dgemm, a, b, scheme)


def _differentiate(
    op: Any, keep: Callable[..., Sequence[Any]], backward: Callable[..., Sequence[Any]]
) -> None:
    """`backward` gets the outputs' gradients, which inputs need theirs, and what `keep` chose."""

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
        results = backward(*gradients, ctx.needs_input_grad, *kept)
        return (*results, *[None] * len(ctx.needs_input_grad))[
            : len(ctx.needs_input_grad)
        ]

    op.register_autograd(run, setup_context=set_up)


def _norm_weight_gradient(
    is_needed: bool, s: Tensor, weight: Tensor, eps: float, dy: Tensor
) -> Tensor | None:
    if not is_needed:
        return None
    return (
        (rmsnorm(s, None, eps, torch.float32) * dy)
        .reshape(-1, s.shape[-1])
        .sum(0)
        .to(weight.dtype)
    )


def _add_rmsnorm_gradients(
    dy: Tensor,
    d_total: Tensor,
    needed: Sequence[bool],
    total: Tensor,
    weight: Tensor,
    eps: float,
) -> Sequence[Any]:
    ds = rmsnorm_backward(total, weight, eps, dy, d_total)
    return ds.to(dy.dtype), ds, _norm_weight_gradient(needed[2], total, weight, eps, dy)


def _product_gradients(multiply: Callable[..., Tensor]) -> Callable[..., Sequence[Any]]:
    return lambda dc, needed, a, b, *rest: (
        multiply(dc, b.T, *rest) if needed[0] else None,
        multiply(a.T, dc, *rest) if needed[1] else None,
    )


def _inputs(_: Any, *inputs: Any) -> Sequence[Any]:
    return inputs


_differentiate(
    matmul,
    lambda y, x, layer, note, *_: (layer, note, x.dtype),
    lambda dy, _, *kept: [matmul_backward_input(dy, *kept)],
)
_differentiate(
    rmsnorm,
    _inputs,
    lambda dy, needed, x, weight, eps, _: (
        rmsnorm_backward(x, weight, eps, dy),
        _norm_weight_gradient(needed[1], x, weight, eps, dy),
    ),
)
_differentiate(
    add_rmsnorm,
    lambda outputs, x, residual, *rest: (outputs[1], *rest),
    _add_rmsnorm_gradients,
)
_differentiate(
    swiglu, _inputs, lambda dy, _, gate, up, dtype: swiglu_backward(gate, up, dy)
)
_differentiate(
    linear,
    _inputs,
    lambda dy, needed, x, w, _: (
        linear_backward_input(dy.half(), w) if needed[0] else None,
        linear_backward_weight(dy.half(), x, torch.float16) if needed[1] else None,
    ),
)
_differentiate(sgemm, _inputs, _product_gradients(sgemm))
_differentiate(dgemm, _inputs, _product_gradients(dgemm))
