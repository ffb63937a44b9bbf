"""The torch.library ops."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import (
    FORMATS,
    OPS,
    all_same,
    every_call,
    layer_of,
    mapped,
    outcome,
    same_bits,
)

import t4twin
from t4twin import ops

DIFFERENTIABLE = [
    "matmul",
    "rmsnorm",
    "add_rmsnorm",
    "swiglu",
    "linear",
    "sgemm",
    "dgemm",
]


def test_the_list_is_complete():
    assert set(OPS) == {
        name
        for name in vars(ops)
        if isinstance(getattr(ops, name), torch.library.CustomOpDef)
    }


@pytest.mark.parametrize("name", OPS)
def test_schema_fake_and_autograd_are_registered_rightly(name, device):
    op, arguments = every_call(device)[name]
    if name in DIFFERENTIABLE:
        arguments = mapped(
            lambda t: t.clone().requires_grad_(t.is_floating_point()), arguments
        )
    assert set(torch.library.opcheck(op, tuple(arguments)).values()) == {"SUCCESS"}


def offset(t):
    return t.new_empty(t.numel() + 1)[1:].view(t.shape).copy_(t)


def strided(t):
    return t.new_empty(*t.shape, 2)[..., 0].copy_(t)


def transposed(t):
    return (
        t.transpose(0, -1).clone(memory_format=torch.contiguous_format).transpose(0, -1)
    )


@pytest.mark.parametrize("view", [offset, strided, transposed])
def test_views_give_a_copys_bits(view, device):
    for name, (op, arguments) in every_call(device).items():
        views = mapped(lambda t: t if t.dtype == torch.uint8 else view(t), arguments)
        assert all_same(
            outcome(op, views), outcome(op, mapped(torch.clone, arguments))
        ), name


@pytest.mark.parametrize("format", FORMATS)
def test_cpu_tensors_have_the_bits_of_the_emulated_kernels(format):
    layer, x = layer_of(format, "cpu"), torch.randn(5, 256).half()
    emulated = t4twin.arrays.matmul(x.numpy(), layer.weights(), on="emu")
    assert same_bits(layer(x), torch.from_numpy(emulated))


def plain_norm(x, weight, eps):
    return F.rms_norm(x, x.shape[-1:], weight, eps)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_values_and_gradients_are_near_float64(name, device):
    op, arguments = every_call(device)[name]
    w = (
        ops.dequant(*arguments[1:], torch.float32).double()
        if name == "matmul"
        else None
    )
    plain = {
        "matmul": lambda x, *layer: x @ w.T + op(x.new_zeros(256).float(), *layer),
        "rmsnorm": plain_norm,
        "add_rmsnorm": lambda x, residual, *rest: (
            plain_norm(x + residual, *rest),
            x + residual,
        ),
        "swiglu": lambda gate, up: F.silu(gate) * up,
        "linear": F.linear,
    }.get(name, torch.mm)
    found = []
    for function, widen in ((op, torch.clone), (plain, torch.Tensor.double)):
        inputs = mapped(
            lambda t, widen=widen: (
                widen(t).requires_grad_() if t.is_floating_point() else t
            ),
            arguments,
        )
        outputs = torch.utils._pytree.tree_leaves(function(*inputs))
        sum(
            (y * torch.arange(y.numel(), device=device).view(y.shape).cos()).sum()
            for y in outputs
        ).backward()
        found.append(
            outputs + [t.grad for t in inputs if getattr(t, "requires_grad", False)]
        )
    for ours, exact in zip(*found, strict=True):
        assert (ours - exact).abs().max() <= 2e-3 * exact.abs().max()


def test_no_rows_give_no_rows(device):
    x = torch.empty(0, 3, 256, device=device, dtype=torch.float16, requires_grad=True)
    y = ops.swiglu(*[layer_of("nf4", device)(ops.rmsnorm(x, None, 1e-5))] * 2)
    y.sum().backward()
    assert y.shape == (0, 3, 40) and x.grad.shape == x.shape


def test_bad_arguments_are_named(device):
    layer, x = layer_of("u4", device), torch.zeros(2, 256, device=device)
    for call, text in [
        (lambda: layer(x[:, 1:]), "last size must be 256"),
        (lambda: layer(x.long()), "not int64"),
        (lambda: layer(x.double()), "f64"),
        (lambda: ops.swiglu(x, x[:1]), r"up has the shape \(1, 256\)"),
        (lambda: ops.linear(x, x.half()), "x is f32, not f16"),
        (lambda: ops.matmul(x, layer.weight[16:], layer.note), "must be|its note says"),
    ]:
        with pytest.raises(t4twin.InputError, match=text):
            call()


@pytest.mark.parametrize("name", OPS)
def test_numpy_arrays_reach_ref_and_emu_with_the_same_bits(name):
    op, arguments = every_call("cpu")[name]
    wanted = outcome(op, mapped(torch.clone, arguments))
    for on in ("ref", "emu"):
        values = mapped(
            lambda t: t.numpy().copy(),
            ["bf16" if item is torch.bfloat16 else item for item in arguments],
        )
        for i in reversed(range(1, len(values))):
            if isinstance(arguments[i], str):
                values[i - 1 : i + 1] = [
                    t4twin.tensors.from_tensor(*arguments[i - 1 : i + 1])
                ]
        leaves = torch.utils._pytree.tree_leaves(
            [getattr(t4twin.arrays, name)(*values, on=on), values]
        )
        got = [leaf.tobytes() for leaf in leaves if isinstance(leaf, np.ndarray)]
        assert got == [
            t.flatten().view(torch.uint8).numpy().tobytes()
            for t in wanted
            if t.dtype != torch.uint8
        ]


def test_numpy_calls_warn_of_an_overflow():
    large = np.full(8, 300, np.float16)
    with pytest.warns(RuntimeWarning, match="swiglu: an output is Inf"):
        assert np.isinf(t4twin.arrays.swiglu(large, large)).all()
