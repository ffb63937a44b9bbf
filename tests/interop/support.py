"""Running t4, and comparing its weights with a package's in bits."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file

T4 = Path(os.environ.get("T4_BUILD", "build"), "t4").resolve()
LAYER = "model.layers.0.mlp.down_proj"
DTYPES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}


def t4(*args, status=0):
    done = subprocess.run([T4, *map(str, args)], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def dequant(model, layer=LAYER, dtype=torch.float32):
    """The layer's weights, flattened."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "w.bin")
        t4("dequant", model, layer, "-o", path, "--dtype", DTYPES[dtype], "--on", "ref")
        return torch.frombuffer(bytearray(path.read_bytes()), dtype=dtype)


def assert_same_bits(ours, theirs):
    assert ours.dtype == theirs.dtype
    assert ours.numel() == theirs.numel()
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[ours.element_size()]
    ours, theirs = (tensor.detach().cpu().flatten() for tensor in (ours, theirs))
    wrong = (ours.view(integers) != theirs.view(integers)).nonzero().flatten().tolist()
    assert not wrong, (
        f"{len(wrong)} differ; [{wrong[0]}] is {ours[wrong[0]]}, not {theirs[wrong[0]]}"
    )


def random_weights(n, k, dtype=torch.float16):
    generator = torch.Generator().manual_seed(n * k)
    sizes = 0.01 + 0.05 * torch.rand(n, 1, generator=generator)
    return (torch.randn(n, k, generator=generator) * sizes).to(dtype)


def save_layer(folder, parts, config=None):
    """Writes a model of one layer, from its tensors by suffix."""
    folder.mkdir(exist_ok=True)
    tensors = {f"{LAYER}.{suffix}": part.cpu().contiguous() for suffix, part in parts.items()}
    save_file(tensors, folder / "model.safetensors")
    if config:
        (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return folder


def quantize(tmp_path, weight, *options):
    """Runs `t4 quantize` on a model of one layer, and returns the folder that it wrote."""
    t4(
        "quantize",
        save_layer(tmp_path / "in", {"weight": weight}),
        "-o",
        tmp_path / "out",
        *options,
    )
    return tmp_path / "out"
