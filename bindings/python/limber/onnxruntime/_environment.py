"""What ONNX Runtime keeps for the whole process."""

from dataclasses import dataclass

from limber import _native

# The release of ONNX Runtime whose API this is. Programs choose what to call by it.
__version__ = version = "1.32.0"
package_name = "onnxruntime"
cuda_version = ""  # Of a toolkit that the package needs.

WARNING = 2


@dataclass
class Settings:
    log_severity: int = WARNING
    seed: int | None = None
    shared_threads: int = 0  # For the sessions that turn use_per_session_threads off.


settings = Settings()


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Limber {_native.__version__}, with the API of ONNX Runtime {__version__}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def set_default_logger_severity(severity: int) -> None:
    """Above 2, it hides the compiler's warnings."""
    if not 0 <= severity <= 4:
        raise RuntimeError(f"a logging severity is from 0 to 4, not {severity}")
    settings.log_severity = severity


def set_seed(seed: int) -> None:
    """Seeds the random ops of the sessions that are made from now on."""
    settings.seed = seed


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    settings.shared_threads = intra_op_num_threads


def only_tunes(*arguments: object, **named: object) -> None:
    """Accepted and ignored: it changes how ONNX Runtime works, and not what it computes."""


create_and_register_allocator = only_tunes
create_and_register_allocator_v2 = only_tunes
disable_telemetry_events = only_tunes
enable_telemetry_events = only_tunes
preload_dlls = only_tunes
set_default_logger_verbosity = only_tunes
