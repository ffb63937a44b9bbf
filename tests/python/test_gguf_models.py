"""GGUF files as whole models."""

import copy
import pickle

import gguf_files
import numpy as np
import peft
import pytest
import torch
import transformers
from gguf_files import Type, write
from helpers import error_of, logits_of, same_bits, tiny, tokens_on

import t4twin
from t4twin import head
from t4twin.quantized import QuantizedWeight

MIXED = [Type.Q6_K, Type.Q4_0, Type.Q4_K, Type.Q8_0, Type.F16, Type.BF16, Type.F32]
OTHERS = [*gguf_files.SCALES, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.MXFP4]
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e6,
    "factor": 4.0,
    "original_max_position_embeddings": 64,
}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 8}
GEMMA_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}
FAMILIES = {
    "llama": {
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": LLAMA_3,
        "max_position_embeddings": 2**17,
    },
    "mistral": {"head_dim": 64, "sliding_window": 8},
    "qwen2": {"rope_parameters": YARN, "max_position_embeddings": 256},
    "qwen3": {"head_dim": 16, "tie_word_embeddings": True},
    "gemma2": GEMMA | {"num_hidden_layers": 2},
    "gemma3_text": GEMMA | {"num_hidden_layers": 6, "rope_parameters": GEMMA_ROPE},
}
MIXTURES = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "norm_topk_prob": True,
    },
    "gpt_oss": {
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "num_hidden_layers": 2,
        "sliding_window": 8,
    },
}


def small(family="llama", **changes):
    return tiny(family, **{"num_key_value_heads": 1} | changes)


def load(path, device="cpu", *arguments, **options):
    options = {"dtype": torch.float16} | options
    return t4twin.from_pretrained(path, *arguments, device=device, **options)


def assert_near(model, reference):
    assert error_of(logits_of(model).cpu(), logits_of(reference)) < 0.01


def dense_matrices(model):
    return [
        name
        for name, parameter in model.named_parameters()
        if parameter.ndim > 1 and not isinstance(parameter, QuantizedWeight)
    ]


@pytest.fixture
def tied(tmp_path):
    """The file of a model whose head is its embedding, and that model."""
    path = tmp_path / "m.gguf"
    return path, write(path, small(tie_word_embeddings=True))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_its_own_logits(tmp_path, device, family):
    reference = write(tmp_path / "m.gguf", small(family, **FAMILIES[family]))
    model = load(tmp_path, device, gguf_file="m.gguf")
    assert not dense_matrices(model)
    assert_near(model, reference)
    pairs = (m.model.rotary_emb.buffers() for m in (model, reference))
    for ours, theirs in zip(*pairs, strict=True):
        assert torch.allclose(ours.cpu(), theirs, 1e-5, 0)


@pytest.mark.parametrize("family", MIXTURES)
@pytest.mark.parametrize("types", [[Type.MXFP4], [Type.Q5_0, Type.Q8_0], [Type.F16]])
def test_experts_stay_packed(tmp_path, device, family, types):
    plain = small(family, **MIXTURES[family])
    for name, parameter in plain.named_parameters():
        if name.endswith("_bias"):
            parameter.data.normal_(0, 0.2)
    reference = write(tmp_path / "m.gguf", plain, types)
    if types == [Type.F16]:
        model = load(tmp_path / "m.gguf", device, "u8")
        reference = t4twin.quantize(reference, "u8")
    else:
        model = load(tmp_path / "m.gguf", device)
    assert not [name for name in dense_matrices(model) if name.endswith("_proj")]
    assert_near(model, reference)
    model.save_pretrained(tmp_path / "saved")
    assert same_bits(logits_of(load(tmp_path / "saved", device)), logits_of(model))


def test_mixed_types_in_parts_are_transformers_own_weights(tmp_path, device):
    plain = small(hidden_size=256, intermediate_size=256)
    for name, options in (("whole", {}), ("m", {"split_max_tensors": 4})):
        torch.manual_seed(0)
        write(tmp_path / f"{name}.gguf", plain, MIXED, **options)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, gguf_file="whole.gguf", dtype=torch.float32, pad_token_id=None
    )
    ours = load(tmp_path / "m-00002-of-00003.gguf", device, dtype=torch.float32)
    assert len(dense_matrices(ours)) == 3
    for name, parameter in theirs.named_parameters():
        assert same_bits(ours.get_parameter(name).clone(), parameter), name
    assert_near(ours, theirs)


