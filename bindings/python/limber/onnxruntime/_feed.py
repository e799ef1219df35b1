"""Holds a run's inputs to ONNX Runtime's rules, which convert less than Limber's do."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from limber.onnxruntime import _types
from limber.onnxruntime._descriptions import NodeArg
from limber.onnxruntime._errors import InvalidArgument
from limber.onnxruntime._value import OrtValue


class Input:
    def __init__(self, port: NodeArg, declared_shape: list[Any] | None) -> None:
        self.name = port.name
        self.element = _types.type_within(port.type)
        self.is_sequence = "seq(" in port.type
        self.is_scalar = declared_shape == []
        # The executable checks all other extents.
        self.overridden = {
            axis: size
            for axis, size in enumerate(port.shape)
            if declared_shape and size != declared_shape[axis]
        }

    def read(self, value: Any) -> Any:
        if isinstance(value, OrtValue):
            value = value._content
        if not self.is_sequence:
            return self.read_tensor(value)
        if not isinstance(value, list | tuple):
            raise InvalidArgument.of(f"input {self.name!r} must be a list of arrays")
        return [self.read_tensor(element) for element in value]

    def read_tensor(self, value: Any) -> np.ndarray:
        if not isinstance(value, np.ndarray | np.generic):
            value = self.convert(value)
        elif _types.find_type(value.dtype) is not self.element:
            found = _types.find_type(value.dtype)
            raise InvalidArgument.of(
                f"Unexpected input data type for {self.name!r}. "
                f"Actual: ({found.tensor if found else value.dtype}) , "
                f"expected: ({self.element.tensor})"
            )
        for axis, size in self.overridden.items():
            if axis < value.ndim and value.shape[axis] != size:
                raise InvalidArgument.of(
                    f"input {self.name!r} has {value.shape[axis]} along axis {axis}, "
                    f"which the session's options fix at {size}"
                )
        # ONNX Runtime does not check a scalar's rank, so programs give one as a vector too.
        return value.reshape(()) if self.is_scalar and value.size == 1 else value

    def convert(self, value: Any) -> np.ndarray:
        if not isinstance(value, list | tuple | int | float):
            raise RuntimeError(
                f"input {self.name!r} must be an array, a list or an OrtValue, "
                f"not {type(value).__name__}"
            )
        try:
            return np.array(value, "f" if self.element is _types.BFLOAT16 else self.element.dtype)
        except (OverflowError, TypeError, ValueError) as error:
            raise RuntimeError(f"input {self.name!r} does not make a tensor: {error}") from None


class FeedReader:
    def __init__(self, ports: list[NodeArg], metadata: Mapping[str, Any]) -> None:
        declared = {
            port["name"]: port["shape"]
            for port in metadata["inputs"] + metadata["initialized_inputs"]
        }
        self._inputs = {port.name: Input(port, declared[port.name]) for port in ports if port.type}
        self._required = dict.fromkeys(
            port["name"] for port in metadata["inputs"] if not port["type"].startswith("optional")
        ).keys()
        # An array of this type needs no closer look. Most runs give only such.
        self._plain = {
            name: port.element.dtype
            for name, port in self._inputs.items()
            if not (port.is_sequence or port.overridden)
        }

    def read(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        if not self._required <= feed.keys():
            missing = [name for name in self._required if name not in feed]
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feed)})."
            )
        inputs = {}
        for name, value in feed.items():
            if (
                type(value) is np.ndarray
                and value.dtype is self._plain.get(name)
                and (value.size != 1 or value.ndim == 0)
            ):
                inputs[name] = value
            elif value is None or (isinstance(value, OrtValue) and not value.has_value()):
                continue
            elif name in self._inputs:
                inputs[name] = self._inputs[name].read(value)
            else:
                raise InvalidArgument.of(f"Invalid input name: {name}")
        return inputs
