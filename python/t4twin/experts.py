"""A mixture's quantised experts as a module."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from . import saved
from .classes import become, combined
from .linear import round_to_nearest
from .module import MADE_DENSE
from .native import InputError
from .quantized import QuantizedWeight
from .stacks import Part, StackedWeight, is_stacked, stacked
from .storage import read_note

HALVES = ("gate_proj", "up_proj")


def projections_of(module: nn.Module) -> tuple[str, ...]:
    """The names of its stacks, if it is one of the modules that transformers' ExpertsInterface serves."""
    if not hasattr(module, "has_gate") or not hasattr(module, "_apply_gate"):
        return ()
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


def unsupported(name: str, module: nn.Module) -> str:
    return (
        f"{name} is a {type(module).__name__}, whose experts do not use transformers' ExpertsInterface, "
        "and so cannot be quantised"
    )


def shape_of(module: Any, name: str) -> tuple[int, int, int]:
    """Experts, outputs and inputs."""
    count, n, k = getattr(module, name).shape
    return (count, k, n) if module.is_transposed else (count, n, k)


def round_experts(module: Any, name: str, values: Tensor, *options: Any) -> Part:
    wanted = tuple(getattr(module, name).shape)
    if values.shape != wanted:
        raise InputError(f"it has the shape {tuple(values.shape)}, not {wanted}")
    matrices = values.mT if module.is_transposed else values
    return [round_to_nearest(w, *options) for w in matrices]


class QuantExperts(nn.Module):
    """transformers' own module, with StackedWeights for parameters. One that is written becomes dense."""

    batch_invariant = False
    # While transformers loads a model, it must neither look for our tensors nor unpack them.
    is_loading = False

    @staticmethod
    def take_over(module: Any, name: str, weight: StackedWeight) -> None:
        if not isinstance(module, QuantExperts):
            kind: Any = type(module)
            become(module, combined(kind.__name__, QuantExperts, kind))
        setattr(module, name, weight)

    @staticmethod
    def weight_for(
        module: Any, name: str, parts: list[Part], device: torch.device
    ) -> StackedWeight:
        layout = module.is_transposed, not module.is_concatenated
        return stacked(parts, device, getattr(module, name).dtype, *layout)

    def stacks(self) -> dict[str, Any]:
        return {n: p for n, p in self._parameters.items() if is_stacked(p)}

    def __setattr__(self, name: str, value: Any) -> None:
        old = self._parameters.get(name)
        if is_stacked(value):
            value.matrix.give_to(self)
        elif isinstance(old, QuantizedWeight) and isinstance(value, nn.Parameter):
            old.successor = value
            warnings.warn(MADE_DENSE, stacklevel=1)
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for weight in self.stacks().values():
            weight.matrix.give_to(self)

    def make_dense(self, requires_grad: bool) -> None:
        """Goes back to the class that it replaced."""
        become(self, type(self).__bases__[1])
        for name, old in list(self._parameters.items()):
            if isinstance(old, QuantizedWeight):
                old.successor = nn.Parameter(old.dequantize(), requires_grad)
                setattr(self, name, old.successor)

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name}={read_note(weight.note).get('format')}"
            for name, weight in self.stacks().items()
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        # PyTorch would swap the tensors' contents, which fails once they have been compiled.
        old = self.stacks()
        with torch.no_grad():
            new = {name: fn(weight) for name, weight in old.items()}
        self._parameters.update(dict.fromkeys(old))
        try:
            super()._apply(fn, recurse)
        finally:
            self._parameters.update(old)
        for name, weight in new.items():
            if weight is not old[name]:
                setattr(self, name, nn.Parameter(weight, False))
        return self

    def _save_to_state_dict(self, state: Any, prefix: str, keep_vars: bool) -> None:
        """Each expert's projection is a saved layer, named as in the usual checkpoints."""
        super()._save_to_state_dict(state, prefix, keep_vars)
        for name, weight in self.stacks().items():
            del state[prefix + name]
            parts = [] if self.is_loading else weight.matrix.members
            for part, leaf in enumerate(HALVES if parts[1:] else [name][: len(parts)]):
                for expert in range(len(weight)):
                    arrays = saved.to_state(
                        weight.matrix.member(part, expert).weights()
                    )
                    for key, tensor in arrays.items():
                        state[f"{prefix}{expert}.{leaf}.{key}"] = tensor

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, *rest: Any
    ) -> None:
        *_, error_msgs = rest
        for name, weight in self.stacks().items():
            ways = [[name], HALVES] if name == "gate_up_proj" else [[name]]
            for leaves in ways:
                if f"{prefix}0.{leaves[0]}.{saved.LAYOUT}" in state:
                    try:
                        self._load(name, leaves, state, prefix, weight.device)
                    except InputError as error:
                        error_msgs.append(f"{prefix}{name}: {error}")
                    state[prefix + name] = getattr(self, name)
        super()._load_from_state_dict(state, prefix, *rest)

    def _load(
        self, name: str, leaves: Any, state: Any, prefix: str, device: torch.device
    ) -> None:
        def taken(layer: str) -> Mapping[str, Tensor]:
            return {k: state.pop(layer + k) for k in saved.KEYS if layer + k in state}

        old = getattr(self, name)
        parts: list[Part] = [
            [saved.from_state(taken(f"{prefix}{e}.{leaf}.")) for e in range(len(old))]
            for leaf in leaves
        ]
        new = self.weight_for(self, name, parts, device)
        if new.shape != old.shape:
            raise InputError(f"it is {tuple(new.shape)}, not {tuple(old.shape)}")
        setattr(self, name, new)