def test_a_repository_gives_all_of_its_parts(tmp_path):
    """From a cache, which holds links to files that are named by their hashes."""
    reference = write(tmp_path / "m.gguf", small(), split_max_tensors=8)
    repository = tmp_path / "cache" / "models--someone--model.gguf"
    (snapshot := repository / "snapshots" / ("1" * 40)).mkdir(parents=True)
    for i, part in enumerate(list(tmp_path.glob("m-*.gguf"))):
        (snapshot / part.name).symlink_to(part.rename(tmp_path / str(i)))
    hub = {
        "cache_dir": tmp_path / "cache",
        "revision": snapshot.name,
        "local_files_only": True,
    }
    model = load("someone/model.gguf", gguf_file="m-00001-of-00002.gguf", **hub)
    assert model.name_or_path == "someone/model.gguf"
    assert_near(model, reference)


@pytest.mark.parametrize("kind", OTHERS, ids=lambda kind: kind.name)
def test_every_type_serves_as_a_layer_an_embedding_and_a_head(tmp_path, device, kind):
    plain = small(hidden_size=256, intermediate_size=256, tie_word_embeddings=True)
    reference = write(tmp_path / "m.gguf", plain, [kind])
    assert_near(load(tmp_path / "m.gguf", device), reference)


def test_it_generates_and_stops_at_the_end_of_a_turn(tmp_path, device):
    tokens = [f"t{i}" for i in range(99)] + ["<|im_end|>"]
    keys = {
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [1] * 99 + [3],
    }
    write(tmp_path / "m.gguf", small(tie_word_embeddings=True), keys=keys)
    model = t4twin.from_pretrained(tmp_path / "m.gguf", device=device)
    assert (model.dtype, model.generation_config.eos_token_id) == (
        torch.bfloat16,
        [2, 99],
    )
    t4twin.set_batch_invariant(model)
    options = {"output_logits": True, "return_dict_in_generate": True}
    made = model.generate(
        tokens_on(device, 4), min_new_tokens=4, max_new_tokens=4, **options
    )
    with torch.no_grad():
        whole = model(made.sequences[:, :-1]).logits[0, 3:]
    assert same_bits(torch.cat(made.logits), whole.float())


def test_a_tied_head_is_held_and_saved_once(tmp_path, tied, device):
    model = load(tied[0]).to(device)
    model.save_pretrained(tmp_path / "saved")
    assert not any("lm_head" in key for key in model.state_dict())
    copies = [
        transformers.AutoModelForCausalLM.from_pretrained(
            tmp_path / "saved", device_map=device
        ),
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        load(tied[0], device, dtype=torch.float16).float().half(),
    ]
    copies[1].load_state_dict(model.state_dict())
    for each in (model, *copies):
        assert each.lm_head.weight is each.model.embed_tokens.weight
        assert not dense_matrices(each)
    assert all(same_bits(logits_of(each), logits_of(model)) for each in copies[:3])


def test_tied_layers_become_dense_together(tmp_path, tied):
    t4twin.export(load(tied[0]), tmp_path / "plain")
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "plain")
    resized = load(tied[0])
    with pytest.warns(UserWarning, match="becomes dense"):
        resized.resize_token_embeddings(104, mean_resizing=False)
    for model in (exported, load(tied[0]).dequantize(), resized):
        assert model.lm_head.weight is model.model.embed_tokens.weight
        assert type(model.lm_head.weight) is torch.nn.Parameter
        assert error_of(logits_of(model)[..., :100], logits_of(tied[1])) < 0.01


def test_a_lookup_has_the_tables_bits(tied, device):
    table = load(tied[0], device).model.embed_tokens
    rows = torch.tensor([[99, 0, 33], [33, 64, 7]], device=device)
    wanted = table.dequantize()[rows]
    assert same_bits(table(rows.int()), wanted)
    assert same_bits(torch.nn.functional.embedding(rows, table.weight), wanted)
    assert table(rows[:0]).shape == (0, 3, 64)
    if device == "cpu":
        with pytest.raises(RuntimeError, match="outside the embedding"):
            table(rows + 1)


def test_a_row_that_is_not_there_is_nan():
    weights = t4twin.Weights.quantize(np.ones((3, 64), "f2"), "s4", 32)
    with pytest.warns(RuntimeWarning, match="Inf or NaN"):
        rows = t4twin.arrays.dequant(weights, "f32", np.array([2, 3, -1]), on="emu")
    assert np.isnan(rows).all(1).tolist() == [False, True, True]


@pytest.mark.parametrize("chunk", [500, head.CHUNK])
def test_it_takes_lora(tmp_path, tied, device, monkeypatch, chunk):
    monkeypatch.setattr(head, "CHUNK", chunk)
    models = [peft.prepare_model_for_kbit_training(load(tied[0], device)), tied[1]]
    for i, model in enumerate(models):
        torch.manual_seed(0)
        lora = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
        models[i] = model = peft.get_peft_model(model, lora)
        if i:
            peft.set_peft_model_state_dict(
                model, peft.get_peft_model_state_dict(models[0])
            )
        tokens = tokens_on(model.device)
        output = model(tokens, labels=tokens)
        assert isinstance(output.logits, head.Lazy) == (chunk == 500 and not i)
        output.loss.backward()
    ours, theirs = (
        torch.cat([p.grad.flatten().cpu() for p in m.parameters() if p.requires_grad])
        for m in models
    )
    assert error_of(ours, theirs) < 0.02
    models[0].save_pretrained(tmp_path / "adapter")
    assert_near(load(tmp_path / "adapter", device), models[1])


