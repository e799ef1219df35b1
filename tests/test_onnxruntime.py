"""limber.onnxruntime. tests/peers/test_onnxruntime_api.py holds it against the real one."""

import json
import os
import queue
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import limber.onnxruntime as ort
import numpy as np
import onnx
import onnx.parser
import pytest
from limber.onnxruntime.capi import onnxruntime_pybind11_state as state
from numpy.testing import assert_allclose, assert_array_equal

from tools.cuda_cases import use_double

AFFINE = """
affine (float[n, 2] x, int64 k, float scale = {2}) => (float[] y, int64 next) {
    y = Mul(x, scale)
    one = Constant<value_int = 1>()
    next = Add(k, one)
}"""
ENDLESS = """
endless (float x) => (float y) {
    on = Constant<value = bool {1}>()
    y = Loop("", on, x) <body = step (int64 i, bool go, float a) => (bool more, float b) {
        b = Sin(a)
        more = LessOrEqual(b, x)
    }>
}"""
X = np.array([[1, -2]], np.float32)
FEED = {"x": X, "k": np.array(4)}


def model_of(graph, header="ir_version: 10"):
    return onnx.parser.parse_model(f'<{header}, opset_import: ["" : 21]>\n{graph}')


def session_of(graph, *arguments, **named):
    return ort.InferenceSession(model_of(graph).SerializeToString(), *arguments, **named)


def ports(nodes):
    return [(node.name, node.type, node.shape) for node in nodes]


@pytest.fixture(scope="module")
def affine():
    return session_of(AFFINE)


def test_a_session_describes_its_model(affine):
    assert ports(affine.get_inputs()) == [
        ("x", "tensor(float)", ["n", 2]),
        ("k", "tensor(int64)", []),
    ]
    assert ports(affine.get_outputs())[0] == ("y", "tensor(float)", ["n", 2])
    assert ports(affine.get_overridable_initializers()) == [("scale", "tensor(float)", [])]
    assert affine.get_providers() == ["CPUExecutionProvider"]
    assert affine.get_modelmeta().version == 2**63 - 1


def test_a_shape_is_the_callers_to_change(affine):
    port = affine.get_inputs()[0]
    port.shape[0] = 7
    assert port.shape == affine.get_inputs()[0].shape == ["n", 2]


def test_metadata_and_outputs_that_declare_no_type(tmp_path):
    model = model_of(AFFINE, 'ir_version: 10, producer_name: "p", domain: "d", model_version: 7')
    model.doc_string, model.graph.doc_string = "whole", "graph"
    onnx.helper.set_model_props(model, {"letters": "é\n字"})
    model.graph.output[1].ClearField("type")
    onnx.save(model, tmp_path / "model.onnx")
    session = ort.InferenceSession(tmp_path / "model.onnx")
    assert session.get_modelmeta() == ort.ModelMetadata(
        "p", "affine", "d", "whole", "graph", 7, {"letters": "é\n字"}
    )
    assert session.get_outputs()[1].type == "tensor(int64)"


@pytest.mark.parametrize(
    "x",
    [
        X,
        X.tolist(),
        X.astype(">f4"),
        np.repeat(X, 2, 1)[:, ::2],
        ort.OrtValue.ortvalue_from_numpy(X),
    ],
)
def test_what_a_run_accepts(affine, x):
    following, y = affine.run(["next", "y"], {"x": x, "k": np.array([4]), "unused": None})
    assert_array_equal(y, 2 * X, strict=True)
    assert_array_equal(following, np.array(5), strict=True)


def test_results_have_memory_of_their_own():
    session = session_of("""
        same (float[2] x) => (float[2] a, float[2] b, float[2] c) {
            a = Identity(x)
            b = Identity(x)
            c = Constant<value = float[2] {5, 6}>()
        }""")
    x = X[0].copy()
    for _ in range(2):
        results = session.run([], {"x": x})
        for result in results:
            result += 1
        assert_array_equal([x, *results], [[1, -2], [2, -1], [2, -1], [6, 7]])


def test_sequences_and_optionals():
    session = session_of("""
        lists (seq(float[n]) x, optional(float[2]) p) => (seq(float[n]) y, optional(float[2]) q) {
            y = Identity(x)
            q = Identity(p)
        }""")
    assert ports(session.get_inputs()) == [
        ("x", "seq(tensor(float))", []),
        ("p", "optional(tensor(float))", [2]),
    ]
    y, q = session.run_with_ort_values(None, {"x": [X[0], [3]]})
    assert y.is_tensor_sequence()
    assert not q.has_value()
    y, q = session.run(None, {"x": y, "p": X[0]})
    assert [array.tolist() for array in [*y, q]] == [[1, -2], [3], [1, -2]]


