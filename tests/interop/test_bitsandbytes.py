"""NF4 and FP4, both ways. With a GPU, the package's CUDA kernel is the judge as well."""

import bitsandbytes.functional as bnb
import pytest
import torch
from safetensors.torch import load_file
from support import (
    DTYPES,
    LAYER,
    assert_same_bits,
    dequant,
    quantize,
    random_weights,
    save_layer,
)

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU for bitsandbytes' kernel")
DEVICES = ["cpu", pytest.param("cuda", marks=NO_GPU)]
# Whole blocks in a row; blocks across row ends, with a short last one; an odd count of weights.
CASES = [(64, 512, 64), (300, 96, 32), (130, 200, 128), (33, 321, 256), (40, 1000, 4096)]


def load(model, device):
    tensors = load_file(model / "model.safetensors", device)
    parts = {name.removeprefix(f"{LAYER}."): tensor for name, tensor in tensors.items()}
    return parts.pop("weight"), bnb.QuantState.from_dict(parts, device)


def check(model, device):
    packed, state = load(model, device)
    if device == "cuda":
        for state.dtype in DTYPES:
            assert_same_bits(dequant(model, dtype=state.dtype), bnb.dequantize_4bit(packed, state))
        return
    # Its CPU code differs from its CUDA kernel: it starts each row on a new block, and FP4's code 8
    # is +0 there. One odd row of f32 takes the plain path, and adding 0 clears the sign of 0.
    count = state.shape.numel()
    state.shape, state.dtype = torch.Size([1, count - 1 + count % 2]), torch.float32
    theirs = bnb.dequantize_4bit(packed, state).flatten()
    assert_same_bits(dequant(model)[: len(theirs)] + 0.0, theirs + 0.0)


def save(folder, packed, state):
    parts = {f"weight.{name}": part for name, part in state.as_dict(packed=True).items()}
    return save_layer(folder, {"weight": packed, **parts})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("n", "k", "block"), CASES)
class TestBothWays:
    def test_we_read_theirs(self, tmp_path, device, kind, nested, n, k, block):
        weight = random_weights(n, k).to(device)
        options = {"blocksize": block, "compress_statistics": nested, "quant_type": kind}
        check(save(tmp_path, *bnb.quantize_4bit(weight, **options)), device)

    def test_they_read_ours(self, tmp_path, device, kind, nested, n, k, block):
        options = ["--format", kind, "--group-size", block] + ["--nested"] * nested
        check(quantize(tmp_path, random_weights(n, k), *options), device)


@NO_GPU
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
def test_every_code_at_tiny_scales(tmp_path, kind):
    """The kernel flushes subnormal scales and products."""
    packed, state = bnb.quantize_4bit(random_weights(512, 512).cuda(), quant_type=kind)
    generator = torch.Generator().manual_seed(1)
    packed = torch.randint(256, packed.shape, dtype=torch.uint8, generator=generator)
    bits = torch.randint(12 << 23, state.absmax.shape, dtype=torch.int32, generator=generator)
    state.absmax = bits.view(torch.float32)
    packed, state = load(save(tmp_path, packed, state), "cuda")
    state.dtype = torch.float32
    assert_same_bits(dequant(tmp_path), bnb.dequantize_4bit(packed, state))


@pytest.mark.parametrize("storage", [torch.bfloat16, torch.float32])
def test_quant_storage(tmp_path, storage):
    weight = random_weights(16, 128)
    check(
        save(tmp_path, *bnb.quantize_4bit(weight, quant_type="nf4", quant_storage=storage)), "cpu"
    )


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
def test_our_quantiser_picks_their_weights(tmp_path, kind):
    weight = random_weights(64, 256)
    theirs = save(tmp_path / "theirs", *bnb.quantize_4bit(weight, blocksize=64, quant_type=kind))
    ours = quantize(tmp_path, weight, "--format", kind)
    assert_same_bits(load(ours, "cpu")[1].code, load(theirs, "cpu")[1].code)
    assert_same_bits(dequant(ours) + 0.0, dequant(theirs) + 0.0)
