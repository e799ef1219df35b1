"""Compiles in a process of its own, so that the compiler's protobuf never meets the caller's."""

import os
import re
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from limber._native import Executable, load
from limber._values import Error

COMPILER = Path(__file__).with_name("vmcompile")


def run_compiler(arguments: list[str], scratch: str) -> list[str]:
    """Gives the compiler's notes and warnings."""
    done = subprocess.run([COMPILER, *arguments], capture_output=True, text=True, errors="replace")
    reports = re.split(
        r"^(?:note|warning|error): ", done.stderr.replace(f"{scratch}/", ""), flags=re.M
    )[1:]
    if done.returncode == 1 and reports:
        raise Error(reports[-1].rstrip())
    if done.returncode != 0:
        raise Error(f"the compiler ended with status {done.returncode}: {done.stderr}")
    return [report.rstrip() for report in reports]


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
    weights that the model lists as inputs, and that a call is to be able to replace.
    """
    with tempfile.TemporaryDirectory() as folder:
        if not isinstance(model, str | os.PathLike):
            content = model.SerializeToString() if hasattr(model, "SerializeToString") else model
            model = Path(folder, "model.onnx")
            model.write_bytes(content)
        output = Path(folder, "model.vmexe")
        flags = [f"--output={output}", f"--target={target}", f"--weights={weights}"]
        flags += ["--tf32"] if tf32 else []
        flags += [f"--dim={name}={size}" for name, size in (dims or {}).items()]
        flags += [f"--state={name}={source}" for name, source in (states or {}).items()]
        for flag, names in ("--set-once", set_once), ("--keep-input", keep_inputs):
            flags += [f"{flag}={name}" for name in ([names] if isinstance(names, str) else names)]
        for index, (name, value) in enumerate((constants or {}).items()):
            np.save(Path(folder, f"{index}.npy"), value, allow_pickle=False)
            flags.append(f"--const={name}={folder}/{index}.npy")
        for report in run_compiler([*flags, "--", os.fspath(model)], folder):
            warnings.warn(report, stacklevel=2)
        return load(output)