def test_defaults_and_weights_can_be_replaced(affine):
    assert_array_equal(affine.run(["y"], FEED | {"scale": np.array(3, "f")})[0], 3 * X)
    session = session_of("""
        dense (float[1, 2] x, float[2, 1] w = {1, 1}) => (float[1, 1] y) { y = MatMul(x, w) }""")
    assert session.run(None, {"x": X, "w": [[5], [1]]})[0] == 3
    assert session.run(None, {"x": X})[0] == -1


def save_product(path, weight, **how):
    """Multiplies by `weight`, which a run may replace."""
    model = model_of("g (float[1, 2] x, float[2, 1] w) => (float[1, 1] y) { y = MatMul(x, w) }")
    weights = np.array([[weight], [0]], np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, size_threshold=0, location="weights", **how)
    return path


@pytest.mark.parametrize("name", ["m.onnx", "weights"])
def test_a_session_never_takes_up_a_model_that_was_saved_over_its_own(tmp_path, name):
    path = save_product(tmp_path / "m.onnx", 2, save_as_external_data=True)
    session = ort.InferenceSession(path)
    save_product(tmp_path / "new/m.onnx", 3, save_as_external_data=True)
    (tmp_path / "new" / name).replace(tmp_path / name)
    assert session.run(None, {"x": X})[0] == 2
    with pytest.raises(state.Fail, match="have changed since the session was made"):
        session.run(None, {"x": X, "w": X.T})


def test_a_saved_model_does_not_overwrite_the_weights_of_another(tmp_path):
    def optimize(weight, name):
        path = save_product(tmp_path / f"{name}{weight}/m.onnx", weight, save_as_external_data=True)
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / name)
        ort.InferenceSession(path, options)

    optimize(1, "first")
    optimize(2, "first")
    with pytest.raises(state.Fail, match="another model's weights"):
        optimize(3, "second")
    assert ort.InferenceSession(tmp_path / "first").run(None, {"x": X})[0] == 2


def test_a_path_goes_up_from_where_a_link_leads(tmp_path):
    save_product(tmp_path / "m.onnx", 2)
    (save_product(tmp_path / "far/m.onnx", 3).parent / "code").mkdir()
    (tmp_path / "link").symlink_to("far/code")
    assert ort.InferenceSession(tmp_path / "link/../m.onnx").run(None, {"x": X})[0] == 3


@pytest.mark.parametrize(
    ("outputs", "feed", "kind", "message"),
    [
        (None, {"x": X}, ValueError, r"\['k'\]\) are missing"),
        (None, FEED | {"z": X}, state.InvalidArgument, "Invalid input name: z"),
        (["z"], FEED, state.InvalidArgument, "INVALID_ARGUMENT : Invalid output name: z"),
        ("y", FEED, TypeError, "list of names"),
        (None, FEED | {"x": X.astype("d")}, state.InvalidArgument, r"Actual: \(tensor\(double"),
        (None, FEED | {"x": X[0]}, state.InvalidArgument, "'x' must be"),
        (None, FEED | {"x": X.T}, state.InvalidArgument, "'x' must be"),
        (None, FEED | {"x": [[1], [2, 3]]}, RuntimeError, "does not make a tensor"),
        (None, FEED | {"x": "12"}, RuntimeError, "not str"),
    ],
)
def test_a_bad_run(affine, outputs, feed, kind, message):
    with pytest.raises(kind, match=message):
        affine.run(outputs, feed)


def test_a_run_that_fails_in_the_model():
    session = session_of("""
        picks (float[n] x, int64[m] k) => (float[] y) {
            picked = Gather(x, k)
            y = Add(picked, x)
        }""")
    with pytest.raises(state.InvalidArgument, match="the index 7"):
        session.run(None, {"x": X[0], "k": [7]})
    with pytest.raises(state.Fail, match="cannot broadcast"):
        session.run(None, {"x": X[0], "k": [0, 0, 0]})


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("no such model.onnx", state.NoSuchFile),
        (b"no model", state.InvalidProtobuf),
        (model_of(AFFINE).SerializeToString()[:50], state.InvalidProtobuf),
        (b"def @main(%x: int32) { %x }", state.InvalidProtobuf),
        (b"\0\0\0\0ORTM", state.NotImplemented),
        (model_of("g (float x) => (float y) { y = Novel(x) }"), state.NotImplemented),
        (model_of("g (string x) => (string y) { y = Identity(x) }"), state.NotImplemented),
        (model_of("g (float x) => (float y) { y = Neg(z) }"), state.InvalidGraph),
        (3, TypeError),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_bad_model(model, kind):
    with pytest.raises(kind):
        ort.InferenceSession(model.SerializeToString() if hasattr(model, "graph") else model)


