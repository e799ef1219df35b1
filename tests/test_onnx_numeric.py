"""Stable logarithms, gates, experts and deformable convolutions, with no extent fixed."""

import numpy as np
import pytest
from one_node import OneNode, check, floats

from tools.cases import RefusalError


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize(("op", "function"), [("Log1p", np.log1p), ("Expm1", np.expm1)])
def test_small_values_keep_their_digits(tmp_path, op, function, dtype):
    sizes = np.geomspace(1e-30, 1e3, 400)
    x = np.concatenate([sizes, -sizes, [0, -1, 1e38, np.inf, -np.inf, np.nan]]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = function(x.astype("d")).astype(dtype)
    np.testing.assert_allclose(OneNode(tmp_path, op, x)(x)[0], expected, 4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("op", "factor"), [("Elu", 1), ("Celu", 1), ("Selu", 1.67326319217681885 * 1.05070102214813232)]
)
def test_exponential_units_keep_small_values(tmp_path, op, factor):
    x = np.append(-np.geomspace(1e-30, 1e3, 400), [0, -np.inf, np.nan]).astype("f")
    expected = factor * np.expm1(x.astype("d"))
    np.testing.assert_allclose(OneNode(tmp_path, op, x)(x)[0], expected, 4 * np.finfo("f").eps)


@pytest.mark.parametrize("axis", [0, -1])
def test_a_running_log_sum_exp(tmp_path, rng, axis):
    special = np.array([[-np.inf, -np.inf, 1, np.inf, 2], [-1e3, 1e3, 0, np.nan, np.inf]], "f")
    model = OneNode(tmp_path, "LogCumSumExp", special, axis=axis)
    for x in special, floats(rng, 1, 1), floats(rng, 0, 3), floats(rng, 9, 100_000):
        with np.errstate(invalid="ignore"):
            expected = np.logaddexp.accumulate(x.astype("d"), axis)
        np.testing.assert_allclose(model(x)[0], expected, 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [("GeGLU", {}), ("GeGLU", {"approximate": "tanh"}), ("SwiGLU", {"alpha": 1.7})],
)
def test_a_gate_does_not_broadcast(tmp_path, rng, op, attributes):
    model = check(tmp_path, op, floats(rng, 3, 20), floats(rng, 3, 20), **attributes)
    with pytest.raises(RefusalError, match=r"shape \[3, 20\], but it has \[1, 20\]"):
        model(floats(rng, 3, 20), floats(rng, 1, 20))


@pytest.mark.parametrize("transposed", [0, 1])
def test_each_row_meets_the_experts_that_it_chose(tmp_path, rng, transposed):
    weights, bias = floats(rng, 6, 7, 19), floats(rng, 6, 19)
    weights = weights.swapaxes(1, 2).copy() if transposed else weights

    def inputs(rows, selections):
        return floats(rng, rows, 7), weights, rng.integers(1, 6, (rows, selections)), bias

    model = check(tmp_path, "GroupedMatMul", *inputs(40, 2), transB=transposed)
    for shape in (1, 1), (0, 2), (2, 0):
        model.check(*inputs(*shape))
    with pytest.raises(RefusalError, match="group index -1, but there are 6"):
        model(floats(rng, 1, 7), weights, np.array([[-1]]), bias)


@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 3)])
def test_a_deformable_convolution(tmp_path, rng, group, offset_group):
    x, w = floats(rng, 2, 6, 4, 4), floats(rng, 2, 6 // group, 2, 3)
    offsets, mask = (floats(rng, 2, offset_group * 6 * count, 2, 2) for count in (2, 1))
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 2]}
    inputs = x, w, offsets, floats(rng, 2), mask
    check(tmp_path, "DeformConv", *inputs, group=group, offset_group=offset_group, **window)


def test_a_deformable_convolution_of_one_axis_interpolates(tmp_path):
    inputs = (
        np.array([[[2, 4, 8]]], "f"),
        np.ones((1, 1, 1), "f"),
        np.array([[[-0.5, 0.25, 9]]], "f"),
    )
    assert OneNode(tmp_path, "DeformConv", *inputs)(*inputs)[0].tolist() == [[[1, 5, 0]]]
