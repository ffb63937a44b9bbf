"""t4twin as one of transformers' quantizers. Importing this registers it, and our attention."""

import functools
import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.core_model_loading import ConversionOps
from transformers.integrations.accelerate import get_device
from transformers.integrations.moe import ExpertsInterface
from transformers.masking_utils import AttentionMaskInterface
from transformers.modeling_utils import AttentionInterface, PreTrainedModel
from transformers.quantizers import (
    HfQuantizer,
    register_quantization_config,
    register_quantizer,
)
from transformers.utils.quantization_config import QuantizationConfigMixin

from . import attention, mixture, native, saved
from .activations import check_activations, set_activations
from .checkpoint import Checkpoint
from .embedding import QuantEmbedding
from .experts import QuantExperts, projections_of, round_experts
from .fusion import drop_hub_kernels, fuse, fuse_heads, unfuse
from .linear import QuantLinear, matrix_of, round_to_nearest
from .masks import make_mask
from .module import LOADS_ADAPTER, QuantModule
from .native import InputError, library
from .quantized import DTYPES, QuantizedWeight, parameter_of, placeholder
from .selection import NEW_HEADS, dense_experts, is_in_a_block, layers_to_quantize
from .stacks import StackedWeight, placeholder_like
from .stored import place_layers
from .stored_experts import StoredPart, hold_place
from .tensors import name_of
from .weights import Weights

METHOD = "t4twin"
# A GGUF file, while its model loads. transformers gets only its plain tensors, as a state dict.
GGUF: ContextVar[Any] = ContextVar("GGUF", default=None)


@register_quantization_config(METHOD)
class T4Config(QuantizationConfigMixin):
    """The `quantization_config` for transformers. Without a format, the checkpoint must be quantised.

    `keep` names modules to leave dense, by any run of whole parts of their names, with globs.
    `activations` is "exact", "int8" or "int8_prefill".
    """

    activations = "exact"

    def __init__(
        self,
        format: str | None = None,
        group_size: int = 0,
        nested: bool = False,
        keep: Sequence[str] | str = (),
        fused: bool = True,
        quant_method: str = METHOD,
        version: int = saved.VERSION,
        activations: str = "exact",
    ) -> None:
        if version != saved.VERSION:
            raise InputError(
                f"the model is saved in format version {version}, and this release reads {saved.VERSION}"
            )
        self.quant_method, self.version = METHOD, version
        self.format: Any = format
        self.group_size, self.nested = group_size, nested
        listed = [keep] if isinstance(keep, str) else keep
        self.keep = [part.strip() for item in listed for part in item.split(",")]
        self.fused = fused
        # Making a sample checks the options.
        check_activations(activations, self._sample() if format else None)
        self.choose_activations(activations)

    def choose_activations(self, kind: str) -> None:
        """The default is not saved, so that earlier releases can read the model."""
        self.activations = kind
        if kind == "exact":
            del self.activations

    def _sample(self) -> Weights:
        zeros = np.zeros((32, 4096), "f2")
        return Weights.quantize(zeros, self.format, self.group_size, self.nested)

    def bytes_a_weight(self) -> float:
        """On a GPU, for a device map."""
        weights = self._sample()
        return weights.pack()[1].size / (weights.n * weights.k)

    def round(self, name: str, module: nn.Module, weight: Tensor) -> Weights:
        try:
            return round_to_nearest(
                matrix_of(module, weight), self.format, self.group_size, self.nested
            )
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    def round_stack(
        self, key: str, module: nn.Module, values: Tensor, device: torch.device
    ) -> StackedWeight:
        name = key.rpartition(".")[2]
        options = self.format, self.group_size, self.nested
        try:
            parts = [round_experts(module, name, values, *options)]
            return QuantExperts.weight_for(module, name, parts, device)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None


class _Quantize(ConversionOps):
    def __init__(self, quantizer: "T4Quantizer") -> None:
        self.quantizer = quantizer

    def convert(
        self, tensors: dict[str, Any], model: Any, missing_keys: set[str], **_: Any
    ) -> dict[str, Any]:
        """It gets several tensors where one was split, and returns those that stay dense."""
        for key in [key for key in tensors if key in self.quantizer.targets]:
            value = tensors.pop(key)
            value = value[0] if isinstance(value, list) else value
            if key.endswith(".weight"):
                self.quantizer.quantize_layer(model, key, value)
            else:
                self.quantizer.quantize_stack(model, key, value)
            missing_keys.discard(key)
        return tensors


