"""The choice between exact and 8-bit activations."""

from typing import Any

from torch import nn

from . import native
from .native import InputError, library
from .quantized import QuantizedWeight
from .weights import Weights

KINDS = ("exact", "int8", "int8_prefill")
# Up to so many rows, int8_prefill is exact, and so keeps decode's fused kernels.
DECODE_ROWS = library.T4_JOINED_MAX_M


def check_activations(kind: str, weights: Weights | None = None) -> None:
    if kind not in KINDS:
        raise InputError(f"activations must be {' or '.join(KINDS)}, not {kind!r}")
    if kind != "exact" and weights:
        code = native.parse("format", weights.format)
        native.call("int8_check_weights", code, weights.k, weights.group_size)


def check_weight(kind: str, name: str, weight: Any) -> None:
    """A refusal names the layer."""
    try:
        if kind != "exact" and weight.ndim == 3:
            raise InputError("a stack of experts has no kernel for int8 activations")
        if kind != "exact":
            check_activations(kind, weight.matrix.side or weight.matrix.weights())
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def set_activations(model: nn.Module, kind: str) -> nn.Module:
    """For every quantised linear layer; or for none, if one cannot take that kind."""
    check_activations(kind)
    layers = []
    for name, module in model.named_modules():
        for weight in module.parameters(recurse=False):
            if isinstance(weight, QuantizedWeight) and not isinstance(
                module, nn.Embedding
            ):
                check_weight(kind, name or "the layer", weight)
                layers.append(module)
    if not layers and kind != "exact":
        raise InputError("int8 activations need quantised layers, and there are none")
    for layer in layers:
        layer._activations = kind
    for module in model.modules():
        quantizer: Any = getattr(module, "hf_quantizer", None)
        if hasattr(getattr(quantizer, "quantization_config", None), "activations"):
            quantizer.quantization_config.choose_activations(kind)
    return model
