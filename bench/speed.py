"""The workloads beside the peers."""

import statistics

import numpy as np
from onnxruntime.quantization import quantize_dynamic

from bench.export import NAMES, make_trial
from bench.runners import PEERS, Limber, onnxruntime_peer, race, take_turns, timer_of


def print_row(*cells: object) -> None:
    texts = (f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


def speedup(times: dict[str, float]) -> float:
    return min(time for name, time in times.items() if name in PEERS) / times["Limber"]


def workloads(names: list[str]) -> None:
    """Microseconds a call, on one thread and on two."""
    for threads in (1, 2):
        columns = ["Limber", *PEERS]
        print_header(f"{threads} thread(s)", *columns, "Speed-up")
        rows = {}
        for name in names or NAMES:
            if trial := make_trial(name):
                times = rows[name] = race(trial, threads)
                print_row(name, *(times.get(c, "fails") for c in columns), f"{speedup(times):.2f}x")
        mean = statistics.geometric_mean(map(speedup, rows.values()))
        print(f"\nGeometric mean over the fastest peer: {mean:.2f}x\n")


def shapes(names: list[str]) -> None:
    """The speed-up over the fastest peer at other batch sizes and lengths, on one thread."""
    sizes = [(8, None), (32, None), (None, 1), (None, 512)]
    print_header("Workload", "batch 8", "batch 32", "length 1", "length 512")
    for name in names or NAMES:
        trials = (make_trial(name, batch, length) for batch, length in sizes)
        print_row(name, *(f"{speedup(race(t, 1)):.2f}x" if t else "" for t in trials))


def narrow(names: list[str]) -> None:
    """Narrow weights on one thread: the time, and the largest error over the largest output."""
    print_header("Workload", "Runner", "Microseconds", "Error")
    for name in names or ["lstm_op"]:
        if not (trial := make_trial(name)):
            continue
        model = trial.folder / "model.onnx"
        limbers = {
            f"Limber {w}": Limber(model, trial.inputs, 1, "--weights", w)
            for w in ("f32", "f16", "int8")
        }
        quantize_dynamic(model, trial.folder / "quantized.onnx")
        peer = onnxruntime_peer(trial, 1, "quantized.onnx")
        runs = {title: limber.run for title, limber in limbers.items()} | {
            "ONNX Runtime int8": peer
        }
        timers = {title: limber.time for title, limber in limbers.items()}
        for title, time in take_turns(timers | {"ONNX Runtime int8": timer_of(peer)}).items():
            got = runs[title]()
            error = max(
                np.abs(got[k] - y).max() / np.abs(y).max() for k, y in trial.expected.items()
            )
            print_row(name, title, time, f"{error:.1e}")
