"""A quantised matrix that passes for a float tensor."""

import copy
import json
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_leaves, tree_map_only

from . import ops
from .native import InputError
from .storage import from_tensor, read_note, to_tensor
from .weights import Weights

aten = torch.ops.aten
DTYPES = (torch.float16, torch.bfloat16, torch.float32)


@dataclass(eq=False)
class Matrix:
    """What a weight and its views share. Once it is written, `data` is W itself and has no note."""

    data: Tensor
    note: str | None
    dtype: torch.dtype
    # A GPU's packing gives back only the codes, so the small arrays stay on the host.
    side: Weights | None = None
    layers: "tuple[weakref.ref[Any], ...]" = ()

    @classmethod
    def of(cls, weights: Weights, device: torch.device, dtype: torch.dtype) -> "Matrix":
        data, note = to_tensor(weights, device)
        if not data.is_cuda:
            return cls(data, note, dtype)
        return cls(data, note, dtype, weights.without_codes())

    def weights(self) -> Weights:
        assert self.note
        return from_tensor(self.data, self.note, self.side)

    def values(self) -> Tensor:
        if self.note is None:
            return self.data
        return ops.dequant(self.data, self.note, self.dtype)

    def to(self, device: torch.device, dtype: torch.dtype) -> "Matrix":
        if device.type == self.data.device.type or not self.data.numel():
            return replace(self, data=self.data.to(device), dtype=dtype)
        return replace(Matrix.of(self.weights(), device, dtype), layers=self.layers)

    def owners(self) -> list[Any]:
        """The modules whose weight this is. Tied ones share it."""
        return [
            layer
            for layer in (reference() for reference in self.layers)
            if getattr(getattr(layer, "weight", None), "matrix", None) is self
        ]

    def make_dense(self, values: Tensor | None = None) -> None:
        self.data = self.values() if values is None else values
        self.note = self.side = None
        _give(self.owners(), self.data)


def _give(layers: list[Any], values: Tensor) -> None:
    weight = nn.Parameter(values, False)
    for layer in layers:
        layer.weight = weight


def _current(weight: Any) -> Tensor:
    return weight if weight.successor is None else weight.successor


def _inherited(name: str) -> Callable[[Tensor], Any]:
    return lambda weight: getattr(Tensor, name).__get__(_current(weight))


