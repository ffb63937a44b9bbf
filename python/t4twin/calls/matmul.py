"""Products with quantised layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import native
from ..site import Array, Site
from .declare import (
    DType,
    Layer,
    operation,
    rows_of,
)


@operation
def matmul(
    site: Site,
    x: Array,
    layer: Layer,
    dtype: DType | None = None,
    path: str = "auto",
    batch_invariant: bool = False,
    bias: Array | None = None,
    activations: str = "exact",
) -> Array:
    """x W^T + bias, in x's type unless `dtype` says otherwise. `bias` replaces the layer's own.

    With activations="int8", x is rounded to 8 bits; its gradient is that of the exact product.
    """
    w, own_bias = site.layer(layer)
    bias = own_bias if bias is None else bias
    dtype = dtype or site.dtype_of(x)
    options = {
        "m": rows_of("x", x, w.k)[0],
        "x_dtype": site.code_of(x),
        "y_dtype": site.code_of(dtype),
        "path": native.parse("matmul_path", path),
        "batch_invariant": bool(batch_invariant),
        "activations": native.parse("activations", activations),
    }
    scratch = w.scratch_bytes(site, "matmul_scratch", options)
    if bias is not None:
        options["bias"] = site.address("bias", bias, [w.n])
        options["bias_dtype"] = site.code_of(bias)
    y, at = site.output((*x.shape[:-1], w.n), dtype)
    arrays = site.place(x, False), at, site.flags
    site.call("matmul", w.pointer, [options], *arrays, site.workspace(scratch))
    return y


@operation
def joined_matmul(
    site: Site,
    x: Array,
    layers: Sequence[Layer],
    biases: Sequence[Array | None],
    batch_invariant: bool = False,
) -> list[Array]:
    """The products of up to 16 rows with two or three layers, in one launch."""
    found = [site.layer(layer) for layer in layers]
    first, *others = handles = [w for w, _ in found]
    joined, dtype = first.shared_with("joined", others), site.dtype_of(x)
    biases = [
        own if b is None else b for (_, own), b in zip(found, biases, strict=True)
    ]
    bias_dtype = next((site.dtype_of(b) for b in biases if b is not None), None)
    outputs = [site.output((*x.shape[:-1], w.n), dtype) for w in handles]
    args = {
        "m": rows_of("x", x, first.k)[0],
        "x_dtype": site.code_of(dtype),
        "y_dtype": site.code_of(dtype),
        "bias_dtype": site.code_of(bias_dtype),
        "batch_invariant": bool(batch_invariant),
        "x": site.place(x, False),
        "y": [at for _, at in outputs],
        "bias": [
            site.address("a bias", b, [w.n], bias_dtype)
            for w, b in zip(handles, biases, strict=True)
        ],
        "flags": site.flags,
    }
    workspace = site.workspace(
        site.scratch_bytes("joined_matmul_scratch", joined, [args])
    )
    site.call("joined_matmul", joined, [args], workspace)
    return [y for y, _ in outputs]


@operation
def matmul_backward_input(
    site: Site, dy: Array, layer: Layer, dtype: DType | None = None
) -> Array:
    """dy W"""
    w, _ = site.layer(layer)
    dtype = dtype or site.dtype_of(dy)
    options = [(rows_of("dy", dy, w.n)[0], site.code_of(dy), site.code_of(dtype))]
    dx, at = site.output((*dy.shape[:-1], w.k), dtype)
    scratch = site.scratch_bytes("matmul_backward_input_scratch", w.pointer, options)
    arrays = site.place(dy, False), at, site.flags
    site.call(
        "matmul_backward_input", w.pointer, options, *arrays, site.workspace(scratch)
    )
    return dx


@operation
def dequant(
    site: Site, layer: Layer, dtype: DType = "f16", rows: Array | None = None
) -> Array:
    """W [n, k], or W[rows] for int64 `rows` of any shape. A row that W lacks is NaN."""
    w, _ = site.layer(layer)
    shape = (w.n,) if rows is None else tuple(rows.shape)
    values, at = site.output((*shape, w.k), dtype)
    rest = site.code_of(dtype), at, site.flags, site.workspace(0)
    if rows is None:
        site.call("dequant", w.pointer, *rest)
    else:
        numbers = site.address("rows", rows, None, "int64")
        site.call("dequant_rows", w.pointer, numbers, math.prod(shape), *rest)
    return values
