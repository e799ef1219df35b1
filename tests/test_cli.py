import json
import subprocess
import zipfile

import numpy as np
import onnx
import pytest

from tools.cases import ROOT, RefusalError, run_tool

SCALE = "g (float[n] x, int64 k) => (float[n] y) { f = Cast<to=1>(k) \n y = Mul(x, f) }"


@pytest.mark.parametrize(
    "array",
    [np.array(True), np.zeros((0, 3), np.int8), np.arange(6, dtype=np.float16).reshape(2, 3).T],
    ids=["scalar", "empty", "transposed"],
)
def test_arrays_pass_through(compile_onnx, array, tmp_path):
    shape = f"[{','.join('ab'[: array.ndim])}]" if array.ndim else ""
    model = compile_onnx(f"g ({array.dtype}{shape} x) => (float y) {{ y = Identity(x) }}")
    np.save(tmp_path / "a b.npy", array)
    model.run("--input", f"x={tmp_path / 'a b.npy'}", "--output", tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), array, strict=True)


def test_literals_are_inputs_and_outputs_print(compile_onnx):
    assert (
        compile_onnx(SCALE).run("-i", "x=[1, 2.5]", "-i", "k=2").stdout == "y: float32[2]\n[2, 5]\n"
    )


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["x=[1]"], "input 'k' is missing"),
        (["x=[1]", "k=2.5"], "'k' must be int64, but holds the float64 2.5"),
        (["x=[[1]]", "k=2"], r"must be float32\[n\], but is float32\[1, 1\]"),
        (["z=1"], "no input 'z'"),
        (["x=nowhere.npy"], "cannot open 'nowhere.npy'"),
    ],
)
def test_a_failed_run_leaves_the_old_output(compile_onnx, inputs, message, tmp_path):
    (tmp_path / "y.npz").write_text("old")
    with pytest.raises(RefusalError, match=message):
        compile_onnx(SCALE).run(*(f"--input={i}" for i in inputs), "-o", tmp_path / "y.npz")
    assert (tmp_path / "y.npz").read_text() == "old"


def test_wrong_files_get_their_own_messages(compile_onnx, tmp_path):
    model = compile_onnx(SCALE)
    np.save(tmp_path / "objects.npy", np.array([[1], [2, 3]], object))
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", "")
    for command, message in [
        (["vmrun", tmp_path / "model.onnx"], "compile it with vmcompile"),
        (["vmcompile", model.path], "run it with vmrun"),
        (["vmcompile", tmp_path / "model.pt"], "PyTorch checkpoint"),
        (["vmrun", model.path, "-i", f"x={tmp_path / 'objects.npy'}"], "pickled"),
        (["vmrun", model.path, "-i", "x=[1]", "-i", "k=1", "-o", "/dev/full"], "No space left"),
    ]:
        with pytest.raises(RefusalError, match=message):
            run_tool(*command)


def test_expect_compares(compile_onnx, tmp_path):
    model = compile_onnx(SCALE)
    np.savez(tmp_path / "y.npz", y=[2.0, 4.0])
    assert (
        "match" in model.run("-i", "x=[1, 2]", "-i", "k=2", "--expect", tmp_path / "y.npz").stdout
    )
    with pytest.raises(RefusalError, match=r"first at \[1\]: it is 6, but 4 is expected"):
        model.run("-i", "x=[1, 3]", "-i", "k=2", "--expect", tmp_path / "y.npz")


def test_check_nan_names_the_node_inside_a_kernel(compile_onnx):
    model = compile_onnx("g (float[n] x) => (float y) { a = Neg(x) \n b = Log(a) \n y = Exp(b) }")
    with pytest.raises(RefusalError, match="Log making 'b' makes a NaN"):
        model.run("-i", "x=[-1, 2]", "--check-nan")


def test_timing_and_inspection(compile_onnx, tmp_path):
    model, inputs = compile_onnx(SCALE), ["-i", "x=[1]", "-i", "k=2"]
    assert json.loads(model.run(*inputs, "--bench", 0.01, "--json").stdout)["median_us"] > 0
    assert "Mul making 'y'" in model.run(*inputs, "--trace", tmp_path / "trace.json").stdout
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"][0]["ph"] == "X"
    assert "= mul(" in model.inspect("--kernels")
    assert "=== after fuse" in run_tool("vmcompile", tmp_path / "model.onnx", "--dump-ir").stdout


def test_pins_fold_into_the_model(compile_onnx):
    model = compile_onnx(SCALE, "--dim", "n=2", "--const", "k=3")
    assert "inputs\n  x: float32[2]\noutputs" in model.inspect()
    assert model(x=[1, 2])["y"].tolist() == [3, 6]
    with pytest.raises(RefusalError, match="no input has a dim named 'm'; there are n"):
        compile_onnx(SCALE, "--dim", "m=2")


