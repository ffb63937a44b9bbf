"""Every operation, on the arrays of any Site. Leading dimensions count as rows."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

from . import native
from .native import InputError
from .site import Array, Site

TENSOR_SCRATCH_BYTES = 4096


def _rows(name: str, array: Array, length: int | None = None) -> tuple[int, int]:
    if not array.shape or length not in (None, array.shape[-1]):
        raise InputError(
            f"{name} has the shape {tuple(array.shape)}, but its last size must be {length or 'given'}"
        )
    return math.prod(array.shape[:-1]), array.shape[-1]


def matmul(
    site: Site,
    x: Array,
    layer: Any,
    dtype: str | None = None,
    path: str = "auto",
    batch_invariant: bool = False,
) -> Array:
    """x W^T + bias, in x's type unless `dtype` says otherwise."""
    handle, n, k = site.layer(layer)
    dtype = dtype or site.dtype_of(x)
    options = native.MatmulOptions(
        _rows("x", x, k)[0],
        site.code_of(x),
        site.code_of(dtype),
        native.parse("matmul_path", path),
        batch_invariant,
    )
    y, at = site.output([*x.shape[:-1], n], dtype)
    info = native.result_of("matmul_describe", native.MatmulInfo, handle, options)
    native.call(
        "matmul",
        handle,
        options,
        site.address("x", x),
        at,
        site.flags,
        site.workspace(info.scratch_bytes),
    )
    return y


def matmul_backward_input(
    site: Site, dy: Array, layer: Any, dtype: str | None = None
) -> Array:
    """dy W"""
    handle, n, k = site.layer(layer)
    dtype = dtype or site.dtype_of(dy)
    options = native.BackwardInputOptions(
        _rows("dy", dy, n)[0], site.code_of(dy), site.code_of(dtype)
    )
    dx, at = site.output([*dy.shape[:-1], k], dtype)
    scratch = native.result_of(
        "matmul_backward_input_scratch", ctypes.c_size_t, handle, options
    )
    native.call(
        "matmul_backward_input",
        handle,
        options,
        site.address("dy", dy),
        at,
        site.flags,
        site.workspace(scratch.value),
    )
    return dx


def dequant(site: Site, layer: Any, dtype: str = "f16") -> Array:
    """W [n, k]"""
    handle, n, k = site.layer(layer)
    w, at = site.output([n, k], dtype)
    native.call(
        "dequant", handle, site.code_of(dtype), at, site.flags, site.workspace(0)
    )
    return w


def _norm_arguments(
    site: Site, x: Array, weight: Array | None, eps: float, dtype: str
) -> dict[str, Any]:
    return {
        "m": _rows("x", x)[0],
        "epsilon": eps,
        "x_dtype": site.code_of(x),
        "weight_dtype": site.code_of(weight),
        "y_dtype": site.code_of(dtype),
        "x": site.address("x", x),
        "weight": site.address("weight", weight, x.shape[-1:]),
        "flags": site.flags,
    }


def rmsnorm(
    site: Site, x: Array, weight: Array | None, eps: float, dtype: str | None = None
) -> Array:
    """x / sqrt(mean(x^2) + eps) * weight"""
    dtype = dtype or site.dtype_of(x)
    y, at = site.output(x.shape, dtype)
    args = native.RmsnormArgs(
        **_norm_arguments(site, x, weight, eps, dtype), k=x.shape[-1], y=at
    )
    native.call("rmsnorm", site.device, args, site.stream)
    return y


def add_rmsnorm(
    site: Site, x: Array, residual: Array, weight: Array | None, eps: float
) -> tuple[Array, Array]:
    """The norm of x + residual, in x's type, and that sum in f32."""
    (y, at), (total, total_at) = (
        site.output(x.shape, site.dtype_of(x)),
        site.output(x.shape, "f32"),
    )
    args = native.RmsnormArgs(
        **_norm_arguments(site, x, weight, eps, site.dtype_of(x)),
        k=x.shape[-1],
        residual=site.address("residual", residual, x.shape, "f32"),
        residual_out=total_at,
        y=at,
    )
    native.call("rmsnorm", site.device, args, site.stream)
    return y, total


