"""Long float32 sums and small results, against float64."""

import numpy as np
import pytest

# Terms of one sign, where one chain of a million is off by a thousandth or more.
LONG = 1_000_003


def relative_error(got, expected):
    return np.abs(got / expected - 1).max()


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, LONG), [1]), ((LONG, 3), [0]), ((500_000, 2, 3), [0, 2])]
)
def test_a_long_sum_loses_no_terms(compile_onnx, rng, shape, axes):
    extents = ", ".join("n" if extent > 3 else str(extent) for extent in shape)
    model = compile_onnx(
        f"g (float[{extents}] x) => (float[] y) {{ y = ReduceSum<keepdims = 0>(x, axes) }}",
        axes=axes,
    )
    x = rng.uniform(0.9, 1.1, shape).astype(np.float32)
    assert relative_error(model(x=x)["y"], x.sum(tuple(axes), np.float64)) < 3e-7


def test_a_sum_of_more_than_2_to_the_24_ones_is_exact(compile_onnx):
    model = compile_onnx(
        """g (float[1, 2] x, int64[2] shape) => (float[] y) {
          ones = Expand(x, shape)
          y = ReduceSum<keepdims = 0>(ones, axes)
        }""",
        axes=[0],
    )
    count = 3 << 23
    assert model(x=np.ones((1, 2), np.float32), shape=[count, 2])["y"].tolist() == [count] * 2


@pytest.mark.parametrize("rows", [1, 3, 13])
@pytest.mark.parametrize("weights", ["constant", "given", "transposed", "after a ReLU"])
def test_a_deep_product_loses_no_terms(compile_onnx, rng, rows, weights):
    depth = 200_003
    x = rng.uniform(0.9, 1.1, (rows, depth)).astype(np.float32)
    w = rng.uniform(0.9, 1.1, (depth, 17)).astype(np.float32)
    if weights == "constant":
        got = compile_onnx("g (float[m, k] x) => (float[] y) { y = MatMul(x, w) }", w=w)(x=x)
    elif weights == "after a ReLU":
        x[:, ::2] = 0
        graph = "g (float[m, k] x) => (float[] y) { r = Relu(x) y = MatMul(r, w) }"
        got = compile_onnx(graph, w=w)(x=x)
    else:
        flip = int(weights == "transposed")
        model = compile_onnx(
            f"g (float[m, k] x, float[a, b] w) => (float[] y) {{ y = Gemm<transB = {flip}>(x, w) }}"
        )
        got = model(x=x, w=w.T.copy() if flip else w)
    assert relative_error(got["y"], x.astype(np.float64) @ w) < 4e-6


def test_exp_keeps_its_subnormal_tail(compile_onnx):
    model = compile_onnx("g (float[n] x) => (float[] y) { y = Exp(x) }")
    x = np.append(np.linspace(-110, 88.7, 20_001), [-np.inf, -1e30]).astype(np.float32)
    smallest = np.finfo(np.float32).smallest_subnormal
    np.testing.assert_allclose(
        model(x=x)["y"], np.exp(x.astype(np.float64)), rtol=4e-7, atol=smallest
    )
