"""The short ways to a quantised model."""

import copy
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers.utils import cached_file, find_adapter_config_file

from .activations import check_weight, set_activations
from .experts import QuantExperts, projections_of
from .fusion import fuse
from .gguf_config import end_tokens
from .gguf_model import GgufCheckpoint
from .linear import QuantLinear
from .native import InputError
from .quantized import DTYPES, parameter_of
from .quantizer import GGUF, METHOD, T4Config, T4Quantizer, forget_quantization
from .selection import layers_to_quantize

HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)
MODEL_OPTIONS = ("device_map", "dtype", "torch_dtype", "trust_remote_code")
HUB_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"
# ModelOpt and older GPTQ and AWQ checkpoints have their settings in these.
SETTINGS_FILES = ("quantize_config.json", "quant_config.json", "hf_quant_config.json")


def quantize(
    model: nn.Module,
    format: str,
    group_size: int = 0,
    nested: bool = False,
    keep: Sequence[str] = (),
    fused: bool = True,
    activations: str = "exact",
) -> Any:
    """Quantises the linear layers and experts in place, but for heads, routers, adapters and those in `keep`."""
    config = T4Config(format, group_size, nested, keep, fused, activations=activations)
    method = getattr(model, "quantization_method", METHOD)
    if method != METHOD:
        raise InputError(
            f"the model is quantised already, by {getattr(method, 'value', method)}"
        )
    made, stacks = {}, []
    for name, module in layers_to_quantize(model, config.keep).items():
        for leaf in projections_of(module):
            values = getattr(module, leaf)
            check_weight(activations, name, values)
            stack = config.round_stack(
                f"{name}.{leaf}", module, values, torch.device("cpu")
            )
            stacks.append((module, leaf, stack))
        if projections_of(module):
            continue
        weight = module.weight
        dtype = weight.dtype if weight.dtype in DTYPES else torch.float32
        made[module] = parameter_of(
            config.round(name, module, weight), torch.device("cpu"), dtype
        )
    # Only now, so that a refusal leaves the model whole.
    while stacks:
        module, leaf, stack = stacks.pop()
        moved = stack.to(getattr(module, leaf).device)
        QuantExperts.take_over(module, leaf, nn.Parameter(moved, False))
    for module in list(made):
        device = module.weight.device
        QuantLinear.take_over(module, made.pop(module)).to(device)
    for module in model.modules():
        # An adapter that was made for a Conv1D now has W [outputs, inputs] under it.
        if isinstance(getattr(module, "base_layer", None), QuantLinear):
            for part in module.modules():
                if hasattr(part, "fan_in_fan_out"):
                    part.fan_in_fan_out = False
    _adopt(model, config)
    if activations != "exact":
        set_activations(model, activations)
    return fuse(model) if fused else model


def _adopt(module: nn.Module, config: T4Config) -> None:
    if isinstance(module, transformers.PreTrainedModel):
        T4Quantizer(config).adopt(module)
    else:
        for child in module.children():
            _adopt(child, config)


def _is_gguf(path: str, gguf_file: str | None) -> bool:
    """A repository's name may end in .gguf too."""
    if not Path(path).is_file():
        return path.endswith(".gguf") and not (gguf_file or Path(path).exists())
    with open(path, "rb") as file:
        return file.read(4) == b"GGUF" or path.endswith(".gguf")


def _base_of(path: str, hub: dict[str, Any], gguf_file: str | None) -> str:
    """Where the config is: here, or else with the model that an adapter here names."""
    folder = Path(path, hub.get("subfolder", ""))
    if _is_gguf(path, gguf_file) or (folder / (gguf_file or "config.json")).is_file():
        return path
    if not Path(path).is_dir() and (
        Path(path).exists() or not re.fullmatch(HUB_NAME, path)
    ):
        raise InputError(f"{path} is neither a Hugging Face folder nor a model's name")
    if adapter := find_adapter_config_file(path, **hub):
        return str(json.loads(Path(adapter).read_bytes())["base_model_name_or_path"])
    if Path(path).is_dir():
        other = None if gguf_file else min(folder.glob("*.gguf"), default=None)
        hint = f"; for a GGUF file, give gguf_file={other.name!r}" if other else ""
        raise InputError(f"{path} has no {gguf_file or 'config.json'}{hint}")
    return path


