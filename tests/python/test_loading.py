"""Loading, quantising and saving whole models."""

import copy
import json
import sys
import threading
import weakref

import peft
import pytest
import torch
import transformers
from helpers import (
    T4,
    assert_near_dequantised,
    edit_config,
    edit_tensors,
    error_of,
    logits_of,
    quantized_in,
    run,
    same_bits,
    tiny,
    tiny_llama,
    tokens_on,
)
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import t4twin
from t4twin import InputError, T4Config

DOWN = "model.layers.1.mlp.down_proj"


def quantize_folder(folder, *options):
    run(T4, "quantize", folder / "plain", "-o", folder / "small", "--format", *options)
    return folder / "small"


def assert_reloads(model, folder, auto=AutoModelForCausalLM, logits=logits_of):
    model.save_pretrained(folder)
    for again in (
        t4twin.from_pretrained(folder, device=model.device),
        auto.from_pretrained(folder, device_map=model.device),
    ):
        assert type(again) is type(model) and quantized_in(again) == quantized_in(model)
        assert all(same_bits(logits(again, n), logits(model, n)) for n in (1, 24))


@pytest.mark.parametrize(
    "options",
    ["s4", "u3 --group-size 32", "nf4 --nested", "fp8", "fp8 --group-size -1"],
)
def test_a_quantised_checkpoint_loads_and_saves_to_the_same_bits(
    tmp_path, options, device
):
    plain = tiny_llama(tie_word_embeddings=options == "s4")
    plain.save_pretrained(tmp_path / "plain", max_shard_size="300KB")
    folder = quantize_folder(tmp_path, *options.split())
    model, report = t4twin.from_pretrained(
        folder, device=device, output_loading_info=True
    )
    assert not any(report.values()) and model.name_or_path == str(folder)
    assert len(assert_near_dequantised(model, plain)) == 14
    assert_reloads(model, tmp_path / "saved")


def write_awq(folder):
    def change(tensors):
        del tensors[f"{DOWN}.weight"]
        tensors[f"{DOWN}.qweight"] = torch.full(
            (256, 16), 0x75316420, dtype=torch.int32
        )
        tensors[f"{DOWN}.qzeros"] = torch.full((2, 16), 0x33333333, dtype=torch.int32)
        tensors[f"{DOWN}.scales"] = torch.full((2, 128), 2**-6).half()

    (plain := tiny_llama()).save_pretrained(folder)
    edit_tensors(folder, change)
    return plain, {"version": "gemm", "zero_point": True}


@pytest.mark.parametrize("has_own_file", [False, True])
def test_an_awq_checkpoint_loads(tmp_path, has_own_file):
    plain, settings = write_awq(tmp_path)
    if has_own_file:
        settings |= {"w_bit": 4, "q_group_size": 128}
        (tmp_path / "quant_config.json").write_text(json.dumps(settings))
    else:
        settings |= {"quant_method": "awq", "bits": 4, "group_size": 128}
        edit_config(tmp_path, quantization_config=settings)
    layers = assert_near_dequantised(
        t4twin.from_pretrained(tmp_path, device="cpu"), plain
    )
    assert (layers[DOWN].dequantize()[:8, 0] * 64).tolist() == list(range(-3, 5))
    with pytest.raises(InputError, match="is quantised already"):
        t4twin.from_pretrained(tmp_path, "nf4")


@pytest.mark.parametrize(
    "model_type, count",
    [
        ("gpt2", 4),
        ("gpt_neox", 4),
        ("falcon", 4),
        ("qwen2", 7),
        ("opt", 6),
        ("phi3", 4),
    ],
)
def test_other_architectures_load_from_either_kind_of_checkpoint(
    tmp_path, model_type, count, device
):
    """They have Conv1D, renamed tensors, a subclass of nn.Linear, biases and joined projections."""
    plain = tiny(model_type)
    plain.save_pretrained(tmp_path / "plain")
    for model in (
        t4twin.from_pretrained(tmp_path / "plain", "s8", device=device),
        t4twin.from_pretrained(quantize_folder(tmp_path, "s8"), device=device),
    ):
        assert len(assert_near_dequantised(model, plain)) == count
        assert model.num_parameters() == plain.num_parameters()
    assert_reloads(model, tmp_path / "saved")


