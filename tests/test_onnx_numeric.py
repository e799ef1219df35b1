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


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize(
    ("image", "block", "attributes"),
    [
        ([9, 21], [3, 3], {"pads": [1, 1, 1, 1]}),
        ([9, 21], [2, 3], {"pads": [3, 0, 0, 6], "dilations": [1, 2]}),
        ([9, 21], [3, 2], {"strides": [1, 2]}),
        ([4, 3, 5], [2, 3, 1], {}),
    ],
)
def test_col2im_adds_up_its_blocks(compile_onnx, rng, image, block, attributes, is_fixed):
    spatial = len(image)
    pads = np.reshape(attributes.get("pads", [0] * 2 * spatial), (2, -1))
    strides, dilations = (attributes.get(key, [1] * spatial) for key in ("strides", "dilations"))
    padded = image + pads.sum(0)
    positions = (padded - np.subtract(block, 1) * dilations - 1) // strides + 1
    x = floats(rng, 2, 3, *block, *positions)
    expected = np.zeros((2, 3, *padded))
    for place in np.ndindex(*block):
        starts = np.multiply(place, dilations)
        pixels = (..., *map(slice, starts, starts + positions * strides, strides))
        expected[pixels] += x[(slice(None), slice(None), *place)]
    shapes = {"image": image, "block": block}
    given = "" if is_fixed else f", int64[{spatial}] image, int64[{spatial}] block"
    listed = ", ".join(
        f"{key} = {value}" for key, value in ({"strides": strides} | attributes).items()
    )
    model = compile_onnx(
        f"g (float[b, c, n] x{given}) => (float[] y) {{ y = Col2Im<{listed}>(x, image, block) }}",
        **shapes if is_fixed else {},
    )
    got = model(x=x.reshape(2, -1, positions.prod()), **{} if is_fixed else shapes)["y"]
    inside = (..., *map(slice, pads[0], pads[0] + image))
    np.testing.assert_allclose(got, expected[inside], 0, 1e-5)


def test_tile_repeats_rows_of_any_length(compile_onnx, rng):
    model = compile_onnx(
        "g (float[m, n] x, int64[2] repeats) => (float[] y) { y = Tile(x, repeats) }"
    )
    for shape, repeats in [((3, 19), [2, 3]), ((2, 1), [1, 9]), ((2, 0), [2, 2]), ((2, 9), [1, 0])]:
        x = floats(rng, *shape)
        np.testing.assert_array_equal(model(x=x, repeats=repeats)["y"], np.tile(x, repeats))


@pytest.mark.parametrize("step", [1, 3, 10**6])
@pytest.mark.parametrize("low", [-(2**63), -20, 2**63 - 1 - 36 * 10**6, 2**63 - 109])
def test_keys_are_found_whether_close_together_or_not(tmp_path, low, step):
    keys = [key for key in range(low, low + 37 * step, step) if key < 2**63]
    near = [key + gap for key in keys for gap in (-1, 0, 1) if -(2**63) <= key + gap < 2**63]
    x = np.array([*near, -(2**63), 0, 2**63 - 1])
    table = {"keys_int64s": keys, "values_int64s": range(len(keys))}
    model = OneNode(tmp_path, "LabelEncoder", x, ml_opset=2, default_int64=-7, **table)
    model.expect([x], [[keys.index(key) if key in keys else -7 for key in x.tolist()]])


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [(1, 3, 2, 2), (0, 0, 0, 5)])
def test_an_image_is_padded_from_its_own_pixels(compile_onnx, rng, mode, pads):
    model = compile_onnx(
        f'g (float[b, 2, h, w] x) => (float[] y) {{ y = Pad<mode = "{mode}">(x, pads, , axes) }}',
        pads=pads,
        axes=[2, 3],
    )
    for size in [(5, 21), (2, 2), (1, 1)]:
        x = floats(rng, 2, 2, *size)
        expected = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]], mode)
        np.testing.assert_array_equal(model(x=x)["y"], expected)
