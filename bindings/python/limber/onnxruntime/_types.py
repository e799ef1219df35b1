"""Element types, by ONNX's numbers and names."""

from typing import Any, NamedTuple

import numpy as np


class ElementType(NamedTuple):
    code: int
    name: str
    dtype: np.dtype[Any]  # That holds it.

    @property
    def tensor(self) -> str:
        return f"tensor({self.name})"


# NumPy lacks it, so its bits are kept as two raw bytes, which Limber reads as bfloat16.
BFLOAT16 = ElementType(16, "bfloat16", np.dtype("V2"))
ELEMENT_TYPES = [
    ElementType(1, "float", np.dtype(np.float32)),
    ElementType(2, "uint8", np.dtype(np.uint8)),
    ElementType(3, "int8", np.dtype(np.int8)),
    ElementType(4, "uint16", np.dtype(np.uint16)),
    ElementType(5, "int16", np.dtype(np.int16)),
    ElementType(6, "int32", np.dtype(np.int32)),
    ElementType(7, "int64", np.dtype(np.int64)),
    ElementType(9, "bool", np.dtype(np.bool_)),
    ElementType(10, "float16", np.dtype(np.float16)),
    ElementType(11, "double", np.dtype(np.float64)),
    ElementType(12, "uint32", np.dtype(np.uint32)),
    ElementType(13, "uint64", np.dtype(np.uint64)),
    BFLOAT16,
]
_BY_CODE = {element.code: element for element in ELEMENT_TYPES}
_BY_NAME = {element.name: element for element in ELEMENT_TYPES}
_BY_DTYPE = {element.dtype: element for element in ELEMENT_TYPES}


def find_type(given: Any) -> ElementType | None:
    """For one of ONNX's numbers, or anything that NumPy takes as a dtype."""
    if isinstance(given, int):
        return _BY_CODE.get(given)
    if "bfloat16" in str(given):
        return BFLOAT16
    return _BY_DTYPE.get(np.dtype(given).newbyteorder("="))


def element_type(given: Any) -> ElementType:
    if found := find_type(given):
        return found
    raise RuntimeError(f"Limber does not support the element type {given}")


def type_within(text: str) -> ElementType:
    """The float of "seq(tensor(float))"."""
    return _BY_NAME[text.rpartition("(")[2].rstrip(")")]


def to_bfloat16(widened: np.ndarray) -> np.ndarray:
    """Undoes the widening to float32 that Limber's outputs have had, which is exact."""
    return np.array(widened.view(np.uint32) >> 16, np.uint16).view(BFLOAT16.dtype)
