"""What is not a warm run's time: compiling, starting, growth with length, and the VM itself."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from bench.export import FOLDER, make_trial
from bench.runners import Limber, take_turns
from bench.speed import print_header, print_row
from tools.cases import TOOLS, run_tool

# Timed from within, so that starting Python and importing the peer do not count.
PEER_START = """
import sys, time, numpy, onnxruntime
inputs = dict(numpy.load(sys.argv[2]))
start = time.perf_counter()
onnxruntime.InferenceSession(sys.argv[1]).run(None, inputs)
print(time.perf_counter() - start)
"""

TINY_LOOP = """
<ir_version: 10, opset_import: ["" : 21]>
tiny (int64 n, float[4] x) => (float[4] y) {
  y = Loop(n, , x) <body = step (int64 i, bool go, float[4] a) => (bool more, float[4] b) {
    more = Identity(go)
    b = Mul(a, x)
  }>
}"""

SMALL_CNN = """
<ir_version: 10, opset_import: ["" : 21]>
cnn (float[batch, 3, height, width] image) => (float[batch, 1, rows, columns] mask) {
  a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(image, stem)
  b = Relu(a)
  c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
  d = Conv<pads = [1, 1, 1, 1]>(c, full)
  e = Conv<pads = [1, 1, 1, 1], group = 32>(d, depthwise)
  f = HardSwish(e)
  g = Conv(f, pointwise)
  h = ConvTranspose<strides = [2, 2]>(g, head)
  mask = Sigmoid(h)
}"""
SMALL_CNN_WEIGHTS = {
    "stem": (16, 3, 3, 3),
    "full": (32, 16, 3, 3),
    "depthwise": (32, 1, 3, 3),
    "pointwise": (32, 32, 1, 1),
    "head": (32, 1, 2, 2),
}


def save(name: str, model: onnx.ModelProto) -> Path:
    (FOLDER / name).mkdir(parents=True, exist_ok=True)
    onnx.save(model, FOLDER / name / "model.onnx")
    return FOLDER / name / "model.onnx"


def long_chain(count: int) -> onnx.ModelProto:
    kinds = [("Add", 2), ("Tanh", 1), ("Mul", 2), ("Neg", 1), ("Sub", 2)]
    nodes = []
    for i in range(count):
        op, arity = kinds[i % len(kinds)]
        nodes.append(onnx.helper.make_node(op, [f"v{i}", "v0"][:arity], [f"v{i + 1}"]))
    ends = [
        [onnx.helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, ["n", 8])]
        for i in (0, count)
    ]
    return onnx.helper.make_model(onnx.helper.make_graph(nodes, "chain", ends[0], ends[1]))


def measure(cache: str, *command: object) -> tuple[float, float]:
    """A tool's seconds from start to end, and its peak resident megabytes."""
    start = time.perf_counter()
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", str(TOOLS / str(command[0])), *map(str, command[1:])],
        env=os.environ | {"LIMBER_CACHE_DIR": cache},
        capture_output=True,
        text=True,
        check=True,
    )
    return time.perf_counter() - start, int(done.stderr.split()[-1]) * 1024 / 1e6


def startup(names: list[str]) -> None:
    """Seconds to the first result: from ONNX with no cached kernels, and from a warm cache."""
    models = {}
    for name in names or ["pool3d_dense", "lstm_op", "bert_gru"]:
        if trial := make_trial(name):
            models[name] = trial.folder / "model.onnx", trial.inputs
    if not names:
        models["100,000 nodes"] = save("chain", long_chain(100_000)), {"v0": np.ones((3, 8), "f")}
    print_header("Model", "Cold", "Warm", "ONNX Runtime", "Warm peak MB", "File MB")
    for name, (model, inputs) in models.items():
        executable, given = model.with_suffix(".vmexe"), model.with_name("in.npz")
        np.savez(given, allow_pickle=False, **inputs)
        with tempfile.TemporaryDirectory() as cache:
            cold = (
                measure(cache, "vmcompile", model)[0]
                + measure(cache, "vmrun", executable, "-i", given)[0]
            )
            warm, peak = min(measure(cache, "vmrun", executable, "-i", given) for _ in range(3))
        peer = ""
        if model.parent.name != "chain":
            command = [sys.executable, "-c", PEER_START, str(model), str(given)]
            peer = f"{min(float(subprocess.check_output(command)) for _ in range(3)):.3f}"
        print_row(name, f"{cold:.2f}", f"{warm:.3f}", peer, peak, executable.stat().st_size / 1e6)


def peak_bytes(limber: Limber) -> int:
    report = run_tool("vmrun", *limber.arguments, "--profile").stdout
    return int(re.findall(r"(\d+) bytes", report)[-1])


def scaling(names: list[str]) -> None:
    """How time and working memory grow from 1,000 to 10,000 steps, and an iteration's cost."""
    linear = ["lstm_op", "bilstm_tagger", "lstm_loop", "stacked_lnlstm", "rnnt_greedy", "tree_lstm"]
    print_header("Workload", "Size", "Time grows", "Memory grows")
    for name in names or linear:
        for full in (False, True):
            runs = {}
            for length in (1_000, 10_000):
                if trial := make_trial(name, length=length, full=full):
                    runs[str(length)] = Limber(trial.folder / "model.onnx", trial.inputs)
            times = take_turns({length: limber.time for length, limber in runs.items()})
            memory = [peak_bytes(limber) for limber in runs.values()]
            growth = (f"{long / short:.1f}x" for short, long in (times.values(), memory))
            print_row(name, "full" if full else "small", *growth)
    steps = 1_000_000
    inputs = {"n": np.array(steps), "x": np.ones(4, np.float32)}
    loop = Limber(save("tiny_loop", onnx.parser.parse_model(TINY_LOOP)), inputs)
    best = take_turns({"loop": loop.time})["loop"]
    print(f"\nAn iteration of one tiny kernel takes {best / steps * 1000:.1f} ns")
    if trial := make_trial("bilstm_tagger", full=False):
        tagger = Limber(trial.folder / "model.onnx", trial.inputs)
        print(run_tool("resident_memory", tagger.executable, "tokens").stdout, end="")


def memory(names: list[str]) -> None:
    """Resident memory over 10,000 calls of a convolutional model at random image sizes."""
    model = onnx.parser.parse_model(SMALL_CNN)
    rng = np.random.default_rng(0)
    for name, shape in SMALL_CNN_WEIGHTS.items():
        weights = rng.standard_normal(shape, np.float32) / 10
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    limber = Limber(save("small_cnn", model), {})
    print(run_tool("resident_memory", limber.executable, "images").stdout, end="")
