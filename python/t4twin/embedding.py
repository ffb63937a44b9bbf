"""An embedding whose table stays packed."""

from typing import Any

from torch import Tensor, nn

from .classes import become, combined
from .module import QuantModule
from .quantized import QuantizedWeight, look_up


class QuantEmbedding(QuantModule, nn.Embedding):
    """An nn.Embedding whose weight is a QuantizedWeight. Only the rows that are asked for are unpacked."""

    is_table_or_head = True

    @staticmethod
    def take_over(module: Any, weight: QuantizedWeight) -> "QuantEmbedding":
        """In place. A subclass keeps its own forward."""
        kind: Any = type(module)
        if kind is nn.Embedding:
            become(module, QuantEmbedding)
        else:
            become(module, combined(f"Quant{kind.__name__}", kind, QuantEmbedding))
        module.dense_class, module.weight = kind, weight
        return module

    def forward(self, input: Tensor) -> Tensor:
        rows = look_up(self.weight, input) if self.max_norm is None else None
        return super().forward(input) if rows is None else rows
