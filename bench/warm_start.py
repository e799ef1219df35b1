"""limber.onnxruntime beside ONNX Runtime, from nothing to a first result."""

import itertools
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.speed import print_header, print_row
from tools.cases import ROOT

ROUNDS = 3
OURS, THEIRS = "limber.onnxruntime", "onnxruntime"


def milliseconds(module: str, folder: Path, threads: int, cache: str) -> list[float]:
    """To import the module in a new process, and then to make a session and run it once."""
    printed = subprocess.check_output(
        [sys.executable, "-m", "bench.first_result", module, folder.resolve(), str(threads)],
        cwd=ROOT,
        env=os.environ | {"LIMBER_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1"},
    )
    return [1000 * float(seconds) for seconds in printed.split()]


def switch(folders: list[str]) -> None:
    """Milliseconds to make an InferenceSession and run it once, for folders as `files` takes."""
    if not folders:
        raise SystemExit("error: name at least one folder")
    print_header("Model", "Cold", "Warm", "ONNX Runtime", "Speed-up", "On two threads")
    imports = dict.fromkeys([OURS, THEIRS], math.inf)
    for folder in map(Path, folders):
        best = dict.fromkeys(itertools.product([1, 2], [OURS, THEIRS]), math.inf)
        with tempfile.TemporaryDirectory() as cache:
            _, cold = milliseconds(OURS, folder, 1, cache)
            for threads, module in list(best) * ROUNDS:
                importing, running = milliseconds(module, folder, threads, cache)
                imports[module] = min(imports[module], importing)
                best[threads, module] = min(best[threads, module], running)
        speedups = (f"{best[threads, THEIRS] / best[threads, OURS]:.2f}x" for threads in (1, 2))
        print_row(folder.name, cold, best[1, OURS], best[1, THEIRS], *speedups)
    print(
        f"\nThe import takes {imports[OURS]:.0f} ms more, and ONNX Runtime's {imports[THEIRS]:.0f}."
    )
