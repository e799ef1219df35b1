"""The tools with --target cuda, on the double of tests/cuda/."""

import math
import re

import numpy as np
import pytest

from tools.cases import ROOT, TOOLS, RefusalError, find_cases
from tools.cuda_cases import check_on_double, use_double

LOOKUP = """
g (int64[n] ids, float[5] table) => (float[n, 1] y) {
  n = Size(ids)
  y = Loop(n, ) <body = step (int64 i, bool go) => (bool more, float[2] row) {
    more = Identity(go)
    id = Gather(ids, i)
    indices = Mul(id, scales)
    row = Gather(table, indices)
  }>
}"""


@pytest.fixture
def double(monkeypatch):
    use_double(monkeypatch.setenv)


@pytest.mark.parametrize("case", find_cases(ROOT / "tests/cases"), ids=lambda case: case.name)
def test_case(case, tmp_path, double):
    check_on_double(case, tmp_path)


def test_an_index_out_of_range_is_reported_as_on_the_cpu(compile_onnx, double):
    messages = []
    for target in ("cpu", "cuda"):
        model = compile_onnx(LOOKUP, "--target", target, scales=np.arange(100) % 2 + 1)
        with pytest.raises(RefusalError, match=r"(?s)the index 6.*in iteration 2") as refusal:
            model(ids=np.array([1, 2, 3, 9]), table=np.zeros(5, np.float32))
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


def test_an_op_without_a_gpu_kernel_is_named_and_runs_on_the_cpu(compile_onnx, double, rng):
    graph = "g (float[3, 3] x) => (float y) { e = Exp(x) \n d = Det(e) \n y = Neg(d) }"
    model = compile_onnx(graph, "--target", "cuda")
    assert "Det" in model.warnings and "runs on the CPU" in model.warnings
    x = rng.random((3, 3), np.float32)
    np.testing.assert_allclose(model(x=x)["y"], -np.linalg.det(np.exp(x)), rtol=1e-4)
    assert (
        "determinant (on the CPU)"
        in model.run("-i", "x=[[1,2,3],[4,5,6],[7,8,0]]", "--profile").stdout
    )


FUNCTIONS = {
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{f"A{name}h": getattr(np, f"arc{name}h") for name in ("sin", "cos", "tan")},
    "Exp": np.exp,
    "Log": np.log,
    "Erf": np.vectorize(math.erf),
}


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_every_scalar_function_runs_on_the_device(compile_onnx, double, rng, name, dtype):
    nodes = [f"y{op} = {op}(x)" for op in FUNCTIONS]
    nodes += ["yPow = Pow(x, z)", "yMod = Mod <fmod = 1> (x, z)", "ySigmoid = Sigmoid(x)"]
    outputs = ", ".join(f"{name}[n] {node.split()[0]}" for node in nodes)
    graph = f"g ({name}[n] x, {name}[n] z) => ({outputs}) {{ {'  '.join(nodes)} }}"
    model = compile_onnx(graph, "--target", "cuda")
    assert "CPU" not in model.warnings
    special = [0, 1, -1, 2, -3, np.inf, -np.inf, np.nan]
    digits = np.log10(np.finfo(dtype).max)
    powers = np.concatenate([rng.uniform(-12, 12, 1500), rng.uniform(-digits, digits, 500)])
    spread = rng.choice([-1, 1], 2000) * 10.0**powers
    x = np.concatenate([np.repeat(special, 8), rng.normal(0, 3, 2000), spread]).astype(dtype)
    z = np.concatenate([np.tile(special, 8), rng.normal(0, 2, 4000)]).astype(dtype)
    got = model(x=x, z=z)
    x, z = x.astype(np.float64), z.astype(np.float64)
    with np.errstate(all="ignore"):
        expected = {op: function(x) for op, function in FUNCTIONS.items()}
        expected |= {"Pow": x**z, "Mod": np.fmod(x, z), "Sigmoid": 1 / (1 + np.exp(-x))}
        # OpenCL, whose library this is, allows 16 units in the last place.
        limits = np.finfo(dtype)
        for op, want in expected.items():
            np.testing.assert_allclose(
                got[f"y{op}"], want.astype(dtype), 16 * limits.eps, limits.tiny, err_msg=op
            )


def test_the_loop_of_a_cell_loads_vectors_and_does_not_divide(compile_onnx, rng, tmp_path):
    graph = "g (float[t, b, 4] x) => (float y) { y = LSTM <hidden_size = 256> (x, w, r) }"
    w, r = rng.random((1, 1024, 4), np.float32), rng.random((1, 1024, 256), np.float32)
    compile_onnx(graph, "--target", "cuda", w=w, r=r).inspect("--ptx", tmp_path)
    blocks = re.split(r"\n\$L__", (tmp_path / "region0.ptx").read_text())
    busiest = max(blocks, key=lambda block: block.count("fma.rn.f32"))
    loads = re.findall(r"\bld\.\S+", busiest)
    assert loads and all(load.endswith(".v4.f32") for load in loads)
    assert not re.search(r"\b(div|rem)\.", busiest)


@pytest.mark.parametrize("weights", ["f16", "int8"])
def test_narrow_weights(compile_onnx, double, rng, weights):
    x, w = rng.random((11, 71), np.float32), rng.random((71, 83), np.float32)
    graph = "g (float[n, 71] x) => (float y) { y = MatMul(x, w) }"
    model = compile_onnx(graph, "--target", "cuda", "--weights", weights, w=w)
    np.testing.assert_allclose(model(x=x)["y"], x @ w, rtol=5e-3)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CUDA_VISIBLE_DEVICES", "", "the driver finds no GPU"),
        ("CUDA_DOUBLE_MEMORY", "100", r"the weights take \d+ bytes: out of device memory"),
        ("CUDA_DOUBLE_MEMORY", "10000", "out of device memory: the run needs more"),
    ],
)
def test_a_missing_or_full_device(compile_onnx, double, monkeypatch, variable, value, message):
    graph = "g (float[n, 50] x) => (float y) { y = Add(x, w) }"
    model = compile_onnx(graph, "--target", "cuda", w=np.arange(50, dtype=np.float32))
    monkeypatch.setenv(variable, value)
    with pytest.raises(RefusalError, match=message):
        model(x=np.zeros((100, 50), np.float32))


def test_a_driver_that_does_not_load(compile_onnx, monkeypatch, tmp_path):
    model = compile_onnx("g (float x) => (float y) { y = Neg(x) }", "--target", "cuda")
    (tmp_path / "libcuda.so.1").write_text(f"not a library, unlike those in {TOOLS}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with pytest.raises(RefusalError, match="NVIDIA's driver cannot be loaded"):
        model.run("-i", "x=1")
