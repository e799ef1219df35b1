"""Compiles in a process of its own, so that the compiler's protobuf never meets the caller's."""

import io
import os
import re
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from limber._cache import Compiled, find_or_compile
from limber._native import Executable, __version__, digest, load
from limber._values import Error

COMPILER = Path(__file__).with_name("vmcompile")
BYTES_WITH_BUILD_ID = 4096  # Linkers put their hash of a program in its first page.

Constants = Sequence[tuple[str, bytes]]  # Each input's name, and the content of a .npy file.


def run_compiler(arguments: list[str], scratch: str) -> list[str]:
    """Gives the compiler's notes and warnings."""
    import subprocess  # It is slow to import, and a start from the cache does without it.

    done = subprocess.run([COMPILER, *arguments], capture_output=True, text=True, errors="replace")
    reports = re.split(
        r"^(?:note|warning|error): ", done.stderr.replace(f"{scratch}/", ""), flags=re.M
    )[1:]
    if done.returncode == 1 and reports:
        raise Error(reports[-1].rstrip())
    if done.returncode != 0:
        raise Error(f"the compiler ended with status {done.returncode}: {done.stderr}")
    return [report.rstrip() for report in reports]


def compile_afresh(model: Path | bytes, flags: list[str], constants: Constants) -> Compiled:
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(model, bytes):
            content, model = model, Path(folder, "model.onnx")
            model.write_bytes(content)
        output = Path(folder, "model.vmexe")
        flags = [*flags, f"--output={output}"]
        for index, (name, array) in enumerate(constants):
            Path(folder, f"{index}.npy").write_bytes(array)
            flags.append(f"--const={name}={folder}/{index}.npy")
        reports = run_compiler([*flags, "--", os.fspath(model)], folder)
        return load(output), reports


def this_build() -> object:
    """Tells apart the builds between two releases, without reading all of the compiler."""
    with COMPILER.open("rb") as file:
        status, head = os.fstat(file.fileno()), file.read(BYTES_WITH_BUILD_ID)
    # An image's layers keep times only to the second, and a reproducible one has a single time.
    return [__version__, digest(head), status.st_size, int(status.st_mtime)]


def compile_with_flags(
    model: str | os.PathLike[str] | bytes, flags: list[str], constants: Constants = ()
) -> Compiled:
    """What vmcompile makes of a path or of a file's content, from the cache if it is there."""
    source = model if isinstance(model, bytes) else Path(os.fsdecode(model))
    options = [this_build(), flags, [(name, digest(array)) for name, array in constants]]
    return find_or_compile(source, options, lambda: compile_afresh(source, flags, constants))


def npy_of(value: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, value, allow_pickle=False)
    return file.getvalue()


def compile(
    model: Any,
    *,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
    states: Mapping[str, str] | None = None,
    set_once: Iterable[str] = (),
    keep_inputs: Iterable[str] = (),
    target: Literal["cpu", "cuda"] = "cpu",
    weights: Literal["f32", "f16", "bf16", "int8", "int8-blocks", "int4"] = "f32",
    tf32: bool = False,
) -> Executable:
    """Compiles the path of an ONNX or Relay file, an onnx.ModelProto, or the bytes of one.

    `dims` fixes named input sizes, and `constants` whole inputs. `states` names the inputs that a
    session carries, each with the output that gives its next value, and `set_once` those of them
    that keep their first. In both, `*` stands for any text. `keep_inputs` names
    weights that the model lists as inputs, and that a call is to be able to replace. The result
    is cached on disk, so a second call with the same model and options compiles nothing.
    """
    if not isinstance(model, str | os.PathLike):
        content = model.SerializeToString() if hasattr(model, "SerializeToString") else model
        model = content if isinstance(content, bytes) else memoryview(content).tobytes()
    flags = [f"--target={target}", f"--weights={weights}"]
    flags += ["--tf32"] if tf32 else []
    flags += [f"--dim={name}={size}" for name, size in (dims or {}).items()]
    flags += [f"--state={name}={source}" for name, source in (states or {}).items()]
    for flag, names in ("--set-once", set_once), ("--keep-input", keep_inputs):
        flags += [f"{flag}={name}" for name in ([names] if isinstance(names, str) else names)]
    arrays = [(name, npy_of(value)) for name, value in (constants or {}).items()]
    executable, reports = compile_with_flags(model, flags, arrays)
    for report in reports:
        warnings.warn(report, stacklevel=2)
    return executable
