"""Where a quantised checkpoint's layers go in a model, and that nothing else of it is lost."""

import fnmatch
import re
from typing import Any

import safetensors
from torch import nn
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping

from . import native
from .checkpoint import Checkpoint
from .linear import matrix_of
from .native import InputError, library
from .selection import is_linear
from .stored_experts import StoredRouter, place_expert

# Buffers that older checkpoints hold, and scales of a quantised KV cache.
UNUSED_TENSORS = (
    "*.inv_freq",
    "*attn.bias",
    "*attention.bias",
    "*.masked_bias",
    "*.[qkv]_scale",
    "*.kv_scale",
    "*.[qkv]_zero_point",
)


class _Names:
    """transformers has names of its own for some of a checkpoint's tensors."""

    def __init__(self, model: Any) -> None:
        changes = get_model_conversion_mapping(model)
        self.renamings = [c for c in changes if isinstance(c, loading.WeightRenaming)]
        self.converters = [c for c in changes if isinstance(c, loading.WeightConverter)]
        self.known, self.prefix = model.state_dict(), model.base_model_prefix
        self.ignored = list(model._keys_to_ignore_on_load_unexpected or ())

    def converted(self, name: str) -> tuple[str, Any, int]:
        """Its name there, what reshapes or joins it on the way, and its place among that one's sources."""
        renamed, source = loading.rename_source_key(
            name, self.renamings, self.converters, self.prefix, self.known
        )
        if renamed not in self.known and name in self.known:
            return name, None, 0
        for converter in self.converters:
            if source in converter.source_patterns:
                return renamed, converter, converter.source_patterns.index(source)
        return renamed, None, 0

    def is_dropped(self, name: str) -> bool:
        return any(re.search(pattern, name) for pattern in self.ignored)


def _check_rest(model: Any, names: _Names, keys: list[str]) -> None:
    """A tensor in one of the model's blocks that it has no place for would change its results."""
    modules = dict(model.named_modules())
    for key in keys:
        name = names.converted(key)[0]
        block = re.match(r".*?\.\d+(?=\.)", name)
        if (
            name not in names.known
            and block
            and (block[0] in modules or f"{names.prefix}.{block[0]}" in modules)
            and not names.is_dropped(name)
            and not any(fnmatch.fnmatchcase(name, unused) for unused in UNUSED_TENSORS)
        ):
            raise InputError(f"the model has no place for the tensor {key}")


def place_layers(
    model: Any, checkpoint: Checkpoint, files: list[str]
) -> tuple[dict[nn.Module, Any], set[str]]:
    """Each linear or embedding module's t4_layer_info, or a StoredPart, and patterns for those layers' tensors."""
    names, taken = _Names(model), set()
    places: dict[nn.Module, Any] = {}
    for layer in checkpoint.layers():
        if layer.kind == library.T4_LAYER_PLAIN:
            continue
        stored = native.text(layer.name)
        if place_expert(model, names, checkpoint, layer, places):
            taken.add(stored)
            continue
        name, converter, _ = names.converted(f"{stored}.weight")
        if name not in names.known:
            continue  # such as a vision tower, in a model that takes only text
        if layer.kind == library.T4_LAYER_REFUSED:
            checkpoint.load(stored)  # which says why
        if converter:
            raise InputError(
                f"transformers rebuilds {stored} as it loads, and cannot do so "
                "with a quantised layer; quantise the plain checkpoint instead"
            )
        module = model.get_submodule(name.rpartition(".")[0])
        if not is_linear(module) and StoredRouter.is_for(module, layer):
            size = module.weight.nbytes
            places[module] = StoredRouter(stored, module, size, layer.n, layer.k)
            taken.add(stored)
            continue
        is_table = isinstance(module, nn.Embedding) and not layer.has_bias
        if not (is_table or is_linear(module)) or matrix_of(
            module, module.weight
        ).shape != (
            layer.n,
            layer.k,
        ):
            raise InputError(
                f"the model has no linear layer {stored} of {layer.n} x {layer.k}"
            )
        if not is_table and module.bias is not None and not layer.has_bias:
            raise InputError(f"the checkpoint lacks {stored}.bias")
        places[module] = layer
        taken.add(stored)
    if not places:
        raise InputError(
            f'{model.name_or_path} is not quantised; give a format, such as "nf4" or "u4"'
        )

    def is_taken(key: str) -> bool:
        owners = (key.rsplit(".", parts)[0] for parts in (1, 2, 3))
        # A stack of experts has NAME_blocks, NAME_scales and NAME_bias.
        return not taken.isdisjoint(
            [*owners, re.sub("_(blocks|scales|bias)$", "", key)]
        )

    keys = []
    for file in files:
        with safetensors.safe_open(file, "pt") as tensors:
            keys += tensors.keys()
    _check_rest(model, names, [key for key in keys if not is_taken(key)])
    # transformers reports them under its own names, with or without the base model's prefix.
    renamed = (names.converted(key)[0] for key in keys if is_taken(key))
    patterns = (re.escape(k.removeprefix(f"{names.prefix}.")) + "$" for k in renamed)
    # One for all of a block's experts: it tries each pattern on each tensor.
    return places, {re.sub(r"(?<=experts\\\.)\d+", r"\\d+", p) for p in patterns}
