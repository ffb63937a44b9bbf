"""The stack of blocks, which captures its decode step without being asked."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import (
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
)
from transformers.modeling_outputs import (
    BaseModelOutputWithPast,
    MoeModelOutputWithPast,
)

from . import attention, blocks, mixture, ops
from .classes import is_intercepted
from .experts import QuantExperts
from .graphs import Snapshot, captured
from .linear import QuantLinear
from .masks import described
from .rotary import Rotary
from .step import StepCache

# Tokens that a step has room for, over the whole batch, before the cache grows and it is captured again.
ROOM, LEAST_ROOM = 1024, 128
# Its hooks stay on a model once hidden states have been asked for, and idle until they are again.
RECORDERS = "transformers.utils.output_capturing"
OURS = (
    blocks.Attention,
    blocks.Block,
    blocks.GatedMLP,
    blocks.GemmaBlock,
    blocks.RMSNorm,
    mixture.Router,
)
PLAIN = (
    QuantLinear,
    nn.Linear,
    nn.ModuleDict,
    nn.ModuleList,
    nn.ParameterDict,
    nn.Identity,
)
INPUTS = ("input_ids", "inputs_embeds", "position_ids", "attention_mask")
# What a caller may pass beside the inputs; any other keyword must be off.
ORDINARY = {"use_cache": True, "return_dict": True}
_steps: "weakref.WeakKeyDictionary[DynamicCache, Step | None]" = (
    weakref.WeakKeyDictionary()
)


def _can_capture(module: Any, x: Tensor) -> bool:
    """Whether it is known to queue the same kernels on every call, and to do nothing else."""
    kind = type(module)
    if is_intercepted(module, but=RECORDERS) or any(
        t.device != x.device for t in module.parameters(False)
    ):
        return False
    if isinstance(module, blocks.Attention):
        return (
            module.is_ours(x)
            and module.head_dim in attention.HEAD_SIZES
            and not (module.training and module.attention_dropout)
        )
    if isinstance(module, Rotary):
        return not module.follows_length()
    if isinstance(module, QuantExperts):
        return mixture.is_all_ours(module)
    if isinstance(module, mixture.SparseBlock):
        return not (module.training and getattr(module, "jitter_noise", 0))
    if kind is nn.Dropout:
        return not (module.training and module.p)
    if (kind.__module__, kind.__name__) == ("peft.tuners.lora.layer", "Linear"):
        return not module.lora_variant and not (
            module.merged and module.disable_adapters
        )
    return kind in PLAIN or isinstance(module, OURS) or kind.__name__ in blocks.IS_GELU


class Step:
    """One token for each sequence of a cache, from embeddings to the last norm."""

    def __init__(
        self,
        model: Any,
        modules: list[nn.Module],
        layers: list[Any],
        x: Tensor,
        is_padded: bool,
    ) -> None:
        self.cache = StepCache(layers, max(LEAST_ROOM, ROOM // len(x)))
        # Outside the graph's pool, which other graphs share.
        self.x, self.y = torch.empty_like(x), torch.empty_like(x)
        self.positions = x.new_empty((len(x), 1), dtype=torch.int64)
        self.total = x.new_empty((), dtype=torch.int32)
        self.padding = (
            x.new_zeros((len(x), self.cache.limit), dtype=torch.bool)
            if is_padded
            else None
        )
        self.windows = _windows(model, layers)
        self.form = self._form(model, x, is_padded)
        self.graph = (
            captured(lambda: self._compute(model), x.device) if x.is_cuda else None
        )
        self.snapshot = Snapshot(modules)

    @staticmethod
    def _form(model: Any, x: Tensor, is_padded: bool) -> Any:
        stream = torch.cuda.current_stream(x.device) if x.is_cuda else None
        settings = (
            model.config._attn_implementation,
            model.config._experts_implementation,
            is_intercepted(model.norm),
        )
        return (
            id(model),
            x.shape,
            x.dtype,
            x.device,
            stream,
            is_padded,
            torch.is_inference_mode_enabled(),
            settings,
        )

    def serves(self, model: Any, layers: list[Any], x: Tensor, is_padded: bool) -> bool:
        return self.form == self._form(model, x, is_padded) and self.cache.follow(
            layers
        )

    def _compute(self, model: Any) -> None:
        x, masks, tables = self.x, {}, {}
        for index, (block, window) in enumerate(
            zip(model.layers, self.windows, strict=True)
        ):
            kind = (
                model.config.layer_types[index]
                if isinstance(model.rotary_emb.rope_type, dict)
                else None
            )
            if kind not in tables:
                tables[kind] = Rotary.forward(model.rotary_emb, x, self.positions, kind)
            if (key := (window, self.cache.offsets[index])) not in masks:
                masks[key] = self.cache.mask(index, window, self.padding, self.total)
            x = block(
                x,
                attention_mask=masks[key],
                position_embeddings=tables[kind],
                cache=self.cache,
            )
        self.y.copy_(model.norm(x))

    def run(
        self,
        model: Any,
        layers: list[Any],
        x: Tensor,
        positions: Tensor | None,
        padding: Tensor | None,
    ) -> Tensor | None:
        """None if the model has changed since the capture."""
        total = self.cache.total + 1
        self.x.copy_(x)
        self.total.fill_(total)
        if positions is None:
            self.positions.fill_(total - 1)
        else:
            self.positions.copy_(positions)
        if self.padding is not None:
            self.padding[:, :total].copy_(padding)
        # The check takes a while, and the GPU can work meanwhile.
        if self.graph:
            self.graph()
        if not self.snapshot.is_current():
            return None
        if not self.graph:
            self._compute(model)
        self.cache.advance(layers)
        return self.y.clone()


def _windows(model: Any, layers: list[Any]) -> list[int]:
    """The narrower of each block's own and its cache's; 0 for neither."""
    shared = (
        model.config.sliding_window
        if model.config.model_type in ("mistral", "mixtral")
        else 0
    )
    pairs = (
        (
            getattr(block.self_attn, "sliding_window", shared),
            getattr(layer, "sliding_window", 0),
        )
        for block, layer in zip(model.layers, layers, strict=True)
    )
    return [min(filter(None, pair), default=0) for pair in pairs]


def _is_plain(layer: Any) -> bool:
    if type(layer) is DynamicSlidingWindowLayer and layer.is_initialized:
        # Assisted decoding has it keep more than its window, so as to step back.
        return not layer.record_past and layer.keys.shape[2] < layer.sliding_window
    return type(layer) is DynamicLayer and layer.is_initialized


def _is_growing(cache: Any, count: int) -> bool:
    return (
        cache is not None
        and not cache.offloading
        and len(cache.layers) == count
        and all(map(_is_plain, cache.layers))
        and cache.get_seq_length() > 0
    )


def _asks_for_more(config: Any, options: dict[str, Any]) -> bool:
    return (
        any(
            value is not None and value is not ORDINARY.get(key, False)
            for key, value in options.items()
        )
        or config.output_hidden_states
        or config.output_attentions
        or getattr(config, "output_router_logits", False)
        or not config.return_dict
        or getattr(config, "use_bidirectional_attention", False)
        or not getattr(config, "is_causal", True)
    )


class Decoder(nn.Module):
    def _new_step(self, layers: list[Any], x: Tensor, is_padded: bool) -> Step | None:
        modules = [
            m
            for part in (self.rotary_emb, self.layers, self.norm)
            for m in part.modules()
        ]
        forms = {
            (t.dtype, t.device, len(t))
            for layer in layers
            for t in (layer.keys, layer.values)
        }
        if forms == {(x.dtype, x.device, len(x))} and all(
            _can_capture(m, x) for m in modules
        ):
            return Step(self, modules, layers, x, is_padded)
        return None

    def _step(
        self, cache: Any, x: Tensor, positions: Tensor | None, padding: Tensor | None
    ) -> Tensor | None:
        if (
            not ops.is_unobserved(x)
            or torch.is_autocast_enabled(x.device.type)
            or (x.is_cuda and torch.cuda.is_current_stream_capturing())
        ):
            return None
        layers, is_padded, y = cache.layers, padding is not None, None
        if (step := _steps.get(cache)) and step.serves(self, layers, x, is_padded):
            y = step.run(self, layers, x, positions, padding)
        if y is None:
            # First, so that each old buffer is freed as its new one is filled.
            step = _steps[cache] = None
            if step := self._new_step(layers, x, is_padded):
                y, _steps[cache] = step.run(self, layers, x, positions, padding), step
        return y

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if args or torch.is_grad_enabled() or torch.compiler.is_compiling():
            return super().forward(*args, **kwargs)
        rest = dict(kwargs)
        tokens, x, positions, padding = (rest.pop(key, None) for key in INPUTS)
        cache: Any = next(
            (rest.pop(key) for key in kwargs if type(kwargs[key]) is DynamicCache), None
        )
        given = x if tokens is None else tokens
        if (
            (tokens is None) == (x is None)
            or given.shape[1] != 1
            or not _is_growing(cache, len(self.layers))
            or _asks_for_more(self.config, rest)
        ):
            return super().forward(**kwargs)
        # A model with a vision tower has made the masks already.
        if isinstance(padding, dict) and all(map(described, padding.values())):
            full = described(padding.get("full_attention"))
            padding = full.key_mask if full else padding
        whole = len(given), cache.get_seq_length() + 1
        x = self.embed_tokens(tokens) if x is None else x
        if padding is None or getattr(padding, "shape", None) == whole:
            y = self._step(cache, x, positions, padding)
            if y is not None:
                is_mixture = hasattr(self.config, "output_router_logits")
                return (
                    MoeModelOutputWithPast if is_mixture else BaseModelOutputWithPast
                )(y, cache)
        return super().forward(**kwargs | {"input_ids": None, "inputs_embeds": x})