def _config_of(
    base: str, hub: dict[str, Any], options: dict[str, Any], gguf: GgufCheckpoint | None
) -> tuple[Any, dict[str, Any]]:
    """It takes the options that change it, as under an auto class. The others are for the model."""
    config = options.pop("config", None)
    if isinstance(config, transformers.PreTrainedConfig):
        return copy.deepcopy(config), options
    kept = {key: options.pop(key) for key in MODEL_OPTIONS if key in options}
    remote = {"trust_remote_code": kept.get("trust_remote_code")}
    if gguf and not config:
        settings = gguf.settings()
        config, unused = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(
            settings, return_unused_kwargs=True, **options
        )
    else:
        config, unused = transformers.AutoConfig.from_pretrained(
            config or base, return_unused_kwargs=True, **remote, **hub, **options
        )
    return config, kept | {key: unused[key] for key in options if key in unused}


def _place_of(device: torch.device | str | None) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.empty(0, device=device).device


def _class_of(config: Any) -> Any:
    name = (config.architectures or [""])[0]
    if isinstance(known := getattr(transformers, name, None), type):
        return known
    for auto, reference in getattr(config, "auto_map", {}).items():
        if auto.startswith("AutoModel") and reference.endswith(f".{name}"):
            return getattr(transformers, auto)
    return transformers.AutoModelForCausalLM


def _from_gguf(gguf: GgufCheckpoint, config: Any, options: dict[str, Any]) -> Any:
    """Given a gguf_file, transformers would take its own quantizer, which unpacks the layers."""
    gguf.complete(config)
    kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    config.architectures = [kind.__name__]
    with torch.device("meta"):
        state = gguf.fit(kind(copy.deepcopy(config)))
    generation = transformers.GenerationConfig.from_model_config(config)
    generation.eos_token_id = end_tokens(gguf.metadata) or generation.eos_token_id
    options = {"generation_config": generation} | options
    before = GGUF.set(gguf)
    try:
        return kind.from_pretrained(None, config=config, state_dict=state, **options)
    finally:
        GGUF.reset(before)


def from_pretrained(
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    group_size: int = 0,
    nested: bool = False,
    keep: Sequence[str] = (),
    fused: bool | None = None,
    activations: str | None = None,
    device: torch.device | str | None = None,
    gguf_file: str | None = None,
    **options: Any,
) -> Any:
    """Loads a quantised model of the class that it was saved from; `options` go to transformers.

    With `format`, it quantises a plain checkpoint as it loads. The device is the GPU if there is one.
    A GGUF file is `path` itself, or `gguf_file` in that folder or repository.
    """
    if device is not None and "device_map" in options:
        raise InputError("give device or device_map, not both")
    if "quantization_config" in options:
        raise InputError(
            "give the format here, or a quantization_config to one of transformers' classes"
        )
    if not format and (group_size or nested or keep):
        raise InputError(
            "group_size, nested and keep are for quantising, and need a format"
        )
    hub = {key: options.pop(key) for key in HUB_OPTIONS if key in options}
    base = _base_of(os.fspath(path), hub, gguf_file)
    gguf = None
    if (is_file := _is_gguf(base, gguf_file)) or gguf_file:
        gguf = GgufCheckpoint(base, None if is_file else gguf_file, hub)
    options = {"device_map": _place_of(device)} | options
    config, options = _config_of(base, hub, options, gguf)
    if gguf:
        config = config.get_text_config(decoder=True)
        forget_quantization(config)
    parts = config, config.get_text_config(decoder=True)
    stored = dict(
        next(filter(None, (getattr(c, "quantization_config", None) for c in parts)), {})
    )
    if format and stored:
        raise InputError(f"{path} is quantised already; leave out the format")
    is_ours = stored.get("quant_method") == METHOD
    chosen: dict[str, Any] = {} if activations is None else {"activations": activations}
    settings = (
        T4Config(**stored | chosen)
        if is_ours
        else T4Config(format, group_size, nested, keep, **chosen)
    )
    settings.fused = settings.fused if fused is None else fused
    forget_quantization(config)
    if format:
        options["quantization_config"] = settings
    else:
        # transformers would hand another quantizer's checkpoint to that quantizer.
        config.quantization_config = settings.to_dict()
        for name in () if is_ours or gguf else SETTINGS_FILES:
            cached_file(base, name, _raise_exceptions_for_missing_entries=False, **hub)
    if gguf:
        model = _from_gguf(gguf, config, options)
        if base != os.fspath(path):
            model.load_adapter(os.fspath(path), adapter_kwargs=hub)
        return model
    return _class_of(config).from_pretrained(
        os.fspath(path), config=config, **hub, **options
    )
