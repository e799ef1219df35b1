"""Execution providers. Limber's two targets answer to the names of ONNX Runtime's."""

import ctypes
import functools
import warnings
from collections.abc import Sequence
from typing import Any

from limber.onnxruntime._errors import lacking

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

Providers = dict[str, dict[str, str]]  # Each with its options, and the one that is used first.


@functools.cache
def has_cuda_driver() -> bool:
    """Does not start the driver, after which the process could no longer fork."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if has_cuda_driver() else [CPU]


def get_device() -> str:
    return "GPU" if has_cuda_driver() else "CPU"


def paired(providers: Any, options: Any) -> list[tuple[str, dict[Any, Any]]]:
    if isinstance(providers, str):
        providers = [providers]
    if not isinstance(providers, Sequence):
        raise ValueError("'providers' must be a sequence of names, or of (name, options) pairs")
    if not options:
        pairs = [(entry, {}) if isinstance(entry, str) else entry for entry in providers]
    elif isinstance(options, Sequence) and len(options) == len(providers):
        pairs = list(zip(providers, options, strict=True))
    else:
        raise ValueError("'provider_options' must be a sequence as long as 'providers'")
    for pair in pairs:
        match pair:
            case (str(), dict()):
                continue
        raise ValueError(f"a provider must be a name with a dict of options, not {pair!r}")
    return pairs


def choose_providers(providers: Any, options: Any) -> Providers:
    """The first of those asked for that Limber has, and then the CPU."""
    usable = []
    for name, given in paired(providers, options) if providers else []:
        if name == CPU or name in get_available_providers():
            usable.append((name, {str(key): str(value) for key, value in given.items()}))
        else:
            warnings.warn(f"the provider {name!r} is not available, and is skipped", stacklevel=4)
    chosen = dict(usable[:1])
    for key in "device_id", "user_compute_stream":
        if (value := chosen.get(CUDA, {}).get(key, "0")) != "0":
            raise lacking(f"the option {key}={value} of {CUDA}")
    return chosen if CPU in chosen else chosen | {CPU: {}}
