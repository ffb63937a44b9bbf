"""Quantised checkpoints, through the library's readers."""

import itertools
import os
import warnings
from collections.abc import Sequence
from typing import Any

from . import native
from .native import ffi, library
from .weights import Weights


class Checkpoint:
    """A Hugging Face folder, a .safetensors file or a .gguf file; or a list of one model's shards."""

    def __init__(self, path: str | os.PathLike[str] | list[str]) -> None:
        if isinstance(path, list):
            files = [ffi.new("char[]", os.fsencode(file)) for file in path]
            handle = native.result_of("checkpoint_open_files", files, len(files))
        else:
            handle = native.result_of("checkpoint_open", os.fsencode(path))
        self._handle = ffi.gc(handle, library.t4_checkpoint_close)
        for index in itertools.count():
            if not (warning := library.t4_checkpoint_warning(handle, index)):
                break
            warnings.warn(native.text(warning), stacklevel=2)

    def layers(self) -> Sequence[Any]:
        """A t4_layer_info for each, plain ones too. They last as long as the checkpoint."""
        return [
            native.result_of("checkpoint_describe", self._handle, index)
            for index in range(library.t4_checkpoint_layer_count(self._handle))
        ]

    def tensors(self) -> Sequence[Any]:
        """A t4_tensor_info for each. They last as long as the checkpoint."""
        return [
            native.result_of("checkpoint_tensor", self._handle, index)
            for index in range(library.t4_checkpoint_tensor_count(self._handle))
        ]

    def quantized_layers(self) -> list[str]:
        """Their names. Loading one that is not supported says why."""
        return [
            native.text(layer.name)
            for layer in self.layers()
            if layer.kind != library.T4_LAYER_PLAIN
        ]

    def load(self, layer: str) -> Weights:
        return Weights.taken_from(
            native.result_of("checkpoint_load", self._handle, os.fsencode(layer))
        )
