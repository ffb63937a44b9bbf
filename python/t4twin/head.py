"""The output layer, dense or quantised, and the loss through it in chunks."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.loss.loss_utils import ForCausalLMLoss

from . import ops
from .classes import become, combined
from .gradients import dense_gradients
from .lazy import Lazy
from .linear import autocast
from .quantized import DTYPES, QuantizedWeight, layout_of

# Logits that are held at once in training.
CHUNK = 2**26


def dense_operands(
    x: Tensor, w: Tensor, bias: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor | None] | None:
    """A linear layer's operands as autocast gives them, if the kernels take those."""
    is_plain = type(w) in (Tensor, nn.Parameter) and w.ndim == 2
    if not is_plain or x.device.type not in ("cpu", "cuda"):
        return None
    x, w, bias = autocast(x), autocast(w), None if bias is None else autocast(bias)
    return (x, w, bias) if x.dtype == w.dtype and x.dtype in DTYPES else None


def _product(x: Tensor, w: Tensor, batch_invariant: bool = False) -> Tensor:
    if isinstance(w, QuantizedWeight):
        return ops.quick.matmul(x, w.packed, w.note, None, "auto", batch_invariant)
    return ops.quick.dense_matmul(x, w, None, batch_invariant)


def _input_gradient(dy: Tensor, w: Tensor) -> Tensor:
    if isinstance(w, QuantizedWeight):
        return ops.matmul_backward_input(dy, w.packed, w.note)
    return ops.dense_backward_input(dy, w)


def _is_left_uncomputed(x: Tensor, w: Tensor, bias: Tensor | None) -> bool:
    return (
        x.numel() // x.shape[-1] * len(w) > CHUNK
        and bias is None
        and ops.needs_gradient(x, w)
        and not torch.compiler.is_compiling()
    )


class _Logits(torch.autograd.Function):
    """A product that is computed only if its values are read."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, batch_invariant: bool) -> Tensor:
        ctx.save_for_backward(x, w)
        rows, matrix, version = x.detach(), w.detach(), (x._version, w._version)

        def compute() -> Tensor:
            if (rows._version, matrix._version) != version:
                raise RuntimeError(
                    "these logits were left uncomputed to save memory, and the head or its input has changed since; read them before the step"
                )
            return _product(rows, matrix, batch_invariant)

        return Lazy((*x.shape[:-1], len(w)), x.dtype, x.device, None, compute)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, w = ctx.saved_tensors
        if isinstance(w, QuantizedWeight):
            return _input_gradient(dy, w), None, None
        return *dense_gradients(dy, ctx.needs_input_grad, x, w), None


class Head(nn.Module):
    batch_invariant = False

    def make_dense(self, *args: Any) -> None:
        super().make_dense(*args)
        dense: Any = type(self)
        become(self, combined("Linear", Head, dense))

    def forward(self, input: Tensor) -> Tensor:
        w = self.weight
        if operands := dense_operands(input, w, self.bias):
            x, w, bias = operands
            if not _is_left_uncomputed(x, w, bias):
                return ops.quick.dense_matmul(x, w, bias, self.batch_invariant)
        elif (
            _is_left_uncomputed(input, w, self.bias)
            and layout_of(w) == "W"
            and self.activations == "exact"
        ):
            x = autocast(input)
        else:
            return super().forward(input)
        logits = _Logits.apply(x, w, self.batch_invariant)
        logits.source = x, w
        return logits


class _Losses(torch.autograd.Function):
    """Each row's cross-entropy. The backward pass computes the logits again."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, w: Tensor, labels: Tensor, ignore_index: int
    ) -> Tensor:
        ctx.save_for_backward(x, w, labels)
        ctx.ignore_index, ctx.rows = ignore_index, max(1, CHUNK // len(w))
        chunks = zip(x.split(ctx.rows), labels.split(ctx.rows), strict=True)
        return torch.cat(
            [
                ops.cross_entropy(_product(rows, w), wanted, ignore_index)
                for rows, wanted in chunks
            ]
        )

    @staticmethod
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor | None, ...]:
        x, w, labels = ctx.saved_tensors
        dx = torch.empty_like(x)
        dw = (
            torch.zeros_like(w, dtype=torch.float32)
            if ctx.needs_input_grad[1]
            else None
        )
        chunks = (tensor.split(ctx.rows) for tensor in (x, labels, d_losses, dx))
        for rows, wanted, d_loss, d_rows in zip(*chunks, strict=True):
            dy = ops.cross_entropy_backward(
                _product(rows, w), wanted, d_loss, ctx.ignore_index
            )
            d_rows.copy_(_input_gradient(dy, w))
            if dw is not None:
                ops.dense_backward_weight(dy, rows, dw)
        return dx, dw, None, None


def causal_lm_loss(
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """transformers' ForCausalLMLoss, which would hold all the logits in f32, three times over."""
    if logits.dtype not in DTYPES or logits.shape[-1] != vocab_size:
        return ForCausalLMLoss(
            logits,
            labels,
            vocab_size,
            num_items_in_batch,
            ignore_index,
            shift_labels,
            **options,
        )
    if shift_labels is None:
        shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    wanted = shift_labels.to(logits.device, torch.int64).reshape(logits.shape[:-1])
    counts = wanted != ignore_index
    in_range = (wanted >= 0) & (wanted < vocab_size)
    torch._assert_async((in_range | ~counts).all(), "a label is outside the vocabulary")
    if isinstance(logits, Lazy) and logits.source:
        x, w = logits.source
        losses = _Losses.apply(
            x.reshape(-1, x.shape[-1]), w, wanted.flatten().to(x.device), ignore_index
        )
    else:
        losses = ops.cross_entropy(logits, wanted, ignore_index)
    count = counts.sum() if num_items_in_batch is None else num_items_in_batch
    return losses.sum() / (
        count.to(losses.device) if isinstance(count, Tensor) else count
    )
