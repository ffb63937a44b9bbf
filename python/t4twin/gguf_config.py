"""A model's config from a GGUF file's metadata.

transformers' table gives the sizes. It leaves out rotary scaling, Mixtral's experts and more, which
are taken here as llama.cpp takes them. A key that nothing takes is refused.
"""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from transformers.integrations import GGUF_CONFIG_DEFAULTS_MAPPING, GGUF_CONFIG_MAPPING

from .native import InputError

# By general.architecture, the name in transformers' table. Mistral's files say llama.
FAMILIES = {
    "llama": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3moe": "qwen3_moe",
    "gemma2": "gemma2",
    "gemma3": "gemma3",
    "gpt-oss": "gpt_oss",
}
HARMLESS = {
    "attention.layer_norm_epsilon",
    "pooling_type",
    "rope.scaling.finetuned",
    "tensor_data_layout",
}
# Besides the file's own, the tokens at which llama.cpp stops these families.
END_TOKENS = {
    "<end_of_turn>",
    "<eos>",
    "<|call|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|im_end|>",
    "<|return|>",
}
TOKENS = "tokenizer.ggml.tokens"
CONTROL_TOKEN = 3
WAY_OUT = "if you have the original model's config, pass it as config="
Settings = dict[str, Any]


class _Keys:
    """An architecture's keys. Each is taken at most once, so those left over were not understood."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.prefix = metadata["general.architecture"] + "."
        self.left = {
            key.removeprefix(self.prefix): value
            for key, value in metadata.items()
            if key.startswith(self.prefix)
        }

    def take(self, key: str, default: Any = ...) -> Any:
        if key not in self.left and default is ...:
            raise InputError(f"the file lacks the key {self.prefix}{key}")
        return self.left.pop(key, default)

    def expect(self, key: str, value: Any) -> None:
        if (found := self.take(key, value)) != value:
            raise self.refusal(key, found)

    def refusal(self, key: str, value: Any) -> InputError:
        return InputError(
            f"{self.prefix}{key} is {value!r}, which is not supported; {WAY_OUT}"
        )

    def finish(self) -> None:
        self.expect("attention.causal", True)
        for key, value in self.left.items():
            if value and key not in HARMLESS:
                raise self.refusal(key, value)


def _llama3_rope(divisors: np.ndarray, theta: float, head_dim: int) -> Settings:
    """The file has only what each frequency is divided by, so the settings must give that back."""
    factor, low, high, length = float(divisors.max()), 1.0, 4.0, 8192
    turns = length / math.tau / theta ** (np.arange(0, head_dim, 2) / head_dim)
    kept = np.clip((turns - low) / (high - low), 0, 1)
    wanted = 1 / (kept + (1 - kept) / factor)
    if divisors.shape != wanted.shape or not np.allclose(divisors, wanted, 1e-4, 0):
        raise InputError(f"rope_freqs.weight is not Llama 3's scaling; {WAY_OUT}")
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": low,
        "high_freq_factor": high,
        "original_max_position_embeddings": length,
    }


def _rope(keys: _Keys, config: Settings, divisors: np.ndarray | None) -> Settings:
    rope = {"rope_type": "default", "rope_theta": keys.take("rope.freq_base", 1e4)}
    factor = keys.take("rope.scaling.factor", keys.take("rope.scale_linear", 0)) or 1
    kind = keys.take("rope.scaling.type", "linear")
    length = config["max_position_embeddings"]
    length = keys.take("rope.scaling.original_context_length", length)
    if kind not in ("none", "linear", "yarn"):
        raise keys.refusal("rope.scaling.type", kind)
    if kind == "none" or factor == 1:
        if divisors is not None and (divisors != 1).any():
            rope |= _llama3_rope(divisors, rope["rope_theta"], config["head_dim"])
        return rope
    if divisors is not None:
        raise keys.refusal("rope.scaling.factor", f"{factor} beside rope_freqs.weight")
    rope |= {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        rope["original_max_position_embeddings"] = length
        rope["beta_fast"] = keys.take("rope.scaling.yarn_beta_fast", 32.0)
        rope["beta_slow"] = keys.take("rope.scaling.yarn_beta_slow", 1.0)
        rope["truncate"] = keys.take(
            "rope.scaling.yarn_truncate", config["model_type"] != "gpt_oss"
        )
        keys.take(
            "rope.scaling.yarn_attn_factor", None
        )  # which llama.cpp ignores here too
    return rope


def _slide(keys: _Keys, config: Settings, period: int) -> None:
    """The last block of each period sees all tokens."""
    window = keys.take("attention.sliding_window", config.get("sliding_window"))
    pattern = keys.take("attention.sliding_window_pattern", period)
    if not isinstance(pattern, list):
        blocks = range(config["num_hidden_layers"])
        pattern = [not pattern or (block + 1) % pattern for block in blocks]
    config["layer_types"] = [
        "sliding_attention" if window and slides else "full_attention"
        for slides in pattern
    ]
    config["sliding_window"] = window or config["max_position_embeddings"]


def _gemma(keys: _Keys, config: Settings, is_third: bool) -> None:
    # The file has no attention scale, and only the models of 27B have another than the usual.
    is_27b = config["num_hidden_layers"] == (62 if is_third else 46)
    share = config["hidden_size"] // config["num_attention_heads"]
    config["query_pre_attn_scalar"] = share if is_27b else config["head_dim"]
    for key, cap in (
        ("attn_logit_softcapping", 50.0),
        ("final_logit_softcapping", 30.0),
    ):
        config[key] = keys.take(key, None if is_third else cap) or None
    rope = config["rope_parameters"]
    if is_third:
        theta = keys.take("rope.freq_base_swa", 1e4)
        local = {"rope_type": "default", "rope_theta": theta}
        config["rope_parameters"] = {"full_attention": rope, "sliding_attention": local}
        config["model_type"] = "gemma3_text"
    else:
        keys.expect("rope.freq_base_swa", rope["rope_theta"])
        config.setdefault("sliding_window", 4096)
    _slide(keys, config, 6 if is_third else 2)


def _adapt(keys: _Keys, config: Settings, tensors: Container[str]) -> None:
    family = config["model_type"]
    if family == "llama" and (experts := keys.take("expert_count", 0)):
        config |= {"model_type": "mixtral", "num_local_experts": experts}
        config["num_experts_per_tok"] = keys.take("expert_used_count")
    elif family == "llama" and (window := keys.take("attention.sliding_window", 0)):
        config |= {"model_type": "mistral", "sliding_window": window}
    elif family in ("llama", "qwen3", "qwen3_moe"):
        config["attention_bias"] = "blk.0.attn_q.bias" in tensors
    if config["model_type"] == "llama":
        config["mlp_bias"] = "blk.0.ffn_up.bias" in tensors
    elif family == "qwen3_moe":
        usual = config["intermediate_size"] // config["num_experts_per_tok"]
        config["moe_intermediate_size"] = keys.take("expert_feed_forward_length", usual)
        keys.take("expert_shared_feed_forward_length", None)
    elif family == "gpt_oss":
        config["intermediate_size"] = keys.take("expert_feed_forward_length")
        keys.expect("rope.freq_base_swa", config["rope_parameters"]["rope_theta"])
        _slide(keys, config, 2)
    elif family.startswith("gemma"):
        _gemma(keys, config, family == "gemma3")


def config_of(
    metadata: Mapping[str, Any],
    tensors: Container[str],
    vocabulary: int,
    rope_divisors: np.ndarray | None,
) -> Settings:
    keys, family = _Keys(metadata), FAMILIES[metadata["general.architecture"]]
    keys.left["vocab_size"] = vocabulary
    keys.left.setdefault(
        "attention.head_count_kv", keys.left.get("attention.head_count")
    )
    config = {"model_type": family, **GGUF_CONFIG_DEFAULTS_MAPPING.get(family, {})}
    for key, name in GGUF_CONFIG_MAPPING[family].items():
        if name not in (None, "head_dim", "rope_theta", "sliding_window"):
            config[name] = value = keys.take(key)
            if not isinstance(value, int | float) or not value > 0:
                raise keys.refusal(key, value)
    share = config["hidden_size"] // config["num_attention_heads"]
    config["head_dim"] = keys.take("attention.key_length", share)
    keys.expect("attention.value_length", config["head_dim"])
    keys.expect("rope.dimension_count", config["head_dim"])
    config["rope_parameters"] = _rope(keys, config, rope_divisors)
    _adapt(keys, config, tensors)
    keys.finish()
    for ours, theirs in (("bos", "bos"), ("eos", "eos"), ("pad", "padding")):
        token = metadata.get(f"tokenizer.ggml.{theirs}_token_id", -1)
        config[f"{ours}_token_id"] = token if 0 <= token < vocabulary else None
    return config


def end_tokens(metadata: Mapping[str, Any]) -> list[int]:
    """The file has no generation config, and a chat's turn may end in another token than `eos`."""
    stated = (
        metadata.get(f"tokenizer.ggml.{k}_token_id") for k in ("eos", "eot", "eom")
    )
    kinds = metadata.get("tokenizer.ggml.token_type", ())
    spelt = (
        index
        for index, (token, kind) in enumerate(
            zip(metadata.get(TOKENS, ()), kinds, strict=False)
        )
        if kind == CONTROL_TOKEN and token in END_TOKENS
    )
    return [index for index in dict.fromkeys((*stated, *spelt)) if index is not None]
