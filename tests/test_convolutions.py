"""The convolutions that have a schedule of their own on the CPU, against NumPy."""

import re

import numpy as np
import pytest
from one_node import floats

from tools.cases import compare


def convolve(x, w, groups, strides, dilations, pads):
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    spans = (np.array(w.shape[2:]) - 1) * dilations + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    windows = windows[tuple(slice(None, None, step) for step in [1, 1, *strides, *dilations])]
    positions = windows.shape[2 : x.ndim]
    windows = windows.reshape(len(x), groups, w.shape[1], np.prod(positions), w[0, 0].size)
    filters = w.reshape(groups, -1, w.shape[1], w[0, 0].size).astype(np.float64)
    return np.einsum("ngcpk,gfck->ngfp", windows, filters).reshape(len(x), len(w), *positions)


def is_routine(model):
    return "\n  convolution\n" in model.inspect("--kernels")


def biased_layer(compile_onnx, rng, groups, channels, filters, kernel, window):
    """One Conv, and a function that compares it with NumPy on an input of given sizes."""
    w, b = floats(rng, groups * filters, channels, *kernel), floats(rng, groups * filters)
    attributes = ", ".join(f"{name}={value}" for name, value in window.items())
    model = compile_onnx(
        f"""g (float[n, {groups * channels}, {", ".join("dhw"[: len(kernel)])}] x) => (float y) {{
          y = Conv<{attributes}, group={groups}>(x, w, b) }}""",
        w=w,
        b=b,
    )

    def check(batch, sizes):
        x = floats(rng, batch, groups * channels, *sizes)
        y = convolve(x, w, groups, **window) + b.reshape(-1, *[1] * len(kernel))
        compare(model(x=x), {"y": y.astype("f")})

    return model, check


@pytest.mark.parametrize("seed", range(12))
def test_narrow_groups_follow_the_definition(compile_onnx, seed):
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 3
    groups, channels, filters = [(32, 4, 4), (3, 1, 9), (17, 16, 24), (2, 7, 1)][seed % 4]
    kernel, strides, dilations = (rng.integers(1, top, rank).tolist() for top in (4, 4, 3))
    pads = rng.integers(0, 4, 2 * rank).tolist()
    window = {"strides": strides, "dilations": dilations, "pads": pads}
    model, check = biased_layer(compile_onnx, rng, groups, channels, filters, kernel, window)
    assert is_routine(model)
    for batch in (0, 2):
        check(batch, rng.integers(5, [900, 30, 10][rank - 1], rank))


@pytest.mark.parametrize("seed", range(12))
def test_an_image_with_its_channels_first_is_not_transposed(compile_onnx, seed):
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 2
    groups, channels, filters = [(1, 1, 9), (1, 3, 40), (6, 1, 1)][seed % 3]
    kernel, strides, dilations = (rng.integers(k, k + 2, rank).tolist() for k in (2, 1, 1))
    pads = rng.integers(1, 4, 2 * rank).tolist()
    window = {"strides": strides, "dilations": dilations, "pads": pads}
    model, check = biased_layer(compile_onnx, rng, groups, channels, filters, kernel, window)
    assert not re.search(rf"^kernel .*x{groups * filters}\]", model.inspect("--kernels"), re.M)
    for batch in (0, 1, 2):
        check(batch, rng.integers(5, 50, rank))


@pytest.mark.parametrize("filters", [2, 3])
def test_several_filters_of_each_channel_between_other_layers(compile_onnx, rng, filters):
    first, w = floats(rng, 20, 4, 1, 1), floats(rng, 20 * filters, 1, 3, 2)
    model = compile_onnx(
        """g (float[n, 4, height, width] x) => (float y) {
          a = Conv(x, first)
          y = Conv<group=20, pads=[1, 0, 1, 1]>(a, w) }""",
        first=first,
        w=w,
    )
    x = floats(rng, 2, 4, 9, 7)
    y = convolve(np.einsum("nchw,fcij->nfhw", x, first), w, 20, [1, 1], [1, 1], [1, 0, 1, 1])
    compare(model(x=x), {"y": y.astype("f")})


