"""Reductions whose rows the CPU takes in groups, against NumPy."""

import numpy as np
import pytest
from one_node import OneNode


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_a_product_is_right_on_each_side_of_the_limits_of_a_strip(tmp_path, rng, dtype):
    model = OneNode(tmp_path, "MatMul", *np.zeros((2, 1, 1, 1), dtype))
    sizes = [(31, 70, 9), (32, 1024, 8), (77, 1025, 3), (100, 65, 37), (40, 0, 5)]
    for rows, depth, columns in sizes:
        a = rng.integers(-99, 99, (2, rows, depth)).astype(dtype)
        b = rng.integers(-99, 99, (2, depth, columns)).astype(dtype)
        np.testing.assert_array_equal(model(a, b)[0], a @ b)


def test_a_transpose_of_several_bands(tmp_path, rng):
    model = OneNode(tmp_path, "Transpose", np.zeros((1, 1), np.float32))
    for shape in (512, 17), (1031, 40), (3, 600):
        x = rng.standard_normal(shape, np.float32)
        np.testing.assert_array_equal(model(x)[0], x.T)