@register_quantizer(METHOD)
class T4Quantizer(HfQuantizer):
    """transformers reads the plain tensors, and the library the layers that are quantised already."""

    is_trainable = True
    # Norms, biases and layers that became dense can be trained with no adapter.
    is_qat_trainable = True
    is_compileable = True

    def __init__(self, quantization_config: T4Config, **kwargs: Any) -> None:
        super().__init__(quantization_config, **kwargs)
        self.device_map: Any = None
        self.takes_attention = self.takes_experts = True
        self._forget()

    def _forget(self) -> None:
        self.targets: dict[
            str, tuple[float, torch.dtype]
        ] = {}  # bytes a weight, and type
        self.stored: dict[nn.Module, Any] = {}
        self.checkpoint: Checkpoint | None = None
        self.refusal: InputError | None = None
        self.borrowed: dict[str, Any] = {}

    def is_serializable(self) -> bool:
        return True

    def validate_environment(self, device_map: Any = None, **_: Any) -> None:
        if not isinstance(device_map, dict):
            return
        self.device_map = device_map
        offloaded = [n for n, d in device_map.items() if d in ("cpu", "disk", "meta")]
        if offloaded and set(device_map.values()) != {"cpu"}:
            raise InputError(
                f"the device map offloads {offloaded[0] or 'the model'} to {device_map[offloaded[0]]}, and a quantised "
                'model cannot be offloaded: it must fit the GPUs, or run whole on device_map="cpu"'
            )

    def update_attn_implementation(self, config: Any) -> Any:
        self.takes_attention = config._attn_implementation is None
        self.takes_experts = config._experts_implementation is None
        return config

    def _borrow(self, model: Any, setting: str, more: set[str]) -> None:
        """Adds to one of the model's lists until it has loaded."""
        self.borrowed[setting] = before = getattr(model, setting)
        setattr(model, setting, {*(before or ()), *more})

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        files = [
            str(f) for f in checkpoint_files or () if str(f).endswith(".safetensors")
        ]
        self.checkpoint = Checkpoint(files) if files else GGUF.get()
        if gguf := GGUF.get():
            model.name_or_path = model.config.name_or_path = gguf.name
        if self.pre_quantized or not self.quantization_config.format:
            self._prepare_stored(model, files)
        else:
            self._prepare_plain(model)

    def _aim_at(self, model: Any, sizes: dict[nn.Module, float]) -> None:
        plan = model._get_dtype_plan(model.config.dtype)
        for name, module in model.named_modules():
            for leaf in (
                (projections_of(module) or ["weight"]) if module in sizes else ()
            ):
                key, dtype = f"{name}.{leaf}", getattr(module, leaf).dtype
                if dtype not in DTYPES:
                    raise InputError(
                        f"a quantised model must be f16, bf16 or f32, not {dtype}"
                    )
                for pattern, planned in plan.items():
                    if re.search(pattern.replace("*", ".*"), key):
                        dtype = planned
                self.targets[key] = sizes[module], dtype

    def _prepare_stored(self, model: Any, files: list[str]) -> None:
        if self.checkpoint is None:
            raise InputError("a quantised model loads only from .safetensors files")
        self.stored, tensors = place_layers(model, self.checkpoint, files)
        self._borrow(model, "_keys_to_ignore_on_load_unexpected", tensors)
        self._aim_at(model, {m: i.bytes / (i.n * i.k) for m, i in self.stored.items()})
        for info in self.stored.values():
            if isinstance(info, StoredPart):
                info.reserve()
        for name in itertools.islice(
            dense_experts(model, self.quantization_config.keep), 1
        ):
            warnings.warn(
                f"the checkpoint has not quantised {name}, so those experts are dense",
                stacklevel=1,
            )
        for key, (_, dtype) in self.targets.items():
            module = model.get_submodule(key.rpartition(".")[0])
            if isinstance(info := self.stored[module], StoredPart):
                continue
            # A stored layer outranks a config that ties it to the embedding.
            if model.all_tied_weights_keys.pop(key, None):
                untie(model.config)
            if getattr(module, "bias", None) is not None:
                module.bias = nn.Parameter(
                    torch.empty(info.n, dtype=dtype, device="cpu")
                )
            self._take_over(module, placeholder(info.n, info.k, dtype))
        for key, module, weight in self._ties(model):
            if getattr(module, "bias", None) is not None:
                raise InputError(
                    f"{key} has a bias, and cannot share a quantised weight"
                )
            self._take_over(module, weight)

    def _ties(self, model: Any) -> Iterator[tuple[str, Any, Any]]:
        """The modules that share a stored layer's weight."""
        for key, source in model.all_tied_weights_keys.items():
            if source in self.targets:
                module = model.get_submodule(key.removesuffix(".weight"))
                yield key, module, model.get_parameter(source)

    def _prepare_plain(self, model: Any) -> None:
        layers = self.checkpoint.layers() if self.checkpoint else ()
        if any(layer.kind != library.T4_LAYER_PLAIN for layer in layers):
            raise InputError(
                f"{model.name_or_path} is quantised already; leave out the format"
            )
        config = self.quantization_config
        chosen = layers_to_quantize(model, config.keep).values()
        self._aim_at(model, dict.fromkeys(chosen, config.bytes_a_weight()))
        # Rounded to the model's type first, a weight would be rounded twice.
        types = {native.text(layer.storage).lower() for layer in layers if layer.n > 1}
        if types != {name_of(model.config.dtype)}:
            patterns = {f"{key}$" for key in self.targets}
            self._borrow(model, "_keep_in_fp32_modules_strict", patterns)

    @staticmethod
    def _take_over(module: nn.Module, weight: QuantizedWeight) -> None:
        kind = QuantEmbedding if isinstance(module, nn.Embedding) else QuantLinear
        layer = kind.take_over(module, weight)
        layer.is_loading = True
        # transformers has yet to fill any buffers, such as the scale of Gemma's embedding.
        layer._is_hf_initialized = not layer._buffers
        for parameter in layer.parameters(recurse=False):
            if not parameter.is_meta:
                parameter._is_hf_initialized = True

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return param_name in self.targets

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        return self.targets.get(param_name, [param.element_size()])[0]

    def get_quantize_ops(self) -> ConversionOps:
        return _Quantize(self)

    def quantize_layer(self, model: Any, key: str, value: Tensor) -> None:
        """A refusal waits, as transformers would replace it with an error that names no cause."""
        name, dtype = key.removesuffix(".weight"), self.targets[key][1]
        module = model.get_submodule(name)
        n, k = matrix_of(module, module.weight).shape
        weight = placeholder(n, k, dtype)
        try:
            if value.shape != module.weight.shape:
                raise InputError(
                    f"{key} has the shape {tuple(value.shape)}, not {tuple(module.weight.shape)}"
                )
            if not self.refusal:
                weights = self.quantization_config.round(name, module, value)
                weight = parameter_of(weights, value.device, dtype)
        except InputError as error:
            self.refusal = error
        self._take_over(module, weight)

    def quantize_stack(self, model: Any, key: str, value: Tensor) -> None:
        path, _, name = key.rpartition(".")
        module = model.get_submodule(path)
        weight = placeholder_like(getattr(module, name))
        try:
            if not self.refusal:
                config = self.quantization_config
                weight = config.round_stack(key, module, value, value.device)
        except InputError as error:
            self.refusal = error
        hold_place(module, name, weight)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        if self.refusal:
            raise self.refusal
        _check_complete(model)
        for name, layer in model.named_modules():
            if isinstance(self.stored.get(layer), StoredPart):
                device = self._device_of(f"{name}.weight")
                self.stored[layer].load(self.checkpoint, device)
            elif layer in self.stored and self.checkpoint:
                weights = self.checkpoint.load(native.text(self.stored[layer].name))
                device = self._device_of(f"{name}.weight")
                layer.hold(weights, device, layer.weight.dtype)
            vars(layer).pop("is_loading", None)
        for key, module, weight in self._ties(model):
            moved = weight.to(self._device_of(key))
            module.weight = weight if moved is weight else nn.Parameter(moved, False)
        if isinstance(head := model.get_output_embeddings(), QuantModule):
            head.is_table_or_head = True
        vars(model).update(self.borrowed)
        self._forget()
        return self.adopt(model)

    def _device_of(self, key: str) -> torch.device:
        return torch.device(get_device(self.device_map or {"": "cpu"}, key))

    def adopt(self, model: Any) -> Any:
        """Marks a model whose layers are quantised."""
        if self.quantization_config.activations != "exact":
            set_activations(model, self.quantization_config.activations)
        drop_hub_kernels(model)
        model.hf_quantizer, model.quantization_method = self, METHOD
        model.config.quantization_config = self.quantization_config
        # PEFT turns checkpointing on only for flags that it knows, and this one casts nothing.
        model.is_quantized = model.hqq_quantized = True
        for module in model.modules():
            if isinstance(module, QuantExperts) and self.takes_experts:
                module.config._experts_implementation = mixture.NAME
        return (
            fuse(model, self.takes_attention)
            if self.quantization_config.fused
            else model
        )

    def get_state_dict_and_metadata(self, model: Any) -> tuple[None, dict[str, str]]:
        """A quantised model is saved under its own names; one that has become dense, as any other."""
        if any(isinstance(p, QuantizedWeight) for p in model.parameters()):
            model._weight_conversions = []
        else:
            forget_quantization(model.config)
            model._weight_conversions = None
        return None, {}

    def dequantize(self, model: Any, dtype: torch.dtype | str | None = None) -> Any:
        """Without a type, each layer keeps its own."""
        dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        if dtype:
            model.to(dtype)
        for name, layer in model.named_modules():
            has_adapter = name.endswith(".base_layer")
            if isinstance(layer, QuantExperts):
                layer.make_dense(not has_adapter)
            elif isinstance(layer, QuantModule):
                weight = nn.Parameter(layer.weight.data.clone(), not has_adapter)
                for sharer in layer.sharers():
                    sharer.make_dense(weight, has_adapter)
        unfuse(model)
        self.remove_quantization_config(model)
        forget_quantization(model.config)
        del model.hqq_quantized
        model._weight_conversions = None
        return model


