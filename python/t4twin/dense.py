"""Saving a quantised, tuned model as a plain checkpoint, without ever holding it dense."""

import copy
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.serialization._base import parse_size_to_int
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion
from transformers.dynamic_module_utils import custom_object_save

from .experts import QuantExperts
from .module import QuantModule
from .native import InputError
from .parallel import ShardedLinear
from .quantizer import forget_quantization, untie

State = dict[str, Tensor]


def _without_adapter(module: Any) -> nn.Module:
    """A copy with its active adapters merged by PEFT, if it has any."""
    unload = "unload_and_optionally_merge_module"
    if not hasattr(module, "adapter_layer_names"):
        return module
    module, merges = copy.deepcopy(module), not module.disable_adapters
    if hasattr(module, unload):
        options = {"merge": merges, "safe_merge": True, "adapter_names": None}
        experts = next(
            (m for m in module.modules() if isinstance(m, QuantExperts)), None
        )
        if experts is None:
            return getattr(module, unload)(**options)
        # A block's experts are large, so they are merged on the host.
        dtype = experts.down_proj.dtype
        module.cpu().float()
        experts.make_dense(False)
        return getattr(module, unload)(**options).to(dtype)
    # In f32, so that the sum is rounded once.
    layer = module.get_base_layer()
    dtype = layer.weight.dtype
    module.float()
    if isinstance(layer, QuantModule):
        layer.make_dense(nn.Parameter(layer.weight.data.clone(), False))
    if merges:
        module.merge(safe_merge=True)
    return layer.to(dtype)


def _blocks(
    module: nn.Module, prefix: str = "", is_listed: bool = False
) -> Iterator[State]:
    """The dense tensors, a block at a time: transformers may join or split those of one block."""
    module = _without_adapter(module)
    if isinstance(module, ShardedLinear):
        raise InputError("a sharded model holds only this process's part of each layer")
    state: State = {}
    if isinstance(module, QuantModule):
        nn.Module._save_to_state_dict(module, state, prefix, False)
        w = module.weight.data.clone()
        state[prefix + "weight"] = w.T if module.is_transposed else w
    elif isinstance(module, QuantExperts):
        nn.Module._save_to_state_dict(module, state, prefix, False)
        for name, stack in module.stacks().items():
            state[prefix + name] = torch.stack([w.dequantize().cpu() for w in stack])
    else:
        module._save_to_state_dict(state, prefix, False)
    state = {name: tensor.cpu() for name, tensor in state.items()}
    for name, child in module._modules.items():
        for part in (
            _blocks(child, f"{prefix}{name}.", is_listed or name.isdigit())
            if child is not None
            else ()
        ):
            if is_listed:
                state |= part
            else:
                yield part
    yield state


def _shards(model: Any, tied: set[str], limit: int) -> Iterator[State]:
    # It finds the checkpoint's usual names only for a model that records none of its own.
    skeleton = copy.copy(model)
    skeleton._weight_conversions = None
    shard: State = {}
    for block in _blocks(model):
        if not (block := {k: v for k, v in block.items() if k not in tied}):
            continue
        for name, tensor in revert_weight_conversion(skeleton, block).items():
            if shard and sum(t.nbytes for t in (tensor, *shard.values())) > limit:
                yield shard
                shard.clear()
            shard[name] = tensor.contiguous()
    yield shard


def _still_tied(model: Any) -> set[str]:
    """An adapter on either of two tied layers parts them."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    return {
        name
        for name, source in model.all_tied_weights_keys.items()
        if name in parameters and parameters[name] is parameters.get(source)
    }


def _write(model: Any, folder: Path, limit: int) -> None:
    tied, config = _still_tied(model), copy.deepcopy(model.config)
    if tied != set(model.all_tied_weights_keys):
        tied = set()
        untie(config)
    parts, size = [], 0
    for shard in _shards(model, tied, limit):
        size += sum(tensor.nbytes for tensor in shard.values())
        parts.append(list(shard))
        # safetensors refuses tensors that share memory.
        seen: set[int] = set()
        for name, tensor in shard.items():
            if tensor.untyped_storage().data_ptr() in seen:
                shard[name] = tensor.clone()
            seen.add(tensor.untyped_storage().data_ptr())
        save_file(shard, folder / str(len(parts)), {"format": "pt"})
    files: dict[str, str] = {}
    for number, names in enumerate(parts, 1):
        suffix = f"-{number:05}-of-{len(parts):05}" if parts[1:] else ""
        (folder / str(number)).rename(folder / f"model{suffix}.safetensors")
        files |= dict.fromkeys(names, f"model{suffix}.safetensors")
    if parts[1:]:
        index = {"metadata": {"total_size": size}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(
            json.dumps(index, indent=2)
        )
    forget_quantization(config)
    config.dtype, config.architectures = model.dtype, [type(model).__name__]
    if model.is_remote_code():
        custom_object_save(model, folder, config=config)
    config.save_pretrained(folder)
    if model.can_generate():
        model.generation_config.save_pretrained(folder)


@torch.no_grad()
def export(
    model: Any, path: str | os.PathLike[str], max_shard_size: int | str = "2GB"
) -> None:
    """Writes the model with its adapters merged and every layer dense, and leaves it as it is.

    The device holds one dense layer at a time, and the host one shard. The folder must be new or
    empty, and appears whole or not at all.
    """
    if hasattr(model, "get_base_model"):
        if model.active_peft_config.is_prompt_learning:
            raise InputError("a learnt prompt cannot be merged into the weights")
        model = model.get_base_model()
    path = Path(path).resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists, and is not an empty folder")
    limit = (
        parse_size_to_int(max_shard_size)
        if isinstance(max_shard_size, str)
        else max_shard_size
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".t4-") as scratch:
        (folder := Path(scratch, "model")).mkdir()
        _write(model, folder, limit)
        folder.rename(path)
