"""ONNX Runtime's inference API, run by Limber.

import limber.onnxruntime as onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
(logits,) = session.run(None, {"text": ids})
"""

from limber.onnxruntime import capi
from limber.onnxruntime._binding import IOBinding
from limber.onnxruntime._descriptions import ModelMetadata, NodeArg
from limber.onnxruntime._environment import (
    __version__,
    create_and_register_allocator,
    create_and_register_allocator_v2,
    cuda_version,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    package_name,
    preload_dlls,
    print_debug_info,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
    version,
)
from limber.onnxruntime._errors import no_attribute as _no_attribute
from limber.onnxruntime._memory import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtMemoryInfo,
    OrtMemType,
)
from limber.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
    RunOptions,
    SessionOptions,
)
from limber.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from limber.onnxruntime._session import InferenceSession
from limber.onnxruntime._value import OrtValue, copy_tensors

SessionIOBinding = IOBinding

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "__version__",
    "capi",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "cuda_version",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "has_collective_ops",
    "package_name",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "version",
]


def __getattr__(name: str) -> object:
    raise _no_attribute(f"onnxruntime.{name}")
