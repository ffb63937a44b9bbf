"""NVFP4 and MXFP4, as compressed-tensors, ModelOpt and gpt-oss store them."""

import json

import pytest
import torch
import transformers
from compressed_tensors import ModelCompressor
from compressed_tensors.compressors.mx_utils import decompress_mx_scale
from compressed_tensors.compressors.nvfp4 import unpack_fp4_from_uint8
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.lifecycle.forward import dequantize
from safetensors.torch import load_file, save_file
from support import LAYER, assert_same_bits, dequant, save_layer, t4
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import t4twin

E4M3 = torch.float8_e4m3fn
GROUPS = {"NVFP4": 16, "MXFP4": 32}
STACK = "model.layers.0.mlp.experts.down_proj"


def every_code(*shape):
    """Each run of 8 bytes has all 16 codes, in some order."""
    generator = torch.Generator().manual_seed(0)
    codes = torch.rand(*shape[:-1], shape[-1] // 8, 16, generator=generator).argsort().byte()
    return (codes[..., ::2] | codes[..., 1::2] << 4).view(shape)


def every_scale(format):
    """All codes but NaN, as [N, 2]."""
    codes = torch.arange(256)
    if format == "MXFP4":
        return codes.clamp(max=254).byte().view(-1, 2)
    return codes[codes % 128 != 127].byte().view(E4M3).view(-1, 2)


def parts_of(format):
    scales = every_scale(format)
    return every_code(len(scales), GROUPS[format]), scales


def values_of(codes):
    return unpack_fp4_from_uint8(codes, len(codes), 2 * codes.shape[1], torch.float32)


@pytest.mark.parametrize("format", GROUPS)
def test_compressed_tensors_with_every_scale_code(tmp_path, format):
    codes, scales = parts_of(format)
    parts = {"weight_packed": codes, "weight_scale": scales}
    if format == "NVFP4":
        parts["weight_global_scale"] = torch.tensor([1234.567])
    theirs = dequantize(
        values_of(codes),
        scales.float() if format == "NVFP4" else decompress_mx_scale(scales).float(),
        args=preset_name_to_scheme(format, []).weights,
        global_scale=parts.get("weight_global_scale"),
        dtype=torch.float32,
    )
    assert_same_bits(dequant(save_layer(tmp_path, parts)), theirs)


def modelopt(folder, format, algorithm=None, **changes):
    codes, scales = parts_of(format)
    parts = {"weight": codes, "weight_scale": scales, "input_scale": torch.tensor(0.1)}
    if format == "NVFP4":
        parts["weight_scale_2"] = torch.tensor(1 / 1234.567)
    parts = {name: part for name, part in (parts | changes).items() if part is not None}
    describe_modelopt(save_layer(folder, parts), algorithm or format)
    return parts


def describe_modelopt(folder, algorithm):
    quantization = {"quant_algo": algorithm, "kv_cache_quant_algo": "FP8", "group_size": 16}
    config = {"producer": {"name": "modelopt"}, "quantization": quantization}
    quantization["exclude_modules"] = ["lm_head"]
    (folder / "hf_quant_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("format", GROUPS)
def test_modelopt_with_every_scale_code(tmp_path, format):
    """Its package needs a GPU's libraries, so this is the arithmetic of its QTensors' dequantize."""
    parts = modelopt(tmp_path, format)
    values = values_of(parts["weight"])
    if format == "NVFP4":
        values, scales = values + 0, parts["weight_scale"].float() * parts["weight_scale_2"]
    else:
        scales = torch.exp2(parts["weight_scale"].double() - 127).float()
    assert t4("inspect", tmp_path).stderr == ""
    assert_same_bits(dequant(tmp_path), values * scales.repeat_interleave(GROUPS[format], 1))


@pytest.mark.parametrize(
    ("format", "changes", "message"),
    [
        ("NVFP4", {"weight_scale_2": None}, "weight_scale_2 is missing"),
        ("NVFP4", {"weight_scale_2": torch.ones(2)}, "weight_scale_2 (F32 [2]) must be one value"),
        (
            "NVFP4",
            {"weight_scale_2": torch.tensor(torch.nan)},
            "weight_scale_2 (F32 []) is not fin",
        ),
        ("NVFP4", {"weight_scale": torch.ones(128, 4).to(E4M3)}, "neither padded nor swizzled"),
        ("NVFP4", {"weight_scale": torch.ones(127, 2)}, "weight_scale (F32 [127, 2]) is not supp"),
        ("NVFP4", {"weight_scale": torch.full((127, 2), torch.nan).to(E4M3)}, "is not finite"),
        ("NVFP4", {"pre_quant_scale": torch.ones(32)}, "pre_quant_scale (F32 [32]) is unknown"),
        ("NVFP4", {"algorithm": "NVFP4_AWQ"}, "is 'NVFP4_AWQ', which is not supported"),
        ("NVFP4", {"algorithm": "MXFP4"}, "contradicts the config"),
        ("MXFP4", {"weight_scale": torch.full((128, 2), 255).byte()}, "is not finite"),
        ("MXFP4", {"weight_scale_2": torch.ones(1)}, "goes with NVFP4"),
    ],
)
def test_an_inconsistent_layer_is_refused(tmp_path, format, changes, message):
    modelopt(tmp_path, format, **changes)
    refusal = t4("dequant", tmp_path, LAYER, "-o", tmp_path / "w", "--on", "ref", status=2)
    assert message in refusal.stderr


def test_modelopt_mixes_in_fp8(tmp_path):
    codes = every_scale("NVFP4")
    describe_modelopt(
        save_layer(tmp_path, {"weight": codes, "weight_scale": torch.tensor(0.3)}),
        "MIXED_PRECISION",
    )
    assert_same_bits(dequant(tmp_path), codes.float() * torch.tensor(0.3))


def test_a_converted_model_may_keep_modelopts_config(tmp_path):
    compressed_llama(tmp_path, "MXFP4")
    describe_modelopt(tmp_path, "NVFP4_AWQ")
    assert t4("inspect", tmp_path).stderr == ""


def gpt_oss(folder, **changes):
    parts = {
        "blocks": every_code(4, 32, 2, 16),
        "scales": torch.arange(256).byte().view(4, 32, 2),
        "bias": torch.arange(128).bfloat16().view(4, 32),
    } | changes
    tensors = {f"{STACK}_{name}": part for name, part in parts.items() if part is not None}
    save_file(tensors, folder / "model.safetensors")
    config = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return parts


def test_gpt_oss_with_every_scale_code(tmp_path):
    parts = gpt_oss(tmp_path)
    # In f64, as PyTorch's ldexp makes 2^128 first.
    theirs = convert_moe_packed_tensors(parts["blocks"], parts["scales"], dtype=torch.float64)
    theirs = theirs.transpose(1, 2).float()
    assert_same_bits(dequant(tmp_path, STACK), theirs)
    assert_same_bits(dequant(tmp_path, f"{STACK}.2"), theirs[2])
    assert t4twin.Checkpoint(tmp_path).load(f"{STACK}.3").arrays["bias"][0] == 96
    (layer,) = json.loads(t4("inspect", tmp_path, "--json").stdout)["layers"]
    assert (layer["name"], layer["experts"], layer["n"], layer["k"]) == (STACK, 4, 128, 64)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scales": None}, "down_proj_scales is missing"),
        ({"blocks": None}, "down_proj_blocks is missing"),
        ({"blocks": every_code(4, 32, 32)}, "down_proj_blocks (U8 [4, 32, 32]) must be"),
        ({"scales": torch.ones(4, 2, 32).byte()}, "down_proj_scales (U8 [4, 2, 32]) does not fit"),
        ({"bias": torch.ones(32)}, "down_proj_bias (F32 [32]) does not fit"),
    ],
)
def test_an_inconsistent_stack_is_refused(tmp_path, changes, message):
    gpt_oss(tmp_path, **changes)
    assert message in t4("inspect", tmp_path, status=2).stderr


