"""Reductions whose rows the CPU takes in groups, against NumPy."""

import numpy as np
import pytest
from one_node import OneNode, floats


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_a_product_is_right_on_each_side_of_the_limits_of_a_strip(tmp_path, rng, dtype):
    model = OneNode(tmp_path, "MatMul", *np.zeros((2, 1, 1, 1), dtype))
    sizes = [(31, 70, 9), (32, 1024, 8), (77, 1025, 3), (100, 65, 37), (40, 0, 5)]
    for rows, depth, columns in sizes:
        a = rng.integers(-99, 99, (2, rows, depth)).astype(dtype)
        b = rng.integers(-99, 99, (2, depth, columns)).astype(dtype)
        np.testing.assert_array_equal(model(a, b)[0], a @ b)


def test_a_small_filter_of_one_channel_copies_no_windows(compile_onnx, rng):
    w = floats(rng, 5, 1, 3, 3)
    model = compile_onnx(
        "g (float[n, 1, height, width] x) => (float y) { y = Conv<pads=[1, 1, 1, 1]>(x, w) }", w=w
    )
    assert "matmul" not in model.inspect("--kernels")
    for height, width in (1, 1), (7, 16), (20, 45):
        x = floats(rng, 2, 1, height, width)
        padded = np.pad(x[:, 0], [(0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
        expected = np.einsum("nhwij,fij->nfhw", windows, w[:, 0])
        np.testing.assert_allclose(model(x=x)["y"], expected, atol=1e-5)
