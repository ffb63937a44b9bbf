"""GPTQ and AWQ in files that the safetensors package reads and writes. PyTorch does the packing."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import (
    LAYER,
    assert_same_bits,
    dequant,
    quantize,
    random_weights,
    save_layer,
    t4,
)


def pack_rows(codes, bits):
    stream = (codes.unsqueeze(-1) >> torch.arange(bits) & 1).reshape(len(codes), -1, 32)
    return (stream << torch.arange(32)).sum(-1).to(torch.int32)


def unpack_rows(words, bits):
    stream = (words.long().unsqueeze(-1) >> torch.arange(32) & 1).reshape(len(words), -1, bits)
    return (stream << torch.arange(bits)).sum(-1)


def random_layer(bits, n, k, groups):
    torch.manual_seed(bits)
    codes, zeros = torch.randint(2**bits, (k, n)), torch.randint(1, 2**bits, (groups, n))
    return codes, zeros, (0.001 + torch.rand(groups, n) / 100).half()


@pytest.mark.parametrize("bits", [3, 4, 8])
@pytest.mark.parametrize("layout", ["gptq", "gptq_v2"])
def test_we_read_gptq(tmp_path, bits, layout):
    codes, zeros, scales = random_layer(bits, n=96, k=160, groups=3)
    index = torch.randperm(160) // 64
    parts = {
        "qweight": pack_rows(codes.T, bits).T,
        "qzeros": pack_rows(zeros - int(layout == "gptq"), bits),
        "scales": scales,
        "g_idx": index.int(),
    }
    config = {"bits": bits, "group_size": 64, "sym": False, "desc_act": True}
    save_layer(tmp_path, parts, {"quant_method": "gptq", "checkpoint_format": layout, **config})
    assert_same_bits(dequant(tmp_path), ((codes - zeros[index]) * scales[index].float()).T)


def test_we_read_awq(tmp_path):
    codes, zeros, scales = random_layer(4, n=40, k=192, groups=3)
    order = torch.arange(40).reshape(5, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    parts = {"qweight": pack_rows(codes[:, order], 4), "qzeros": pack_rows(zeros[:, order], 4)}
    save_layer(tmp_path, {**parts, "scales": scales}, {"quant_method": "awq", "group_size": 64})
    index = torch.arange(192) // 64
    assert_same_bits(dequant(tmp_path), ((codes - zeros[index]) * scales[index].float()).T)


@pytest.mark.parametrize("name", ["s3", "u3", "s4", "u4", "s8", "u8"])
@pytest.mark.parametrize("group", [-1, 128])
def test_they_read_our_gptq(tmp_path, name, group):
    weight = random_weights(96, 160)
    model = quantize(tmp_path, weight, "--format", name, "--group-size", group)
    config = json.loads((model / "config.json").read_text())["quantization_config"]
    assert (config["group_size"], config["sym"]) == (group, name[0] == "s")
    tensors = load_file(model / "model.safetensors")
    codes, zeros, scales, index = (
        tensors[f"{LAYER}.{part}"] for part in ("qweight", "qzeros", "scales", "g_idx")
    )
    zeros = unpack_rows(zeros, config["bits"]) + (config["checkpoint_format"] == "gptq")
    steps = scales[index].T.float()
    theirs = (unpack_rows(codes.T, config["bits"]) - zeros[index].T) * steps
    assert_same_bits(dequant(model), theirs)
    assert ((theirs - weight).abs() <= steps * (0.5 + 2**-15)).all()


def test_other_tensors_come_through_unchanged(tmp_path):
    others = {
        "model.embed_tokens.weight": random_weights(7, 9, torch.bfloat16),
        "mask": torch.tensor([True, False, True]),
        "steps": torch.tensor(2**40),
        "empty": torch.zeros(0, 3),
        'naïve "name"': torch.rand(2, 3, 5, dtype=torch.float64),
    }
    save_file({f"{LAYER}.weight": random_weights(8, 32), **others}, tmp_path / "in.safetensors")
    t4("quantize", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors")
    written = load_file(tmp_path / "out.safetensors")
    for name, tensor in others.items():
        assert written[name].shape == tensor.shape
        assert_same_bits(written[name], tensor)
