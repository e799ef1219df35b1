"""Inputs and outputs that are named once, and used by many runs."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from limber.onnxruntime import _types
from limber.onnxruntime._errors import Absent, Status
from limber.onnxruntime._memory import require_host
from limber.onnxruntime._options import RunOptions
from limber.onnxruntime._value import OrtValue

if TYPE_CHECKING:
    from limber.onnxruntime._session import InferenceSession


def borrow(address: int, element_type: Any, shape: Sequence[int]) -> OrtValue:
    """The caller's memory, which it must keep alive."""
    dtype = _types.element_type(element_type).dtype
    size = math.prod(shape) * dtype.itemsize
    if any(extent < 0 for extent in shape) or (size > 0 and not address):
        raise RuntimeError(f"there can be no tensor of shape {list(shape)} at address {address}")
    memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return OrtValue(np.ndarray(shape, dtype, memory))


def fits(result: OrtValue, home: OrtValue) -> bool:
    return (
        result.is_tensor()
        and home.is_tensor()
        and (result.data_type(), result.shape()) == (home.data_type(), home.shape())
    )


class IOBinding:
    """A run reads bound inputs in place, and copies results into the outputs that have memory."""

    def __init__(self, session: "InferenceSession") -> None:
        self._names = {
            port.name for port in session.get_inputs() + session.get_overridable_initializers()
        }
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._lent: set[str] = set()  # The outputs whose memory the caller gave.

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._names:
            raise RuntimeError(f"the model has no input {name!r} to bind")
        self._inputs[name] = ortvalue

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_host(device_type)
        self.bind_ortvalue_input(name, borrow(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue
        self._lent.add(name)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, a run gives the output memory, which later ones use if it fits."""
        require_host(device_type)
        if buffer_ptr is None:
            self._outputs[name] = OrtValue(None)
            self._lent.discard(name)
        elif element_type is None or shape is None:
            raise ValueError("an output with a `buffer_ptr` needs an `element_type` and a `shape`")
        else:
            self.bind_ortvalue_output(name, borrow(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            value.numpy().copy() if value.is_tensor() else value._content
            for value in self.get_outputs()
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._lent.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Nothing is ever in flight."""

    synchronize_outputs = synchronize_inputs
    get_outputs_as_ortvaluevector = Absent()

    def _run(self, session: "InferenceSession", options: RunOptions | None) -> None:
        """Any failure is a RuntimeError here, as it is in ONNX Runtime."""
        if not self._outputs:
            raise RuntimeError("Error in execution: no output is bound")
        try:
            results = session.run_with_ort_values(list(self._outputs), self._inputs, options)
        except (Status, ValueError) as error:
            raise RuntimeError(f"Error in execution: {error}") from None
        for (name, home), result in zip(list(self._outputs.items()), results, strict=True):
            if fits(result, home):
                home.update_inplace(result)
            elif name not in self._lent or not home.is_tensor():
                self._outputs[name] = result
            else:
                raise RuntimeError(
                    f"Error in execution: output {name!r} is {result.data_type()}{result.shape()}, "
                    f"but is bound to {home.data_type()}{home.shape()}"
                )