def forget_quantization(config: Any) -> None:
    for part in (config, config.get_text_config(decoder=True)):
        vars(part).pop("quantization_config", None)
        vars(part).pop("_is_quantized", None)


def untie(config: Any) -> None:
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False


def _check_complete(model: Any) -> None:
    """transformers makes up what a checkpoint lacks, which is right only for a new task's head."""
    is_same_task = type(model).__name__ in (model.config.architectures or ())
    optional = model._keys_to_ignore_on_load_missing or ()
    missing = [
        name
        for name, parameter in model.named_parameters()
        if not getattr(parameter, "_is_hf_initialized", False)
        and not any(re.search(pattern, name) for pattern in optional)
        and NEW_HEADS.isdisjoint(name.split("."))
        and (is_same_task or is_in_a_block(name))
    ]
    if missing:
        more = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise InputError(f"the checkpoint lacks {missing[0]}{more}")


def _memory_footprint(model: nn.Module, return_buffers: bool = True) -> int:
    tensors = [*model.parameters(), *(model.buffers() if return_buffers else ())]
    return sum(getattr(tensor, "packed", tensor).nbytes for tensor in tensors)


def _set_use_kernels(model: Any, *args: Any, **kwargs: Any) -> None:
    """Loading would fetch kernels from the Hub only for `adopt` to drop them, and fail without a network."""
    if hasattr(model, "hf_quantizer"):
        PreTrainedModel.set_use_kernels.__wrapped__(model, *args, **kwargs)