def test_calls_of_one_shape_keep_their_own_weights(compile_onnx, rng):
    first, second = floats(rng, 2, 12, 3, 3)
    model = compile_onnx(
        """g (float[1, 12, n] x, float[2, 12, 3, 3] given) => (float y) {
          a = Conv<group=4>(x, first)
          b = Conv<group=4>(a, second)
          y = Scan<num_scan_inputs=1, body=step (float[1, 12, m] c, float[12, 3, 3] w)
              => (float[1, 12, m] d) { d = Conv<group=4, pads=[1, 1]>(c, w) }>(b, given) }""",
        first=first,
        second=second,
    )
    assert is_routine(model)
    x, given = floats(rng, 1, 12, 40), floats(rng, 2, 12, 3, 3)
    y = x
    for w, pad in [(first, 0), (second, 0), (given[0], 1), (given[1], 1)]:
        y = convolve(y, w, 4, [1], [1], [pad, pad])
    compare(model(x=x, given=given), {"y": y.astype("f")})


def test_a_transposed_convolution_in_groups(compile_onnx, rng):
    w, x = floats(rng, 6, 3, 5), floats(rng, 2, 6, 11)
    model = compile_onnx(
        """g (float[n, 6, t] x) => (float y) {
          y = ConvTranspose<group=3, strides=[2], pads=[1, 2]>(x, w) }""",
        w=w,
    )
    assert is_routine(model)
    terms = np.einsum("ngct,gcfk->kngft", x.reshape(2, 3, 2, 11), w.reshape(3, 2, 3, 5))
    y = np.zeros((2, 9, 25), "f")
    for tap, term in enumerate(terms):
        y[..., tap : tap + 21 : 2] += term.reshape(2, 9, 11)
    compare(model(x=x), {"y": y[..., 1:-2]})


@pytest.mark.parametrize("channels", [8, 131])
def test_bytes_in_groups_are_exact(compile_onnx, rng, channels):
    w = rng.integers(100, 128, (68, channels, 3, 3), np.int8)
    x = rng.integers(200, 256, (1, 17 * channels, 9, 7), np.uint8)
    model = compile_onnx(
        """g (uint8[1, c, h, w] x) => (int32 y) {
          y = ConvInteger<group=17, pads=[1, 1, 1, 1]>(x, k, zero) }""",
        k=w,
        zero=np.uint8(3),
    )
    assert is_routine(model)
    y = convolve(x - 3.0, w, 17, [1, 1], [1, 1], [1] * 4)
    compare(model(x=x), {"y": y.astype(np.int32)})


@pytest.mark.parametrize(
    ("channels", "kernel", "declared"),
    [
        (8, 3, "5, 8, 3, 3"),
        (515, 3, "5, 515, 3, 3"),
        (2, 17, "5, 2, 17, 17"),
        (100, 3, "f, c, 3, 3"),
    ],
)
def test_bytes_whose_weights_are_inputs_are_exact_matmuls(
    compile_onnx, rng, channels, kernel, declared
):
    w = rng.integers(100, 128, (5, channels, kernel, kernel), np.int8)
    zero = np.arange(-128, -123, dtype=np.int8)
    model = compile_onnx(
        f"""g (uint8[n, c, h, w] x, int8[{declared}] k) => (int32 y) {{
          y = ConvInteger<pads=[1, 0, 1, 2], strides=[1, 2]>(x, k, x_zero, k_zero) }}""",
        x_zero=np.uint8(3),
        k_zero=zero,
    )
    assert "matmul" in model.inspect("--kernels")
    for batch in (0, 2):
        x = rng.integers(240, 256, (batch, channels, 18, 19), np.uint8)
        y = convolve(x - 3.0, w - 1.0 * zero[:, None, None, None], 1, [1, 2], [1, 1], [1, 0, 1, 2])
        compare(model(x=x, k=w), {"y": y.astype(np.int32)})


@pytest.mark.parametrize(
    ("weights", "groups", "flags", "is_taken"),
    [
        ((8, 4, 5, 5, 2), 1, [], True),
        ((8, 4, 3, 3, 3), 1, [], False),
        ((32, 1, 3, 3, 3), 32, [], False),
        ((32, 16, 3, 3, 3), 2, [], False),
        ((32, 4, 3, 3, 3), 8, ["--target=cuda"], False),
    ],
)
def test_what_is_taken(compile_onnx, rng, weights, groups, flags, is_taken):
    w, x = floats(rng, *weights), floats(rng, 1, weights[1] * groups, 7, 8, 9)
    graph = f"g (float{list(x.shape)} x) => (float y) {{ y = Conv<group={groups}>(x, w) }}"
    model = compile_onnx(graph, *flags, w=w)
    assert is_routine(model) == is_taken
    if is_taken:
        compare(model(x=x), {"y": convolve(x, w, groups, [1] * 3, [1] * 3, [0] * 6).astype("f")})
