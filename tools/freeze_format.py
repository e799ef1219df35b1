"""Writes tests/formats/VERSION: executables that use all of the current file format, as cases.

Run it when the format gains a feature. It adds the cases that are missing, and never writes one
again. LIMBER_BIN names the tools of another release. Beside what tools/cases.py describes, a case
may have inputs and outputs as JSON, and a saved state with the outputs that follow from it.
"""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from operator import methodcaller
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from tools.cases import ROOT, Arrays, run_tool

CASES = [
    "edges/integer_div_mod_signs",
    "edges/nonzero_selects_no_rows",
    "edges/sequence_insert_at_every_boundary",
    "edges/unique_in_first_seen_order",
    "inputs/frames",
    "recurrent/bilstm_tagger",
    "reported/dropout_left_on_in_a_decoder",
    "reported/initializer_is_a_default",
    "relay/rose_tree_fold",
]

KERNELS = """
g (float[n, 64] x, float[2, 2] square, float[1, 3, 4] boxes, float[1, 1, 3] scores,
   float[1, t] seen)
  => (float y, float gram, float det, float top, int64 kept, float all) {
  y = MatMul(x, w)
  turned = Transpose(x)
  gram = MatMul(x, turned)
  det = Det(square)
  top, places = TopK(x, two)
  kept = NonMaxSuppression(boxes, scores, two, half)
  row = Flatten<axis=0>(square)
  all = Concat<axis=1>(seen, row)
}"""

CALLS = """
def @even(%n: int32, %x: float32) -> float32 { if (%n == 0) { %x } else { @odd(%n - 1, %x * 2f) } }
def @odd(%n: int32, %x: float32) -> float32 { if (%n == 0) { %x } else { @even(%n - 1, %x + 1f) } }
def @main(%n: int32, %x: float32) {
  let %array = @tensor_array_write_float32(@tensor_array_float32(%n), 1, @even(%n, %x));
  @tensor_array_read_float32(%array, 1)
}"""


TREES = """
type Tree { Leaf(float32), Fork(Tree, Tree) }
def @main(%t: Tree) -> float32 {
  match (%t) { Leaf(%x) => %x, Fork(%a, %b) => @main(%a) - @main(%b) }
}"""

PORTS = """
g (seq(float[n]) items, optional(float[2]) maybe, float[a, b] x) => (float y, bool has, float z) {
  y = ConcatFromSequence<axis=0>(items)
  has = OptionalHasElement(maybe)
  z = Squeeze(x)
}"""

TOTAL = """
g (float[3] x, float[3] total) => (float y, float next) { next = Add(x, total) y = Neg(next) }"""

