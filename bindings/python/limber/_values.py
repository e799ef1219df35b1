"""The plain Python types of the package, which the extension uses too."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

DLPACK_CUDA = 2


class Error(RuntimeError):
    """A model could not be compiled, loaded or run. The message says why."""


class Timeout(Error, TimeoutError):
    """A run did not end in time."""


class Busy(Error):
    """A batcher has as many calls as it can hold."""


class Node(NamedTuple):
    """A value of an algebraic data type, such as Node("Fork", (left, right))."""

    constructor: str
    fields: tuple[Any, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Port:
    """An input, output or state. Only a tensor has a dtype and a shape, where -1 varies."""

    name: str
    description: str
    dtype: str | None
    shape: tuple[int, ...] | None


def as_array(value: Any, wanted: str) -> Any:
    """What the extension can read in place of `value`, or None if that is not made of numbers."""
    if hasattr(value, "detach"):
        value = value.detach().contiguous()
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_CUDA:
        # This makes the default stream, which Limber's waits for, wait for the tensor's own.
        return value.__dlpack__(stream=1)
    if hasattr(value, "detach"):
        return value
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    if array.dtype.kind == "V" and array.itemsize == 2 and array.dtype.names is None:
        # The bfloat16 of ml_dtypes, or the raw bytes that np.load makes of it.
        return np.require(array.view(np.uint16).astype(np.uint32) << 16, None, "C").view(np.float32)
    if array.dtype.type.__module__ == "ml_dtypes" and np.can_cast(array.dtype, np.float32):
        return array.astype(np.float32, order="C")
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and "int" in wanted:
        # NumPy falls back on float64 for a mix of numbers, which rounds the large integers.
        with suppress(OverflowError, ValueError):
            integers = np.array(value, wanted)
            if np.array_equal(integers.astype(object), np.array(value, object)):
                return integers
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
