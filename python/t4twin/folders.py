"""A Hugging Face folder: where it is, the model that it describes, and its tensors."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .native import InputError


def folder_of(path: str | os.PathLike[str]) -> Path:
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


def empty_model(folder: Path, dtype: torch.dtype) -> Any:
    """Its parameters take no memory yet, but its buffers are real."""
    import transformers

    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json")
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


def _renamer(model: Any) -> Callable[[str], str]:
    """Since version 5, transformers has names of its own for some of a checkpoint's tensors."""
    try:
        from transformers import core_model_loading as loading
        from transformers.conversion_mapping import get_model_conversion_mapping
    except ImportError:
        return str
    changes = get_model_conversion_mapping(model)
    renamings = [c for c in changes if isinstance(c, loading.WeightRenaming)]
    converters = [c for c in changes if isinstance(c, loading.WeightConverter)]

    def rename(name: str) -> str:
        renamed, converter = loading.rename_source_key(name, renamings, converters)
        if converter:
            raise InputError(
                f"transformers rebuilds {name} as it loads, as it does to join experts, and this loader "
                "cannot; load a plain checkpoint with transformers, then call t4twin.quantize"
            )
        return str(renamed)

    return rename


def _files_of(folder: Path) -> list[Path]:
    if (whole := folder / "model.safetensors").exists():
        return [whole]
    if (index := folder / "model.safetensors.index.json").exists():
        try:
            names = set(json.loads(index.read_bytes())["weight_map"].values())
            return [folder / name for name in sorted(names)]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{index} holds no `weight_map` of file names") from None
    if files := sorted(folder.glob("*.safetensors")):
        return files
    raise InputError(f"{folder} has no .safetensors file")


class Tensors(dict[str, tuple[Any, str]]):
    """Each tensor's open file and its name there, by its name in the model. It is read when taken."""

    def __init__(self, folder: Path, model: Any) -> None:
        from safetensors import SafetensorError, safe_open

        files: dict[str, Any] = {}
        for path in _files_of(folder):
            try:
                file = safe_open(path, "pt")
            except (SafetensorError, OSError) as error:
                raise InputError(f"cannot read {path}: {error}") from None
            files |= dict.fromkeys(file.keys(), file)
        self._names = set(model.state_dict())
        self._owners = {name.rpartition(".")[0] for name in self._names}
        self._rename = _renamer(model)
        # Some checkpoints are of the base model, without its head.
        base = f"{model.base_model_prefix}."
        self._prefix = "" if any(name.startswith(base) for name in files) else base
        self.update({self.in_model(name): (file, name) for name, file in files.items()})

    def in_model(self, name: str) -> str:
        if name in self._names:
            return name
        renamed = self._rename(name)
        is_placed = renamed.rpartition(".")[0] in self._owners
        return renamed if is_placed else self._prefix + renamed

    def take(self, name: str) -> Tensor:
        file, stored = self.pop(name)
        return file.get_tensor(stored)

    def under(self, layer: str) -> list[str]:
        return [name for name in self if name.startswith(f"{layer}.")]
