"""Whole transformers models: loading, quantising and fusing them."""

import fnmatch
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from . import saved
from .blocks import GatedMLP, RMSNorm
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


def _finish(model: Any, fused: bool) -> Any:
    if hasattr(model, "config"):
        model.config.quantization_config = {
            "quant_method": "t4twin",
            "version": saved.VERSION,
        }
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
        raise InputError("the model has no plain linear layer to quantise")
    # Only now, so that a refusal leaves the model whole.
    for name in list(made):
        set_module(
            model, name, made.pop(name).to(model.get_submodule(name).weight.device)
        )
    return _finish(model, fused)


def _folder_of(path: str | os.PathLike[str]) -> Path:
    if Path(path).is_dir():
        return Path(path)
    if (
        Path(path).exists()
        or str(path).count("/") > 1
        or str(path).startswith((".", "/", "~"))
    ):
        raise InputError(f"{path} is neither a Hugging Face folder nor a model's name")
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            str(path),
            allow_patterns=["*.json", "*.safetensors"],
            ignore_patterns=["*/*", "consolidated*"],
        )
    )


def _empty_model(folder: Path, dtype: torch.dtype) -> Any:
    """Its parameters take no memory yet, but its buffers are real."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    for part in (config, config.get_text_config()):
        vars(part).pop("quantization_config", None)

    def on_meta(
        _module: nn.Module, _name: str, parameter: nn.Parameter
    ) -> nn.Parameter:
        return (
            parameter
            if parameter.is_meta
            else nn.Parameter(parameter.to("meta"), parameter.requires_grad)
        )

    with nn.modules.module.register_module_parameter_registration_hook(on_meta):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    if (folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model


class _Tensors(dict[str, Any]):
    """Each tensor's open file, by name. A tensor is read when it is taken."""

    def __init__(self, folder: Path) -> None:
        from safetensors import safe_open

        index, whole = (
            folder / "model.safetensors.index.json",
            folder / "model.safetensors",
        )
        paths = sorted(folder.glob("*.safetensors"))
        if whole.exists():
            paths = [whole]
        elif index.exists():
            paths = [
                folder / name
                for name in set(json.loads(index.read_bytes())["weight_map"].values())
            ]
        for path in paths:
            file = safe_open(path, "pt")
            self.update(dict.fromkeys(file.keys(), file))

    def take(self, name: str) -> Tensor:
        return self.pop(name).get_tensor(name)

    def under(self, layer: str) -> list[str]:
        return [name for name in self if name.startswith(f"{layer}.")]


def _quantized_layers(
    folder: Path, tensors: _Tensors, device: torch.device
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
        yield name, QuantLinear(checkpoint.load(name), device)
        for key in tensors.under(name):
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


def _load_plain(
    model: Any, tensors: _Tensors, prefix: str, device: torch.device
) -> None:
    expected = dict(model.named_parameters(remove_duplicate=False)) | dict(
        model.named_buffers()
    )
    for name in list(tensors):
        if (target := expected.get(prefix + name)) is None:
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in UNUSED_TENSORS):
                continue
            raise InputError(f"the model has no place for the tensor {name}")
        tensor = tensors.take(name)
        if tensor.shape != target.shape:
            raise InputError(
                f"{name} has the shape {tuple(tensor.shape)}, not {tuple(target.shape)}"
            )
        tensor = tensor.to(device, target.dtype, copy=True)
        owner, _, field = (prefix + name).rpartition(".")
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
    folder = _folder_of(path)
    place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    model, tensors = _empty_model(folder, dtype), _Tensors(folder)
    # Some checkpoints are of the base model, without its head.
    base = f"{model.base_model_prefix}."
    prefix = "" if any(name.startswith(base) for name in tensors) else base
    is_quantized = False
    for name, layer in _quantized_layers(folder, tensors, place):
        if format:
            raise InputError(f"{path} is quantised already; leave out the format")
        _place_layer(model, prefix + name, layer)
        is_quantized = True
    if not is_quantized and not format:
        raise InputError(
            f'{path} is not quantised; give a format, such as "nf4" or "u4"'
        )
    for name in _layers_to_quantize(model, ()) if format else ():
        weight, bias = (
            f"{name.removeprefix(prefix)}.{part}" for part in ("weight", "bias")
        )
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
    _load_plain(model, tensors, prefix, place)
    return _finish(model.to(place).eval(), fused)
