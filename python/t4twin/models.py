"""Whole transformers models: loading, quantising and fusing them."""

import fnmatch
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from . import saved
from .blocks import GatedMLP, RMSNorm
from .folders import Tensors, empty_model, folder_of
from .linear import QuantLinear
from .native import InputError
from .weights import Checkpoint

LLAMA_STYLE = ("llama", "mistral", "qwen2", "qwen3")
HEADS_AND_ROUTERS = (
    "lm_head",
    "classifier",
    "score",
    "gate",
    "router",
    "shared_expert_gate",
)
# Buffers that older checkpoints hold, and scales of a quantised KV cache.
UNUSED_TENSORS = (
    "*.inv_freq",
    "*attn.bias",
    "*.masked_bias",
    "*.[qkv]_scale",
    "*.kv_scale",
)


def set_module(model: nn.Module, name: str, module: nn.Module) -> None:
    parent, _, child = name.rpartition(".")
    module.train(model.training)
    setattr(model.get_submodule(parent), child, module)


def _matrix_of(module: nn.Module, weight: Tensor) -> Tensor | None:
    """W [outputs, inputs] of a plain linear layer. GPT-2 stores its own transposed."""
    return (
        weight
        if type(module) is nn.Linear
        else weight.T
        if type(module).__name__ == "Conv1D"
        else None
    )


def _layers_to_quantize(model: nn.Module, keep: Sequence[str]) -> list[str]:
    head = getattr(model, "get_output_embeddings", lambda: None)()
    return [
        name
        for name, module in model.named_modules()
        if name
        and module is not head
        and name.rpartition(".")[2] not in HEADS_AND_ROUTERS
        and _matrix_of(module, torch.empty(0, 0)) is not None
        and not any(fnmatch.fnmatchcase(name, pattern) for pattern in keep)
    ]


def fuse(model: nn.Module) -> nn.Module:
    """Gives a Llama, Mistral, Qwen2 or Qwen3 model our norms and MLPs. Others stay as they are."""
    config: Any = getattr(model, "config", None)
    if (
        getattr(config, "model_type", None) not in LLAMA_STYLE
        or config.hidden_act != "silu"
    ):
        return model
    for name, module in list(model.named_modules()):
        if type(module).__name__.endswith("RMSNorm"):
            set_module(
                model,
                name,
                RMSNorm(
                    module.weight,
                    module.variance_epsilon,
                    name.endswith("post_attention_layernorm"),
                ),
            )
    for name, block in list(model.named_modules()):
        if hasattr(block, "post_attention_layernorm"):
            set_module(
                model,
                f"{name}.mlp",
                GatedMLP(block.mlp, block.post_attention_layernorm),
            )
    return model


