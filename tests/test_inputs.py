"""Inputs as people save them."""

import json
import math

import limber
import ml_dtypes
import numpy as np
import pytest
from conftest import Compiled

from tools.cases import RefusalError

SCALE = "g (float[n] x, int64 k) => (float[n] y) { f = Cast<to=1>(k) \n y = Mul(x, f) }"
SEQUENCE = "g (seq(float[n]) s) => (seq(float[n]) t) { t = Identity(s) }"
SCALED = "y: float32[2]\n[3, 6]\n"
HALVES = np.array([[1.5, -3e38, np.inf], [2**-130, 0.1, np.nan]], ml_dtypes.bfloat16)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def widening(compile_onnx, element):
    return compile_onnx(f"g ({element}[a, b] x) => (float[a, b] y) {{ y = Cast<to=1>(x) }}")


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([math.nan, math.inf, -math.inf, -1e-3]),
        "[nan,inf,-inf,-1E-3]",
        '["NaN", "Infinity", "-Infinity", -0.001]',
    ],
)
def test_json_holds_nan_and_infinity(compile_onnx, tmp_path, text):
    (tmp_path / "x.json").write_text(text)
    compile_onnx(SCALE).run("-i", "x=x.json", "-i", "k=1", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.float32([np.nan, np.inf, -np.inf, -1e-3]))


def test_a_bare_word_is_a_literal(compile_onnx):
    model = compile_onnx(SCALE)
    assert "-inf" in model.run("-i", "x=-Infinity", "-i", "k=1").stdout
    with pytest.raises(RefusalError, match="must be int64, but holds the float64 nan"):
        model.run("-i", "x=1", "-i", "k=NaN")


def test_one_object_holds_several_inputs(compile_onnx, tmp_path):
    model = compile_onnx(SCALE)
    text = json.dumps({'a "NaN" = NaN\\': math.nan, "k": 3, "x": [1, 2]})
    (tmp_path / "all.json").write_text(text)
    for arguments in [["all.json"], [text], ["x=all.json", "k=all.json"], ["k=9", "all.json"]]:
        assert model.run(*(f"--input={a}" for a in arguments)).stdout == SCALED
    assert """no input named 'a "NaN" = NaN""" in model.run("-i", "all.json").stderr
    assert "[2, 4]" in model.run("-i", "all.json", "-i", "k=2").stdout


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ('{"x": [1], "K": 2}', "input 'k' is missing, and the model has no input named 'K'"),
        ('{"x": [1], "k": "two"}', "input 'k' needs a number.* where it has \"two\""),
        ("x=[1, null]", "where it has null"),
        ("x=[[1], [2, 3]]", "where it has an array of 2 elements"),
        ('x={"data": [1]}', "where it has an object with the key 'data'"),
        ("[1, 2]", "does not say which input it is for"),
        ("x=[Infinite]", "is not valid JSON"),
    ],
)
def test_wrong_json_is_refused(compile_onnx, argument, message):
    with pytest.raises(RefusalError, match=message):
        compile_onnx(SCALE).run("-i", argument)


def test_a_node_is_told_from_an_object_of_inputs(tmp_path):
    (tmp_path / "m.relay").write_text("""type T { Leaf(int32), Twice(int32) }
      def @main(%Leaf: T) { match (%Leaf) { Leaf(%n) => %n, Twice(%n) => 2 * %n } }""")
    model = Compiled(tmp_path / "m.relay")
    assert model.run("-i", '{"Leaf": [4]}').stdout.endswith("\n4\n")
    assert model.run("-i", '{"Leaf": {"Twice": [4]}, "id": 1}').stdout.endswith("\n8\n")


@pytest.mark.parametrize("element", ["bfloat16", "float"])
def test_bfloat16_is_read_from_files(compile_onnx, element):
    model = widening(compile_onnx, element)
    np.testing.assert_array_equal(model(x=HALVES)["y"], HALVES.astype(np.float32))
    np.save("x.npy", HALVES.T)
    model.run("-i", "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), HALVES.T.astype(np.float32))


@pytest.mark.parametrize("element", ["bfloat16", "float"])
def test_bfloat16_is_passed_from_python(compile_onnx, element):
    model = limber.compile(widening(compile_onnx, element).model)
    np.save("x.npy", HALVES)
    for x in [HALVES, np.asfortranarray(HALVES), np.load("x.npy"), list(HALVES)]:
        np.testing.assert_array_equal(model(x), HALVES.astype(np.float32))
    assert model(np.array([[1.5, -2]], ml_dtypes.float8_e4m3fn)).tolist() == [[1.5, -2]]


def test_a_bfloat16_scalar_is_passed_from_python(compile_onnx):
    model = limber.compile(compile_onnx("g (bfloat16 x) => (float y) { y = Cast<to=1>(x) }").model)
    assert model(ml_dtypes.bfloat16(1.5)) == 1.5


@pytest.mark.parametrize(
    "extra", ["a caption", np.array([[1], [2, 3]], object), 1j, np.zeros(1, "f4,i4"), None]
)
def test_an_entry_that_is_not_numbers_fails_only_its_use(compile_onnx, extra):
    model = compile_onnx(SCALE)
    np.savez("all.npz", extra=extra, x=[1, 2], k=3)
    result = model.run("-i", "all.npz")
    assert result.stdout == SCALED and "no input named 'extra'" in result.stderr
    assert model.run("-i", "x=all.npz", "-i", "k=3").stdout == SCALED
    np.savez("all.npz", x=extra, k=3)
    for argument in ["all.npz", "x=all.npz"]:
        with pytest.raises(RefusalError, match=r"'all\.npz' has an entry 'x' that holds"):
            model.run("-i", "k=3", "-i", argument)


@pytest.mark.parametrize(
    ("entries", "argument", "message"),
    [
        ({"s.0": [1], "s.1": "two"}, "s.npz", r"has an entry 's\.1' that holds"),
        ({"a": [1], "b": "two"}, "s=s.npz", "has an entry 'b' that holds"),
        ({"s.0": [1], "s.2": [3]}, "s.npz", r"has 's\.2', but no 's\.1'"),
    ],
)
def test_a_sequence_loses_no_element(compile_onnx, entries, argument, message):
    np.savez("s.npz", **entries)
    with pytest.raises(RefusalError, match=message):
        compile_onnx(SEQUENCE).run("-i", argument)