def rmsnorm_backward(
    site: Site,
    x: Array,
    weight: Array | None,
    eps: float,
    dy: Array,
    d_residual: Array | None = None,
) -> Array:
    """The gradient of x, plus d_residual."""
    dx, at = site.output(x.shape, site.dtype_of(x))
    args = native.RmsnormBackwardArgs(
        **_norm_arguments(site, x, weight, eps, site.dtype_of(dy)),
        k=x.shape[-1],
        dy=site.address("dy", dy, x.shape),
        d_residual=site.address("d_residual", d_residual, x.shape, "f32"),
        dx=at,
    )
    native.call("rmsnorm_backward", site.device, args, site.stream)
    return dx


def _gate_and_up(site: Site, gate: Array, up: Array, y_dtype: str) -> tuple[int, ...]:
    return (
        math.prod(gate.shape),
        site.code_of(gate),
        site.code_of(y_dtype),
        site.address("gate", gate),
        site.address("up", up, gate.shape, site.dtype_of(gate)),
    )


def swiglu(site: Site, gate: Array, up: Array, dtype: str | None = None) -> Array:
    """SiLU(gate) * up"""
    dtype = dtype or site.dtype_of(gate)
    y, at = site.output(gate.shape, dtype)
    args = native.SwigluArgs(*_gate_and_up(site, gate, up, dtype), at, site.flags)
    native.call("swiglu", site.device, args, site.stream)
    return y


def swiglu_backward(
    site: Site, gate: Array, up: Array, dy: Array
) -> tuple[Array, Array]:
    """The gradients of gate and up."""
    (d_gate, gate_at), (d_up, up_at) = (
        site.output(gate.shape, site.dtype_of(gate)) for _ in range(2)
    )
    args = native.SwigluBackwardArgs(
        *_gate_and_up(site, gate, up, site.dtype_of(dy)),
        site.address("dy", dy, gate.shape),
        gate_at,
        up_at,
        site.flags,
    )
    native.call("swiglu_backward", site.device, args, site.stream)
    return d_gate, d_up


def norm_gate_up(
    site: Site, x: Array, weight: Array | None, eps: float, gate: Any, up: Any
) -> Array:
    """SwiGLU of both projections of RMSNorm(x), for up to 16 rows."""
    (gate_handle, n, k), (up_handle, _, _) = site.layer(gate), site.layer(up)
    _rows("x", x, k)
    pair = native.result_of("gate_up_create", ctypes.c_void_p, gate_handle, up_handle)
    site.callback(native.library.t4_gate_up_destroy, pair)
    y, at = site.output([*x.shape[:-1], n], site.dtype_of(x))
    args = native.NormGateUpArgs(
        **_norm_arguments(site, x, weight, eps, site.dtype_of(x)), y=at
    )
    native.call("norm_gate_up", pair, args, site.stream)
    return y


def _matrix(name: str, array: Array) -> tuple[int, int]:
    if len(array.shape) != 2:
        raise InputError(
            f"{name} must be a matrix, not of the shape {tuple(array.shape)}"
        )
    return array.shape[0], array.shape[1]


def _training_workspace(site: Site, shape: Any) -> Any:
    return site.workspace(
        native.result_of("train_scratch_bytes", ctypes.c_size_t, shape).value
    )


def _dense(
    site: Site,
    which: str,
    shape: Any,
    operands: dict[str, Array],
    output_shape: Sequence[int],
    dtype: str,
) -> Array:
    output, at = site.output(output_shape, dtype)
    options = native.LinearOptions(shape, 1, False, site.code_of(dtype))
    addresses = (
        site.address(name, array, dtype="f16") for name, array in operands.items()
    )
    native.call(
        f"linear_{which}",
        site.device,
        options,
        *addresses,
        at,
        site.flags,
        _training_workspace(site, shape),
    )
    return output


