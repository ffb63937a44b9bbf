"""A quantised layer as a module."""

import uuid
from typing import Any

import torch
from torch import Tensor, nn

from . import ops
from .activations import DECODE_ROWS, set_activations
from .calls.matmul import matmul
from .classes import become, combined
from .module import QuantModule
from .native import InputError
from .quantized import DTYPES, QuantizedWeight
from .tensors import LAYERS, TorchSite
from .weights import Weights


def is_conv1d(kind: type) -> bool:
    """GPT-2's linear layer, which keeps W transposed."""
    return (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")


def matrix_of(module: nn.Module, weight: Tensor) -> Tensor:
    """W [outputs, inputs], of a weight as this module keeps it."""
    return weight.T if is_conv1d(type(module)) else weight


def round_to_nearest(w: Tensor, format: str, group_size: int, nested: bool) -> Weights:
    if w.is_meta:
        raise InputError("the weight has no values: it is on the meta device")
    w = w.detach().cpu()
    array = (w.view(torch.uint16) if w.dtype == torch.bfloat16 else w).numpy(force=True)
    return Weights.quantize(array, format, group_size, nested)


class TransposedLinear(nn.Linear):
    """A Conv1D that became dense under an adapter, which must go on seeing W [outputs, inputs]."""

    def _save_to_state_dict(self, state: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        state[prefix + "weight"] = state[prefix + "weight"].T

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        if prefix + "weight" in state:
            state[prefix + "weight"] = state[prefix + "weight"].T
        super()._load_from_state_dict(state, prefix, *rest)


class QuantLinear(QuantModule, nn.Linear):
    """An nn.Linear whose weight is a QuantizedWeight. It becomes a plain one when that is written.

    Set `batch_invariant` to give a row the same bits in any batch, and `activations` to "int8" or
    "int8_prefill" to round x to 8 bits, always or above 16 rows.
    """

    bias: Any
    batch_invariant = False
    _activations = "exact"
    dense_class: type = nn.Linear

    def __init__(
        self,
        weights: Weights,
        device: torch.device | str = "cpu",
        dtype: torch.dtype | None = None,
        activations: str = "exact",
    ) -> None:
        nn.Module.__init__(self)
        self._parameters.update(weight=None, bias=None)
        self.hold(weights, torch.device(device), dtype or torch.get_default_dtype())
        self.activations = activations

    @classmethod
    def from_matrix(
        cls,
        w: Tensor,
        bias: Tensor | None,
        format: str,
        group_size: int = 0,
        nested: bool = False,
        device: torch.device | str | None = None,
        activations: str = "exact",
    ) -> "QuantLinear":
        """Rounds W [outputs, inputs] to nearest."""
        weights = round_to_nearest(w, format, group_size, nested)
        if bias is not None:
            weights = weights.with_arrays(bias=bias.float().numpy(force=True))
        dtype = w.dtype if w.dtype in DTYPES else None
        layer = cls(weights, device or w.device, dtype, activations)
        if bias is not None:
            layer.bias.requires_grad_(
                isinstance(bias, nn.Parameter) and bias.requires_grad
            )
        return layer

    @staticmethod
    def take_over(module: Any, weight: QuantizedWeight) -> "QuantLinear":
        """Makes a linear layer one of these, in place. A subclass keeps its own forward."""
        kind: Any = type(module)
        if kind in (nn.Linear, TransposedLinear) or is_conv1d(kind):
            become(module, QuantLinear)
        else:
            become(module, combined(f"Quant{kind.__name__}", kind, QuantLinear))
        module.dense_class, module.weight = kind, weight
        if is_conv1d(kind):
            module.out_features, module.in_features = weight.shape
        return module

    def hold(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        """Takes these weights, and their bias or their lack of one."""
        weights.struct()  # which checks the bias's size too
        super().hold(weights.with_arrays(bias=None), device, dtype)
        self.out_features, self.in_features = weights.n, weights.k
        if "bias" not in weights.arrays:
            self.bias = None
            return
        bias = torch.tensor(weights.arrays["bias"], device=device).flatten()
        # Stored values keep their bits; the kernels take a bias of any type.
        if type(self) is not QuantLinear or torch.equal(bias.to(dtype).float(), bias):
            bias = bias.to(dtype)
        if self.bias is None or self.bias.is_meta:
            self.bias = nn.Parameter(bias, False)
        else:
            self.bias.data = bias

    def _own_weight(self) -> None:
        super()._own_weight()
        if LAYERS.get(vars(self).get("_key", "")) is not self:
            self._key = uuid.uuid4().hex
            LAYERS[self._key] = self

    def make_dense(self, weight: nn.Parameter, has_adapter: bool = True) -> None:
        kind = self.dense_class
        self._hand_over(weight)
        if is_conv1d(kind) and has_adapter:
            kind = TransposedLinear
        elif is_conv1d(kind):
            weight = nn.Parameter(weight.T.contiguous(), weight.requires_grad)
        become(self, kind)
        self.weight = weight
        if self.bias is not None:
            self.bias.data = self.bias.data.to(weight.dtype)

    @property
    def note(self) -> str:
        """With `weight`, what the ops take for this layer and its bias."""
        note: str = self.weight.note
        return note if self.bias is None else note + "@" + self._key

    def weights(self) -> Weights:
        bias = None if self.bias is None else self.bias.float().numpy(force=True)
        return self.weight.matrix.weights().with_arrays(bias=bias)

    @property
    def is_transposed(self) -> bool:
        return is_conv1d(self.dense_class) or self.dense_class is TransposedLinear

    @property
    def activations(self) -> str:
        return self._activations

    @activations.setter
    def activations(self, kind: str) -> None:
        set_activations(self, kind)

    def activations_at(self, rows: int) -> str:
        """What a product with so many rows gets. A batch-invariant one cannot choose by that."""
        if self._activations != "int8_prefill":
            return self._activations
        return "int8" if self.batch_invariant or rows > DECODE_ROWS else "exact"

    def extra_repr(self) -> str:
        shown = f", activations={self.activations}" * (self.activations != "exact")
        return super().extra_repr() + shown

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not isinstance(weight, QuantizedWeight) or (note := weight.note) is None:
            return nn.functional.linear(input, weight, bias)
        x, data = autocast(input), weight.packed
        activations = self.activations_at(x.numel() // self.in_features)
        options = None, "auto", self.batch_invariant, bias, activations
        if ops.is_unobserved(x, data, bias):
            return matmul(TorchSite(x, (data, bias)), x, (data, note), *options)
        return ops.matmul(x, data, note, *options)


def autocast(x: Tensor) -> Tensor:
    """x as autocast gives it to a linear layer."""
    kind = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(kind) and x.dtype in DTYPES:
        return x.to(torch.get_autocast_dtype(kind))
    return x
