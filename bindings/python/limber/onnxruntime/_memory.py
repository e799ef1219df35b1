"""Descriptions of devices and allocators. Every value here lives in the host's memory."""

from dataclasses import dataclass
from enum import IntEnum

from limber.onnxruntime._errors import Absent


def require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise RuntimeError(
            f"Limber does not support an OrtValue or a binding on the device {device_type!r}\n"
            "  hint: use 'cpu', or limber.Session, which keeps tensors on a GPU"
        )


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_DEVICE_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT

    create_v2 = Absent()
    device_mem_type = Absent()
    device_vendor_id = Absent()


class OrtArenaCfg:
    def __init__(self, *settings: object) -> None:
        """An arena only tunes ONNX Runtime."""


class OrtDevice:
    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        require_host(ort_device_name)
        return OrtDevice()

    def device_type(self) -> int:
        return 0

    def device_id(self) -> int:
        return 0

    def device_vendor_id(self) -> int:
        return 0

    device_mem_type = Absent()