def test_options_that_tune_are_accepted(tmp_path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 64
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("n", 1)
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    with pytest.warns(UserWarning, match="'QNNExecutionProvider' is not available"):
        session = session_of(
            AFFINE, options, ["QNNExecutionProvider", ("CPUExecutionProvider", {})]
        )
    assert session.get_inputs()[0].shape == [1, 2]
    with pytest.raises(state.InvalidArgument, match="fix at 1"):
        session.run(None, FEED | {"x": np.vstack([X, X])})
    for each in session, ort.InferenceSession(tmp_path / "saved.onnx"):
        assert_array_equal(each.run(None, FEED)[0], 2 * X)
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["name"] for event in events] == ["session_initialization", "model_run"]
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


@pytest.mark.parametrize(
    ("method", "arguments", "named"),
    [
        ("register_custom_ops_library", ["ops.so"], "register_custom_ops_library"),
        ("add_initializer", ["w", None], "add_initializer"),
        ("add_external_initializers", [[], []], "add_external_initializers"),
        ("add_session_config_entry", ["session.set_denormal_as_zero", "1"], "denormal_as_zero=1"),
    ],
)
def test_options_that_change_results_are_refused_by_name(method, arguments, named):
    with pytest.raises(state.NotImplemented, match=named):
        getattr(ort.SessionOptions(), method)(*arguments)


@pytest.mark.parametrize(
    ("providers", "options"), [("CPUExecutionProvider", None), (["CPUExecutionProvider"], [])]
)
def test_providers_in_forms_that_onnx_runtime_lets_pass(providers, options):
    assert session_of(AFFINE, None, providers, options).get_providers() == ["CPUExecutionProvider"]


def test_what_is_absent_is_refused_by_name(affine):
    for owner, name in [
        (ort, "SparseTensor"),
        (ort.OrtValue, "ort_value_from_sparse_tensor"),
        (affine, "run_with_ortvaluevector"),
    ]:
        assert not hasattr(owner, name)
        with pytest.raises(state.NotImplemented, match=name):
            getattr(owner, name)


def test_tensors_are_copied_into_values_that_a_session_made(affine):
    value = affine.create_ortvalue_from_shape_and_type([1, 2], np.float32, "cpu")
    ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(X)], [value])
    assert_array_equal(value.numpy(), X, strict=True)


def test_the_log_level_hides_the_compilers_warnings():
    graph = "g (float[n, 2] x) => (float[] y) { y = Squeeze(x) }"
    with pytest.warns(UserWarning, match="has no axes"):
        session_of(graph)
    options = ort.SessionOptions()
    options.log_severity_level = 3
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        session_of(graph, options)


def test_many_threads_share_a_session(affine):
    def run(n):
        x = np.full((1 + n % 50, 2), n, np.float32)
        y, following = affine.run(None, {"x": x, "k": np.array(n)})
        return np.array_equal(y, 2 * x) and following == n + 1

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(run, range(2000)))


def test_terminate_ends_runs_that_overlap():
    session, options, ended = session_of(ENDLESS), ort.RunOptions(), queue.Queue()
    for name in "ab":
        session.run_async(None, {"x": [1]}, lambda *report: ended.put(report), name, options)
    # This one has its turn while those go on.
    assert_allclose(session.run(None, {"x": [-1]})[0], np.sin(-1), 1e-6)
    assert ended.empty()
    options.terminate = True
    for outputs, _, failure in ended.get(timeout=60), ended.get(timeout=60):
        assert outputs == []
        assert "terminate" in failure
    with pytest.raises(state.Fail, match="terminate"):
        session.run(None, {"x": [-1]}, options)
    options.terminate = False
    assert session.run(None, {"x": [-1]}, options)[0] < 0


def test_run_async_calls_back_on_another_thread(affine):
    reports = queue.Queue()
    affine.run_async(
        ["next"], FEED, lambda *told: reports.put((*told, threading.get_ident())), "mine"
    )
    *report, thread = reports.get(timeout=60)
    assert report == [[5], "mine", ""]
    assert thread != threading.get_ident()


def test_run_async_reports_any_failure(affine):
    reports = queue.Queue()
    affine.run_async(None, FEED, lambda *told: reports.put(told), "mine", ort.SessionOptions())
    outputs, _, failure = reports.get(timeout=60)
    assert outputs == []
    assert "SessionOptions" in failure


def test_a_seed_repeats_random_values(monkeypatch):
    monkeypatch.setattr(ort._environment.settings, "seed", None)
    ort.set_seed(3)
    graph = "g (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }"
    first, second = (
        [session.run(None, {"x": X[0]})[0].tolist() for _ in range(2)]
        for session in (session_of(graph), session_of(graph))
    )
    assert first == second
    assert first[0] != first[1]