def test_a_model_that_reads_its_layers_weights_is_right(tmp_path):
    plain = tiny("mamba", state_size=4)
    plain.save_pretrained(tmp_path)
    assert (
        len(
            assert_near_dequantised(
                t4twin.from_pretrained(tmp_path, "s8", device="cpu"), plain
            )
        )
        == 4
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_t5_keeps_its_types(tmp_path, dtype):
    @torch.no_grad()
    def logits(model, length=24):
        tokens = tokens_on("cpu", length)
        return model(tokens, decoder_input_ids=tokens).logits

    auto = transformers.AutoModelForSeq2SeqLM
    config = transformers.T5Config(
        vocab_size=100, d_model=64, d_kv=16, d_ff=64, num_layers=1, num_heads=4
    )
    (plain := auto.from_config(config).eval()).save_pretrained(tmp_path / "plain")
    model = auto.from_pretrained(
        tmp_path / "plain", dtype=dtype, quantization_config=T4Config("u8")
    )
    mlp = model.encoder.block[0].layer[1].DenseReluDense
    assert (mlp.wi.weight.dtype, mlp.wo.weight.dtype) == (dtype, torch.float32)
    with torch.autocast("cpu", torch.float16):
        assert error_of(logits(model), logits(plain)) < 0.02
    assert_reloads(model, tmp_path / "saved", auto, logits)


def test_a_new_head_stays_dense_and_the_classifier_reloads(tmp_path):
    tiny("llama").save_pretrained(tmp_path / "plain")
    auto = transformers.AutoModelForSequenceClassification
    model = auto.from_pretrained(
        tmp_path / "plain", num_labels=3, quantization_config=T4Config("nf4")
    )
    assert type(model.score) is torch.nn.Linear and len(quantized_in(model)) == 7
    assert_reloads(model, tmp_path / "saved", auto)


def test_a_vision_tower_loads(tmp_path):
    sizes = {
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = transformers.Gemma3Config(
        text_config=sizes
        | {"vocab_size": 200, "num_key_value_heads": 2, "head_dim": 32},
        vision_config=sizes | {"image_size": 28, "patch_size": 14},
        mm_tokens_per_image=4,
    )
    auto = transformers.AutoModelForImageTextToText
    (plain := auto.from_config(config).eval()).save_pretrained(tmp_path / "plain")
    model, image = (
        t4twin.from_pretrained(quantize_folder(tmp_path, "s8"), device="cpu"),
        torch.randn(1, 3, 28, 28),
    )
    assert any("vision_tower" in name for name in assert_near_dequantised(model, plain))
    with torch.no_grad():
        assert (
            error_of(*(m.model.vision_tower(image)[0] for m in (model, plain))) < 0.02
        )
    assert_reloads(model, tmp_path / "saved", auto)


def test_a_stored_head_outranks_a_config_that_ties_it(tmp_path):
    (plain := tiny("llama")).save_pretrained(tmp_path)
    edit_config(tmp_path, tie_word_embeddings=True)
    model = t4twin.from_pretrained(tmp_path, "u8", device="cpu")
    assert same_bits(model.lm_head.weight, plain.lm_head.weight)
    run(
        T4,
        "quantize",
        tmp_path,
        "-o",
        tmp_path / "small",
        "--format",
        "s8",
        "--only",
        "lm_head",
    )
    model = t4twin.from_pretrained(tmp_path / "small", device="cpu")
    model.tie_weights()
    assert list(assert_near_dequantised(model, plain)) == ["lm_head"]


@pytest.mark.parametrize("is_beside", [True, False])
def test_an_adapter_in_the_folder_is_applied(tmp_path, is_beside):
    tiny("llama").save_pretrained(tmp_path / "plain")
    settings = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    tuned = peft.get_peft_model(
        AutoModelForCausalLM.from_pretrained(tmp_path / "plain"), settings
    )
    folder = tmp_path / ("plain" if is_beside else "adapter")
    tuned.save_pretrained(folder)
    model = t4twin.from_pretrained(folder, "s8", device="cpu")
    assert (
        len(quantized_in(model)) == 7
        and error_of(logits_of(model), logits_of(tuned)) < 0.02
    )


def test_the_type_is_the_checkpoints_so_bf16_does_not_overflow(tmp_path, device):
    plain = tiny("gemma3_text", head_dim=32)
    plain.model.layers[0].post_feedforward_layernorm.weight.data[3] = 1e6
    plain.bfloat16().save_pretrained(tmp_path / "plain")
    model = t4twin.from_pretrained(tmp_path / "plain", "nf4", device=device)
    assert model.dtype == torch.bfloat16 and logits_of(model).isfinite().all()
    assert_reloads(model, tmp_path / "saved")


def test_quantising_while_loading_equals_quantising_after(tmp_path, device):
    (plain := tiny("llama")).save_pretrained(tmp_path / "plain")
    model = t4twin.quantize(plain.to(device), "u4", 32, fused=False)
    loaded = t4twin.from_pretrained(
        tmp_path / "plain", "u4", group_size=32, fused=False, device=device
    )
    assert same_bits(logits_of(loaded), logits_of(model))
    assert same_bits(logits_of(copy.deepcopy(model)), logits_of(model))
    assert_reloads(model, tmp_path / "saved")
    assert_reloads(
        t4twin.quantize(tiny_llama().to(device), "u4").bfloat16(), tmp_path / "cast"
    )
    narrow = t4twin.from_pretrained(
        tmp_path / "plain", "u4", group_size=32, dtype="bfloat16", device=device
    )
    assert same_bits(
        *(m.model.layers[0].mlp.up_proj.dequantize() for m in (narrow, model))
    )


def test_keywords_reach_transformers(tmp_path):
    tiny("llama").save_pretrained(
        tmp_path / "inner", variant="v", max_shard_size="50KB"
    )
    options = {"subfolder": "inner", "variant": "v", "device_map": "auto"}
    model = t4twin.from_pretrained(
        tmp_path, "u4", attn_implementation="eager", use_cache=False, **options
    )
    assert (model.config._attn_implementation, model.config.use_cache) == (
        "eager",
        False,
    )
    model.save_pretrained(tmp_path / "saved/inner", variant="v", max_shard_size="10KB")
    again = t4twin.from_pretrained(
        tmp_path / "saved", attn_implementation="eager", **options
    )
    assert same_bits(logits_of(again), logits_of(model))


def test_keep_takes_short_names_and_refuses_one_that_matches_nothing(tmp_path):
    tiny_llama().save_pretrained(tmp_path)
    for keep, count in [
        (["k_proj", "*.q_proj"], 10),
        ("k_proj, mlp", 6),
        (["layers.1", "lm_head"], 7),
    ]:
        assert (
            len(quantized_in(t4twin.quantize(tiny_llama(), "u4", keep=keep))) == count
        )
        assert (
            len(quantized_in(t4twin.from_pretrained(tmp_path, "u4", keep=keep)))
            == count
        )
    for keep, text in [
        (["k_proj", "_proj"], "'_proj' matches no module"),
        (["*"], "no linear layer"),
    ]:
        with pytest.raises(InputError, match=text):
            t4twin.from_pretrained(tmp_path, "u4", keep=keep)


def test_a_refusal_names_the_cause_and_leaves_the_model_whole(tmp_path):
    model = tiny_llama()
    model.get_submodule(DOWN).weight.data[0, 0] = torch.nan
    model.save_pretrained(tmp_path)
    for load in (
        lambda: t4twin.quantize(model, "u4"),
        lambda: t4twin.from_pretrained(tmp_path, "u4"),
    ):
        with pytest.raises(InputError, match=f"{DOWN}: .*finite"):
            load()
    assert not quantized_in(model)
    with pytest.raises(InputError, match="is not quantised; give a format"):
        t4twin.from_pretrained(tmp_path)
    with pytest.raises(InputError, match="nf5"):
        T4Config("nf5")


def drop(prefix):
    return lambda tensors: [
        tensors.pop(n) for n in list(tensors) if n.startswith(prefix)
    ]


@pytest.mark.parametrize(
    "is_quantized, change, text",
    [
        (False, drop("model.norm"), "lacks model.norm.weight"),
        (False, drop("lm_head"), "lacks lm_head.weight"),
        (False, drop(DOWN), f"lacks {DOWN}.weight"),
        (
            False,
            lambda t: t.update({f"{DOWN}.weight": torch.zeros(128, 128)}),
            "has the shape",
        ),
        (True, drop(DOWN), f"lacks {DOWN}.weight"),
        (True, drop(f"{DOWN}.scales"), f"{DOWN}.*scales"),
        (True, drop(f"{DOWN}.bias"), f"lacks {DOWN}.bias"),
        (
            True,
            lambda t: t.update({"model.layers.0.mlp.act.scales": torch.ones(256)}),
            "act.scales",
        ),
    ],
)
def test_no_tensor_is_made_up_or_lost(tmp_path, is_quantized, change, text):
    model = tiny_llama(mlp_bias=True)
    (t4twin.quantize(model, "u4") if is_quantized else model).save_pretrained(tmp_path)
    edit_tensors(tmp_path, change)
    with pytest.raises(InputError, match=text):
        t4twin.from_pretrained(tmp_path, None if is_quantized else "u4")


def test_a_damaged_folder_is_refused_with_the_files_name(tmp_path):
    with pytest.raises(InputError, match="neither a Hugging Face folder nor"):
        t4twin.from_pretrained(tmp_path / "typo", "u4")
    with pytest.raises(InputError, match="has no config.json"):
        t4twin.from_pretrained(tmp_path, "u4")
    tiny_llama().save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match="model.safetensors: the file is truncated"):
        t4twin.from_pretrained(tmp_path, "u4")


def test_importing_is_light_and_is_all_that_transformers_needs(tmp_path):
    t4twin.quantize(tiny_llama(), "u4").save_pretrained(tmp_path)
    script = """if True:
        import sys, t4twin
        assert not {"torch", "transformers"} & set(sys.modules)
        import transformers
        load = transformers.AutoModelForCausalLM.from_pretrained
        print(type(load(sys.argv[1]).model.layers[0].mlp.up_proj).__name__)
        from transformers.quantizers import auto
        del auto.AUTO_QUANTIZATION_CONFIG_MAPPING["t4twin"]
        try:
            load(sys.argv[1])
        except RuntimeError as error:
            print("mismatch" in str(error))"""
    assert run(sys.executable, "-c", script, tmp_path).split() == [
        "QuantLinear",
        "True",
    ]


def test_the_command_reads_what_we_saved(tmp_path):
    model = t4twin.quantize(tiny_llama(mlp_bias=True), "nf4", nested=True)
    model.save_pretrained(tmp_path)
    run(T4, "dequant", tmp_path, DOWN, "-o", tmp_path / "w.bin", "--on", "ref")
    assert (tmp_path / "w.bin").read_bytes() == model.get_submodule(
        DOWN
    ).dequantize().numpy().tobytes()
    assert (
        load_file(tmp_path / "model.safetensors")[f"{DOWN}.weight"].dtype == torch.uint8
    )


def test_loading_leaves_other_threads_alone(tmp_path, monkeypatch):
    tiny_llama().save_pretrained(tmp_path)
    made, build = [], transformers.models.llama.modeling_llama.LlamaMLP.__init__

    def build_beside_a_thread(*arguments):
        other = threading.Thread(
            target=lambda: made.append(torch.nn.Linear(4, 4).weight.is_meta)
        )
        other.start()
        other.join()
        build(*arguments)

    monkeypatch.setattr(
        transformers.models.llama.modeling_llama.LlamaMLP,
        "__init__",
        build_beside_a_thread,
    )
    t4twin.from_pretrained(tmp_path, "u4")
    assert made == [False, False]


def test_a_model_is_cast_counted_pickled_and_freed_as_any_other(tmp_path):
    tiny_llama().save_pretrained(tmp_path)
    model = t4twin.from_pretrained(tmp_path, "u8", device="cpu").float()
    assert {p.dtype for p in model.parameters()} == {torch.float32} and len(
        quantized_in(model)
    ) == 14
    assert (
        model.half().get_memory_footprint() < 0.6 * tiny_llama().get_memory_footprint()
    )
    torch.save(model, tmp_path / "whole.pt")
    again = torch.load(tmp_path / "whole.pt", weights_only=False)
    assert same_bits(logits_of(again, 1), logits_of(model, 1))
    alive = weakref.ref(model)
    del model
    assert alive() is None


def test_the_hubs_kernels_do_not_take_the_place_of_ours(tmp_path, monkeypatch):
    tiny_llama().save_pretrained(tmp_path)
    plain = AutoModelForCausalLM.from_pretrained(tmp_path)
    plain.model.norm.forward = torch.neg  # as transformers does on a GPU
    model = t4twin.quantize(plain, "u4").train().eval()
    asked = []
    monkeypatch.setattr(
        transformers.modeling_utils, "kernelize", lambda *_, **__: asked.append(1)
    )
    loaded = AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=T4Config("u4")
    )
    assert not asked and same_bits(logits_of(model), logits_of(loaded))
    loaded.set_use_kernels(True)
    assert asked