@pytest.mark.parametrize("option", ["target_modules", "modules_to_save"])
def test_an_adapter_on_the_embedding_and_head_reloads(tmp_path, tied, option):
    options = {"target_modules": ["q_proj"], option: ["embed_tokens", "lm_head"]}
    model = peft.get_peft_model(load(tied[0]), peft.LoraConfig(**options))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) / 16
    model.save_pretrained(tmp_path / "adapter")
    assert_near(load(tmp_path / "adapter"), model)
    assert_near(
        peft.PeftModel.from_pretrained(load(tied[0]), tmp_path / "adapter"), model
    )


def test_a_plain_file_is_quantised_as_it_loads(tmp_path):
    reference = write(tmp_path / "m.gguf", small(), [Type.F16])
    with pytest.raises(t4twin.InputError, match="m.gguf is not quantised"):
        load(tmp_path / "m.gguf")
    wanted = t4twin.quantize(reference.half(), "u4")
    assert same_bits(
        logits_of(load(tmp_path / "m.gguf", "cpu", "u4")), logits_of(wanted)
    )


def test_a_config_or_its_options_outrank_the_file(tmp_path):
    plain = small(
        rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    )
    write(tmp_path / "m.gguf", plain, keys={"llama.rope.scaling.type": "unheard of"})
    plain.config.vocab_size += 28  # the converter drops Gemma's padding rows
    assert (
        load(tmp_path / "m.gguf", config=plain.config).model.rotary_emb.rope_type
        == "dynamic"
    )
    write(tmp_path / "m.gguf", small())
    assert (
        load(tmp_path / "m.gguf", rms_norm_eps=0.5).model.norm.variance_epsilon == 0.5
    )


def put(name, *shape, kind=Type.F32):
    values = np.arange(1, 1 + np.prod(shape), dtype="f4").reshape(shape)
    return {
        "change": lambda t: t.update({name: (gguf_files.quantize(values, kind), kind)})
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": {"general.architecture": "mamba"}}, "architecture 'mamba'"),
        ({"keys": {"llama.block_count": None}}, "lacks the key llama.block_count"),
        ({"keys": {"llama.block_count": 2}}, "lacks the tensor blk.1.attn_q.weight"),
        ({"keys": {"llama.residual_scale": 0.2}}, "llama.residual_scale is 0.2"),
        ({"keys": {"llama.attention.causal": False}}, "causal is False"),
        ({"keys": {"llama.rope.dimension_count": 16}}, "dimension_count is 16"),
        ({"keys": {"llama.rope.scaling.type": "longrope"}}, "type is 'longrope'"),
        (put("rope_freqs.weight", 16), "rope_freqs.weight is not Llama 3's"),
        (
            put("blk.0.attn_q_norm.weight", 32),
            "no place for the tensor blk.0.attn_q_norm",
        ),
        (
            put("blk.0.ffn_up.weight", 32, 64),
            r"blk.0.ffn_up.weight has the shape \(32, 64\)",
        ),
        (put("output_norm.weight", 64, kind=Type.Q8_0), "no linear layer model.norm"),
    ],
)
def test_what_would_load_wrongly_is_refused(tmp_path, options, message):
    write(tmp_path / "m.gguf", small(), **options)
    with pytest.raises(t4twin.InputError, match=message):
        load(tmp_path / "m.gguf")


def test_a_type_that_is_not_read_is_refused_by_name(tmp_path):
    blocks = {"blk.0.ffn_up.weight": (np.zeros((64, 66), "u1"), Type.IQ2_XXS)}
    write(
        tmp_path / "m.gguf", small(hidden_size=256), change=lambda t: t.update(blocks)
    )
    with pytest.raises(t4twin.InputError, match="ffn_up.weight: GGUF's IQ2_XXS is not"):
        load(tmp_path / "m.gguf")


def test_bad_files_and_names_say_why(tmp_path, tied):
    with pytest.raises(t4twin.InputError, match="give gguf_file='m.gguf'"):
        load(tmp_path)
    with pytest.raises(t4twin.InputError, match="has no other.gguf"):
        load(tmp_path, gguf_file="other.gguf")
    with pytest.raises(t4twin.InputError, match="quantised already"):
        load(tied[0], "cpu", "nf4")
    tied[0].write_bytes(tied[0].read_bytes()[:-100])
    with pytest.raises(t4twin.InputError, match="truncated: output_norm.weight"):
        load(tied[0])
