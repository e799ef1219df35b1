"""What running many calls together gains over running them one at a time."""

import statistics

import limber
import numpy as np

from bench.export import make_trial
from bench.runners import take_turns, timer_of
from bench.speed import print_header, print_row
from tools.cases import Arrays, WrongResultError, compare

DECODERS = ["lstm_loop", "seq2seq_greedy", "seq2seq_beam", "rnnt_greedy", "gpt_generate"]
CALLS = 96


def variations(inputs: Arrays) -> list[Arrays]:
    """Shuffles of the one input's tokens or frames, from half of its length to all of it."""
    ((name, sample),) = inputs.items()
    axis, rng = int(sample.dtype.kind == "i"), np.random.default_rng(0)
    lengths = rng.integers(sample.shape[axis] // 2, sample.shape[axis] + 1, CALLS)
    return [{name: sample.take(rng.integers(sample.shape[axis], size=n), axis)} for n in lengths]


def gain_of(name: str) -> float:
    trial = make_trial(name)
    assert trial is not None
    model = limber.compile(trial.folder / "model.onnx")
    calls = [(limber.Session(model, threads=1), inputs) for inputs in variations(trial.inputs)]

    def alone() -> list[dict[str, np.ndarray]]:
        return [session.run(inputs) for session, inputs in calls]

    def at_once() -> list[dict[str, np.ndarray] | limber.Error]:
        return limber.run_together(calls, threads=1)

    for got, expected in zip(at_once(), alone(), strict=True):
        if isinstance(got, limber.Error):
            raise WrongResultError(str(got))
        compare(got, expected)
    times = take_turns({"alone": timer_of(alone), "together": timer_of(at_once)}, rounds=2)
    gain = times["alone"] / times["together"]
    print_row(name, *(time / CALLS for time in times.values()), f"{gain:.2f}x")
    return gain


def together(names: list[str]) -> None:
    """Microseconds a call on one thread, one at a time and 32 together."""
    print_header("Workload", "One at a time", "Together", "Gain")
    gains = [gain_of(name) for name in names or DECODERS]
    print_row("Geometric mean", "", "", f"{statistics.geometric_mean(gains):.2f}x")
