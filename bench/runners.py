"""Limber and its peers, each as something that can be checked and timed on a trial."""

import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino
import torch

from bench.export import Trial
from tools.cases import Arrays, compare, run_tool

Run = Callable[[], Arrays]
# Given a time budget in seconds, gives the median time of a warm run in microseconds.
Timer = Callable[[float], float]


class Limber:
    def __init__(self, model: Path, inputs: Arrays, threads: int = 1, *compile_flags: str) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        self.executable = Path(self.scratch.name, "model.vmexe")
        run_tool("vmcompile", model, "-o", self.executable, *compile_flags)
        given = self.executable.with_name("in.npz")
        np.savez(given, allow_pickle=False, **inputs)
        self.arguments = [self.executable, "-i", given, "--threads", threads]

    def run(self) -> Arrays:
        run_tool("vmrun", *self.arguments, "-o", self.executable.with_name("out.npz"))
        return dict(np.load(self.executable.with_name("out.npz")))

    def time(self, seconds: float) -> float:
        report = run_tool("vmrun", *self.arguments, "--bench", seconds, "--json").stdout
        return json.loads(report)["median_us"]


def forget_inner_shapes(graph: onnx.GraphProto) -> None:
    """Exporters declare wrong shapes inside loops, and ONNX Runtime trusts them."""
    for body in (a.g for node in graph.node for a in node.attribute if a.HasField("g")):
        del body.value_info[:]
        for value in (*body.input, *body.output):
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
        forget_inner_shapes(body)


def onnxruntime_session(path: Path, inputs: Arrays, threads: int) -> onnxruntime.InferenceSession:
    """One that runs on these inputs."""
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    try:
        session = onnxruntime.InferenceSession(str(path), options)
        session.run(None, inputs)
    except Exception:
        model = onnx.load(path)
        forget_inner_shapes(model.graph)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session


def onnxruntime_peer(trial: Trial, threads: int, file: str = "model.onnx") -> Run:
    session = onnxruntime_session(trial.folder / file, trial.inputs, threads)
    names = list(trial.expected)
    return lambda: dict(zip(names, session.run(names, trial.inputs), strict=True))


def openvino_peer(trial: Trial, threads: int) -> Run:
    config = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    model = openvino.Core().compile_model(trial.folder / "model.onnx", "CPU", config)
    request = model.create_infer_request()

    def run() -> Arrays:
        result = request.infer(trial.inputs, share_inputs=True, share_outputs=True)
        return {name: result[name] for name in trial.expected}

    return run


def torchscript_peer(trial: Trial, threads: int) -> Run:
    torch.set_num_threads(threads)
    module = torch.jit.freeze(torch.jit.load(trial.folder / "model.pt").eval())
    tensors = [torch.from_numpy(value) for value in trial.inputs.values()]

    def run() -> Arrays:
        result = module(*tensors)
        outputs = result if isinstance(result, tuple) else (result,)
        return {name: y.numpy() for name, y in zip(trial.expected, outputs, strict=True)}

    return run


PEERS: dict[str, Callable[[Trial, int], Run]] = {
    "ONNX Runtime": onnxruntime_peer,
    "OpenVINO": openvino_peer,
    "TorchScript": torchscript_peer,
}


def timer_of(run: Callable[[], object]) -> Timer:
    def median_us(seconds: float) -> float:
        times: list[float] = []
        while len(times) < 3 or sum(times) < seconds:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return statistics.median(times) * 1e6

    return median_us


def take_turns(
    timers: Mapping[str, Timer], rounds: int = 7, seconds: float = 0.15, pause: float = 0.1
) -> dict[str, float]:
    """The lowest of each one's medians, over rounds in which all take a turn."""
    best = dict.fromkeys(timers, math.inf)
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(pause)  # Lets the last one's threads stop spinning.
            best[name] = min(best[name], timer(seconds))
    return best


def race(trial: Trial, threads: int) -> dict[str, float]:
    """Times Limber and each peer that gives the right answer."""
    limber = Limber(trial.folder / "model.onnx", trial.inputs, threads)
    compare(limber.run(), trial.expected)
    timers: dict[str, Timer] = {"Limber": limber.time}
    for name, load in PEERS.items():
        try:
            run = load(trial, threads)
            for _ in range(3):
                compare(run(), trial.expected)
            timers[name] = timer_of(run)
        except Exception:
            continue
    return take_turns(timers)