# Each gives an output from the floats `a` and `b` or the integers `i` and `j`.
FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{f"{op}(a)": getattr(np, op.lower()) for op in ["Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"]},
    **{f"A{op}(a)": getattr(np, f"arc{op}") for op in ["sin", "cos", "tan", "sinh", "tanh"]},
    **{
        f"{op}(b)": getattr(np, op.lower())
        for op in ["Floor", "Ceil", "Round", "Sqrt", "Exp", "Log"]
    },
    "Acosh(b)": np.arccosh,
    "Abs(a)": np.abs,
    "Neg(a)": np.negative,
    "Erf(a)": np.vectorize(math.erf, "f"),
    "Sigmoid(a)": lambda a: 1 / (1 + np.exp(-a)),
    "Add(a, b)": np.add,
    "Sub(a, b)": np.subtract,
    "Mul(a, b)": np.multiply,
    "Div(a, b)": np.divide,
    "Pow(b, a)": np.power,
    "Min(a, b)": np.minimum,
    "Max(a, b)": np.maximum,
    "Mod<fmod=1>(b, a)": np.fmod,
    "Mod(i, j)": np.mod,
    "Equal(i, j)": np.equal,
    "Less(i, j)": np.less,
    "LessOrEqual(i, j)": np.less_equal,
    "BitwiseAnd(i, j)": np.bitwise_and,
    "BitwiseOr(i, j)": np.bitwise_or,
    "BitwiseXor(i, j)": np.bitwise_xor,
    "BitwiseNot(i)": np.invert,
    'BitShift<direction="LEFT">(u, u)': np.left_shift,
    'BitShift<direction="RIGHT">(u, u)': np.right_shift,
    "BitCast<to=6>(a)": lambda a: a.view(np.int32),
    "Where(c, a, b)": np.where,
    "ReduceSum(b)": lambda b: b.sum(keepdims=True),
    "ReduceProd(b)": lambda b: b.prod(keepdims=True),
    "ReduceMin(b)": lambda b: b.min(keepdims=True),
    "ReduceMax(b)": lambda b: b.max(keepdims=True),
    'ScatterElements<reduction="add">(a, j, b)': lambda a, j, b: a
    + np.bincount(j, b, 5).astype("f"),
    **{
        f"Cast<to={onnx.helper.np_dtype_to_tensor_dtype(np.dtype(to))}>(j)": methodcaller(
            "astype", to
        )
        for to in ["?", "i1", "i2", "i4", "u1", "u2", "u4", "u8", "f2", "f8"]
    },
    "Cast<to=16>(j)": methodcaller("astype", "f"),  # An .npz file has bfloat16 as float32.
}

QUOTIENTS = "def @main(%i: Tensor[(?), int64], %j: Tensor[(?), int64]) { floor_divide(%i, %j) }"


class Freezer:
    """Works in the current folder, since messages cite a model by the path that it was given as."""

    def __init__(self) -> None:
        run_tool("vmcompile", self.write_onnx(TOTAL), "-o", "model.vmexe")
        self.version = int.from_bytes(Path("model.vmexe").read_bytes()[8:12], "little")

    @staticmethod
    def write_onnx(graph: str, **weights: np.ndarray) -> Path:
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 26]> {graph}')
        for name, value in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
        onnx.save(model, "model.onnx")
        return Path("model.onnx")

    @staticmethod
    def write_relay(text: str) -> Path:
        Path("model.relay").write_text(text)
        return Path("model.relay")

    def start(self, name: str, model: Path, *flags: str) -> Path | None:
        """Compiles the model into the folder of a new case, or gives nothing if there is one."""
        folder = ROOT / f"tests/formats/{self.version}" / name
        if folder.exists():
            return None
        folder.mkdir(parents=True)
        run_tool("vmcompile", model, "-o", folder / "model.vmexe", *flags)
        return folder

    def add(self, name: str, model: Path, inputs: Arrays, outputs: Arrays, *flags: str) -> None:
        if folder := self.start(name, model, *flags):
            np.savez_compressed(folder / "0.in.npz", allow_pickle=False, **inputs)
            np.savez_compressed(folder / "0.out.npz", allow_pickle=False, **outputs)

    def add_json(
        self, name: str, model: Path, inputs: Mapping[str, object], outputs: Mapping[str, object]
    ) -> None:
        if folder := self.start(name, model):
            (folder / "run.json").write_text(json.dumps({"in": inputs, "out": outputs}) + "\n")


def freeze_cases(freezer: Freezer) -> None:
    for case in (ROOT / "tests/cases" / path for path in CASES):
        if folder := freezer.start(case.name, Path(shutil.copy(next(case.glob("model.*")), "."))):
            for file in case.glob("[0-3].*"):
                shutil.copy(file, folder)


