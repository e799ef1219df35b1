"""InferenceSession."""

import copy
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from limber._values import Error
from limber.onnxruntime._binding import IOBinding
from limber.onnxruntime._descriptions import Description, ModelMetadata, NodeArg
from limber.onnxruntime._errors import Absent, Fail, InvalidArgument, while_running
from limber.onnxruntime._feed import FeedReader
from limber.onnxruntime._memory import OrtMemoryInfo
from limber.onnxruntime._model import Model
from limber.onnxruntime._options import RunOptions, SessionOptions
from limber.onnxruntime._providers import Providers, choose_providers
from limber.onnxruntime._runner import Runner
from limber.onnxruntime._trace import Trace
from limber.onnxruntime._value import OrtValue


class InferenceSession:
    """A model that is ready to run. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **tuning: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be Limber's SessionOptions, not {sess_options!r}")
        self._source = (
            path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        )
        self._sess_options = options = (
            copy.deepcopy(sess_options) if sess_options else SessionOptions()
        )
        self._trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        self._load(providers or options._providers, provider_options)

        metadata: Any = self._runner.executable._metadata
        self._description = description = Description(metadata, options._sizes)
        self._feed = FeedReader(description.inputs + description.initializers, metadata)
        self._output_names = [port.name for port in description.outputs]
        self._output_types = {port.name: port.type for port in description.outputs}
        # Packages read these, _sess_options and _providers, though ONNX Runtime keeps them private.
        self._inputs_meta, self._outputs_meta = self.get_inputs(), self.get_outputs()
        self._model_path = self._source if isinstance(self._source, str) else None
        self._model_bytes = self._source if isinstance(self._source, bytes) else None
        if options.optimized_model_filepath:
            self._model.copy_to(Path(options.optimized_model_filepath), metadata["external_files"])
        if self._trace:
            self._trace.add("session_initialization", self._trace.start_ns)

    def _load(self, providers: Any, provider_options: Any) -> None:
        model = Model(
            self._source, self._sess_options, choose_providers(providers, provider_options)
        )
        runner = model.load()
        executable = runner.executable
        self._model, self._runner = model, runner
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        self._variables = {port.name for port in executable.inputs + executable.defaults}
        self._runners_by_weights: dict[frozenset[str], Runner] = {}

    def get_inputs(self) -> list[NodeArg]:
        return list(self._description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._description.initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._description.model)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo()] * len(self._description.inputs)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo()] * len(self._description.outputs)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._model.providers)

    def get_provider_options(self) -> Providers:
        return copy.deepcopy(self._model.providers)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        self._load(providers, provider_options)

    def enable_fallback(self) -> None:
        """A run never moves to another provider, so this and its opposite change nothing."""

    disable_fallback = enable_fallback

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """They only tune ONNX Runtime."""

    def get_tuning_results(self) -> list[Any]:
        return []

    def set_tuning_results(self, results: object, *, error_on_invalid: bool = False) -> None:
        """They only tune ONNX Runtime."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """None is ever captured."""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives the outputs with these names, or all of them."""
        inputs = self._feed.read(input_feed)
        names = self._checked(output_names) if output_names else self._output_names
        runner = self._runner if self._variables.issuperset(inputs) else self._runner_for(inputs)
        trace = self._trace
        start = time.time_ns() if trace else 0
        try:
            outputs = runner.run(inputs, run_options._cancelled if run_options else None)
        except Error as error:
            if run_options and run_options.terminate:
                raise Fail.of("the run was ended by the terminate flag of its options") from None
            raise while_running(error) from None
        if trace:
            trace.add("model_run", start)
        return [outputs[name] for name in names]

    def _checked(self, output_names: Sequence[str]) -> Sequence[str]:
        if isinstance(output_names, str):
            raise TypeError("output_names must be a list of names, not one name")
        for name in output_names:
            if name not in self._output_types:
                raise InvalidArgument.of(f"Invalid output name: {name}")
        return output_names

    def _runner_for(self, inputs: Mapping[str, Any]) -> Runner:
        """Weights are compiled as constants, so a run that replaces some has its own executable."""
        weights = frozenset(inputs) - self._variables
        if weights not in self._runners_by_weights:
            self._runners_by_weights[weights] = self._model.load_again(keep_inputs=weights)
        return self._runners_by_weights[weights]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        outputs = self.run(output_names, input_dict_ort_values, run_options)
        return [
            OrtValue._of_output(output, self._output_types[name])
            for name, output in zip(output_names or self._output_names, outputs, strict=True)
        ]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls back with the outputs or an error's text."""
        inputs = self._feed.read(input_feed)

        def run_and_report() -> None:
            try:
                outputs, failure = self.run(output_names, inputs, run_options), ""
            except Exception as error:  # Whatever it is, the caller waits to be told.
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=run_and_report).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def get_profiling_start_time_ns(self) -> int:
        return self._trace.start_ns if self._trace else 0

    def end_profiling(self) -> str:
        """Gives the name of the file that it writes, or nothing if profiling is off."""
        trace, self._trace = self._trace, None
        return trace.save() if trace else ""

    get_input_epdevices = Absent()
    get_provider_graph_assignment_info = Absent()
    run_with_ortvaluevector = Absent()
