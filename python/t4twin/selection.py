"""Which of a model's layers are quantised."""

import collections
import fnmatch
from collections.abc import Iterable, Sequence

from torch import nn

from .experts import QuantExperts, projections_of, unsupported
from .linear import QuantLinear, is_conv1d
from .native import InputError
from .stacks import is_stacked
from .tensors import TYPES

NEW_HEADS = {"classifier", "score"}
HEADS_AND_ROUTERS = NEW_HEADS | {"lm_head", "gate", "router", "shared_expert_gate"}


def is_linear(module: nn.Module) -> bool:
    """With a weight of its own: a parametrisation or pruning computes it."""
    is_kind = isinstance(module, nn.Linear) or is_conv1d(type(module))
    return is_kind and module._parameters.get("weight") is not None


def _has_other_experts(name: str, module: nn.Module) -> bool:
    """Whether it keeps experts in tensors of its own, in a way that only its forward knows."""
    kind = type(module).__name__
    ranks = {parameter.ndim for parameter in module.parameters(recurse=False)}
    if is_linear(module) or projections_of(module) or "Router" in kind:
        return False
    if "Expert" in kind:
        return bool(ranks & {2, 3})
    return 3 in ranks and "experts" in name.split(".") and "Conv" not in kind


def dense_experts(model: nn.Module, keep: Sequence[str]) -> Iterable[str]:
    """The names of modules with experts that are neither quantised nor in `keep`."""
    for name, module in model.named_modules():
        stacks = [module._parameters.get(stack) for stack in projections_of(module)]
        is_dense = not all(map(is_stacked, stacks)) or _has_other_experts(name, module)
        if is_dense and not any(_matches(name, pattern) for pattern in keep):
            yield name


def is_in_a_block(name: str) -> bool:
    return any(part.isdigit() for part in name.split("."))


def _matches(name: str, pattern: str) -> bool:
    """As for `t4 quantize --keep`: the glob is any run of the name's whole parts."""
    forms = pattern, f"*.{pattern}", f"{pattern}.*", f"*.{pattern}.*"
    return any(fnmatch.fnmatchcase(name, form) for form in forms)


def _adapters(model: nn.Module) -> Iterable[nn.Module]:
    for module in model.modules():
        for name in (*getattr(module, "adapter_layer_names", ()), "prompt_encoder"):
            if isinstance(adapter := module._modules.get(name), nn.Module):
                yield adapter


def _tied(model: nn.Module) -> set[nn.Module]:
    """While a model loads, only its list says which weights will be one."""
    owners = collections.defaultdict(set)
    for module in model.modules():
        for parameter in module.parameters(recurse=False):
            owners[parameter].add(module)
    pairs = getattr(model, "all_tied_weights_keys", {})
    names = {key.removesuffix(".weight") for key in (*pairs, *pairs.values())}
    return {m for name, m in model.named_modules() if name in names}.union(
        *(modules for modules in owners.values() if len(modules) > 1)
    )


def layers_to_quantize(model: nn.Module, keep: Sequence[str]) -> dict[str, nn.Module]:
    """The linear layers and modules of experts, but for heads, routers, tied layers, adapters and those in `keep`."""
    modules = dict(model.named_modules())
    plain_names = {name: name.replace(".base_layer", "") for name in modules}
    for pattern in keep:
        if not any(_matches(name, pattern) for name in plain_names.values()):
            raise InputError(f"keep: {pattern!r} matches no module of the model")
    heads = [
        module.get_output_embeddings()
        for module in modules.values()
        if hasattr(module, "get_output_embeddings")
    ]
    spared = _tied(model).union(
        *(part.modules() for part in (*heads, *_adapters(model)) if part is not None)
    )
    modules = {
        name: module
        for name, module in modules.items()
        if name
        and module not in spared
        and "Router" not in type(module).__name__
        and HEADS_AND_ROUTERS.isdisjoint(name.split("."))
        and not any(_matches(plain_names[name], pattern) for pattern in keep)
    }
    for name, module in modules.items():
        if _has_other_experts(name, module):
            raise InputError(
                f"{unsupported(name, module)}; name it in `keep` to leave it dense"
            )
    layers = {
        name: module
        for name, module in modules.items()
        if not isinstance(module, QuantLinear | QuantExperts)
        and (
            projections_of(module)
            or (is_linear(module) and module.weight.dtype in TYPES.values())
        )
    }
    if not layers:
        raise InputError(
            "the model has no linear layer inside it that is left to quantise; for a lone layer, use QuantLinear.from_matrix"
        )
    return layers