def _leave_fast_paths(model: nn.Module) -> None:
    """PyTorch's fused encoder would read the layers' weights instead of calling them."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False


def _finish(model: Any, fused: bool) -> Any:
    if hasattr(model, "config"):
        model.config.quantization_config = {
            "quant_method": "t4twin",
            "version": saved.VERSION,
        }
        # transformers then saves under the model's own names, and splits no tensor.
        model._weight_conversions = []
    _leave_fast_paths(model)
    return fuse(model) if fused else model


def quantize(
    model: nn.Module,
    format: str,
    group_size: int = 0,
    nested: bool = False,
    keep: Sequence[str] = (),
    fused: bool = True,
) -> Any:
    """Replaces the linear layers in place, but for heads, routers and those that match a glob in `keep`."""
    made = {}
    for name in _layers_to_quantize(model, [keep] if isinstance(keep, str) else keep):
        module = model.get_submodule(name)
        try:
            made[name] = QuantLinear.from_matrix(
                _matrix_of(module, module.weight),
                module.bias,
                format,
                group_size,
                nested,
                "cpu",
            )
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    if not made:
        raise InputError(
            "the model has no plain linear layer inside it to quantise; for a lone layer, use QuantLinear.from_matrix"
        )
    # Only now, so that a refusal leaves the model whole.
    for name in list(made):
        set_module(
            model, name, made.pop(name).to(model.get_submodule(name).weight.device)
        )
    return _finish(model, fused)


def _quantized_layers(
    folder: Path, tensors: Tensors, device: torch.device
) -> Iterator[tuple[str, QuantLinear]]:
    ours = [
        name.removesuffix(f".{saved.LAYOUT}")
        for name in tensors
        if name.endswith(f".{saved.LAYOUT}")
    ]
    for name in ours:
        state = {
            key.removeprefix(f"{name}."): tensors.take(key)
            for key in tensors.under(name)
        }
        try:
            yield name, QuantLinear(saved.from_state(state), device)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    if ours:
        return
    checkpoint = Checkpoint(folder)
    for name in checkpoint.quantized_layers():
        own_name = tensors.in_model(f"{name}.weight").removesuffix(".weight")
        yield own_name, QuantLinear(checkpoint.load(name), device)
        for key in tensors.under(own_name):
            del tensors[key]


def _place_layer(model: nn.Module, name: str, layer: QuantLinear) -> None:
    try:
        module = model.get_submodule(name)
        matrix = _matrix_of(module, module.weight)
    except AttributeError:
        matrix = None
    if matrix is None or matrix.shape != (layer.out_features, layer.in_features):
        raise InputError(
            f"the model has no linear layer {name} of {layer.out_features} x {layer.in_features}"
        )
    set_module(model, name, layer)


def _load_plain(model: Any, tensors: Tensors, device: torch.device) -> None:
    expected = dict(model.named_parameters(remove_duplicate=False)) | dict(
        model.named_buffers()
    )
    for name in list(tensors):
        if (target := expected.get(name)) is None:
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in UNUSED_TENSORS):
                continue
            raise InputError(f"the model has no place for the tensor {name}")
        tensor = tensors.take(name)
        if tensor.shape != target.shape:
            raise InputError(
                f"{name} has the shape {tuple(tensor.shape)}, not {tuple(target.shape)}"
            )
        tensor = tensor.to(device, target.dtype, copy=True)
        owner, _, field = name.rpartition(".")
        setattr(
            model.get_submodule(owner),
            field,
            nn.Parameter(tensor) if isinstance(target, nn.Parameter) else tensor,
        )
    model.tie_weights()
    if missing := [
        name for name, parameter in model.named_parameters() if parameter.is_meta
    ]:
        raise InputError(
            f"the checkpoint lacks {missing[0]}"
            + (f" and {len(missing) - 1} more" if missing[1:] else "")
        )


def from_pretrained(
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    group_size: int = 0,
    nested: bool = False,
    device: torch.device | str | None = None,
    dtype: torch.dtype = torch.float16,
    fused: bool = True,
) -> Any:
    """Loads a quantised causal language model, a layer at a time, from a folder or the Hub.

    With `format`, it quantises a plain checkpoint as it loads. The device is the GPU if there is one.
    """
    folder = folder_of(path)
    place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    model = empty_model(folder, dtype)
    tensors = Tensors(folder, model)
    is_quantized = False
    for name, layer in _quantized_layers(folder, tensors, place):
        if format:
            raise InputError(f"{path} is quantised already; leave out the format")
        _place_layer(model, name, layer)
        is_quantized = True
    if not is_quantized and not format:
        raise InputError(
            f'{path} is not quantised; give a format, such as "nf4" or "u4"'
        )
    for name in _layers_to_quantize(model, ()) if format else ():
        weight, bias = f"{name}.weight", f"{name}.bias"
        if format and weight in tensors:
            matrix = _matrix_of(model.get_submodule(name), tensors.take(weight))
            _place_layer(
                model,
                name,
                QuantLinear.from_matrix(
                    matrix,
                    tensors.take(bias) if bias in tensors else None,
                    format,
                    group_size,
                    nested,
                    place,
                ),
            )
    _load_plain(model, tensors, place)
    return _finish(model.to(place).eval(), fused)
