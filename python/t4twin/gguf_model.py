"""A GGUF file as a checkpoint of one of transformers' models: under its names, and in its layouts."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.integrations.gguf import read_gguf_metadata
from transformers.utils import cached_file

from . import gguf_config, native
from .checkpoint import Checkpoint
from .native import InputError, ffi
from .weights import Weights

TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
ROPE_DIVISORS = "rope_freqs.weight"
EMBEDDING, HEAD = "token_embd.weight", "output.weight"
Shape = tuple[int, ...]


def _parts_of(name: str) -> list[str]:
    if not (split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", name)):
        return [name]
    numbers = range(1, int(split[2]) + 1)
    return [f"{split[1]}-{n:05}-of-{split[2]}.gguf" for n in numbers] or [name]


def _with_rows(weights: Weights, order: np.ndarray) -> Weights:
    return weights.with_arrays(
        **{
            name: array.reshape(weights.n, -1)[order].reshape(-1)
            for name, array in weights.arrays.items()
        }
    )


class _Unread:
    """transformers reads a tensor by indexing it, when its turn comes."""

    def __init__(self, read: Callable[[], Tensor]) -> None:
        self.read = read

    def is_floating_point(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Tensor:
        return self.read()[index]


class GgufCheckpoint:
    """Once it has been fitted to a model, it serves as a Checkpoint whose layers have that model's names."""

    def __init__(self, base: str, file: str | None, hub: dict[str, Any]) -> None:
        """`base` is the file itself, or else the folder or the Hub's repository that has `file`."""
        if file is None or Path(file).is_absolute() or Path(base).is_dir():
            self.name = str(
                Path(base, hub.get("subfolder", ""), file) if file else base
            )
            first, *_ = _parts_of(self.name)
        else:
            self.name = base
            first, *_ = (cached_file(base, part, **hub) for part in _parts_of(file))
        self.file = Checkpoint(first)
        self.renamed: dict[str, tuple[str, Any, Any]] = {}
        try:
            self.metadata = read_gguf_metadata(first, [gguf_config.TOKENS])[0]
        except ValueError as error:
            raise InputError(f"{first}: {error}") from None
        self.architecture = self.metadata["general.architecture"]
        if self.architecture not in gguf_config.FAMILIES:
            raise InputError(
                f"{first} has the architecture {self.architecture!r}, which does not load as a model; "
                f"{', '.join(gguf_config.FAMILIES)} do"
            )
        self.tensors = {
            native.text(tensor.name): tensor for tensor in self.file.tensors()
        }
        if EMBEDDING not in self.tensors:
            raise InputError(f"{first} lacks the tensor {EMBEDDING}")

    def settings(self) -> dict[str, Any]:
        divisors = None
        if ROPE_DIVISORS in self.tensors:
            divisors = self._values(ROPE_DIVISORS).double().numpy()
        vocabulary = self.tensors[EMBEDDING].shape[0]
        return gguf_config.config_of(self.metadata, self.tensors, vocabulary, divisors)

    def complete(self, config: Any) -> None:
        """Whatever the config came from, the file says these."""
        config.tie_word_embeddings = HEAD not in self.tensors
        config.vocab_size = self._shape(EMBEDDING)[0]
        # The file's activations are f32, and may need more than f16's range.
        config.dtype = config.dtype or torch.bfloat16

    def _shape(self, name: str) -> Shape:
        tensor = self.tensors[name]
        return tuple(tensor.shape[0 : tensor.rank])

    def _values(self, name: str) -> Tensor:
        tensor = self.tensors[name]
        if (kind := native.text(tensor.type)) not in TYPES:
            raise InputError(f"{name} is {kind}, but must be F32, F16 or BF16")
        values = torch.empty(self._shape(name), dtype=TYPES[kind], device="cpu")
        ffi.memmove(ffi.cast("void *", values.data_ptr()), tensor.data, tensor.bytes)
        return values

    def _row_order(self, name: str, rows: int) -> np.ndarray | None:
        """llama.cpp rotates a Llama's neighbouring outputs together, and transformers a head's two halves."""
        if self.architecture != "llama" or not re.search(r"\.attn_[qk]\b", name):
            return None
        return (
            np.arange(rows).reshape(-1, self.head_dim // 2, 2).swapaxes(1, 2).flatten()
        )

    def _restored(self, name: str) -> Tensor:
        values = self._values(name)
        if (order := self._row_order(name, len(values))) is not None:
            return values[torch.from_numpy(order)]
        if self.architecture.startswith("gemma") and name.endswith("norm.weight"):
            return values.float() - 1
        return values

    def _read(self, names: list[str]) -> Tensor:
        """A parameter, from its tensor, or from those of its experts' gate and up."""
        parts = [self._restored(name) for name in names]
        if self.architecture != "gpt-oss" or "_exps" not in names[0]:
            return torch.cat(parts, 1) if parts[1:] else parts[0]
        woven = torch.stack(parts, 2).flatten(1, 2)
        return woven.transpose(1, -1).contiguous()

    def _sources(
        self, table: Any, key: str, shape: Shape
    ) -> tuple[dict[str, str], Shape]:
        """A parameter's tensors, each with the name of its layer in the model, and their shape."""
        stem = re.sub(r"[._](weight|bias)$", "", key)
        suffix = "bias" if key.endswith("bias") else "weight"
        if not (stack := re.fullmatch(r".*\.(\d+)\.mlp\.experts\.(\w+)_proj", stem)):
            return {f"{table.get_name(stem) or stem}.{suffix}": stem}, shape
        pattern, kinds = f"blk.{stack[1]}.ffn_{{}}_exps.{suffix}", stack[2].split("_")
        experts, *sizes = shape
        if self.architecture == "gpt-oss":
            sizes.reverse()
        elif pattern.format(stack[2]) in self.tensors:
            kinds = [stack[2]]
        sources = {pattern.format(k): stem.replace(stack[2], k) for k in kinds}
        return sources, (experts, sizes[0] // len(kinds), *sizes[1:])

    def _check(self, name: str, shape: Shape) -> None:
        if name not in self.tensors:
            raise InputError(f"{self.name} lacks the tensor {name}")
        if self._shape(name) != shape:
            raise InputError(
                f"{name} has the shape {self._shape(name)}, but the config calls for {shape}"
            )

    def _name_table(self, blocks: int) -> Any:
        import gguf  # which transformers needs for the tokenizer too

        numbers = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
        return gguf.get_tensor_name_map(numbers[self.architecture], blocks)

    def fit(self, model: Any) -> dict[str, Any]:
        """Holds the tensors to a model on the meta device, and returns the plain ones as a state dict."""
        config, packed = model.config, set(self.file.quantized_layers())
        share = config.hidden_size // config.num_attention_heads
        self.head_dim = getattr(config, "head_dim", None) or share
        table, state = self._name_table(config.num_hidden_layers), {}
        places: dict[str, str] = {}
        for key, parameter in model.named_parameters():
            if key in model.all_tied_weights_keys:
                continue
            sources, shape = self._sources(table, key, tuple(parameter.shape))
            for name in sources:
                self._check(name, shape)
            places |= sources
            plain = [name for name in sources if name.rpartition(".")[0] not in packed]
            if len(plain) == len(sources):
                state[key] = _Unread(functools.partial(self._read, plain))
            elif plain:
                raise InputError(
                    f"{plain[0]} is plain, but its other half is quantised"
                )
        for name in sorted(self.tensors.keys() - places.keys() - {ROPE_DIVISORS}):
            if not (name.endswith("scale") and name.rpartition(".")[0] in packed):
                raise InputError(f"the model has no place for the tensor {name}")
        for layer in self.file.layers():
            stem = native.text(layer.name)
            if place := places.get(f"{stem}.weight"):
                # The struct only points to its name.
                layer.name = text = ffi.new("char[]", place.encode())
                self.renamed[place] = stem, layer, text
        return state

    def layers(self) -> list[Any]:
        return [layer for _, layer, _ in self.renamed.values()]

    def load(self, layer: str) -> Weights:
        if layer not in self.renamed:
            stack, _, expert = layer.rpartition(".")
            return self.file.load(f"{self.renamed[stack][0]}.{expert}")
        stem = self.renamed[layer][0]
        weights = self.file.load(stem)
        order = self._row_order(stem, weights.n)
        return weights if order is None else _with_rows(weights, order)