def test_a_stack_with_a_second_set_of_codes_is_refused(tmp_path):
    tensors = {f"{STACK}_{name}": part for name, part in gpt_oss(tmp_path).items()}
    second = {f"{STACK}.weight_packed": every_code(2, 16)}
    save_file(tensors | second, tmp_path / "model.safetensors")
    refusal = t4("dequant", tmp_path, STACK, "-o", tmp_path / "w", "--on", "ref", status=2)
    assert "weight_packed (U8 [2, 16]) is a second set of codes" in refusal.stderr


def test_a_stack_that_continues_in_another_shard_is_refused(tmp_path):
    bias = gpt_oss(tmp_path)["bias"]
    gpt_oss(tmp_path, bias=None)
    first = (tmp_path / "model.safetensors").rename(tmp_path / "m-00001-of-00002.safetensors")
    save_file({f"{STACK}_bias": bias}, tmp_path / "m-00002-of-00002.safetensors")
    assert "down_proj_bias goes with" in t4("inspect", first, status=2).stderr
    assert json.loads(t4("inspect", tmp_path, "--json").stdout)["layers"][0]["bias"]


def compressed_llama(folder, preset):
    """Returns the model as compressed-tensors dequantises it."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config)
    scheme = QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"])
    apply_quantization_config(model, scheme)
    for name, parameter in model.named_parameters():
        if name.endswith("global_scale"):
            parameter.data.fill_(300.0)
        elif name.endswith("weight_scale"):
            powers = torch.randint(3, parameter.shape) + (0 if "NV" in preset else -8)
            parameter.data.copy_(2.0**powers)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    config.save_pretrained(folder)
    save_file(model.state_dict(), folder / "model.safetensors", {"format": "pt"})
    compressor.update_config(folder)
    compressor.decompress_model(model)
    plain = transformers.LlamaForCausalLM(config)
    plain.load_state_dict(model.state_dict(), strict=False)
    return plain


def to_modelopt(folder, format):
    tensors = load_file(folder / "model.safetensors")
    for name in list(tensors):
        for theirs, ours in (("weight_global_scale", "weight_scale_2"), ("input_global", "input")):
            if theirs in name:
                tensors[name.replace(theirs, ours)] = 1 / tensors.pop(name)[0]
    tensors = {name.removesuffix("_packed"): tensor for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"]
    (folder / "config.json").write_text(json.dumps(config))
    describe_modelopt(folder, format)


@pytest.mark.parametrize("format", GROUPS)
@pytest.mark.parametrize("is_modelopt", [False, True])
def test_a_whole_model_leaves_its_activations_unrounded(tmp_path, format, is_modelopt):
    plain = compressed_llama(tmp_path, format)
    if is_modelopt:
        to_modelopt(tmp_path, format)
    assert t4("inspect", tmp_path).stderr == ""
    model = t4twin.from_pretrained(tmp_path, device="cpu", dtype=torch.float32)
    assert model.model.layers[0].mlp.up_proj.format == format.lower()
    tokens = torch.arange(12)[None]
    with torch.no_grad():
        ours, theirs = model(tokens).logits, plain(tokens).logits
    assert (ours - theirs).norm() < 0.01 * theirs.norm()
