"""`t4 model vram` against what a model really holds."""

import json

import pytest
import torch
import transformers
from gguf_files import Type, write
from helpers import T4, run, tiny

import t4twin
from t4twin.quantized import QuantizedWeight

# Rows of 544 and 288 are padded once they are packed.
MIXTURE = {
    "hidden_size": 544,
    "intermediate_size": 288,
    "moe_intermediate_size": 288,
    "head_dim": 64,
    "num_hidden_layers": 2,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "vocab_size": 128,
}


def budget_of(path, *options):
    return json.loads(run(T4, "model", "vram", path, "--json", *options))["bytes"]


def bytes_on_a_gpu(parameter):
    if not isinstance(parameter, QuantizedWeight):
        return parameter.nbytes
    matrix = parameter.matrix
    parts = matrix.unpacked() if parameter.ndim == 3 else [[matrix.weights()]]
    return sum(weights.pack()[1].nbytes for part in parts for weights in part)


def assert_predicted(budget, model):
    held = sum(map(bytes_on_a_gpu, model.parameters()))
    assert budget["weights"] + budget["embeddings"] == pytest.approx(held, rel=0.02)


@pytest.mark.parametrize(
    "family, format, dtype",
    [("qwen3_moe", "u4", torch.float32), ("gpt_oss", "mxfp4", torch.bfloat16)],
)
def test_a_mixture_that_is_quantised_as_it_loads(family, format, dtype, tmp_path):
    tiny(family, **MIXTURE).to(dtype).save_pretrained(tmp_path / "plain")
    model = t4twin.from_pretrained(tmp_path / "plain", format, device="cpu")
    assert_predicted(budget_of(tmp_path / "plain", "--format", format), model)
    model.save_pretrained(tmp_path / "small")
    assert_predicted(budget_of(tmp_path / "small"), model)
    assert_predicted(budget_of(tmp_path / "small", "--dtype", "f16"), model.half())


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_a_gguf_file(family, tmp_path):
    plain = tiny(family, **MIXTURE if family == "gpt_oss" else {"vocab_size": 128})
    types = [Type.Q8_0] if family == "gpt_oss" else [Type.Q4_0, Type.Q8_0, Type.F32]
    write(path := tmp_path / "model.gguf", plain, types)
    plain.bfloat16().config.save_pretrained(tmp_path)
    budget = budget_of(path)
    assert_predicted(budget, t4twin.from_pretrained(path, device="cpu"))
    sizes = budget_of(tmp_path / "config.json", "--dtype", "bf16")
    assert budget["kv_cache"] == sizes["kv_cache"]
    assert "s8" in run(T4, "model", "time", path) or family == "llama"


def test_a_window_holds_no_more_of_a_long_prompt_than_is_predicted(tmp_path):
    types = ["sliding_attention", "full_attention"]
    sizes = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 64}
    plain = tiny(
        "gemma3_text", num_hidden_layers=2, layer_types=types, sliding_window=8, **sizes
    )
    plain.half().save_pretrained(tmp_path)
    model = t4twin.quantize(plain, "u4")
    cache, length = transformers.DynamicCache(config=model.config), 1024

    def held_after(count):
        with torch.no_grad():
            model.model(input_ids=torch.ones(1, count, dtype=int), cache=cache)
        return [2 * layer.keys.untyped_storage().nbytes() for layer in cache.layers]

    assert held_after(length) == [7 * 256, length * 256]
    predicted = budget_of(tmp_path, "--context", length)["kv_cache"]
    assert 0.9 * predicted < sum(held_after(1)) <= predicted
