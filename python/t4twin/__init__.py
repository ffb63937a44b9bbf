"""Low-bit LLM kernels for the Tesla T4, whose every bit can be checked on a laptop.

The names that need PyTorch import it when they are first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import arrays, registration
from .checkpoint import Checkpoint
from .native import Error, InputError, version
from .weights import Weights

if TYPE_CHECKING:
    from . import ops
    from .activations import set_activations
    from .dense import export
    from .fusion import fuse, set_batch_invariant
    from .linear import QuantLinear
    from .models import from_pretrained, quantize
    from .optim import AdamW
    from .parallel import ShardedLinear, shard
    from .quantizer import T4Config
    from .tensors import get_arch, set_arch

_MODULE_OF = {
    "AdamW": "optim",
    "QuantLinear": "linear",
    "ShardedLinear": "parallel",
    "T4Config": "quantizer",
    "export": "dense",
    "from_pretrained": "models",
    "fuse": "fusion",
    "get_arch": "tensors",
    "quantize": "models",
    "set_activations": "activations",
    "set_arch": "tensors",
    "set_batch_invariant": "fusion",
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
    "T4Config",
    "Weights",
    "arrays",
    "export",
    "from_pretrained",
    "fuse",
    "get_arch",
    "ops",
    "quantize",
    "set_activations",
    "set_arch",
    "set_batch_invariant",
    "shard",
]


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module(".ops", __name__)
    if name in _MODULE_OF:
        return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)
    raise AttributeError(f"module 't4twin' has no attribute {name!r}")


registration.register()
