"""What the modules that hold a quantised weight share: moving, saving, tying and becoming dense."""

import copy
import warnings
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from . import ops, saved
from .classes import become
from .native import InputError
from .quantized import QuantizedWeight, layout_of, parameter_of
from .storage import read_note
from .weights import Weights

MADE_DENSE = (
    "a quantised layer whose weight is changed or trained becomes dense, as quantising it again would "
    "lose a small change. If the dense model does not fit, t4twin.export merges and saves it shard by shard"
)
# transformers reads the state dict to learn where an adapter's tensors can go.
LOADS_ADAPTER = ContextVar("LOADS_ADAPTER", default=False)


class QuantModule(nn.Module):
    weight: Any
    dense_class: type
    # While transformers loads a model, it must neither look for our tensors nor unpack them.
    is_loading = False
    # Most checkpoints leave these dense, and PEFT counts on that.
    is_table_or_head = False

    @property
    def is_transposed(self) -> bool:
        """Whether a plain checkpoint has W transposed."""
        return False

    def sharers(self) -> list[Any]:
        """This module, and those that are tied to it."""
        matrix = getattr(self.weight, "matrix", None)
        return (matrix and matrix.owners()) or [self]

    @property
    def is_saved_elsewhere(self) -> bool:
        """A tied head leaves that to the embedding."""
        return not isinstance(self, nn.Embedding) and any(
            isinstance(other, nn.Embedding) for other in self.sharers()
        )

    def _replace_weight(self, weight: nn.Parameter) -> None:
        for module in self.sharers():
            module.weight = weight

    def hold(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        self._replace_weight(parameter_of(weights, device, dtype))

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight" or not isinstance(value, nn.Parameter):
            super().__setattr__(name, value)
        elif layout_of(value) == "W" and not value.requires_grad:
            super().__setattr__(name, value)
            self._own_weight()
        else:
            if isinstance(value, QuantizedWeight):
                value = nn.Parameter(value.dequantize(), value.requires_grad)
            self.make_dense(value)
            warnings.warn(MADE_DENSE, stacklevel=1)

    def _own_weight(self) -> None:
        matrix = self.weight.matrix
        others = [other for other in matrix.owners() if other is not self]
        matrix.layers = tuple(map(weakref.ref, (*others, self)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(self.weight, QuantizedWeight):
            self._own_weight()

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Module:
        """A lone table or head becomes dense: modules_to_save loads a dense weight into its copy."""
        is_alone = not memo
        made = memo[id(self)] = object.__new__(type(self))
        state: Any = self.__getstate__()
        made.__setstate__(copy.deepcopy(state, memo))
        if is_alone and self.is_table_or_head:
            made.make_dense(nn.Parameter(made.weight.data.clone(), False))
        return made

    def _hand_over(self, weight: nn.Parameter) -> None:
        if isinstance(self.weight, QuantizedWeight) and self.sharers() == [self]:
            self.weight.successor = weight

    def make_dense(self, weight: nn.Parameter, has_adapter: bool = True) -> None:
        """Goes back to the class that it replaced, with W [outputs, inputs]."""
        self._hand_over(weight)
        become(self, self.dense_class)
        self.weight = weight

    @property
    def format(self) -> str:
        return str(read_note(self.weight.note)["format"])

    def dequantize(self, dtype: torch.dtype = torch.float16) -> Tensor:
        return ops.dequant(self.weight.packed, self.weight.note, dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format}"

    def reset_parameters(self) -> None:
        raise InputError("a quantised layer is frozen")

    def _apply(
        self, fn: Callable[[Tensor], Tensor], recurse: bool = True
    ) -> "QuantModule":
        # PyTorch would swap the tensor's contents, which fails once it has been compiled.
        with torch.no_grad():
            weight = fn(self.weight)
        self._parameters["weight"], old = None, self.weight
        try:
            super()._apply(fn, recurse)
        finally:
            self._parameters["weight"] = old
        if weight is not old:
            self._replace_weight(nn.Parameter(weight, False))
        return self

    def _save_to_state_dict(self, state: Any, prefix: str, keep_vars: bool) -> None:
        if self.is_loading:
            return
        super()._save_to_state_dict(state, prefix, keep_vars)
        if LOADS_ADAPTER.get():
            # PEFT saves an adapted embedding too, which is the one that we have.
            if prefix.endswith("base_layer."):
                del state[prefix + "weight"]
        elif self.is_saved_elsewhere:
            del state[prefix + "weight"]
        elif layout_of(self.weight):
            arrays = saved.to_state(self.weight.matrix.weights())
            state.update({prefix + name: tensor for name, tensor in arrays.items()})
        elif isinstance(self.weight, QuantizedWeight):
            state[prefix + "weight"] = self.weight.dequantize()

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        if prefix + saved.LAYOUT in state:
            own = {k: state.pop(prefix + k) for k in saved.KEYS if prefix + k in state}
            try:
                self._load(own)
            except InputError as error:
                error_msgs.append(f"{prefix.rstrip('.')}: {error}")
            state |= {
                prefix + k: getattr(self, k)
                for k in ("weight", "bias")
                if getattr(self, k, None) is not None
            }
        elif prefix + "weight" not in state and self.is_saved_elsewhere:
            state[prefix + "weight"] = self.weight
        elif prefix + "weight" in state and self.is_transposed:
            state[prefix + "weight"] = state[prefix + "weight"].t()
        reports = missing_keys, unexpected_keys, error_msgs
        nn.Module._load_from_state_dict(self, state, prefix, metadata, strict, *reports)

    def _load(self, state: dict[str, Tensor]) -> None:
        if "bias" in state:
            state["bias"] = state["bias"].detach().float()
        weights = saved.from_state(state)
        if (weights.n, weights.k) != self.weight.shape:
            n, k = self.weight.shape
            raise InputError(f"it is {weights.n} x {weights.k}, not {n} x {k}")
        self.hold(weights, self.weight.device, self.weight.dtype)