def linear(site: Site, x: Array, w: Array, dtype: str = "f16") -> Array:
    """x w^T, for dense f16 arrays."""
    n, k = _matrix("w", w)
    return _dense(
        site,
        "forward",
        native.LinearShape(_rows("x", x, k)[0], n, k),
        {"x": x, "w": w},
        [*x.shape[:-1], n],
        dtype,
    )


def linear_backward_input(site: Site, dy: Array, w: Array, dtype: str = "f16") -> Array:
    """dy w"""
    n, k = _matrix("w", w)
    return _dense(
        site,
        "backward_input",
        native.LinearShape(_rows("dy", dy, n)[0], n, k),
        {"dy": dy, "w": w},
        [*dy.shape[:-1], k],
        dtype,
    )


def _gradient_shape(dy: Array, x: Array) -> Any:
    (m, n), (x_rows, k) = _rows("dy", dy), _rows("x", x)
    if m != x_rows:
        raise InputError(f"dy has {m} rows, but x has {x_rows}")
    return native.LinearShape(m, n, k)


def linear_backward_weight(
    site: Site, dy: Array, x: Array, dtype: str = "f32"
) -> Array:
    """dy^T x"""
    shape = _gradient_shape(dy, x)
    return _dense(
        site, "backward_weight", shape, {"dy": dy, "x": x}, [shape.n, shape.k], dtype
    )


def backward_silu(
    site: Site, dy: Array, w: Array, gate: Array, up: Array
) -> tuple[Array, Array]:
    """The gradients of gate and up, where the layer's input was SiLU(gate) * up."""
    n, k = _matrix("w", w)
    shape, inner = native.LinearShape(_rows("dy", dy, n)[0], n, k), [*dy.shape[:-1], k]
    (d_gate, gate_at), (d_up, up_at) = (site.output(inner, "f16") for _ in range(2))
    arrays = native.SiluArrays(
        site.address("gate", gate, inner, "f16"),
        site.address("up", up, inner, "f16"),
        gate_at,
        up_at,
    )
    native.call(
        "backward_silu",
        site.device,
        shape,
        site.address("dy", dy, dtype="f16"),
        site.address("w", w, dtype="f16"),
        arrays,
        site.flags,
        _training_workspace(site, shape),
    )
    return d_gate, d_up


def _word(
    site: Site, name: str, array: Array | None, dtype: str, is_written: bool = False
) -> int:
    if array is not None and math.prod(array.shape) != 1:
        raise InputError(
            f"{name} must have one element, not the shape {tuple(array.shape)}"
        )
    return site.address(name, array, None, dtype, is_written)


def _step_arguments(
    site: Site,
    shape: Sequence[int],
    state: Sequence[Array],
    numbers: Sequence[float],
    factors: Sequence[Array | None],
) -> tuple[Any, Any, int]:
    *arrays, step, flags = state
    kinds = {"master": "f32", "exp_avg": "f32", "exp_avg_sq": "f32", "weights": "f16"}
    addresses = [
        site.address(name, array, shape, kinds[name], True)
        for name, array in zip(kinds, arrays, strict=True)
    ]
    if len(numbers) != 5:
        raise InputError("the numbers are lr, beta1, beta2, eps and weight_decay")
    words = [
        _word(site, name, array, "f32")
        for name, array in zip(
            ("lr_factor", "loss_scale", "clip"), factors, strict=True
        )
    ]
    return (
        native.AdamwState(*addresses, _word(site, "step", step, "int32", True)),
        native.AdamwOptions(*numbers, *words),
        _word(site, "flags", flags, "int32", True) or site.flags,
    )


