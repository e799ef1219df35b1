"""Options of a session and of a run. Those that only tune ONNX Runtime are kept and ignored."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from limber._native import Flag
from limber.onnxruntime._errors import Absent, lacking

# The configuration entries that change results, each with the values that leave them as they are.
_HARMLESS_VALUES = {
    "session.gqa_value_layout": ("", "BNSH"),
    "session.load_model_format": ("", "ONNX"),
    "session.model_external_initializers_file_folder_path": ("",),
    "session.save_model_format": ("", "ONNX"),
    "session.set_denormal_as_zero": ("", "0"),
}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


@dataclass(slots=True, eq=False)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no configuration entry {key!r}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    use_deterministic_compute: bool = False

    _sizes: dict[str, int] = field(default_factory=dict)
    _providers: list[tuple[str, dict[str, str]]] = field(default_factory=list)
    _is_load_cancelled: bool = False

    def add_session_config_entry(self, key: str, value: str) -> None:
        if value not in _HARMLESS_VALUES.get(key, [value]):
            raise lacking(f"the session option {key}={value}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """The axes stay free."""

    def add_provider(self, name: str, options: dict[str, str]) -> None:
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_provider_selection_policy(self, policy: object) -> None:
        """The model runs on the CPU unless a provider is named."""

    def set_load_cancellation_flag(self, value: bool) -> None:
        self._is_load_cancelled = value

    def add_initializer(self, name: str, value: Any) -> NoReturn:
        raise lacking(f"SessionOptions.add_initializer, which would replace {name!r}")

    def add_external_initializers(self, names: Any, values: Any) -> NoReturn:
        raise lacking("SessionOptions.add_external_initializers")

    def add_external_initializers_from_files_in_memory(self, *files: Any) -> NoReturn:
        raise lacking("SessionOptions.add_external_initializers_from_files_in_memory")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise lacking(f"SessionOptions.register_custom_ops_library, or the ops of {path!r}")

    add_provider_for_devices = Absent()
    clear_ep_context_data_read_func = Absent()
    set_ep_context_data_read_func = Absent()
    set_provider_selection_policy_delegate = Absent()


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    only_execute_path_to_fetches: bool = False
    _cancelled: Flag = field(default_factory=Flag)

    @property
    def terminate(self) -> bool:
        """Setting it, from any thread, ends the runs that have these options."""
        return self._cancelled.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._cancelled.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        raise lacking("RunOptions.add_active_adapter\n  hint: give the LoRA's weights as inputs")
