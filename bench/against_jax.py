"""The loop workloads beside their rewritings in JAX."""

import itertools
import os
import statistics
from collections.abc import Callable

import numpy as np
import torch

from bench.export import Trial, make_trial
from bench.runners import Limber, Run, take_turns, timer_of
from bench.speed import print_header, print_row
from tools.cases import Arrays, compare


def rewriting(trial: Trial, model: Callable[..., dict], layout: str, unroll: int) -> Run:
    import jax

    from bench.jax_models import Net

    state = torch.jit.load(trial.folder / "model.pt").state_dict()
    weights = jax.device_put(Net.prepare({k: v.numpy() for k, v in state.items()}, layout))
    program = jax.jit(lambda p, *inputs: model(Net(p, layout, unroll), *inputs))
    inputs = [x.astype(np.int32) if x.dtype == np.int64 else x for x in trial.inputs.values()]

    def run() -> Arrays:
        got = {name: np.asarray(value) for name, value in program(weights, *inputs).items()}
        count = got.pop("count", None)  # Tokens come in a buffer of fixed size.
        return {
            name: y[..., :count].astype(np.int64) if y.dtype == np.int32 else y
            for name, y in got.items()
        }

    return run


def jax(names: list[str]) -> None:
    """Microseconds a call on one thread, beside the fastest of several ways to write it in JAX."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # XLA sizes its pool by this.
    from bench.jax_models import MODELS

    print_header("Workload", "Limber", "JAX", "Speed-up")
    speedups = []
    for name in names or MODELS:
        if not (trial := make_trial(name)):
            continue
        ways = itertools.product(MODELS[name], ("kn", "nk"), (1, 4))
        runs = [rewriting(trial, *way) for way in ways]
        limber = Limber(trial.folder / "model.onnx", trial.inputs)
        for run in limber.run, *runs:
            compare(run(), trial.expected)
        fastest = min(map(timer_of, runs), key=lambda timer: timer(0.1))
        times = take_turns({"Limber": limber.time, "JAX": fastest})
        speedups.append(times["JAX"] / times["Limber"])
        print_row(name, *times.values(), f"{speedups[-1]:.2f}x")
    print(f"\nGeometric mean: {statistics.geometric_mean(speedups):.2f}x")
