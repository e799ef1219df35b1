"""Every op of the ONNX importer beside ONNX Runtime, to find the ones that are slow."""

import re
import statistics

import numpy as np
import onnx
import onnxruntime

from bench import op_cases
from bench.op_case import Case
from bench.runners import Limber, take_turns, timer_of
from bench.speed import print_header, print_row
from tools.cases import ROOT, Arrays, WrongResultError, compare, run_tool

FOLDER = ROOT / "build/ops"
CLIFF = 0.33


def imported_ops() -> set[str]:
    listing = run_tool("vmcompile", "--list-ops").stdout.partition("## Relay")[0]
    families = re.findall(r"^\| [^|]+ \| ([^|]+) \|$", listing, re.MULTILINE)[1:]
    return {name for family in families for name in family.split(", ")}


def check(case: Case, got: Arrays, expected: Arrays) -> None:
    is_random = any(case.name == other.name for other in op_cases.random())
    if not is_random and case.name not in op_cases.GAPS:
        return compare(got, expected)
    for name, want in expected.items():
        have = got[name]
        if (have.dtype, have.shape) != (want.dtype, want.shape):
            raise WrongResultError(f"'{name}' has another type or shape")
        if is_random:
            gap = max(abs(have.mean() - want.mean()), abs(have.std() - want.std()))
        else:
            gap = np.abs(have.astype(float) - want).max()
        if not gap <= op_cases.GAPS.get(case.name, 0.1 * want.std()):
            raise WrongResultError(f"'{name}' is off by {gap}")


def race(case: Case) -> dict[str, float]:
    """Leaves the case in a folder, with ONNX Runtime's outputs as the expected ones."""
    model, inputs = case.build()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    expected = {}
    for output, value in zip(model.graph.output, session.run(None, inputs), strict=True):
        expected[output.name] = value
        output.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    folder = FOLDER / case.name
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "0.in.npz", allow_pickle=False, **inputs)
    np.savez(folder / "0.out.npz", allow_pickle=False, **expected)
    limber = Limber(folder / "model.onnx", inputs)
    check(case, limber.run(), expected)
    timers = {"Limber": limber.time, "ONNX Runtime": timer_of(lambda: session.run(None, inputs))}
    return take_turns(timers, rounds=3, seconds=0.04, pause=0)


def ops(names: list[str]) -> None:
    """Each ONNX op beside ONNX Runtime, on one thread. Leaves case folders in build/ops."""
    cases = [case for family in op_cases.FAMILIES for case in family()]
    faults = [
        f"{name} has no case and no reason"
        for name in sorted(imported_ops().difference(op_cases.UNTIMED, *(c.ops() for c in cases)))
    ]
    chosen = {name: [c for c in cases if name in (c.name, c.name.split("-")[0])] for name in names}
    faults += [f"{name} is no case" for name, found in chosen.items() if not found]
    speedups = {}
    print_header("Microseconds", "Limber", "ONNX Runtime", "Speed-up")
    for case in [case for found in chosen.values() for case in found] if names else cases:
        try:
            times = race(case)
        except Exception as error:
            faults.append(f"{case.name}: {str(error).strip()}")
            continue
        speedups[case.name] = times["ONNX Runtime"] / times["Limber"]
        print_row(case.name, *times.values(), f"{speedups[case.name]:.2f}x")
    if speedups:
        mean = statistics.geometric_mean(speedups.values())
        median = statistics.median(speedups.values())
        cliffs = [f"{name} {value:.2f}x" for name, value in speedups.items() if value < CLIFF]
        print(f"\n{len(speedups)} cases: geometric mean {mean:.2f}x, median {median:.2f}x")
        print(f"Under {CLIFF}x: {', '.join(cliffs) or 'none'}")
    if not names:
        for name, reason in op_cases.UNTIMED.items():
            print(f"Not timed: {name}, since {reason}")
    if faults:
        raise SystemExit("\n".join(f"error: {fault}" for fault in faults))