def test_a_baked_in_length_is_warned_of(compile_onnx):
    model = compile_onnx("g (float[seq] x) => (float y) { y = Reshape(x, s) }", s=[7, 1])
    assert "seq (axis 0 of input 'x') is declared dynamic" in model.warnings


def test_the_manual_lists_the_supported_ops():
    assert run_tool("vmcompile", "--list-ops").stdout in (ROOT / "docs/ops.md").read_text()


def test_the_drawing_has_loops_and_shapes_and_keeps_names_as_text(compile_onnx, tmp_path):
    model = compile_onnx("""g (float[batch, 2] x, int64 n) => (float y) {
      y = Loop(n, , x) <body = step (int64 i, bool go, float a) => (bool more, float b) {
        more = Identity(go) \n b = Tanh(a) }> }""")
    model.model.graph.node[0].attribute[0].g.node[1].name = 'a"];b\\'
    (tmp_path / "model.onnx").write_bytes(model.model.SerializeToString())
    run_tool("vmcompile", tmp_path / "model.onnx")
    drawing = json.loads(
        subprocess.check_output(["dot", "-Tjson0"], input=model.inspect("--dot"), text=True)
    )
    function, loop, *nodes = drawing["objects"]
    assert (function["label"], loop["label"], len(nodes)) == ("main", "loop", 4)
    assert 'a"];b' in nodes[2]["label"] and nodes[2]["label"].endswith("float32[batch, 2]")
    edges = {(e["tail"] - 2, e["head"] - 2, e.get("style")) for e in drawing["edges"]}
    assert edges == {(0, 2, None), (2, 2, "dashed"), (0, 3, None), (2, 3, None)}


def test_relay_is_known_by_its_extension_in_any_case(tmp_path):
    (tmp_path / "M.RELAY").write_text("// Doubles.\ndef @main(%x: float32) { %x * 2f }")
    run_tool("vmcompile", tmp_path / "M.RELAY")
    assert run_tool("vmrun", tmp_path / "M.vmexe", "-i", "x=2").stdout.endswith("\n4\n")


def test_a_sequence_is_read_and_compared_by_its_own_arrays(compile_onnx, tmp_path):
    model = compile_onnx("g (seq(float[n]) s) => (seq(float[n]) t) { t = Identity(s) }")
    np.savez(tmp_path / "in.npz", **{"s.1": [2], "other": [9], "s.0": [1]})
    np.savez(tmp_path / "whole.npz", **{"t.0": [1], "t.1": [2]})
    np.savez(tmp_path / "short.npz", **{"t.0": [1]})
    given = ["-i", f"s={tmp_path / 'in.npz'}", "--expect"]
    assert "match" in model.run(*given, tmp_path / "whole.npz").stdout
    with pytest.raises(RefusalError, match="'t' has 2 arrays, but the file has 1 of them"):
        model.run(*given, tmp_path / "short.npz")
    np.savez(tmp_path / "in.npz", **{"s.0": [1], "s.2": [2]})
    with pytest.raises(RefusalError, match=r"has 's\.2', but no 's\.1'"):
        model.run(*given, tmp_path / "whole.npz")


def test_a_file_without_a_name_goes_to_the_input_that_is_left(compile_onnx, tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/a.npy", [1, 2])
    compile_onnx(SCALE).run("-i", "k=3", "--each", tmp_path / "in", "-o", tmp_path / "out")
    assert np.load(tmp_path / "out/a.npy.npz")["y"].tolist() == [3, 6]


def test_an_output_keeps_its_permissions_and_needs_a_known_format(compile_onnx, tmp_path):
    model, inputs = compile_onnx(SCALE), ["-i", "x=[1]", "-i", "k=2"]
    (tmp_path / "y.npz").touch(0o600)
    model.run(*inputs, "-o", tmp_path / "y.npz")
    assert (tmp_path / "y.npz").stat().st_mode & 0o777 == 0o600
    with pytest.raises(RefusalError, match=r"cannot write outputs as '\.csv'"):
        model.run(*inputs, "-o", tmp_path / "y.csv")


def test_the_output_does_not_replace_external_weights(compile_onnx, tmp_path):
    w = np.arange(512, dtype="f")
    model = compile_onnx("g (float[512] x) => (float y) { y = Add(x, w) }", w=w).model
    onnx.save(model, tmp_path / "split.onnx", save_as_external_data=True, location="w.data")
    with pytest.raises(RefusalError, match="would replace the model's weights"):
        run_tool("vmcompile", tmp_path / "split.onnx", "-o", tmp_path / "w.data")
    assert (tmp_path / "w.data").read_bytes() == w.tobytes()
