"""8-bit activations: that the choice reaches every product, and what is refused."""

import copy

import numpy as np
import pytest
import torch
import transformers
from helpers import (
    T4,
    error_of,
    layer_of,
    logits_of,
    run,
    same_bits,
    tiny,
    tiny_llama,
    tokens_on,
)

import t4twin


def kinds_in(model):
    return {m.activations for m in model.modules() if isinstance(m, t4twin.QuantLinear)}


@pytest.mark.parametrize("format", ["u4", "s4", "s8"])
def test_a_layer_has_the_twins_bits_by_every_way_in(format, device):
    layer = layer_of(format, device, group_size=128, activations="int8")
    x = torch.randn(5, 256).to(device)
    wanted = t4twin.arrays.matmul(x.cpu().numpy(), layer.weights(), activations="int8")
    for y in (
        layer(x),
        torch.nn.functional.linear(x, layer.weight, layer.bias),
        t4twin.ops.matmul(x, layer.weight, layer.note, activations="int8"),
        torch.compile(layer, backend="eager", fullgraph=True)(x),
    ):
        assert same_bits(y, torch.from_numpy(wanted))
    assert "activations=int8" in repr(layer)
    layer.activations = "exact"
    assert 1e-3 < error_of(layer(x), y) < 1e-2


def test_the_gradient_is_that_of_the_exact_product(device):
    layer, gradients = layer_of("u4", device), []
    x, dy = torch.randn(5, 256).to(device), torch.randn(5, 40).to(device)
    for layer.activations in ("exact", "int8"):
        gradients += torch.autograd.grad(layer(x.requires_grad_()), x, dy)
    assert same_bits(*gradients)


@pytest.mark.parametrize("length", [1, 3, 24])
def test_no_fused_kernel_passes_the_choice_by(length, device):
    model = t4twin.quantize(tiny_llama().to(device), "u4", activations="int8")
    hooked = copy.deepcopy(model)
    for layer in hooked.modules():
        if isinstance(layer, t4twin.QuantLinear):
            layer.register_forward_hook(lambda *_: None)
    logits = logits_of(model, length)
    assert same_bits(logits, logits_of(hooked, length))
    exact = logits_of(t4twin.set_activations(model, "exact"), length)
    assert 1e-3 < error_of(logits, exact) < 3e-2


@pytest.mark.parametrize(
    ("length", "is_invariant", "kind"),
    [(16, False, "exact"), (17, False, "int8"), (1, True, "int8")],
)
def test_int8_prefill_leaves_decode_exact(length, is_invariant, kind, device):
    model = t4twin.quantize(tiny_llama().to(device), "u4", activations="int8_prefill")
    logits = logits_of(t4twin.set_batch_invariant(model, is_invariant), length)
    assert same_bits(logits, logits_of(t4twin.set_activations(model, kind), length))


@torch.no_grad()
def test_a_captured_decode_follows_a_new_choice(device):
    model = t4twin.quantize(tiny_llama().to(device), "u4")
    tokens, steps = tokens_on(device, 5), []
    for captured in (True, False):
        cache = model(tokens).past_key_values
        hook = None if captured else model.model.norm.register_forward_hook(lambda *_: None)
        for kind in ("exact", "exact", "int8"):
            t4twin.set_activations(model, kind)
            logits = model(tokens[:, :1], past_key_values=cache).logits
        steps.append(logits)
        t4twin.set_activations(model, "exact")
    hook.remove()
    assert same_bits(*steps)


@pytest.mark.filterwarnings("error:.*quantisation key")
def test_the_choice_is_loaded_saved_and_overridden(tmp_path):
    tiny_llama().save_pretrained(tmp_path / "plain")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "plain",
        quantization_config=t4twin.T4Config("s8", activations="int8"),
    )
    assert kinds_in(model) == {"int8"}
    model.save_pretrained(tmp_path / "int8")
    again = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "int8")
    assert same_bits(logits_of(again), logits_of(model))
    exact = t4twin.from_pretrained(tmp_path / "int8", activations="exact", device="cpu")
    assert kinds_in(exact) == {"exact"}
    t4twin.set_activations(model, "exact").save_pretrained(tmp_path / "exact")
    assert "activations" not in (tmp_path / "exact/config.json").read_text()
    chosen = t4twin.from_pretrained(tmp_path / "exact", activations="int8")
    assert kinds_in(chosen) == {"int8"}

    name, x = "model.layers.0.mlp.down_proj", torch.randn(3, 256).half()
    np.save(tmp_path / "x.npy", x.numpy())
    files = tmp_path / "x.npy", "-o", tmp_path / "y.npy"
    options = "--activations", "int8", "--dtype", "f16", "--explain"
    assert "int8" in run(T4, "matmul", tmp_path / "int8", name, *files, *options)
    y = torch.from_numpy(np.load(tmp_path / "y.npy"))
    assert same_bits(y, again.get_submodule(name)(x))


def test_what_cannot_take_int8_is_refused_by_name():
    with pytest.raises(t4twin.InputError, match="and these are nf4"):
        t4twin.T4Config("nf4", activations="int8")
    with pytest.raises(t4twin.InputError, match="these have groups of 64"):
        t4twin.T4Config("u4", 64, activations="int8_prefill")
    with pytest.raises(t4twin.InputError, match="not 'int4'"):
        t4twin.T4Config(activations="int4")
    with pytest.raises(t4twin.InputError, match="there are none"):
        t4twin.set_activations(tiny_llama(), "int8")
    model = t4twin.quantize(tiny_llama(), "u4")
    model.model.layers[1].mlp.up_proj = layer_of("u3", "cpu")
    with pytest.raises(t4twin.InputError, match=r"layers\.1\.mlp\.up_proj: .* are u3"):
        t4twin.set_activations(model, "int8")
    assert kinds_in(model) == {"exact"}
    mixture = tiny("mixtral")
    with pytest.raises(t4twin.InputError, match="experts: a stack of experts"):
        t4twin.quantize(mixture, "u4", activations="int8")
    assert not kinds_in(mixture)
