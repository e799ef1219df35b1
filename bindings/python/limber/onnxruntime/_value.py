"""OrtValue, which here wraps what a limber.Session takes and gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from limber.onnxruntime import _types
from limber.onnxruntime._errors import Absent
from limber.onnxruntime._memory import OrtMemoryInfo, require_host


class _Exporter:
    """Shows NumPy a bare DLPack capsule as the object that it expects."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **wishes: object) -> object:
        return self.capsule


class OrtValue:
    """A tensor in the host's memory, a sequence of them, or an optional without a value."""

    def __init__(self, content: Any, declared_type: str = "") -> None:
        """`content` is an array, a list of arrays or None. Only an array knows its own type."""
        self._content = content
        self._type = (
            _types.element_type(content.dtype).tensor if self.is_tensor() else declared_type
        )

    @classmethod
    def _of_output(cls, content: Any, declared_type: str) -> "OrtValue":
        if isinstance(content, np.ndarray) and _types.BFLOAT16.tensor in declared_type:
            content = _types.to_bfloat16(content)
        return cls(content, declared_type)

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: np.ndarray,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """Shares the array's memory, if that is contiguous."""
        require_host(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise TypeError(f"an OrtValue is made from an array, not {type(numpy_obj).__name__}")
        return cls(np.asarray(numpy_obj, numpy_obj.dtype.newbyteorder("="), order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: np.ndarray, onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits for those of another type of the same size."""
        wanted = _types.element_type(onnx_element_type)
        if data.itemsize != wanted.dtype.itemsize:
            raise RuntimeError(f"elements of {data.dtype} are not the size of {wanted.name}")
        return cls.ortvalue_from_numpy(data.view(wanted.dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        require_host(memory_info.name.lower() if memory_info else device_type)
        return cls(np.zeros(shape, _types.element_type(element_type).dtype))

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        exporter: Any = data if hasattr(data, "__dlpack__") else _Exporter(data)
        return cls.ortvalue_from_numpy(np.from_dlpack(exporter))

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def device_name(self) -> str:
        return "cpu"

    def data_type(self) -> str:
        return self._type

    def element_type(self) -> int:
        return _types.type_within(self._type).code

    def numpy(self) -> np.ndarray:
        """The tensor's own memory."""
        if not self.is_tensor():
            raise RuntimeError(f"the OrtValue holds {self._type}, which is not a tensor")
        return self._content

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def update_inplace(self, data: "np.ndarray | OrtValue") -> None:
        own, new = self.numpy(), np.asarray(data)
        if _types.find_type(new.dtype) != _types.find_type(own.dtype) or new.size != own.size:
            raise RuntimeError(
                f"{new.dtype}{list(new.shape)} cannot replace {own.dtype}{list(own.shape)}"
            )
        own[...] = new.reshape(own.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.numpy().astype(dtype or self.numpy().dtype, copy=bool(copy))

    def __dlpack__(self, **wishes: Any) -> Any:
        return self.numpy().__dlpack__(**wishes)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    as_sparse_tensor = Absent()
    ort_value_from_sparse_tensor = Absent()


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise RuntimeError(f"{len(src)} tensors cannot be copied into {len(dst)}")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
