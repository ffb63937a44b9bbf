"""A frozen quantised layer as a module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from . import ops, saved
from .native import InputError
from .tensors import from_tensor, to_tensor
from .weights import Weights


class QuantLinear(nn.Linear):
    """y = x W^T + bias. It is an nn.Linear so that PEFT wraps it; `weight` holds opaque bytes.

    The bias is among those bytes. Set `batch_invariant` to give a row the same bits in any batch.
    """

    def __init__(self, weights: Weights, device: torch.device | str = "cpu") -> None:
        nn.Module.__init__(self)
        self.register_parameter("bias", None)
        self.batch_invariant = False
        self._hold(weights, torch.device(device))

    @classmethod
    def from_matrix(
        cls,
        w: Tensor,
        bias: Tensor | None,
        format: str,
        group_size: int = 0,
        nested: bool = False,
        device: torch.device | str | None = None,
    ) -> "QuantLinear":
        """Rounds W [outputs, inputs] to nearest."""
        values = w.detach().cpu()
        array = (
            values.view(torch.uint16).numpy()
            if w.dtype == torch.bfloat16
            else values.numpy()
        )
        bias_array = None if bias is None else bias.detach().float().cpu().numpy()
        return cls(
            Weights.quantize(array, format, group_size, nested, bias_array),
            device or w.device,
        )

    def _hold(self, weights: Weights, device: torch.device) -> None:
        data, self.note = to_tensor(weights, device)
        self.register_buffer("weight", data, persistent=False)
        self.format, self.in_features, self.out_features = (
            weights.format,
            weights.k,
            weights.n,
        )
        # The packing gives back only the codes, so the small arrays stay on the host.
        small = {
            name: array.copy()
            for name, array in weights.arrays.items()
            if name != "codes"
        }
        self._side = weights.with_arrays(codes=None, **small) if data.is_cuda else None

    def weights(self) -> Weights:
        return from_tensor(self.weight, self.note, self._side)

    def dequantize(self, dtype: torch.dtype = torch.float16) -> Tensor:
        return ops.dequant(self.weight, self.note, dtype)

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        return ops.matmul(x, self.weight, self.note, None, "auto", self.batch_invariant)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, format={self.format}"

    def reset_parameters(self) -> None:
        raise InputError("a quantised layer is frozen")

    def _apply(
        self, fn: Callable[[Tensor], Tensor], recurse: bool = True
    ) -> "QuantLinear":
        device = fn(self.weight.new_empty(0)).device
        if device.type != self.weight.device.type:
            self._hold(self.weights(), device)
        else:
            self.register_buffer("weight", self.weight.to(device), persistent=False)
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, tensor in saved.to_state(self.weights()).items():
            destination[prefix + name] = tensor

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        own = {
            key.removeprefix(prefix): value
            for key, value in state_dict.items()
            if key.startswith(prefix)
        }
        unexpected_keys.extend(prefix + key for key in own if key not in saved.KEYS)
        if saved.LAYOUT not in own:
            missing_keys.append(prefix + saved.LAYOUT)
            return
        try:
            weights = saved.from_state(own)
            if (weights.n, weights.k) != (self.out_features, self.in_features):
                raise InputError(
                    f"it is {weights.n} x {weights.k}, not {self.out_features} x {self.in_features}"
                )
            self._hold(weights, self.weight.device)
        except InputError as error:
            error_msgs.append(f"{prefix.rstrip('.')}: {error}")