def freeze_kernels(freezer: Freezer) -> None:
    rng = np.random.default_rng(0)
    # Every narrow form holds these weights exactly, and `x` too.
    w = rng.choice(np.array([-1, 0, 1], "f"), (64, 64))
    w[1::2] *= w[1::2] != w[::2]
    model = freezer.write_onnx(KERNELS, w=w, two=np.array([2]), half=np.array(0.5, "f"))
    x = (np.insert(rng.integers(0, 255, (9, 63)), 5, 255, axis=1) / 256).astype("f")
    square = np.array([[1, 2], [3, 4]], "f")
    boxes = np.array([[[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]], "f")
    inputs = {"x": x, "square": square, "boxes": boxes, "scores": np.array([[[2, 3, 1]]], "f")}
    outputs = {
        "y": x @ w,
        "gram": x @ x.T,
        "det": np.array(-2, "f"),
        "top": -np.sort(-x)[:, :2],
        "kept": np.array([[0, 0, 1], [0, 0, 2]]),
    }
    for flag in ("--weights=f32", "--weights=f16", "--weights=int8", "--target=cuda"):
        freezer.add(
            f"kernels_{flag.split('=')[1]}", model, inputs, outputs, flag, "--state=seen=all"
        )

    model = freezer.write_onnx("g (float[64] x) => (float y) { r = Relu(x) y = MatMul(r, w) }", w=w)
    row = x[0] - np.float32(0.75)
    outputs = {"y": np.maximum(row, 0) @ w}
    freezer.add("skipping_zeros", model, {"x": row}, outputs)
    freezer.add("tf32", model, {"x": row}, outputs, "--target=cuda", "--tf32")


def freeze_narrow_weights(freezer: Freezer) -> None:
    rng = np.random.default_rng(0)
    # Each block of these spans -1 to 2, so 4 and 8 bits both hold them.
    w = rng.integers(-1, 3, (80, 53)).astype("f")
    w[::16], w[1::16] = -1, 2
    model = freezer.write_onnx("g (float[n, 80] x) => (float y) { y = MatMul(x, w) }", w=w)
    x = rng.standard_normal((9, 80), np.float32)
    for flag in ("bf16", "int4", "int8-blocks"):
        freezer.add(f"weights_{flag}", model, {"x": x}, {"y": x @ w}, f"--weights={flag}")


def freeze_attention(freezer: Freezer) -> None:
    graph = """g (float[1, 4, n, 3] q, float[1, 2, n, 3] k, float[1, 2, n, 5] v) => (float y) {
      y = Attention<is_causal=1, scale=1.0>(q, k, v) }"""
    rng = np.random.default_rng(0)
    shapes = (1, 4, 20, 3), (1, 2, 20, 3), (1, 2, 20, 5)
    q, k, v = (rng.standard_normal(shape, np.float32) for shape in shapes)
    weights = np.tril(np.exp(q @ k.repeat(2, 1).swapaxes(2, 3)))
    y = weights @ v.repeat(2, 1) / weights.sum(3, keepdims=True)
    freezer.add("attention", freezer.write_onnx(graph), {"q": q, "k": k, "v": v}, {"y": y})


def freeze_functions(freezer: Freezer) -> None:
    inputs: dict[str, np.ndarray] = {
        "a": np.array([-0.9, -0.4, 0.3, 0.6, 0.8], "f"),
        "b": np.array([1.5, 2.5, 3.25, 1.75, 4], "f"),
        "c": np.array([True, False, False, True, True]),
        "i": np.array([-7, 2, 9, 3, -1]),
        "j": np.array([2, 2, 4, 1, 3]),
        "u": np.array([1, 2, 3, 4, 5], "u1"),
    }
    outputs = {
        f"y{k}": function(*(inputs[name] for name in call[:-1].split("(")[1].split(", ")))
        for k, (call, function) in enumerate(FUNCTIONS.items())
    }
    ports = "float[5] a, float[5] b, bool[5] c, int64[5] i, int64[5] j, uint8[5] u"
    nodes = " ".join(f"{y} = {call}" for y, call in zip(outputs, FUNCTIONS, strict=True))
    graph = f"g ({ports}) => ({', '.join(f'float {y}' for y in outputs)}) {{ {nodes} }}"
    freezer.add("functions", freezer.write_onnx(graph), inputs, outputs)
    i, j = inputs["i"], inputs["j"]
    freezer.add("quotients", freezer.write_relay(QUOTIENTS), {"i": i, "j": j}, {"0": i // j})


def freeze_signals(freezer: Freezer) -> None:
    graph = """g (float[1, n, 1] x) => (float spectrum, float mixed) {
      spectrum = DFT(x)
      steps = Range(zero, end, step)
      table = Sin(steps)
      mixed = Mul(x, table) }"""
    scalars = {"zero": 0, "end": 5000, "step": 1}
    model = freezer.write_onnx(graph, **{k: np.array(v, "f") for k, v in scalars.items()})
    x = np.array([[[0], [0], [1]]], "f")
    spectrum = np.fft.fft(x, axis=1)
    outputs = {
        "spectrum": np.concatenate([spectrum.real, spectrum.imag], 2).astype("f"),
        "mixed": x * np.sin(np.arange(5000, dtype="f")),
    }
    if freezer.version > 1:
        freezer.add("signals", model, {"x": x}, outputs)


def freeze_convolution(freezer: Freezer) -> None:
    rng = np.random.default_rng(0)
    w = rng.integers(-4, 5, (6, 2, 2, 3)).astype("f")
    x = rng.integers(-4, 5, (2, 4, 5, 9)).astype("f")
    graph = """g (float[n, 4, h, w] x) => (float y) {
      y = Conv<group=2, strides=[1, 2], dilations=[2, 1], pads=[1, 2, 0, 1]>(x, k) }"""
    model = freezer.write_onnx(graph, k=w)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 1)]).reshape(2, 2, 2, 6, 12)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3, -1)[..., ::2, :]
    rows = np.stack([windows[:, :, :, :-2], windows[:, :, :, 2:]], -2)
    y = np.einsum("ngchwij,gfcij->ngfhw", rows, w.reshape(2, 3, 2, 2, 3))
    if freezer.version > 1:
        freezer.add("convolution", model, {"x": x}, {"y": y.reshape(2, 6, 4, 5)})


