"""Files from the gguf package. t4 writes no GGUF, so there is only this direction."""

import json

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from support import assert_same_bits, dequant, random_weights, t4

# Where each type's f16 fields lie in a block.
SCALE_BYTES = {
    **dict.fromkeys([Type.Q4_0, Type.Q5_0, Type.Q8_0, Type.IQ4_NL, Type.IQ4_XS], (0,)),
    **dict.fromkeys([Type.Q4_1, Type.Q5_1, Type.Q4_K, Type.Q5_K], (0, 2)),
    Type.Q2_K: (80, 82),
    Type.Q3_K: (108,),
    Type.Q6_K: (208,),
    Type.MXFP4: (),
    Type.NVFP4: (),
}
QUANTISABLE = [Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.Q8_0, Type.MXFP4]


def write(path, tensors, alignment=None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_token_list(["<s>", "naïve", "日本"])
    writer.add_token_scores([0.0, -1.0, -2.0])
    writer.add_bool("general.example", True)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(kind, *shape):
    """Every bit is random, except that the f16 scales are finite."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    generator = np.random.default_rng(int(kind))
    blocks = generator.integers(0, 256, (np.prod(shape) // weights, size), dtype=np.uint8)
    for at in SCALE_BYTES.get(kind, []):
        blocks[:, at + 1] &= 0xBF
    return blocks.reshape(*shape[:-1], -1)


def check(model, layer, data, kind):
    with np.errstate(over="ignore"):
        assert_same_bits(dequant(model, layer), torch.from_numpy(gguf.dequantize(data, kind)))


@pytest.mark.parametrize("kind", SCALE_BYTES, ids=lambda kind: kind.name)
@pytest.mark.parametrize(("shape", "alignment"), [((37, 768), None), ((3, 5, 256), 4096)])
def test_every_bit_pattern(tmp_path, kind, shape, alignment):
    data = random_blocks(kind, *shape)
    tensors = {"norm.weight": (np.ones(5, np.float32), None), "blk.0.up.weight": (data, kind)}
    check(write(tmp_path / "m.gguf", tensors, alignment), "blk.0.up", data, kind)


@pytest.mark.parametrize("kind", SCALE_BYTES, ids=lambda kind: kind.name)
def test_every_scale_code(tmp_path, kind):
    """Every byte but those of f16 scales takes every value, in blocks that are otherwise random."""
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = random_blocks(kind, 1024, gguf.GGML_QUANT_SIZES[kind][0])
    for at in set(range(size)) - {first + 1 for first in SCALE_BYTES[kind]}:
        blocks[:, at] = np.random.default_rng(at).permutation(1024) % 256
    check(write(tmp_path / "m.gguf", {"a.weight": (blocks, kind)}), "a", blocks, kind)


@pytest.mark.parametrize("kind", [Type.Q5_K, Type.MXFP4], ids=lambda kind: kind.name)
def test_a_stack_is_read_expert_by_expert(tmp_path, kind):
    data = random_blocks(kind, 3, 5, 256)
    model = write(tmp_path / "m.gguf", {"up_exps.weight": (data, kind)})
    for expert in range(3):
        check(model, f"up_exps.{expert}", data[expert], kind)
    refusal = t4("dequant", model, "up_exps.3", "-o", tmp_path / "w", "--on", "ref", status=2)
    assert "has 3 experts" in refusal.stderr


@pytest.mark.parametrize("scale", [[0.3], [0.3, 1.7, 1e-4], [0.3, 1.7]])
def test_nvfp4_has_a_scale_for_the_tensor_or_for_each_expert(tmp_path, scale):
    data, scale = random_blocks(Type.NVFP4, 3, 5, 128), np.array(scale, "f4")
    tensors = {"a.weight": (data, Type.NVFP4), "a.scale": (scale, None)}
    model = write(tmp_path / "m.gguf", tensors | {"a.input_scale": (scale, None)})
    if len(scale) == 2:
        assert "a.scale (F32 [2]) must be one value" in t4("inspect", model).stderr
        return
    # llama.cpp multiplies the product by it, so no bits of W are its own.
    wanted = torch.from_numpy(gguf.dequantize(data, Type.NVFP4) * scale[:, None, None])
    assert torch.allclose(dequant(model, "a"), wanted.flatten(), 2**-22, 0)
    assert torch.allclose(dequant(model, "a.2"), wanted[2].flatten(), 2**-22, 0)


@pytest.mark.parametrize("kind", QUANTISABLE, ids=lambda kind: kind.name)
def test_its_quantiser(tmp_path, kind):
    data = gguf.quantize(random_weights(40, 96, torch.float32).numpy(), kind)
    check(write(tmp_path / "m.gguf", {"output.weight": (data, kind)}), "output", data, kind)


@pytest.mark.parametrize("alignment", [None, 8, 64, 4096])
def test_split_files(tmp_path, alignment):
    tensors = {
        f"{kind.name}.weight": (random_blocks(kind, 2, 256), kind) for kind in QUANTISABLE[:4]
    }
    write(tmp_path / "m.gguf", tensors, alignment, split_max_tensors=2, small_first_shard=True)
    for model in [tmp_path, *tmp_path.glob("m-*-of-00003.gguf")]:
        for data, kind in tensors.values():
            check(model, kind.name, data, kind)


def test_other_types_are_listed_and_refused_by_name(tmp_path):
    # The package and ggml disagree on the size of Q8_1, which no file holds.
    kinds = [kind for kind in Type if gguf.GGML_QUANT_SIZES[kind][0] > 1 and kind != Type.Q8_1]
    tensors = {f"t{int(kind)}.weight": (random_blocks(kind, 2, 256), kind) for kind in kinds}
    model = write(tmp_path / "m.gguf", tensors)
    listed = {
        row["name"]: row for row in json.loads(t4("inspect", model, "--json").stdout)["layers"]
    }
    for name, (data, kind) in tensors.items():
        layer = name.removesuffix(".weight")
        assert (listed[layer]["storage"], listed[layer]["bytes"]) == (kind.name, data.nbytes)
        if kind not in SCALE_BYTES:
            refusal = t4("dequant", model, layer, "-o", tmp_path / "w", "--on", "ref", status=2)
            assert kind.name in refusal.stderr


def test_big_endian_is_refused(tmp_path):
    tensors = {"norm.weight": (np.ones(8, np.float32), None)}
    model = write(tmp_path / "m.gguf", tensors, endianess=gguf.GGUFEndian.BIG)
    assert "big-endian" in t4("inspect", model, status=2).stderr
