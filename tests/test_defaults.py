"""Initializers that are also inputs."""

import pickle

import limber
import limber.backend
import numpy as np
import onnx
import pytest
from conftest import Compiled

from tools.cases import RefusalError, compare
from tools.cuda_cases import use_double

GAIN = """g (float[n] x, float gain, float[k] shift) => (float[] y) {
  scaled = Mul(x, gain) \n y = Add(scaled, shift) }"""
SETTINGS = {"gain": np.float32(2), "shift": np.float32([10])}

# As an exporter writes it that lists every initializer.
LAYER = """g (float[t, 2] x, float[3, 2] w, float[3] bias, int64[1] flat, float[3] h0, float gain)
  => (float[] y) {
  turned = Transpose(w) \n p = MatMul(x, turned) \n q = Add(p, bias) \n rows = Mul(q, gain)
  h = Scan(h0, rows) <num_scan_inputs=1,
    body = b (float[3] old, float[3] row) => (float[3] new) { new = Add(old, row) }>
  y = Reshape(h, flat) }"""


@pytest.fixture
def layer(rng):
    shapes = {"w": (3, 2), "bias": (3,), "h0": (3,), "gain": ()}
    values = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return values | {"flat": np.int64([-1])}


def layer_reference(x, w, bias, h0, gain, flat):
    return {"y": (h0 + ((x @ w.T + bias) * gain).sum(0)).reshape(flat)}


def defaults_of(model):
    return [port.name for port in limber.load(model.path).defaults]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_default_may_be_given_by_name(compile_onnx, monkeypatch, target):
    use_double(monkeypatch.setenv)
    model = compile_onnx(GAIN, "--target", target, **SETTINGS)
    assert model(x=[1, 2])["y"].tolist() == [12, 14]
    assert model(x=[1, 2], gain=3, shift=[0, 1])["y"].tolist() == [3, 7]


def test_each_way_to_give_an_input_keeps_its_meaning(compile_onnx, tmp_path):
    model = compile_onnx(GAIN, **SETTINGS)
    assert model.run("-i", "[1, 2]").stdout.endswith("[12, 14]\n")
    assert model.run("-i", "gain=0", "-i", "[1, 2]").stdout.endswith("[10, 10]\n")
    assert model.run("-i", '{"x": [1], "gain": 5}').stdout.endswith("[15]\n")
    for arrays, ending in [({"any": [1]}, "[12]\n"), ({"x": [1], "gain": 5}, "[15]\n")]:
        with (tmp_path / "archive").open("wb") as file:
            np.savez(file, **arrays)
        assert model.run("-i", tmp_path / "archive").stdout.endswith(ending)
    assert "defaults\n  gain: float32[]\n  shift: float32[k]\n" in model.inspect()
    with pytest.raises(RefusalError, match=r"input 'gain' must be float32\[\]"):
        model(x=[1], gain=[1, 2])


def test_python_gives_defaults_only_by_name(compile_onnx):
    compiled = compile_onnx(GAIN, **SETTINGS)
    model = pickle.loads(pickle.dumps(limber.load(compiled.path)))
    assert [port.name for port in model.inputs] == ["x"]
    assert model([1], gain=3).tolist() == [13]
    assert model([1]).tolist() == [12]
    assert limber.Session(model).run({"x": [1], "shift": [0]})["y"].tolist() == [2]
    assert limber.backend.prepare(compiled.model).run({"x": [1], "gain": 0})[0].tolist() == [10]
    with pytest.raises(limber.Error, match="there are 2 inputs"):
        model([1], 3)


def test_listed_weights_stay_constants(compile_onnx, layer, rng):
    model, x = compile_onnx(LAYER, **layer), rng.standard_normal((4, 2), np.float32)
    assert defaults_of(model) == ["h0", "gain"]
    changes = {"h0": layer["bias"], "gain": np.float32(3)}
    compare(model(x=x, **changes), layer_reference(x, **layer | changes))
    for give in (
        lambda: model(x=x, w=layer["w"]),
        lambda: model.run("-i", "w=1"),
        lambda: model.run("-i", '{"x": [[1, 2]], "w": 1}'),
        lambda: limber.load(model.path)(x, w=layer["w"]),
    ):
        with pytest.raises((RefusalError, limber.Error), match="--keep-input w, or with keep_inp"):
            give()


def test_a_weight_can_be_kept_or_fixed(compile_onnx, layer, rng):
    x, other = (rng.standard_normal((3, 2), np.float32) for _ in range(2))
    expected = layer_reference(x, **layer | {"w": other})
    model = compile_onnx(LAYER, "--keep-input", "w", **layer)
    compare(model(x=x), layer_reference(x, **layer))
    compare(model(x=x, w=other), expected)
    compare({"y": limber.compile(model.model, keep_inputs=["w"])(x, w=other)}, expected)
    compare({"y": limber.compile(model.model, constants={"w": other})(x)}, expected)
    with pytest.raises(limber.Error, match="no input 'v' to keep"):
        limber.compile(model.model, keep_inputs=["v"])
    with pytest.raises(limber.Error, match="both kept and fixed"):
        limber.compile(model.model, keep_inputs=["w"], constants={"w": other})


def test_a_model_that_lists_only_some_initializers_means_them(compile_onnx, layer):
    model = compile_onnx(LAYER.replace("int64[1] flat, ", ""), **layer)
    assert defaults_of(model) == ["bias", "h0", "gain"]


def test_before_ir_version_4_the_listing_says_nothing(compile_onnx, tmp_path):
    model = compile_onnx(GAIN, gain=np.float32(2), shift=np.float32([1, 2])).model
    model.ir_version = 3
    onnx.save(model, tmp_path / "old.onnx")
    assert defaults_of(Compiled(tmp_path / "old.onnx")) == ["gain"]


def test_a_default_that_must_be_a_constant_becomes_one(compile_onnx):
    graph = "g (float[n] x, int64[k] shape) => (float[] y) { y = Reshape(x, shape) }"
    model = compile_onnx(graph, shape=np.int64([-1, 2]))
    assert "defaults are compiled as constants, or else Reshape" in model.warnings
    assert model(x=[1, 2, 3, 4])["y"].shape == (2, 2)


def test_a_state_starts_from_its_default(compile_onnx):
    graph = """g (float[2, 1] x, float[2, t] past) => (float[] y, float[] all) {
      all = Concat<axis=1>(past, x) \n y = Neg(all) }"""
    model = compile_onnx(graph, "--state", "past=all", past=np.float32([[1, 2], [3, 4]]))
    assert defaults_of(model) == []
    session = limber.Session(limber.load(model.path))
    for _ in range(2):
        assert session([[5], [6]]).tolist() == [[-1, -2, -5], [-3, -4, -6]]
        assert session([[7], [8]]).shape == (2, 4)
        session.reset_state()