def backward_adamw(
    site: Site,
    dy: Array,
    x: Array,
    master: Array,
    exp_avg: Array,
    exp_avg_sq: Array,
    weights: Array | None,
    step: Array,
    flags: Array | None,
    numbers: Sequence[float],
    lr_factor: Array | None = None,
    loss_scale: Array | None = None,
    clip: Array | None = None,
) -> None:
    """One step in place, from dy^T x. `numbers` are lr, beta1, beta2, eps and weight_decay."""
    shape = _gradient_shape(dy, x)
    arguments = _step_arguments(
        site,
        [shape.n, shape.k],
        (master, exp_avg, exp_avg_sq, weights, step, flags),
        numbers,
        (lr_factor, loss_scale, clip),
    )
    native.call(
        "backward_adamw",
        site.device,
        shape,
        site.address("dy", dy, dtype="f16"),
        site.address("x", x, dtype="f16"),
        *arguments,
        _training_workspace(site, shape),
    )


def _gradient(site: Site, array: Array) -> Any:
    return native.Gradient(
        site.address("a gradient", array, dtype="f32"), math.prod(array.shape)
    )


def adamw(
    site: Site,
    gradient: Array,
    master: Array,
    exp_avg: Array,
    exp_avg_sq: Array,
    weights: Array | None,
    step: Array,
    flags: Array | None,
    numbers: Sequence[float],
    lr_factor: Array | None = None,
    loss_scale: Array | None = None,
    clip: Array | None = None,
) -> None:
    """The same from a stored gradient."""
    arguments = _step_arguments(
        site,
        gradient.shape,
        (master, exp_avg, exp_avg_sq, weights, step, flags),
        numbers,
        (lr_factor, loss_scale, clip),
    )
    native.call(
        "adamw",
        site.device,
        _gradient(site, gradient),
        *arguments,
        site.workspace(TENSOR_SCRATCH_BYTES),
    )


def gradient_norm(
    site: Site,
    gradients: Sequence[Array],
    max_norm: float,
    loss_scale: Array | None = None,
) -> tuple[Array, Array]:
    """The norm and the clip factor, which is NaN if the norm is not finite."""
    (norm, norm_at), (clip, clip_at) = (site.output([], "f32") for _ in range(2))
    listed = (native.Gradient * len(gradients))(
        *(_gradient(site, array) for array in gradients)
    )
    options = native.GradientNormOptions(
        max_norm, _word(site, "loss_scale", loss_scale, "f32"), norm_at, clip_at
    )
    native.call(
        "gradient_norm",
        site.device,
        listed,
        len(gradients),
        options,
        site.flags,
        site.workspace(TENSOR_SCRATCH_BYTES * len(gradients)),
    )
    return norm, clip


def saxpy(site: Site, alpha: float, x: Array, y: Array) -> None:
    """y += alpha x, in f32."""
    native.call(
        "saxpy",
        site.device,
        math.prod(x.shape),
        ctypes.c_float(alpha),
        site.address("x", x, dtype="f32"),
        1,
        site.address("y", y, x.shape, "f32", True),
        1,
        site.stream,
    )


def _gemm(site: Site, a: Array, b: Array, dtype: str) -> tuple[Array, Any]:
    (m, k), (_, n) = _matrix("a", a), _matrix("b", b)
    c, at = site.output([m, n], dtype)
    # Row-major a b is column-major b a.
    return c, native.Gemm(
        b"N",
        b"N",
        n,
        m,
        k,
        1,
        site.address("b", b, [k, n], dtype),
        max(n, 1),
        site.address("a", a, dtype=dtype),
        max(k, 1),
        0,
        at,
        max(n, 1),
    )


def sgemm(site: Site, a: Array, b: Array) -> Array:
    """a b in f32, with the same bits on every device."""
    c, gemm = _gemm(site, a, b, "f32")
    native.call("sgemm", site.device, gemm, 0, site.stream)
    return c


def dgemm(site: Site, a: Array, b: Array, scheme: str = "oz2-int8") -> Array:
    """a b in f64, on integer tensor cores."""
    c, gemm = _gemm(site, a, b, "f64")
    options = native.DgemmOptions(native.parse("dgemm_scheme", scheme))
    needs = native.result_of("dgemm_query", native.DgemmNeeds, gemm, options)
    native.call(
        "dgemm", site.device, gemm, options, site.workspace(needs.scratch_bytes), None
    )
    return c
