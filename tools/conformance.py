"""Runs the node tests that the onnx package generates through the command line.

Counted are the inference tests of ai.onnx and ai.onnx.ml whose inputs and outputs are tensors of
NumPy's own types, less those that are skipped here. Each must pass, or be refused if it is listed
as that.
"""

import argparse
import os
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from tools.cases import RefusalError, WrongResultError, check_case

DOMAINS = {"", "ai.onnx", "ai.onnx.ml"}
TYPE_NAMES = "FLOAT DOUBLE FLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
TYPES = {getattr(onnx.TensorProto, name) for name in TYPE_NAMES.split()}

SKIPPED = [
    # The expected values are random draws.
    "test_bernoulli*",
    # It counts the overhang of ceil_mode as padding, though the node has no pads.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
]
REFUSED = ["test_image_decoder_*"]


def matches(test: TestCase, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(test.name, pattern) for pattern in patterns)


def is_counted(test: TestCase) -> bool:
    assert test.model is not None
    graph = test.model.graph
    return (
        "training" not in test.name
        and not matches(test, SKIPPED)
        and all(
            value.type.tensor_type.elem_type in TYPES for value in (*graph.input, *graph.output)
        )
        and all(node.domain in DOMAINS for node in graph.node)
    )


def as_array(data: object) -> np.ndarray:
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return np.array(data, order="C")


def write_case(test: TestCase, case: Path) -> None:
    assert test.model is not None and test.data_sets is not None
    onnx.save(test.model, case / "model.onnx")
    graph = test.model.graph
    for k, (inputs, outputs) in enumerate(test.data_sets):
        for kind, values, data in ("in", graph.input, inputs), ("out", graph.output, outputs):
            named = {value.name: as_array(x) for value, x in zip(values, data, strict=True)}
            np.savez(case / f"{k}.{kind}.npz", allow_pickle=False, **named)


def run(test: TestCase, case: Path) -> tuple[str, str]:
    write_case(test, case)
    try:
        check_case(case, case, run_flags=["--threads", 1])
    except RefusalError as error:
        return "refused" if error.tool == "vmcompile" else "failed", str(error)
    except WrongResultError as error:
        return "failed", str(error)
    return "passed", ""


def outcome(test: TestCase) -> str:
    with tempfile.TemporaryDirectory() as folder:
        result, reason = run(test, Path(folder))
    expected = "refused" if matches(test, REFUSED) else "passed"
    if result == expected:
        return result
    print(f"{test.name}: {result}, but should be {expected}. {reason}", flush=True)
    return "wrong"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="test names, as in 'test_loop*'")
    patterns = parser.parse_args().patterns
    with warnings.catch_warnings(action="ignore"):  # The generators overflow on purpose.
        tests = [test for test in collect_testcases() if matches(test, patterns)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        count = Counter(pool.map(outcome, filter(is_counted, tests)))
    print(
        f"onnx {onnx.__version__}: of {count.total()} tests, {count['passed']} passed, "
        f"{count['refused']} were refused as listed and {count['wrong']} went wrong"
    )
    return 1 if count["wrong"] or not count["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
