"""The torch.library ops."""

import copy
import ctypes
import gc
import platform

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
from t4twin import native, ops, storage
from t4twin.calls import declare

DIFFERENTIABLE = [
    "matmul",
    "rmsnorm",
    "add_rmsnorm",
    "swiglu",
    "linear",
    "dense_matmul",
    "cross_entropy",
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
        ops.dequant(*arguments[1:3], torch.float32).double()
        if name == "matmul"
        else None
    )
    plain = {
        "matmul": lambda x, *rest: x @ w.T + rest[-1],
        "rmsnorm": plain_norm,
        "add_rmsnorm": lambda x, residual, *rest: (
            plain_norm(x + residual, *rest),
            x + residual,
        ),
        "swiglu": lambda gate, up: F.silu(gate) * up,
        "linear": F.linear,
        "dense_matmul": F.linear,
        "cross_entropy": lambda y, labels: F.cross_entropy(
            y.mT, labels, reduction="none"
        ),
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
        (lambda: ops.matmul(x, layer.weight[16:], layer.note), "whole weight"),
        (
            lambda: ops.matmul(x, layer.weight.packed[16:], layer.note),
            "must be|its note says",
        ),
        (
            lambda: ops.rmsnorm(x, torch.empty(256, device="meta"), 1e-5),
            "on one device",
        ),
        (lambda: layer(x.to("meta")), "on one device"),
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
        if name == "joined_matmul":
            values[1:3] = [list(map(storage.from_tensor, *arguments[1:3]))]
        if name == "grouped_matmul":
            data, spans = arguments[1], storage.read_note(arguments[2])["layers"]
            values[1:3] = [[storage.from_tensor(data[a:b], n) for a, b, n in spans]]
        for i in reversed(range(1, len(values))):
            if isinstance(values[i], str) and values[i].startswith("{"):
                values[i - 1 : i + 1] = [storage.from_tensor(*arguments[i - 1 : i + 1])]
        leaves = torch.utils._pytree.tree_leaves(
            [getattr(t4twin.arrays, name)(*values, on=on), values]
        )
        got = [leaf.tobytes() for leaf in leaves if isinstance(leaf, np.ndarray)]
        assert got == [
            t.flatten().view(torch.uint8).numpy().tobytes()
            for t in wanted
            if t.dtype != torch.uint8
        ]


def test_numpy_calls_take_numpys_types():
    weights = layer_of("u4", "cpu").weights()
    named = t4twin.arrays.dequant(weights, "f32")
    assert t4twin.arrays.dequant(weights, np.float32).tobytes() == named.tobytes()
    assert t4twin.arrays.dequant(weights, dtype=named.dtype).dtype == np.float32
    with pytest.raises(t4twin.InputError, match="not int8"):
        t4twin.arrays.dequant(weights, np.int8)


def test_numpy_calls_warn_of_an_overflow():
    large = np.full(8, 300, np.float16)
    with pytest.warns(RuntimeWarning, match="swiglu: an output is Inf"):
        assert np.isinf(t4twin.arrays.swiglu(large, large)).all()


def test_a_layers_handle_lasts_as_long_as_its_tensor(monkeypatch, device):
    called, result_of = [], native.result_of
    monkeypatch.setattr(
        native,
        "result_of",
        lambda name, *rest: called.append(name) or result_of(name, *rest),
    )

    def made_by_a_call():
        called.clear()
        gate(x)
        ops.norm_gate_up(x, None, 1e-5, gate.weight, gate.note, up.weight, up.note)
        return len([name for name in called if name.startswith(("layer_", "gate_up_"))])

    gc.collect()
    before, x = len(storage._handles), torch.randn(1, 256, device=device).half()
    gate, up = layer_of("u4", device), layer_of("u4", device)
    assert [made_by_a_call(), made_by_a_call()] == [3, 0]
    up.weight.packed.add_(0)
    assert [made_by_a_call(), made_by_a_call()] == [2, 0]
    gate = up = None
    assert len(storage._handles) == before


def test_a_layers_weight_and_note_stand_for_it_with_its_bias(device):
    layer, x = layer_of("u4", device), torch.randn(3, 256, device=device)
    other = copy.deepcopy(layer)
    other.bias.data += 1
    for each in (layer, other):

        def call(x, each=each):
            return ops.matmul(x, each.weight, each.note)

        compiled = torch.compile(call, backend="aot_eager", fullgraph=True)
        assert all_same([call(x), compiled(x)], [each(x)] * 2)
    assert not same_bits(layer(x), other(x))


def test_a_number_becomes_the_nearest_f32_in_any_rounding_mode():
    values = [1e-5, -0.3, 1 + 2**-24, 1 + 3 * 2**-24, 1e-40, -0.0, 3e38]
    wanted, libm = np.array(values, "f4").astype("f8"), ctypes.CDLL("libm.so.6")
    upward = 0x800 if platform.machine() == "x86_64" else 0x400000
    assert libm.fesetround(upward) == 0
    got = [declare.single.__wrapped__(value) for value in values]
    libm.fesetround(0)
    assert np.array(got).tobytes() == wanted.tobytes()
