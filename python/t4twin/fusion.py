"""Which of transformers' classes get which of ours."""

from typing import Any

import torch
from torch import nn
from transformers.loss.loss_utils import ForCausalLMLoss

from . import attention, blocks, mixture
from .classes import become, combined
from .decoder import Decoder
from .head import Head, causal_lm_loss
from .linear import QuantLinear
from .projections import can_share
from .rotary import HalfRotary, Rotary, settle_frequencies
from .storage import ALIGNMENT

LLAMA_STYLE = ("llama", "mistral", "qwen2", "qwen3")
_LLAMA_PARTS: dict[str, Any] = {
    "RMSNorm": blocks.RMSNorm,
    "MLP": blocks.GatedMLP,
    "Attention": blocks.Attention,
    "DecoderLayer": blocks.Block,
    "RotaryEmbedding": Rotary,
    "Model": Decoder,
}
_GEMMA_PARTS = _LLAMA_PARTS | {
    "RMSNorm": blocks.GemmaRMSNorm,
    "DecoderLayer": blocks.GemmaBlock,
    "Model": None,  # which is the one with the vision tower
    "TextModel": Decoder,
}
_MIXTURE_PARTS = _LLAMA_PARTS | {
    "SparseMoeBlock": mixture.SparseBlock,
    "TopKRouter": mixture.Router,
}
_FAMILIES: dict[str, dict[str, Any]] = dict.fromkeys(LLAMA_STYLE, _LLAMA_PARTS) | {
    "gemma3": _GEMMA_PARTS,
    "mixtral": _MIXTURE_PARTS,
    "qwen3_moe": _MIXTURE_PARTS,
    "gpt_oss": _MIXTURE_PARTS
    | {"MLP": mixture.SparseBlock, "RotaryEmbedding": HalfRotary},
}
_OURS = {
    (
        f"transformers.models.{family}.modeling_{family}",
        family.title().replace("_", "") + part,
    ): ours
    for family, parts in _FAMILIES.items()
    for part, ours in parts.items()
    if ours
}
_MIXINS = (*set(_OURS.values()), Head)


def _mix(module: nn.Module, ours: type) -> None:
    # transformers and accelerate know a module by its class's name.
    kind: Any = type(module)
    become(module, combined(kind.__name__, ours, kind))
    # One that is mapped from a file may lie anywhere, and every call would then copy it.
    for parameter in module.parameters(recurse=ours is not Decoder):
        if type(parameter) is nn.Parameter and parameter.data_ptr() % ALIGNMENT:
            with torch.inference_mode(parameter.is_inference()):
                parameter.data = parameter.data.clone()


def _note_what_shares(module: Any, *_: Any) -> None:
    """For a compiler, which may trace the model before it has ever run."""
    if isinstance(module, blocks.GatedMLP):
        for kind in ("gate_up", "joined"):
            can_share(kind, [module.gate_proj, module.up_proj])
    elif isinstance(module, blocks.Attention):
        can_share("joined", [module.q_proj, module.k_proj, module.v_proj])


def _usual_attention(module: nn.Module) -> str:
    return "eager" if hasattr(module, "sinks") else "sdpa"


def drop_hub_kernels(model: nn.Module) -> None:
    """On a GPU, transformers puts those in place of modules' own forward, and so of ours."""
    for module in model.modules():
        if getattr(module, "use_kernels", False):
            module.use_kernels = False


def fuse(model: nn.Module, takes_attention: bool = True) -> nn.Module:
    """Puts a Llama, Mistral, Qwen2, Qwen3, Gemma 3, Mixtral, Qwen3-MoE or gpt-oss on our kernels. Others stay as they are."""
    drop_hub_kernels(model)
    for module in list(model.modules()):
        ours = _OURS.get((type(module).__module__, type(module).__name__))
        if (
            ours is None
            or isinstance(module, _MIXINS)
            or (ours is Decoder and module is model)
        ):
            continue
        if issubclass(ours, Rotary):
            settle_frequencies(module)
        _mix(module, ours)
        if ours in (blocks.GatedMLP, blocks.Attention):
            _note_what_shares(module)
            module.register_load_state_dict_post_hook(_note_what_shares)
        if (
            ours is blocks.Attention
            and takes_attention
            and module.config._attn_implementation == _usual_attention(module)
        ):
            module.config._attn_implementation = attention.NAME
    fuse_heads(model)
    return model


def fuse_heads(model: nn.Module) -> None:
    for module in model.modules():
        head = module._modules.get("lm_head")
        if head is not None and any(isinstance(m, Decoder) for m in module.modules()):
            if type(head) in (nn.Linear, QuantLinear):
                _mix(head, Head)
            if getattr(module, "loss_function", None) is ForCausalLMLoss:
                module.loss_function = causal_lm_loss


def unfuse(model: nn.Module) -> None:
    for module in model.modules():
        if (
            isinstance(module, blocks.Attention)
            and module.config._attn_implementation == attention.NAME
        ):
            module.config._attn_implementation = _usual_attention(module)
        if vars(module).get("_loss_function") is causal_lm_loss:
            del module._loss_function
        if isinstance(module, _MIXINS):
            become(module, type(module).__bases__[1])


def set_batch_invariant(model: nn.Module, is_on: bool = True) -> nn.Module:
    """A token's logits then have the same bits in any batch, with any padding, and in prefill or decode."""
    for module in model.modules():
        if hasattr(module, "batch_invariant") or hasattr(module, "is_causal"):
            module.batch_invariant = is_on
    return model
