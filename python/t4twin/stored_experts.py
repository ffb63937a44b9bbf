"""A quantised checkpoint's experts, which transformers would join into one tensor for each projection."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import core_model_loading as loading

from . import arrays, native
from .experts import HALVES, QuantExperts, projections_of, shape_of, unsupported
from .native import InputError, library
from .stacks import Part, placeholder_like
from .weights import Weights

LEAVES = ("gate_up_proj", *HALVES, "down_proj")
_NAME = re.compile(r"(?P<module>.+?)(\.(?P<expert>\d+))?\.(?P<leaf>[^.]+)")
_JOINING = (loading.MergeModulelist, loading.Concatenate, loading.Transpose)


def _locate(model: Any, names: Any, layer: Any) -> tuple[str, str, int | None] | None:
    """The experts' module that a layer belongs to, which of LEAVES it is, and of which expert."""
    stored = native.text(layer.name)
    found = _NAME.fullmatch(stored)
    is_refused = layer.kind == library.T4_LAYER_REFUSED
    if not found or not (found["expert"] or layer.experts or is_refused):
        return None
    target, converter, place = names.converted(f"{stored}.weight")
    if converter and target in names.known:
        leaf = target.rpartition(".")[2]
        leaf = HALVES[place > 0] if converter.source_patterns[1:] else leaf
    else:
        leaf = found["leaf"]
        own = "gate_up_proj" if leaf in HALVES else leaf
        ways = (names.converted(f"{found['module']}.{name}") for name in (own, leaf))
        target, converter, _ = next(
            (way for way in ways if way[0] in names.known), ("", None, 0)
        )
    if leaf not in LEAVES or not target:
        return None
    name = target.rpartition(".")[0]
    if not projections_of(module := model.get_submodule(name)):
        raise InputError(unsupported(name, module))
    if converter and not all(isinstance(op, _JOINING) for op in converter.operations):
        return None
    return name, leaf, int(found["expert"]) if found["expert"] else None


def place_expert(
    model: Any, names: Any, checkpoint: Any, layer: Any, places: dict[nn.Module, Any]
) -> bool:
    """Adds the layer to its module's StoredExperts, if it is an expert or a stack of them."""
    if (found := _locate(model, names, layer)) is None:
        return False
    if layer.kind == library.T4_LAYER_REFUSED:
        checkpoint.load(native.text(layer.name))  # which says why
    name, leaf, expert = found
    module = model.get_submodule(name)
    places.setdefault(module, StoredExperts(name, module)).add(layer, leaf, expert)
    return True


@dataclass
class StoredPart:
    """A module of a mixture that transformers is kept from loading."""

    name: str
    module: Any
    # As of one layer, for a device map.
    bytes: int = 0
    n: int = 0
    k: int = 1

    def reserve(self) -> None:
        raise NotImplementedError

    def load(self, checkpoint: Any, device: torch.device) -> None:
        raise NotImplementedError


class StoredRouter(StoredPart):
    """Older quantisers took it for a linear layer. It is small, and becomes dense."""

    @staticmethod
    def is_for(module: nn.Module, layer: Any) -> bool:
        shapes = {name: p.shape for name, p in module.named_parameters(recurse=False)}
        return (
            "Router" in type(module).__name__
            and shapes.get("weight") == (layer.n, layer.k)
            and ("bias" in shapes) == layer.has_bias
        )

    def reserve(self) -> None:
        parameters = self.module._parameters
        self.dtype = self.module.weight.dtype
        parameters.update(dict.fromkeys(parameters.keys() & {"weight", "bias"}))
        self.module._is_hf_initialized = True

    def load(self, checkpoint: Any, device: torch.device) -> None:
        weights = checkpoint.load(self.name)
        values = {"weight": arrays.dequant(weights, "f32")}
        values |= {"bias": weights.arrays["bias"]} if "bias" in weights.arrays else {}
        for name, array in values.items():
            tensor = torch.tensor(array).to(device, self.dtype)
            setattr(self.module, name, nn.Parameter(tensor))


