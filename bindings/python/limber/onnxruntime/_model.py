"""An ONNX model with the options that it is compiled under."""

import filecmp
import os
import shutil
import warnings
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path
from typing import Any

from limber._cache import stamp
from limber._compile import compile_with_flags
from limber._native import Executable
from limber._values import Error
from limber.onnxruntime._environment import WARNING, settings
from limber.onnxruntime._errors import (
    Fail,
    InvalidProtobuf,
    ModelLoadCanceled,
    lacking,
    while_loading,
)
from limber.onnxruntime._options import SessionOptions
from limber.onnxruntime._providers import CUDA, Providers
from limber.onnxruntime._runner import Runner

# At this offset in a file of ONNX Runtime's own format.
ORT_MAGIC, ORT_MAGIC_OFFSET = b"ORTM", 4


class Model:
    def __init__(self, source: str | bytes, options: SessionOptions, providers: Providers) -> None:
        """`source` is a path, or a file's content."""
        if options._is_load_cancelled:
            raise ModelLoadCanceled.of("the session's options have cancelled loading")
        if is_in_ort_format(source) or is_in_ort_format(
            os.fspath(options.optimized_model_filepath)
        ):
            raise lacking("the ORT format\n  hint: use the .onnx file that it is made from")
        self.source = source if isinstance(source, bytes) else Path(source).absolute()
        self.providers = dict(providers)
        self._files: list[Path] = []
        own = options.use_per_session_threads
        threads = options.intra_op_num_threads if own else settings.shared_threads
        self._threads = max(0, min(threads, os.cpu_count() or threads))
        self._seed = settings.seed
        severity = options.log_severity_level
        self._warns = (settings.log_severity if severity < 0 else severity) <= WARNING

    def load(self) -> Runner:
        runner = self._load(())
        metadata: Any = runner.executable._metadata
        if isinstance(self.source, Path):
            self._files = [
                self.source,
                *map(self.source.parent.joinpath, metadata["external_files"]),
            ]
        self._first_stamps = self._stamps()
        return runner

    def load_again(self, keep_inputs: Set[str]) -> Runner:
        """The model that `load` gave, with these weights as inputs."""
        if self._stamps() != self._first_stamps:
            raise Fail.of(
                f"replacing the weights {sorted(keep_inputs)} compiles the model again, but "
                "its files have changed since the session was made\n  hint: make a new session"
            )
        return self._load(keep_inputs)

    def _stamps(self) -> list[object]:
        return [stamp(file) for file in self._files if file.exists()]

    def _load(self, keep_inputs: Iterable[str]) -> Runner:
        try:
            executable = self._compile([f"--keep-input={name}" for name in sorted(keep_inputs)])
        except Error as error:
            raise while_loading(error) from None
        if executable._metadata is None:
            raise InvalidProtobuf.of("the model is Relay, not ONNX\n  hint: use limber.compile")
        return Runner(executable, self._threads, self._seed)

    def _compile(self, flags: list[str]) -> Executable:
        """Like ONNX Runtime, goes on with the CPU if the GPU is of no use."""
        if CUDA in self.providers:
            tf32 = ["--tf32"] if self.providers[CUDA].get("use_tf32") == "1" else []
            try:
                return self._compile_with([*flags, "--target=cuda", *tf32])
            except Error as error:
                executable = self._compile_with(flags)
                warnings.warn(f"the model runs on the CPU: {error}", stacklevel=6)
                del self.providers[CUDA]
                return executable
        return self._compile_with(flags)

    def _compile_with(self, flags: list[str]) -> Executable:
        executable, reports = compile_with_flags(self.source, flags)
        for report in reports if self._warns else []:
            warnings.warn(report, stacklevel=7)
        return executable

    def copy_to(self, path: Path, external_files: Iterable[str]) -> None:
        """Stands in for ONNX Runtime's optimised model, which a program may go on to load."""
        try:
            if isinstance(self.source, bytes):
                path.write_bytes(self.source)
                return
            origin = self.source
            pairs = [(origin.parent / name, path.parent / name) for name in external_files]
            for old, new in pairs:
                # Exporters give every model's data the same name.
                if new.exists() and not path.exists() and not filecmp.cmp(old, new, shallow=False):
                    raise FileExistsError(f"{new} may hold another model's weights")
            for old, new in [(origin, path), *pairs]:
                new.parent.mkdir(parents=True, exist_ok=True)
                with suppress(shutil.SameFileError):
                    shutil.copyfile(old, new)
        except OSError as error:
            raise Fail.of(f"cannot write optimized_model_filepath: {error}") from None


def is_in_ort_format(source: str | bytes) -> bool:
    if isinstance(source, bytes):
        return source.startswith(ORT_MAGIC, ORT_MAGIC_OFFSET)
    return source.lower().endswith(".ort")
