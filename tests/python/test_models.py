"""Loading, quantising, saving and compiling whole models."""

import copy
import json

import pytest
import torch
import transformers
from helpers import FORMATS, T4, layer_of, run, same_bits, tiny_llama, tokens_on
from safetensors.torch import load_file, save_file

import t4twin
from t4twin import ops


@torch.no_grad()
def logits_of(model, length=24):
    return model(tokens_on(model.device, length)).logits


def assert_near_dequantised(model, plain):
    plain = copy.deepcopy(plain).to(model.device, torch.float32)
    layers = {
        name: m
        for name, m in model.named_modules()
        if isinstance(m, t4twin.QuantLinear)
    }
    for name, layer in layers.items():
        module, w = plain.get_submodule(name), layer.dequantize(torch.float32)
        module.weight.data = w if isinstance(module, torch.nn.Linear) else w.T
    for length in (3, 24):
        ours, theirs = logits_of(model, length), logits_of(plain, length)
        assert (ours - theirs).abs().max() < 0.01 * theirs.abs().max()
    return layers


@pytest.mark.parametrize(
    "options",
    ["s4", "u3 --group-size 32", "nf4 --nested", "fp8", "fp8 --group-size -1"],
)
def test_a_quantised_checkpoint_loads_and_saves_to_the_same_bits(
    tmp_path, options, device
):
    plain = tiny_llama(tie_word_embeddings=options == "s4")
    plain.save_pretrained(tmp_path / "plain", max_shard_size="300KB")
    run(
        T4,
        "quantize",
        tmp_path / "plain",
        "-o",
        tmp_path / "small",
        "--format",
        *options.split(),
    )
    model = t4twin.from_pretrained(tmp_path / "small", device=device)
    assert len(assert_near_dequantised(model, plain)) == 14
    model.save_pretrained(tmp_path / "saved")
    again = t4twin.from_pretrained(tmp_path / "saved", device=device)
    assert same_bits(logits_of(again), logits_of(model))
    assert same_bits(logits_of(again, 1), logits_of(model, 1))


def test_an_awq_checkpoint_loads(tmp_path):
    plain = tiny_llama()
    plain.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    name = "model.layers.1.mlp.down_proj"
    del tensors[f"{name}.weight"]
    tensors[f"{name}.qweight"] = torch.full((256, 16), 0x75316420, dtype=torch.int32)
    tensors[f"{name}.qzeros"] = torch.full((2, 16), 0x33333333, dtype=torch.int32)
    tensors[f"{name}.scales"] = torch.full((2, 128), 2**-6).half()
    save_file(tensors, tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {
        "quant_method": "awq",
        "bits": 4,
        "group_size": 128,
        "version": "gemm",
        "zero_point": True,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    layers = assert_near_dequantised(
        t4twin.from_pretrained(tmp_path, device="cpu"), plain
    )
    assert (layers[name].dequantize()[:8, 0] * 64).tolist() == list(range(-3, 5))


def test_other_architectures_load_with_their_biases(tmp_path, device):
    plain = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=100, n_embd=64, n_layer=1, n_head=2)
    ).eval()
    plain.transformer.h[0].mlp.c_fc.bias.data.normal_()
    plain.transformer.save_pretrained(tmp_path)
    assert (
        len(
            assert_near_dequantised(
                t4twin.from_pretrained(tmp_path, "s8", device=device), plain
            )
        )
        == 4
    )


SMALL = {
    "vocab_size": 100,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def test_tensors_that_transformers_renames_load(tmp_path):
    plain = transformers.GPTNeoXForCausalLM(transformers.GPTNeoXConfig(**SMALL)).eval()
    plain.save_pretrained(tmp_path)
    assert "embed_out.weight" in load_file(tmp_path / "model.safetensors")
    model = t4twin.from_pretrained(tmp_path, "s8", device="cpu")
    assert len(assert_near_dequantised(model, plain)) == 4


def test_joined_experts_are_refused_by_name_but_load_once_we_saved_them(tmp_path):
    config = transformers.MixtralConfig(**SMALL, num_key_value_heads=2)
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=torch.half
    ).eval()
    model.save_pretrained(tmp_path / "plain")
    with pytest.raises(t4twin.InputError, match="rebuilds .*experts.0.w1"):
        t4twin.from_pretrained(tmp_path / "plain", "u4")
    t4twin.quantize(model, "u4").save_pretrained(tmp_path / "saved")
    again = t4twin.from_pretrained(tmp_path / "saved", device="cpu")
    assert same_bits(logits_of(again), logits_of(model))


def test_a_damaged_folder_is_refused_with_the_files_name(tmp_path):
    def refused(text):
        with pytest.raises(t4twin.InputError, match=text):
            t4twin.from_pretrained(tmp_path, "u4")

    refused("has no config.json")
    tiny_llama().save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    refused("cannot read .*model.safetensors")
    file.unlink()
    refused("has no .safetensors file")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text('{"weight_map": {"a": "lost.safetensors"}}')
    refused("cannot read .*lost.safetensors")
    index.write_text("[")
    refused("index.json holds no `weight_map`")


