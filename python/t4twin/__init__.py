"""Low-bit LLM kernels for the Tesla T4, whose every bit can be checked on a laptop.

The names that need PyTorch import it when they are first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import arrays
from .native import Error, InputError, version
from .weights import Checkpoint, Weights

if TYPE_CHECKING:
    from . import ops
    from .linear import QuantLinear
    from .models import from_pretrained, fuse, quantize
    from .optim import AdamW
    from .parallel import ShardedLinear, shard

_MODULE_OF = {
    "QuantLinear": "linear",
    "from_pretrained": "models",
    "fuse": "models",
    "quantize": "models",
    "AdamW": "optim",
    "ShardedLinear": "parallel",
    "shard": "parallel",
}
__version__ = version()
__all__ = [
    "AdamW",
    "Checkpoint",
    "Error",
    "InputError",
    "QuantLinear",
    "ShardedLinear",
    "Weights",
    "arrays",
    "from_pretrained",
    "fuse",
    "ops",
    "quantize",
    "shard",
]


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module(".ops", __name__)
    if name in _MODULE_OF:
        return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)
    raise AttributeError(f"module 't4twin' has no attribute {name!r}")
