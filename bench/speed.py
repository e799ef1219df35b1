"""The workloads beside the peers."""

import statistics
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from onnxruntime.quantization import quantize_dynamic

from bench.export import NAMES, Trial, make_trial
from bench.runners import PEERS, Limber, onnxruntime_peer, race, take_turns, timer_of


def print_row(*cells: object) -> None:
    texts = (f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


def speedup(times: dict[str, float]) -> float:
    return min(time for name, time in times.items() if name in PEERS) / times["Limber"]


def print_races(trials: dict[str, Trial], peers: Iterable[str]) -> None:
    columns = ["Limber", *peers]
    for threads in (1, 2):
        print_header(f"{threads} thread(s)", *columns, "Speed-up")
        rows = {}
        for name, trial in trials.items():
            times = rows[name] = race(trial, threads)
            print_row(name, *(times.get(c, "fails") for c in columns), f"{speedup(times):.2f}x")
        mean = statistics.geometric_mean(map(speedup, rows.values()))
        print(f"\nGeometric mean over the fastest peer: {mean:.2f}x\n")


def workloads(names: list[str]) -> None:
    """Microseconds a call, on one thread and on two."""
    print_races({name: trial for name in names or NAMES if (trial := make_trial(name))}, PEERS)


def files(folders: list[str]) -> None:
    """The same for your own models: folders with model.onnx, 0.in.npz and the right 0.out.npz."""
    if not folders:
        raise SystemExit("error: name at least one folder")
    trials = {
        path.name: Trial(path, dict(np.load(path / "0.in.npz")), dict(np.load(path / "0.out.npz")))
        for path in map(Path, folders)
    }
    print_races(trials, ["ONNX Runtime", "OpenVINO"])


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
            for w in ("f32", "f16", "bf16", "int8", "int8-blocks", "int4")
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
