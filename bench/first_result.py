"""Prints the seconds that this process takes to import a runtime, and then to run a model once.

usage: python -m bench.first_result MODULE FOLDER THREADS
"""

import importlib
import sys
import time
from pathlib import Path

import numpy as np

from tools.cases import compare


def main(module: str, folder: Path, threads: int) -> None:
    inputs = dict(np.load(folder / "0.in.npz"))
    start = time.perf_counter()
    runtime = importlib.import_module(module)
    imported = time.perf_counter()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = runtime.InferenceSession(folder / "model.onnx", options)
    outputs = session.run(None, inputs)
    end = time.perf_counter()
    names = [port.name for port in session.get_outputs()]
    compare(dict(zip(names, outputs, strict=True)), dict(np.load(folder / "0.out.npz")))
    print(imported - start, end - imported)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
