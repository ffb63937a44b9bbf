"""attn_implementation="t4twin" in any model."""

import copy

import pytest
import torch
import transformers
from helpers import error_of, padded_batch, same_bits, tiny, tokens_on
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import t4twin
from t4twin import notices

ORDINARY = ["gpt2", "gpt_neox", "opt", "phi3", "mistral", "gpt_oss", "bloom", "bert"]


def both_ways(model, **inputs):
    """Its outputs and gradients with our attention, and with the eager one."""
    results = []
    for name in (t4twin.T4Config().quant_method, "eager"):
        each = copy.deepcopy(model)
        each.config._attn_implementation = name
        y = each(**inputs).logits
        y = y[inputs["attention_mask"] != 0] if "attention_mask" in inputs else y
        (y * torch.arange(y.shape[-1], device=y.device).cos()).sum().backward()
        results.append(
            [
                y,
                torch.cat(
                    [p.grad.flatten() for p in each.parameters() if p.grad is not None]
                ),
            ]
        )
    return zip(*results, strict=True)


@pytest.fixture(autouse=True)
def tell_again():
    notices._warn.cache_clear()


@pytest.mark.filterwarnings("error:t4twin leaves")
@pytest.mark.parametrize("model_type", ORDINARY)
def test_it_follows_eager_attention(model_type, device):
    """They have small heads, windows, sinks, no causality, or an attention of their own."""
    auto = (
        transformers.AutoModelForMaskedLM
        if model_type == "bert"
        else transformers.AutoModelForCausalLM
    )
    options = (
        {"sliding_window": 5, "num_local_experts": 4, "num_hidden_layers": 2}
        if model_type in ("mistral", "gpt_oss")
        else {}
    )
    model = tiny(model_type, auto, **options).to(device)
    for inputs in (
        padded_batch(device),
        {"input_ids": padded_batch(device)["input_ids"]},
    ):
        assert all(error_of(*pair) < 0.005 for pair in both_ways(model, **inputs))


@pytest.mark.parametrize(
    "model_type, options, inputs, text",
    [
        ("gemma2", {"attn_logit_softcapping": 0.5}, {}, "a soft cap"),
        ("llama", {"head_dim": 272}, {}, "heads of more than 256"),
        (
            "llama",
            {"use_cache": False},
            {"position_ids": torch.arange(12)[None] % 7},
            "a mask that is not",
        ),
        ("llama", {}, {"output_attentions": True}, "its weights as an output"),
    ],
)
def test_what_it_does_not_cover_takes_pytorchs_way_and_says_so_once(
    model_type, options, inputs, text
):
    model = tiny(model_type, num_hidden_layers=2, **options)
    with pytest.warns(UserWarning, match=f"leaves attention with {text}") as told:
        pairs = both_ways(model, input_ids=padded_batch("cpu")["input_ids"], **inputs)
    assert len([w for w in told if "t4twin leaves" in str(w.message)]) == 1
    assert all(error_of(*pair) < 1e-5 for pair in pairs)


def test_an_encoder_and_its_decoder_generate(tmp_path):
    config = transformers.BartConfig(
        vocab_size=100,
        d_model=64,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=1,
        decoder_attention_heads=1,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
        init_std=0.1,
        forced_eos_token_id=None,
    )
    transformers.BartForConditionalGeneration(config).save_pretrained(tmp_path)
    options = {
        "max_new_tokens": 3,
        "min_new_tokens": 3,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    ours, theirs = (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(
            tmp_path, attn_implementation=name
        ).generate(**padded_batch("cpu"), **options)
        for name in ("t4twin", "eager")
    )
    assert same_bits(ours.sequences, theirs.sequences)
    assert 0 < error_of(torch.stack(ours.logits), torch.stack(theirs.logits)) < 0.005


def test_it_is_the_default_of_a_quantised_model_and_only_that(tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    for options, wanted in [
        ({}, "t4twin"),
        ({"attn_implementation": "sdpa"}, "sdpa"),
        ({"fused": False}, "sdpa"),
    ]:
        model = t4twin.from_pretrained(tmp_path, "u4", **options)
        assert model.config._attn_implementation == wanted
        assert model.dequantize().config._attn_implementation == "sdpa"


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        sizes = (t.numel() for t in tree_leaves(result) if type(t) is torch.Tensor)
        self.elements = max([self.elements, *sizes])
        return result


@pytest.mark.filterwarnings("error:t4twin leaves")
def test_gpt_oss_takes_it_by_default_and_holds_no_scores(device, tmp_path):
    """Its heads, window and YaRN are the published ones."""
    sizes = {"num_hidden_layers": 2, "num_local_experts": 2, "num_experts_per_tok": 2}
    tiny("gpt_oss", **sizes).save_pretrained(tmp_path)
    model = t4twin.from_pretrained(tmp_path, "u8", device=device)
    config, length = model.config, 512
    assert (config._attn_implementation, config.sliding_window) == ("t4twin", 128)
    eager, tokens = copy.deepcopy(model).dequantize(), tokens_on(device, length + 1)
    with torch.no_grad():
        with Largest() as largest:
            prefill = model(input_ids=tokens[:, :-1], use_cache=True)
        step = model(input_ids=tokens[:, -1:], cache=prefill.cache)
        assert largest.elements < length * length
        with Largest() as largest:
            wanted = eager(input_ids=tokens).logits
        assert largest.elements > length * length
    assert error_of(prefill.logits, wanted[:, :-1]) < 0.005
    assert error_of(step.logits, wanted[:, -1:]) < 0.005