def freeze_ports(freezer: Freezer) -> None:
    inputs = {"n": np.array(3, np.int32), "x": np.array(1, "f")}
    freezer.add("calls", freezer.write_relay(CALLS), inputs, {"0": np.array(6, "f")})
    tree = {"Fork": [{"Leaf": [9]}, {"Fork": [{"Leaf": [4]}, {"Leaf": [1]}]}]}
    freezer.add_json("trees", freezer.write_relay(TREES), {"t": tree}, {"0": 6})
    freezer.add_json(
        "ports",
        freezer.write_onnx(PORTS),
        {"items": [[1], [2, 3]], "maybe": [4, 5], "x": [[6, 7]]},
        {"y": [1, 2, 3], "has": True, "z": [6, 7]},
    )
    if folder := freezer.start("saved_state", freezer.write_onnx(TOTAL), "--state=total=next"):
        x = np.array([1, 2, 3], "f")
        np.savez(folder / "0.in.npz", x=x)
        np.savez(folder / "0.out.npz", y=-2 * x)
        run_tool(
            "vmrun",
            folder / "model.vmexe",
            "-i",
            folder / "0.in.npz",
            "--save-state",
            folder / "state.npz",
        )


def freeze_set_once(freezer: Freezer) -> None:
    x, flags = np.array([1, 2, 3], "f"), ["--state=total=next", "--set-once=total"]
    freezer.add("state_set_once", freezer.write_onnx(TOTAL), {"x": x}, {"y": -x}, *flags)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        freezer = Freezer()
        for freeze in (
            freeze_cases,
            freeze_kernels,
            freeze_functions,
            freeze_signals,
            freeze_convolution,
            freeze_ports,
        ):
            freeze(freezer)
        if freezer.version > 1:
            freeze_narrow_weights(freezer)
            freeze_attention(freezer)
            freeze_set_once(freezer)


if __name__ == "__main__":
    main()
