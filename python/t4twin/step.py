"""What a decode step needs so that it can be replayed: tensors that keep their place."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicSlidingWindowLayer

from .masks import PERIOD, Mask, aligned


def _has_views(buffer: Tensor) -> bool:
    """Beside the buffer itself, and the object that is asked."""
    return bool(torch._C._storage_Use_Count(buffer.untyped_storage()._cdata) > 2)


def release_past(cache: Any, index: int, keys: int) -> None:
    """A sliding layer keeps its window as a view of all these keys, and so would hold a whole prompt."""
    layer = cache.layers[index]
    if type(layer) is DynamicSlidingWindowLayer and keys > layer.keys.shape[2] + PERIOD:
        layer.keys, layer.values = layer.keys.clone(), layer.values.clone()


class StepCache:
    """Gives the layers of a DynamicCache room to grow: their keys and values become views of `buffers`."""

    def __init__(self, layers: list[Any], room: int) -> None:
        self.total = layers[0].get_seq_length()
        self.limit = self.total + room
        self.buffers: list[tuple[Tensor, Tensor]] = []
        self.offsets = [aligned(self.total - layer.keys.shape[2]) for layer in layers]
        for layer, offset in zip(layers, self.offsets, strict=True):
            batch, heads, _, size = layer.keys.shape
            keys, values = (
                layer.keys.new_empty(batch, heads, self.limit - offset, size)
                for _ in range(2)
            )
            self.buffers.append((keys, values))
            self._fill(len(self.buffers) - 1, layer)
        self.views: list[Any] = [(layer.keys, layer.values) for layer in layers]

    def _span(self, index: int, layer: Any) -> slice:
        end = self.total - self.offsets[index]
        return slice(
            max(0, end - layer.sliding_window + 1) if layer.is_sliding else 0, end
        )

    def _fill(self, index: int, layer: Any) -> None:
        span = self._span(index, layer)
        keys, values = self.buffers[index]
        layer.keys, layer.values = (
            keys[:, :, span].copy_(layer.keys),
            values[:, :, span].copy_(layer.values),
        )

    def follow(self, layers: list[Any]) -> bool:
        """Takes in what beam search and the like have done to the layers. False if it cannot serve them."""
        if layers[0].get_seq_length() != self.total or self.total == self.limit:
            return False
        for index, layer in enumerate(layers):
            keys, values = self.views[index]
            if layer.keys is keys and layer.values is values:
                continue
            form = keys.shape, keys.dtype, keys.device
            if any(
                (t.shape, t.dtype, t.device) != form for t in (layer.keys, layer.values)
            ):
                return False
            self.views[index] = keys = values = None
            if any(map(_has_views, self.buffers[index])):
                return False
            self._fill(index, layer)
            self.views[index] = layer.keys, layer.values
        return True

    def advance(self, layers: list[Any]) -> None:
        self.total += 1
        for index, (layer, (keys, values)) in enumerate(
            zip(layers, self.buffers, strict=True)
        ):
            span = self._span(index, layer)
            start, count = span.start, span.stop - span.start
            self.views[index] = layer.keys, layer.values = (
                keys.narrow(2, start, count),
                values.narrow(2, start, count),
            )
            if layer.is_sliding:
                layer.cumulative_length = self.total

    def mask(
        self, index: int, window: int, padding: Tensor | None, total: Tensor
    ) -> Mask:
        offset = self.offsets[index]
        return Mask.of(
            True,
            window,
            padding,
            offset,
            self.limit - offset,
            total - offset if offset else total,
        )