def test_an_ort_value_shares_its_memory():
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([1, 2], "tensor(float)", 1)
    for other in (
        value,
        ort.OrtValue.from_dlpack(array.__dlpack__()),
        ort.OrtValue.from_dlpack(value),
    ):
        assert other.data_ptr() == array.ctypes.data
    value.update_inplace(-X)
    assert_array_equal(array, -X)
    with pytest.raises(RuntimeError, match="cannot replace"):
        value.update_inplace(X.astype("d"))
    with pytest.raises(RuntimeError, match="'cuda'"):
        ort.OrtValue.ortvalue_from_numpy(array, "cuda")


def test_bfloat16_keeps_its_bits():
    session = session_of("g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }")
    bits = np.array([0x3F80, 0xC049], np.uint16)
    x = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    (y,) = session.run_with_ort_values(None, {"x": x})
    assert y.data_type() == "tensor(bfloat16)"
    assert_array_equal(y.numpy().view(np.uint16), bits ^ 0x8000)


def test_a_binding_reads_and_writes_the_callers_memory(affine):
    x, binding = X.copy(), affine.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("k", np.array(4))
    with pytest.raises(RuntimeError, match="no output is bound"):
        affine.run_with_iobinding(binding)
    binding.bind_output("next")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, x.shape, x.ctypes.data)
    for factor in 2, 4:
        affine.run_with_iobinding(binding)
        assert_array_equal(x, factor * X)
    assert [output.tolist() for output in binding.copy_outputs_to_cpu()] == [5, [[4, -8]]]

    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([2, 1], np.float32))
    with pytest.raises(RuntimeError, match=r"is bound to tensor\(float\)\[2, 1\]"):
        affine.run_with_iobinding(binding)
    with pytest.raises(RuntimeError, match="no input 'z'"):
        binding.bind_cpu_input("z", x)


def test_a_bound_output_keeps_its_memory_from_run_to_run(affine):
    binding, outputs = affine.io_binding(), []
    binding.bind_cpu_input("k", np.array(4))
    binding.bind_output("y")
    for x in X, -X, np.vstack([X, X]):
        binding.bind_cpu_input("x", x)
        affine.run_with_iobinding(binding)
        outputs += [value.numpy() for value in binding.get_outputs()]
    assert [y.tolist() for y in outputs] == [[[-2, 4]], [[-2, 4]], [[2, -4], [2, -4]]]


def launch(folder, *arguments):
    onnx.save(model_of(AFFINE), folder / "model.onnx")
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    command = [sys.executable, "-m", "limber.onnxruntime", *arguments]
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, SessionOptions

def run(k):
    return onnxruntime.InferenceSession("model.onnx").run(["next"], {"x": [[1, 2]], "k": [k]})[0]

if __name__ == "__main__":
    assert importlib.util.find_spec("onnxruntime") and SessionOptions is onnxruntime.SessionOptions
    assert "onnxruntime" in importlib.metadata.packages_distributions()["onnxruntime"]
    assert __file__.startswith("/")
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    subprocess.run([sys.executable, "-c", "from onnxruntime.capi import _pybind_state"], check=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.map(run, [1]), *sys.argv[1:], "onnx" in sys.modules)
    try:
        onnxruntime.InferenceSession("model.onnx").run(["z"], {"x": [[1, 2]], "k": [1]})
    except InvalidArgument:
        sys.exit(7)
"""


@pytest.mark.parametrize("start", [["app/main.py"], ["-m", "app.main"]], ids=["script", "module"])
def test_an_unedited_program_runs(tmp_path, start):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(PROGRAM)
    done = launch(tmp_path, *start, "-m", "--help")
    assert (done.returncode, done.stdout) == (7, "2 -m --help False\n"), done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "usage:"), (["no.py"], "no script 'no.py'")]
)
def test_a_bad_launch(tmp_path, arguments, message):
    done = launch(tmp_path, *arguments)
    assert done.returncode == 1
    assert message in done.stderr


@pytest.mark.parametrize(("devices", "provider"), [("0", "CUDA"), ("", "CPU")])
def test_the_cuda_provider_is_used_if_it_works(tmp_path, monkeypatch, devices, provider):
    use_double(monkeypatch.setenv)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", devices)
    (tmp_path / "main.py").write_text("""
import onnxruntime as ort
session = ort.InferenceSession("model.onnx", providers=ort.get_available_providers())
print(session.get_providers()[0], *session.run(["y"], {"x": [[1, 2]], "k": [1]}))""")
    done = launch(tmp_path, "main.py")
    assert done.stdout == f"{provider}ExecutionProvider [[2. 4.]]\n", done.stderr
    assert ("runs on the CPU" in done.stderr) == (provider == "CPU")