def _resize_token_embeddings(model: Any, *args: Any, **kwargs: Any) -> Any:
    """It makes a new head."""
    resized = PreTrainedModel.resize_token_embeddings.__wrapped__(
        model, *args, **kwargs
    )
    fuse_heads(model)
    return resized


def _load_adapter(model: Any, *args: Any, **kwargs: Any) -> Any:
    before = LOADS_ADAPTER.set(True)
    try:
        return PreTrainedModel.load_adapter.__wrapped__(model, *args, **kwargs)
    finally:
        LOADS_ADAPTER.reset(before)


def _override(name: str, ours: Callable[..., Any]) -> None:
    """On the class, as a method kept in a model would keep the model alive."""
    theirs = getattr(PreTrainedModel, name)

    @functools.wraps(theirs)
    def method(model: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = getattr(model, "quantization_method", None) == METHOD
        return (ours if is_ours else theirs)(model, *args, **kwargs)

    setattr(PreTrainedModel, name, method)


AttentionInterface.register(attention.NAME, attention.attention_forward)
AttentionMaskInterface.register(attention.NAME, make_mask)
ExpertsInterface.register(mixture.NAME, mixture.experts_forward)
# transformers refuses to cast any quantised model, and would count our weights as dense.
_override("half", nn.Module.half)
_override("float", nn.Module.float)
_override("get_memory_footprint", _memory_footprint)
_override("load_adapter", _load_adapter)
_override("set_use_kernels", _set_use_kernels)
_override("resize_token_embeddings", _resize_token_embeddings)
