"""Writes one of transformers' models as llama.cpp's converter would."""

import copy
import re

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "qwen3_moe": "qwen3moe",
    "gemma3_text": "gemma3",
    "gpt_oss": "gpt-oss",
}
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.sinks": "attn_sinks",
    "post_attention_layernorm": "ffn_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.gate": "ffn_gate_inp",
    "mlp.router": "ffn_gate_inp",
    "mlp.experts.gate_up_proj": "ffn_{}_exps",
    "mlp.experts.down_proj": "ffn_down_exps",
}
# For types that the package cannot make: where a block's f16 scales lie, and their size.
SCALES = {
    Type.Q2_K: ([80, 82], 5e-3),
    Type.Q3_K: ([108], 2e-3),
    Type.Q4_K: ([0, 2], 2e-4),
    Type.Q5_K: ([0, 2], 1e-4),
    Type.Q6_K: ([208], 5e-5),
    Type.NVFP4: ([], 0),
    Type.IQ4_NL: ([0], 1e-3),
    Type.IQ4_XS: ([0], 5e-5),
}


def quantize(values, kind):
    if kind not in SCALES:
        return gguf.quantize(np.ascontiguousarray(values), kind)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = torch.randint(256, (values.size // weights, size)).byte().numpy()
    if kind == Type.NVFP4:
        blocks[:, :4] %= 24
    places, scale = SCALES[kind]
    # The second scale is that of the minimums, which should centre the codes.
    centre = {Type.Q2_K: 1.5, Type.Q4_K: 7.5, Type.Q5_K: 15.5}.get(kind, 1)
    for at, value in zip(places, (scale, scale * centre)):
        blocks[:, at : at + 2] = np.array([value], "f2").view("u1")
    return blocks.reshape(*values.shape[:-1], -1)


def _views(model, architecture):
    """Each GGUF tensor as a view of the model's own, with the order of its rows and what is added."""
    config, names = model.config, dict(NAMES)
    if architecture in ("gemma2", "gemma3", "gpt-oss"):
        names["post_attention_layernorm"] = "post_attention_norm"
    for key, parameter in model.named_parameters():
        block, stem, suffix = re.fullmatch(
            r"(?:model.layers.(\d+).)?(.*?)(?:[._](weight|bias))?", key
        ).groups()
        name = f"blk.{block}." * bool(block) + f"{names[stem]}.{suffix or 'weight'}"
        view, order = parameter.data, slice(None)
        if architecture == "gpt-oss" and view.ndim == 3:
            view = view.transpose(1, 2)
        if architecture == "llama" and stem[-6:] in ("q_proj", "k_proj"):
            halves = torch.arange(len(view)).view(-1, 2, head_size(config) // 2)
            order = halves.transpose(1, 2).flatten()
        if "{}" in name:
            is_woven = architecture == "gpt-oss"
            parts = (view[:, ::2], view[:, 1::2]) if is_woven else view.chunk(2, 1)
            for which, part in zip(("gate", "up"), parts):
                yield name.format(which), part, order, 0
        else:
            yield name, view, order, "gemma" in architecture and "norm" in name


def head_size(config):
    share = config.hidden_size // config.num_attention_heads
    return getattr(config, "head_dim", None) or share


def _keys(config, architecture):
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    experts = getattr(config, "num_local_experts", None)
    keys = {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "block_count": config.num_hidden_layers,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.key_length": head_size(config),
        "attention.value_length": head_size(config),
        "rope.freq_base": float(rope["rope_theta"]),
        "expert_count": experts,
        "expert_used_count": experts and config.num_experts_per_tok,
        "attention.sliding_window": getattr(config, "sliding_window", None),
        "attn_logit_softcapping": getattr(config, "attn_logit_softcapping", None),
        "final_logit_softcapping": getattr(config, "final_logit_softcapping", None),
    }
    if architecture == "llama":
        keys["rope.dimension_count"] = head_size(config)
    elif experts:
        size = getattr(config, "moe_intermediate_size", config.intermediate_size)
        keys["expert_feed_forward_length"] = size
    if rope["rope_type"] in ("linear", "yarn"):
        keys["rope.scaling.type"] = rope["rope_type"]
        keys["rope.scaling.factor"] = float(rope["factor"])
        length = rope.get("original_max_position_embeddings")
        keys["rope.scaling.original_context_length"] = length
    return {f"{architecture}.{key}": value for key, value in keys.items()}


def _add_key(writer, key, value):
    adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    adders |= {bool: writer.add_bool, list: writer.add_array}
    adders[type(value)](key, value)


def write(path, model, types=(Type.Q4_0,), keys=None, change=None, **options):
    """The matrices take these types in turn. Returns a copy of the model with the file's values."""
    model = copy.deepcopy(model).float()
    config = model.config
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    tensors, count = {}, 0
    for name, view, order, added in _views(model, architecture):
        kind = Type.F32
        if view.ndim > 1 and name.endswith("weight") and "gate_inp" not in name:
            kind, count = types[count % len(types)], count + 1
        data = quantize((view[order] + added).numpy(), kind)
        view[order] = torch.from_numpy(gguf.dequantize(data, kind)) - int(added)
        tensors[name] = data, kind
    if config.rope_parameters.get("rope_type") == "llama3":
        powers = torch.arange(0, head_size(config), 2) / head_size(config)
        plain = config.rope_parameters["rope_theta"] ** -powers
        divisors = plain / model.model.rotary_emb.inv_freq
        tensors["rope_freqs.weight"] = divisors.numpy(), Type.F32
    if change:
        change(tensors)
    keys = _keys(config, architecture) | (keys or {})
    writer = gguf.GGUFWriter(
        path, keys.pop("general.architecture", architecture), **options
    )
    tokenizer = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.tokens": [f"t{i}" for i in range(config.vocab_size)],
        "tokenizer.ggml.merges": ["t 1"],
        "tokenizer.ggml.bos_token_id": config.bos_token_id,
        "tokenizer.ggml.padding_token_id": 2**32 - 1,  # as some files say "none"
        "tokenizer.ggml.eos_token_id": config.eos_token_id,
    }
    for key, value in (tokenizer | keys).items():
        if value is not None:
            _add_key(writer, key, value)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return model
