"""Seeds, overrides and calls that run together, through the C API of the shared library."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import limber
import numpy as np

# From the build that has the Python package, which is never sanitized.
BUILD = Path(limber.__file__).parents[2]
FLOAT32, DEFAULTS = 11, 3


class Tensor(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("rank", c_size_t),
        ("shape", c_void_p),
        ("data", POINTER(c_float)),
        ("size_in_bytes", c_size_t),
        ("device", c_int),
    )


class Call(ctypes.Structure):
    _fields_ = (
        ("session", c_void_p),
        ("inputs", POINTER(c_void_p)),
        ("count", c_size_t),
        ("outputs", c_void_p),
        ("error", c_void_p),
    )


def call(name, *arguments):
    """Gives what the function returns, as a pointer."""
    function = ctypes.CDLL(str(next(BUILD.rglob("liblimber.so"))))[f"limber_{name}"]
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def first_element(outputs, index):
    output, tensor = call("value_child", outputs, c_size_t(index)), Tensor()
    call("value_as_tensor", output, byref(tensor))
    element = tensor.data[0]
    call("value_free", output)
    return element


def test_a_session_takes_a_seed_and_overrides(compile_onnx):
    path = compile_onnx(
        """g (float x, float gain) => (float y, float noise) {
          y = Mul(x, gain) \n noise = RandomUniformLike(x) }""",
        gain=np.float32(2),
    ).path
    reference = limber.Session(limber.load(path), seed=9)
    model, outputs, three = c_void_p(), c_void_p(), c_float(3)
    assert not call("executable_load", bytes(path), byref(model))
    name = c_char_p(call("port_name", model, DEFAULTS, c_size_t(0)).value)
    session = call("session_new", model, 1, c_size_t(0), c_size_t(0))
    call("session_set_seed", session, c_uint64(9))
    value = call("value_tensor", byref(Tensor(FLOAT32, 0, None, ctypes.pointer(three), 4, 0)))
    inputs = (session, byref(value), c_size_t(1))
    overrides = (byref(name), byref(value), c_size_t(1))
    for run, arguments, y in [("run_overriding", inputs + overrides, 9), ("run", inputs, 6)]:
        assert not call(f"session_{run}", *arguments, byref(outputs))
        assert (first_element(outputs, 0), first_element(outputs, 1)) == (y, reference(3)[1])
        call("value_free", outputs)
    call("value_free", value)
    call("session_free", session)
    call("executable_free", model)


def test_calls_run_together_and_fail_alone(compile_onnx):
    graph = "g (float x, float sum) => (float y, float next) { next = Add(x, sum) y = Neg(next) }"
    model, three = c_void_p(), c_float(3)
    assert not call(
        "executable_load", bytes(compile_onnx(graph, "--state=sum=next").path), byref(model)
    )
    a, b = (call("session_new", model, 0, c_size_t(0), c_size_t(0)) for _ in range(2))
    value = call("value_tensor", byref(Tensor(FLOAT32, 0, None, ctypes.pointer(three), 4, 0)))
    inputs = ctypes.pointer(value)
    calls = (Call * 4)((a, inputs, 1), (b, inputs, 0), (a, inputs, 1), (b, inputs, 1))
    call("run_together", calls, c_size_t(4), 0, 0)
    assert [c.outputs and first_element(c_void_p(c.outputs), 0) for c in calls] == [
        -3,
        None,
        -6,
        -3,
    ]
    assert b"takes 1 input" in ctypes.string_at(call("error_message", c_void_p(calls[1].error)))
    for c in calls:
        call("value_free", c_void_p(c.outputs))
        call("error_free", c_void_p(c.error))
    for kind, handle in ("value", value), ("session", a), ("session", b), ("executable", model):
        call(f"{kind}_free", handle)