class QuantizedWeight(Tensor):
    """W, or a view of it. Products run the kernels, other reads dequantise, and a write makes W dense."""

    matrix: Matrix
    # The dense parameter that took this one's place, for those who still hold this one.
    successor: Tensor | None = None
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, value: Tensor, requires_grad: bool = False) -> Any:
        """accelerate remakes a parameter by calling its type."""
        return nn.Parameter(value, requires_grad)

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        size: Sequence[int],
        stride: Sequence[int] | None = None,
        offset: int | None = None,
        dtype: torch.dtype | None = None,
        is_inference: bool = False,
    ) -> "QuantizedWeight":
        with torch.inference_mode(is_inference):
            weight: QuantizedWeight = Tensor._make_wrapper_subclass(
                cls,
                size,
                stride,
                offset,
                dtype=dtype or matrix.dtype,
                device=matrix.data.device,
            )
        weight.matrix = matrix
        return weight

    def _over(self, matrix: Matrix) -> "QuantizedWeight":
        return self.of(matrix, self.shape, self.stride(), self.storage_offset())

    def _part_of(self, values: Tensor) -> Tensor:
        if values.dtype != self.dtype:
            values = values.view(-1).view(self.dtype)
        return values.as_strided(self.shape, self.stride(), self.storage_offset())

    def is_whole(self) -> bool:
        """Whether it is all of what it is a view of, and that is still quantised."""
        return layout_of(self) == "W"

    def dequantize(self) -> Tensor:
        return self._part_of(self.matrix.values())

    @property
    def packed(self) -> Tensor:
        return self.matrix.data

    @property
    def note(self) -> Any:
        return self.matrix.note

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        layout = self.storage_offset(), self.dtype
        return ["packed"], (self.note, self.matrix.dtype, layout)

    @staticmethod
    def __tensor_unflatten__(inner: Any, context: Any, size: Any, stride: Any) -> Any:
        note, dtype, layout = context
        matrix = Matrix(inner["packed"], note, dtype)
        return QuantizedWeight.of(matrix, size, stride, *layout)

    @classmethod
    def __torch_dispatch__(
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # In inference mode, ops such as linear and reshape arrive whole.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if func.namespace == "t4twin" and any(_is_layer(func, args)):
            args = [
                tree_map_only(cls, _bytes_of, item) if is_layer else item
                for item, is_layer in zip(args, _is_layer(func, args), strict=True)
            ]
            return func(*args, **kwargs)
        special = _view if func.is_view else _SPECIAL.get(func)
        if special and (result := special(func, *args, **kwargs)) is not None:
            return result
        return _on_values(func, args, kwargs)

    # These change a tensor without an op.

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        is_whole = type(value) is type(self) and value.is_whole()
        if is_whole and value.shape == self.shape and self.successor is None:
            matrix = replace(value.matrix, layers=self.matrix.layers)
        else:
            dense = value.dequantize() if isinstance(value, QuantizedWeight) else value
            matrix = Matrix(dense.detach().contiguous(), None, dense.dtype)
            if layers := self._layers():
                _give(layers, matrix.data)
            elif self.successor is not None:
                self.successor.data = matrix.data
        self.matrix = matrix
        # With real storage once it is dense, as another tensor's `data` may be set to this one.
        backing = matrix.data if matrix.note is None else self.of(matrix, value.shape)
        Tensor.data.__set__(self, backing)

    def _layers(self) -> list[Any]:
        return [layer for layer in self.matrix.owners() if layer.weight is self]

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        if requires_grad and self._layers():
            self.matrix.make_dense()
        if self.successor is not None:
            return self.successor.requires_grad_(requires_grad)
        Tensor.requires_grad.__set__(self, requires_grad)
        return self

    requires_grad = property(_inherited("requires_grad"), requires_grad_)
    grad = property(
        _inherited("grad"), lambda self, grad: Tensor.grad.__set__(_current(self), grad)
    )

    def share_memory_(self) -> Tensor:
        self.packed.share_memory_()
        return self

    def numpy(self, *, force: bool = False) -> Any:
        """It is a copy, and so read-only."""
        array = self.dequantize().numpy(force=force)
        array.flags.writeable = self.note is None
        return array

    def tolist(self) -> Any:
        return self.dequantize().tolist()

    def __repr__(self, **_: Any) -> str:
        return f"QuantizedWeight(size={tuple(self.shape)}, dtype={self.dtype}, device='{self.device}')"

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        data = copy.deepcopy(self.packed, memo)
        weight = self._over(replace(self.matrix, data=data, layers=()))
        weight.__dict__ = self.__dict__ | {"matrix": weight.matrix}
        return weight

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The packed bytes suit one build alone, so a pickle has the unpacked ones."""
        if layout_of(self) != "W":
            return self.dequantize().__reduce_ex__(protocol)
        return parameter_of, (self.matrix.weights(), self.device, self.dtype)


def parameter_of(
    weights: Weights, device: torch.device, dtype: torch.dtype
) -> QuantizedWeight:
    matrix = Matrix.of(weights, device, dtype)
    return nn.Parameter(QuantizedWeight.of(matrix, (weights.n, weights.k)), False)


def placeholder(n: int, k: int, dtype: torch.dtype) -> QuantizedWeight:
    """Holds a layer's place while a model loads. It has no bytes."""
    nothing = torch.empty(0, dtype=torch.uint8, device="cpu")
    matrix = Matrix(nothing, json.dumps({"n": n, "k": k}), dtype)
    return nn.Parameter(QuantizedWeight.of(matrix, (n, k)), False)


def layout_of(tensor: Any) -> str | None:
    """ "W" or "W^T" if it is all of a matrix that is still quantised."""
    if type(tensor) is not QuantizedWeight or tensor.note is None:
        return None
    fields = read_note(tensor.note)
    n, k = fields["n"], fields["k"]
    layouts = {((n, k), (k, 1)): "W", ((k, n), (1, k)): "W^T"}
    is_reinterpreted = tensor.dtype != tensor.matrix.dtype
    return (
        None
        if is_reinterpreted
        else layouts.get((tuple(tensor.shape), tensor.stride()))
    )


def _is_layer(func: Any, args: Sequence[Any]) -> list[bool]:
    """Which arguments of one of our ops are weights with a note after them."""
    names = [argument.name for argument in func._schema.arguments[1:]] + [""]
    return [
        "note" in after
        and any(isinstance(t, QuantizedWeight) for t in tree_leaves(item))
        for item, after in zip(args, names, strict=False)
    ]


def _bytes_of(weight: QuantizedWeight) -> Tensor:
    if layout_of(weight) != "W":
        raise InputError("a layer must be a QuantLinear's whole weight")
    return weight.packed


def _view(func: Any, base: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Stays quantised, so that a write through it reaches W."""
    if not isinstance(base, QuantizedWeight):
        return None

    def wrap(view: Tensor) -> Tensor:
        layout = view.shape, view.stride(), view.storage_offset(), view.dtype
        return base.of(base.matrix, *layout, base.is_inference())

    if func in (aten.detach.default, aten.alias.default):
        return wrap(base)
    with no_dispatch():
        shadow = base._part_of(torch.empty(2**48, dtype=base.dtype, device="meta"))
        views = func(shadow, *args, **kwargs)
    return tree_map_only(Tensor, wrap, views)


def _cast(func: Any, weight: QuantizedWeight, **options: Any) -> Any:
    dtype = options.get("dtype") or weight.dtype
    keeps_layout = options.get("memory_format") in (None, torch.preserve_format)
    if not (layout_of(weight) and dtype in DTYPES and keeps_layout):
        return None
    return weight._over(weight.matrix.to(options.get("device") or weight.device, dtype))


def _product(func: Any, *operands: Tensor, **factors: float) -> Any:
    *bias, x, w = operands
    layout = layout_of(w)
    if not layout or isinstance(x, QuantizedWeight) or x.dtype != w.dtype or factors:
        return None
    if layout == "W":
        return None if bias else ops.matmul_backward_input(x, w.packed, w.note)
    if bias and bias[0].shape != w.shape[1:]:
        return None
    owners = [layer() for layer in w.matrix.layers]
    layer = next((each for each in owners if hasattr(each, "activations_at")), None)
    is_invariant, activations = False, "exact"
    if layer is not None:
        is_invariant, activations = layer.batch_invariant, layer.activations_at(len(x))
    options = is_invariant, bias[0] if bias else None, activations
    return ops.matmul(x, w.packed, w.note, None, "auto", *options)


def look_up(weight: Any, rows: Tensor) -> Tensor | None:
    """W[rows], of a whole W; None if it is no longer quantised."""
    if not isinstance(weight, QuantizedWeight) or weight.note is None:
        return None
    if rows.dtype not in (torch.int32, torch.int64):
        raise InputError(f"an embedding takes int32 or int64, not {rows.dtype}")
    exist = (rows.clamp(0, len(weight) - 1) == rows).all()
    torch._assert_async(exist, "an index is outside the embedding")
    return ops.quick.dequant(weight.packed, weight.note, weight.dtype, rows.long())


def _embedding(func: Any, weight: Tensor, rows: Tensor, *_: Any) -> Any:
    return look_up(weight, rows) if layout_of(weight) == "W" else None


def _equal(func: Any, a: Tensor, b: Tensor) -> Any:
    """transformers compares tied weights while they are still placeholders."""
    are_empty = all(
        isinstance(t, QuantizedWeight) and not t.packed.numel() for t in (a, b)
    )
    return True if are_empty else None


def _copy(func: Any, target: Tensor, source: Tensor, *_: Any) -> Any:
    """Writing the values that it has, as DistributedDataParallel does, leaves W quantised."""
    if target is source:
        return target
    if isinstance(target, QuantizedWeight) and target.note:
        values = target.dequantize()
        if torch.equal(values, torch.empty_like(values).copy_(source)):
            return target
    return None


def _add(func: Any, weight: Tensor, change: Any, **options: Any) -> Any:
    """Rounds once. Added to a W that is already rounded to bf16, much of a small adapter would vanish."""
    if not (isinstance(weight, QuantizedWeight) and weight.is_whole()):
        return None
    wide = replace(weight.matrix, dtype=torch.float32).values()
    if func is aten.add.Tensor:
        return func(wide, change, **options).to(torch.result_type(weight, change))
    weight.matrix.make_dense(func(wide, change, **options).to(weight.dtype))
    return weight


_SPECIAL: dict[Any, Callable[..., Any]] = {
    aten._to_copy.default: _cast,
    aten.mm.default: _product,
    aten.addmm.default: _product,
    aten.embedding.default: _embedding,
    aten.equal.default: _equal,
    aten.copy_.default: _copy,
    aten.add.Tensor: _add,
    aten.add_.Tensor: _add,
    aten.sub_.Tensor: _add,
}


def _on_values(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    declared = func._schema.arguments
    given = dict(zip((a.name for a in declared), args, strict=False)) | kwargs
    written = [
        given.get(a.name) for a in declared if a.alias_info and a.alias_info.is_write
    ]
    for tensor in tree_leaves(written):
        if isinstance(tensor, QuantizedWeight):
            if torch.Tag.inplace_view in func.tags:
                raise InputError(f"{func} cannot reshape a quantised weight in place")
            tensor.matrix.make_dense()
    args, kwargs = tree_map_only(
        QuantizedWeight, QuantizedWeight.dequantize, (args, kwargs)
    )
    result = func(*args, **kwargs)
    if len(written) == 1 and isinstance(result, Tensor):
        return written[0]
    return result