def test_transformers_alone_refuses_what_we_saved(tmp_path):
    t4twin.quantize(tiny_llama(), "u4").save_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match="mismatch"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


@torch.no_grad()
def test_pytorchs_own_encoder_calls_the_quantised_layers():
    layer = torch.nn.TransformerEncoderLayer(64, 2, 64, batch_first=True)
    model, x = torch.nn.TransformerEncoder(layer, 1).eval(), torch.randn(1, 5, 64)
    padding = torch.arange(5)[None] > 3
    plain = model(x, src_key_padding_mask=padding)
    ours = t4twin.quantize(model, "s8")(x, src_key_padding_mask=padding)
    assert 0 < (ours - plain)[:, :4].abs().max() < 0.02


@pytest.mark.parametrize("before, after", [("u4", "fp8"), ("fp8", "u4")])
def test_pairing_follows_a_loaded_state(before, after):
    model, other = (t4twin.quantize(tiny_llama(), name) for name in (before, after))
    model.load_state_dict(other.state_dict())
    assert model.model.layers[0].mlp.is_paired == (after == "u4")
    assert same_bits(logits_of(model, 1), logits_of(other, 1))


def test_quantising_while_loading_equals_quantising_after(tmp_path, device):
    plain = tiny_llama()
    plain.save_pretrained(tmp_path)
    model = t4twin.quantize(
        transformers.AutoModelForCausalLM.from_pretrained(
            tmp_path, dtype=torch.float16
        ).to(device),
        "u4",
    )
    assert same_bits(
        logits_of(t4twin.from_pretrained(tmp_path, "u4", device=device)),
        logits_of(model),
    )
    assert same_bits(logits_of(copy.deepcopy(model)), logits_of(model))


def test_a_refusal_names_the_cause_and_leaves_the_model_whole(tmp_path):
    model = tiny_llama()
    model.save_pretrained(tmp_path)
    model.model.layers[1].mlp.up_proj.weight.data[0, 0] = torch.nan
    with pytest.raises(t4twin.InputError, match="model.layers.1.mlp.up_proj"):
        t4twin.quantize(model, "u4")
    assert not any(isinstance(module, t4twin.QuantLinear) for module in model.modules())
    with pytest.raises(t4twin.InputError, match="is not quantised; give a format"):
        t4twin.from_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["model.norm.weight"]
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(t4twin.InputError, match="lacks model.norm.weight"):
        t4twin.from_pretrained(tmp_path, "u4")


def test_decode_takes_the_fused_kernel(device, monkeypatch):
    model, rows, fused = (
        t4twin.quantize(tiny_llama().to(device), "nf4"),
        [],
        ops.norm_gate_up,
    )
    monkeypatch.setattr(
        ops, "norm_gate_up", lambda x, *rest: rows.append(x.shape[1]) or fused(x, *rest)
    )
    model.generate(
        tokens_on(device), max_new_tokens=3, min_new_tokens=3, do_sample=False
    )
    assert rows == [1] * 4


@pytest.mark.parametrize("length", [1, 24])
def test_compiling_has_no_graph_break(length, device):
    model = t4twin.quantize(tiny_llama().to(device), "u4")
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=False)
    assert same_bits(logits_of(compiled, length), logits_of(model, length))


@pytest.mark.parametrize("format", FORMATS)
def test_a_layer_survives_moves_casts_and_its_state_dict(format, device):
    layer = layer_of(format, "cpu", nested=format == "nf4")
    other = layer_of("u4", device)
    other.load_state_dict(copy.deepcopy(layer).to(device, torch.bfloat16).state_dict())
    x = torch.randn(3, 256)
    assert same_bits(other.cpu()(x), layer(x))


def test_a_layer_saved_in_format_1_loads():
    layer = layer_of("nf4", "cpu", 1, 3)
    state = {
        "t4twin_layout": torch.tensor([1, 0, 1, 3, 2]),
        "scale_offset": torch.zeros(1),
        "weight": torch.tensor([0x91, 0x0F], dtype=torch.uint8),
        "scales": torch.tensor([0.5, 2]),
        "zeros": torch.tensor([8, 5], dtype=torch.uint8),
    }
    layer.load_state_dict(state)
    assert layer.dequantize().tolist() == [[-3.5, 0.5, 20]]
    for key, value, text in [
        ("t4twin_layout", torch.tensor([2]), "this release reads 1"),
        ("scales", torch.ones(1), "`scales` must be 2"),
        ("zeros", torch.tensor([8, 99], dtype=torch.uint8), "zero"),
    ]:
        with pytest.raises(RuntimeError, match=text):
            layer.load_state_dict(state | {key: value})
    assert layer.dequantize().tolist() == [[-3.5, 0.5, 20]]