@dataclass
class StoredExperts(StoredPart):
    # By leaf, each expert's name in the checkpoint.
    layers: dict[str, dict[int, str]] = field(default_factory=dict)
    has_bias: dict[str, bool] = field(default_factory=dict)

    def projection_of(self, leaf: str) -> str:
        return projections_of(self.module)[leaf == "down_proj"]

    def add(self, layer: Any, leaf: str, expert: int | None) -> None:
        stored, projection = native.text(layer.name), self.projection_of(leaf)
        count, n, k = shape_of(self.module, projection)
        n = n if leaf == projection else n // 2
        given = layer.experts or 1
        if (layer.n, layer.k) != (given * n, k) or not (
            given == count if expert is None else expert < count
        ):
            raise InputError(
                f"the model has no place for {stored} of {layer.n} x {layer.k}: "
                f"it has {count} experts of {n} x {k}"
            )
        if layer.has_bias and not self.module.has_bias:
            raise InputError(f"the model has no place for the bias of {stored}")
        if self.has_bias.setdefault(projection, layer.has_bias) != layer.has_bias:
            raise InputError(f"only some of {self.name}'s {projection} have a bias")
        self.layers.setdefault(leaf, {}).update(
            {e: f"{stored}.{e}" for e in range(count)}
            if expert is None
            else {expert: stored}
        )
        self.bytes += layer.bytes
        self.n += layer.n * layer.k

    def _leaves(self, projection: str) -> tuple[str, ...]:
        is_halved = projection == "gate_up_proj" and projection not in self.layers
        return HALVES if is_halved else (projection,)

    def reserve(self) -> None:
        """Checks that no expert is missing, and keeps transformers from looking for them."""
        module = self.module
        for projection, has_bias in self.has_bias.items():
            old = getattr(module, projection)
            for leaf in self._leaves(projection):
                if lacking := set(range(len(old))) - set(self.layers.get(leaf, ())):
                    raise InputError(
                        f"the checkpoint lacks a quantised {leaf} for expert {min(lacking)} of {self.name}"
                    )
            hold_place(module, projection, placeholder_like(old))
            if has_bias:
                # Out of the state dict's sight until it has been read with the weights.
                module._parameters[f"{projection}_bias"] = None

    def load(self, checkpoint: Any, device: torch.device) -> None:
        module = self.module
        for projection, has_bias in self.has_bias.items():
            parts: list[Part] = [
                [checkpoint.load(name) for _, name in sorted(self.layers[leaf].items())]
                for leaf in self._leaves(projection)
            ]
            biases = [[w.arrays.get("bias") for w in part] for part in parts]
            parts = [[w.with_arrays(bias=None) for w in part] for part in parts]
            if parts[1:] and module.is_concatenated:
                parts = _joined(*parts)
            try:
                weight = QuantExperts.weight_for(module, projection, parts, device)
            except InputError as error:
                raise InputError(f"{self.name}.{projection}: {error}") from None
            setattr(module, projection, weight)
            if has_bias:
                bias = weight.matrix.join([torch.tensor(np.array(b)) for b in biases])
                # In the model's type, as it will be when the model is saved and loaded again.
                bias = nn.Parameter(bias.to(device, weight.dtype), False)
                setattr(module, f"{projection}_bias", bias)


def hold_place(module: Any, projection: str, weight: Any) -> None:
    QuantExperts.take_over(module, projection, weight)
    module.is_loading = module._is_hf_initialized = weight._is_hf_initialized = True


def _joined(gates: Part, ups: Part) -> list[Part]:
    """One part if each expert's gate and up can be one layer, which saves a launch."""
    joined: list[Weights] = []
    for gate, up in zip(gates, ups, strict=True):
        if (both := gate.above(up)) is None:
            return [gates, ups]
        joined.append(both)
    return [joined]
