"""Products with a mixture's experts."""

from __future__ import annotations

from ..native import InputError
from ..site import Array, Site
from .declare import DType, Layer, matrix_shape, operation, single

GATES = ("none", "silu", "clamped")


@operation
def grouped_matmul(
    site: Site,
    x: Array,
    experts: Layer,
    choices: Array,
    bias: Array | None = None,
    scores: Array | None = None,
    adds_choices: bool = False,
    transposed: bool = False,
    batch_invariant: bool = False,
    gate: str = "none",
    alpha: float = 1.702,
    limit: float = 7.0,
    dtype: DType | None = None,
) -> Array:
    """x W[e]^T + bias[e] for each e of `choices` [tokens, top_k]; or x W[e] if `transposed`.

    x has a row for each token, or for each choice. The result has one for each choice, unless they are
    added, each times its score. A `gate` halves the outputs: see t4twin/experts.h.
    """
    w, _ = site.layer(experts)
    if not w.count:
        raise InputError("this is one layer, and not a stack of experts")
    if gate not in GATES:
        raise InputError(f"the gate is {gate!r}, and must be one of {', '.join(GATES)}")
    tokens, top_k = shape = matrix_shape("choices", choices)
    inputs, outputs = (w.n, w.k) if transposed else (w.k, w.n)
    dtype, for_each_choice = dtype or site.dtype_of(x), len(x.shape) == 3
    args = {
        "tokens": tokens,
        "top_k": top_k,
        "x_dtype": site.code_of(x),
        "y_dtype": site.code_of(dtype),
        "bias_dtype": site.code_of(bias),
        "scores_dtype": site.code_of(scores),
        "x_for_each_choice": for_each_choice,
        "adds_choices": bool(adds_choices),
        "transposed": bool(transposed),
        "batch_invariant": bool(batch_invariant),
        "gate": GATES.index(gate),
        "alpha": single(alpha),
        "limit": single(limit),
    }
    scratch = w.scratch_bytes(site, "grouped_matmul_scratch", args)
    rows = shape[:1] if adds_choices else shape
    y, at = site.output((*rows, outputs if gate == "none" else outputs // 2), dtype)
    args |= {
        "x": site.address("x", x, (*(shape if for_each_choice else [tokens]), inputs)),
        "choices": site.address("choices", choices, None, "int64"),
        "bias": site.address("bias", bias, (w.count, w.n)),
        "scores": site.address("scores", scores, shape),
        "y": at,
        "flags": site.flags,
    }
    site.call("grouped_matmul", w.pointer, [args], site.workspace(scratch))
    return y
