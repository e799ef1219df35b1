"""Other spellings of the functions that TorchScript's exporter lacks or gets wrong."""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def copy_(self: Any, source: Any, non_blocking: bool = False) -> Any:
    """The exporter has a copy only into a part of a tensor."""
    if self._base is not None:
        return self.copy_(source, non_blocking)
    value = torch._C._get_value_trace(source.to(self.dtype).expand_as(self).clone())
    torch._C._set_value_trace(self.copy_(source), value)
    return self


def floor_divide(input: Any, other: Any) -> Any:
    """The exporter rounds towards zero."""
    return torch.div(input, other, rounding_mode="floor")


def full(size: Any, fill_value: Any, **options: Any) -> Any:
    """The tracer cannot record a bool as the value."""
    value = torch.tensor(fill_value) if isinstance(fill_value, bool) else fill_value
    if not torch.is_tensor(value) or value.dtype != torch.bool:
        return torch.full(size, value, **options)
    return value.to(options.get("device"), options.get("dtype")).expand(size).clone()


def isin(elements: Any, test_elements: Any, *, invert: bool = False, **_: Any) -> Any:
    pairs = torch.as_tensor(elements).unsqueeze(-1) == torch.as_tensor(test_elements).reshape(-1)
    return ~pairs.any(-1) if invert else pairs.any(-1)


def take_along_dim(input: Any, indices: Any, dim: int | None = None) -> Any:
    if dim is None:
        return input.reshape(-1)[indices.reshape(-1)]
    rows, positions = input.movedim(dim % input.dim(), 0), indices.movedim(dim % input.dim(), 0)
    others = torch.zeros_like(rows[:1], dtype=torch.long) + torch.zeros_like(positions[:1])
    rows = rows.expand(-1, *others.shape[1:])
    return rows.gather(0, positions + others).movedim(0, dim % input.dim())


def tensor(*args: Any, **options: Any) -> Any:
    """The trace's constant is the tensor itself, so a later write in place would change it."""
    return torch.tensor(*args, **options).clone()


def tensor_split(input: Any, indices_or_sections: Any, dim: int = 0) -> Any:
    """The exporter takes a list of one index that varies for a number of sections."""
    if not isinstance(indices_or_sections, list | tuple):
        return torch.tensor_split(input, indices_or_sections, dim)
    leading = (slice(None),) * (dim % input.dim())
    bounds = itertools.pairwise([None, *indices_or_sections, None])
    return tuple(input[(*leading, slice(start, stop))] for start, stop in bounds)


def without_bools(operator: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The tracer cannot record a bool as an operand."""
    return lambda a, b: operator(a, torch.tensor(b) if isinstance(b, bool) else b)


LOGICAL = [getattr(torch.Tensor, n) for n in ("__and__", "__or__", "bitwise_and", "bitwise_or")]

SPELLINGS: dict[Any, Callable[..., Any]] = {
    **{operator: without_bools(operator) for operator in LOGICAL},
    torch.floor_divide: floor_divide,
    torch.Tensor.__floordiv__: floor_divide,
    torch.Tensor.copy_: copy_,
    torch.full: full,
    torch.isin: isin,
    torch.take_along_dim: take_along_dim,
    torch.Tensor.take_along_dim: take_along_dim,
    torch.tensor: tensor,
    torch.tensor_split: tensor_split,
    torch.Tensor.tensor_split: tensor_split,
}


def takes(spelling: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    """PyTorch's overloads have more keywords than the spellings do."""
    try:
        inspect.signature(spelling).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


class Mends(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, spelling = kwargs or {}, SPELLINGS.get(function)
        return (spelling if spelling and takes(spelling, args, kwargs) else function)(
            *args, **kwargs
        )
