"""Every operation, on the arrays of any Site. Leading dimensions count as rows.

`arrays` and `ops` are made from these functions: the annotations give each op's schema, and a run
on a site that calls nothing gives its outputs' shapes.
"""

from . import attention, blas, experts, head, layers, matmul, train
from .declare import OPERATIONS

__all__ = [
    "OPERATIONS",
    "attention",
    "blas",
    "experts",
    "head",
    "layers",
    "matmul",
    "train",
]
