"""The same calls on limber.onnxruntime and on ONNX Runtime give the same values and exceptions."""

import os
import subprocess
import sys

import limber.onnxruntime
import numpy as np
import onnx.parser
import onnxruntime
import pytest

MODEL = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["" : 21], producer_name: "p", metadata_props: ["a" : "b"]>
g (float[n, 2] x, int64[?] k, seq(float[m]) s, optional(float[2]) p, bool[1] d = {1})
  => (float[] y, float[a, b] z, seq(float[m]) t, optional(float[2]) q, bool[1] e) {
    y = Relu(x)
    z = Gather(x, k)
    t = Identity(s)
    q = Identity(p)
    e = Not(d)
}""").SerializeToString()
X = np.array([[1, -2]], np.float32)
FEED = {"x": X, "k": [0, 0], "s": [X[0]]}


def run(outputs=None, **changes):
    return lambda ort: ort.InferenceSession(MODEL).run(outputs, FEED | changes)


def describe(ort):
    session = ort.InferenceSession(MODEL)
    ports = session.get_inputs() + session.get_outputs() + session.get_overridable_initializers()
    metadata = session.get_modelmeta()
    return [
        [(port.name, port.type, port.shape) for port in ports],
        [getattr(metadata, name) for name in dir(metadata) if name[0] != "_"],
        session.get_provider_options(),
        [session._providers, session._provider_options, session._model_path, session._model_bytes],
    ]


def defaults(ort):
    return [
        {name: int(value) if hasattr(value, "name") else value}
        for options in (ort.SessionOptions(), ort.RunOptions())
        for name in dir(options)
        if name[0] != "_" and not callable(value := getattr(options, name, print))
    ]


def terminate(ort):
    options = ort.RunOptions()
    options.terminate = True
    return ort.InferenceSession(MODEL).run(None, FEED, options)


def bind(ort, shape=(1, 2)):
    model = """<ir_version: 10, opset_import: ["" : 21]>
        g (float[n, 2] x) => (y, z) { y = Neg(x) z = Abs(x) }"""
    session = ort.InferenceSession(onnx.parser.parse_model(model).SerializeToString())
    binding, y = session.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type(shape, np.float32)
    binding.bind_cpu_input("x", X)
    binding.bind_output("z")
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    values = [(v.shape(), v.data_type(), v.device_name()) for v in binding.get_outputs()]
    return values, binding.copy_outputs_to_cpu(), y.numpy()


CALLS = {
    "describe": describe,
    "defaults": defaults,
    "release": lambda ort: (ort.package_name, ort.version, ort.has_collective_ops()),
    "policies": lambda ort: {
        name: int(policy)
        for name, policy in ort.OrtExecutionProviderDevicePolicy.__members__.items()
    },
    "all outputs": run(),
    "some outputs": run(["e", "y", "y"], d=np.array([False]), p=X[0]),
    "lists": run(x=[[1, 2]], s=[]),
    "wrong type": run(x=X.astype("d")),
    "wrong rank": run(x=X[0]),
    "wrong extent": run(x=X.T),
    "wrong index": run(k=[7]),
    "ragged": run(x=[[1], [1, 2]]),
    "unknown input": run(other=X),
    "unknown output": run(["other"]),
    "missing input": lambda ort: ort.InferenceSession(MODEL).run(None, {}),
    "missing file": lambda ort: ort.InferenceSession("no such model.onnx"),
    "no model": lambda ort: ort.InferenceSession(b"no model"),
    "bad providers": lambda ort: ort.InferenceSession(MODEL, None, [3], enable_fallback=0),
    "unknown entry": lambda ort: ort.SessionOptions().get_session_config_entry("a"),
    "terminate": terminate,
    "bind": bind,
    "bind wrongly": lambda ort: bind(ort, (2, 2)),
}


def outcome(call, runtime):
    try:
        return repr(call(runtime))
    except Exception as error:
        return type(error).__name__


@pytest.mark.parametrize("name", CALLS)
def test_both_do_the_same(name):
    expected = outcome(CALLS[name], onnxruntime)
    assert outcome(CALLS[name], limber.onnxruntime) == expected
    assert expected not in ("AttributeError", "NameError", "ParseError", "TypeError")


@pytest.mark.parametrize(
    "kind",
    [
        "InferenceSession",
        "IOBinding",
        "OrtDevice",
        "OrtMemoryInfo",
        "OrtValue",
        "RunOptions",
        "SessionOptions",
    ],
)
def test_every_member_is_there_or_is_refused_by_name(kind):
    theirs, ours = (dir(getattr(ort, kind)) for ort in (onnxruntime, limber.onnxruntime))
    assert [name for name in theirs if name[0] != "_" and name not in ours] == []


def test_an_unedited_program_still_has_the_real_tools(tmp_path):
    (tmp_path / "main.py").write_text("""
import onnxruntime
from onnxruntime.quantization import quantize_dynamic
print(onnxruntime.get_build_info())""")
    command = [sys.executable, "-m", "limber.onnxruntime", tmp_path / "main.py"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output(command, env=environment).startswith(b"Limber")
