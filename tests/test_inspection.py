"""What vminspect says of a model's sizes and metadata."""

import re

import limber
import numpy as np
import onnx
import pytest
from conftest import Compiled


def section(text, title):
    found = re.search(rf"^{title}\n((?:  .*\n)*)", text, re.M)
    return [line.strip() for line in found[1].splitlines()] if found else []


CONSTANTS = {
    "taps": np.ones((1, 1, 7), "f"),
    "table": np.ones(64, "f"),
    "fours": [-1, 4],
    "zero": [0],
    "last": -1,
}


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        ("float[n, 3] x", "y = Relu(x)", []),
        ("float[1, 1, length] x", "c = Conv(x, taps) y = Gather<axis=2>(c, last)", ["length >= 7"]),
        ("float[length] x", "y = Reshape(x, fours)", ["length % 4 == 0"]),
        (
            "float[a] x, float[b] z",
            "all = Concat<axis=0>(x, z) y = Reshape(all, fours)",
            ["(a + b) % 4 == 0"],
        ),
        ("float[n, k] x", "y = MatMul(x, table)", ["k == 64"]),
        ("float[n] x", "y = Add(x, table)", ["n >= 1", "n <= 64", "n == 64 or n == 1"]),
        (
            "float[length] x",
            "s = Shape(x) p = Slice(table, zero, s) y = Add(x, p)",
            ["length <= 64"],
        ),
        (
            "float[batch, 2] x, float[batch, 3] z",
            "y = Concat<axis=1>(x, z)",
            ["batch of x == batch of z"],
        ),
        ("float[a] x, float[b] z", "y = Add(x, z)", ["a == b or a == 1 or b == 1"]),
        (
            "float[n, n] x",
            "y = MatMul(x, x)",
            ["axis 0 of x == axis 1 of x"],
        ),
        (
            "float[past] x, float[new] z, float[total] mask",
            "all = Concat<axis=0>(x, z) y = MatMul(all, mask)",
            ["total == past + new"],
        ),
        (
            "float[n] x, bool c",
            """y = If(c) <then_branch=t () => (float a) { a = Gather(x, last) },
                          else_branch=e () => (float b) { b = ReduceSum<keepdims=0>(x) }>""",
            [],
        ),
    ],
)
def test_constraints_read_as_a_person_writes_them(compile_onnx, inputs, body, expected):
    model = compile_onnx(f"g ({inputs}) => (float y) {{ {body} }}", **CONSTANTS)
    assert section(model.inspect(), "constraints") == expected


def random_step(rng, x, y):
    """A node on vectors, whose size it changes or constrains, and its constant."""
    other, k = rng.choice(["a", "b"]), int(rng.integers(2, 5))
    return [
        (f"{y} = Add({x}, {other})", [0]),
        (f"{y} = Concat<axis=0>({x}, {other})", [0]),
        (f"{y}0 = MatMul({x}, {other}) {y} = Add({x}, {y}0)", [0]),
        (f"{y}0 = Gather({x}, {y}k) {y} = Add({x}, {y}0)", [k - 3]),
        (f"{y}0 = Reshape({x}, {y}k) {y} = ReduceSum<keepdims=0>({y}0, one)", [-1, k]),
        (f"{y} = Slice({x}, one, {y}k)", [k + 2]),
        (f"{y} = Pad({x}, {y}k)", [0, k - 4]),
    ][rng.integers(7)]


@pytest.mark.parametrize("seed", [*range(12), 46])
def test_no_constraint_rules_out_sizes_that_work(compile_onnx, seed):
    rng = np.random.default_rng(seed)
    steps = {y: random_step(rng, x, y) for x, y in zip("apq", "pqy", strict=True)}
    body = " ".join(node for node, _ in steps.values())
    constants = {f"{y}k": constant for y, (_, constant) in steps.items()}
    compiled = compile_onnx(
        f"g (float[m] a, float[n] b) => (float y) {{ {body} }}", one=[1], **constants
    )
    constraints, model = section(compiled.inspect(), "constraints"), limber.load(compiled.path)
    for m, n in np.ndindex(26, 26):
        if constraints == ["no sizes work"] or not all(
            eval(c, {"m": m, "n": n}) for c in constraints
        ):
            with pytest.raises(limber.Error):
                model(np.ones(m, "f"), np.ones(n, "f"))


def test_metadata_is_shown_as_text(compile_onnx, tmp_path):
    model = compile_onnx("tiny (float[2] x) => (float y) { y = Relu(x) }").model
    model.producer_name, model.model_version, model.doc_string = "a tool", 3, "one\ntwo\x1b[0m"
    onnx.helper.set_model_props(model, {"rate": "16000", "words": "w" * 5000})
    onnx.save(model, tmp_path / "described.onnx")
    assert section(Compiled(tmp_path / "described.onnx").inspect(), "metadata") == [
        "producer: a tool",
        "version: 3",
        r"description: one\x0atwo\x1b[0m",
        "graph: tiny",
        "'rate': 16000",
        f"'words': {'w' * 200}... (5000 bytes)",
    ]
