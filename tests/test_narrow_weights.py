"""Weights in 16 bits or in blocks: those that a file holds so, and those that --weights makes."""

import re

import ml_dtypes
import numpy as np
import pytest
from contrib_nodes import codes, floats, pack, scales
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference import ReferenceEvaluator

from tools.cases import RefusalError, compare
from tools.cuda_cases import use_double

DEPTH, COLUMNS = 300, 203
PRODUCT = f"g (float[n, {DEPTH}] x) => (float y) {{ y = MatMul(x, w) }}"
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def bits_of_a_weight(model):
    return 8 * model.path.stat().st_size / (DEPTH * COLUMNS)


def check_product(model, rng, w):
    for rows in 0, 1, 3, 7, 50:
        x = floats(rng, rows, DEPTH)
        np.testing.assert_allclose(model(x=x)["y"], x @ w.astype("d"), 0, 1e-4 * abs(w).max())


@pytest.mark.parametrize("name", HALVES)
@pytest.mark.parametrize("node", ["MatMul(h, w)", "Gemm<transB=1>(h, turned)"])
def test_a_model_in_16_bits_stays_so(compile_onnx, rng, name, node):
    w = floats(rng, DEPTH, COLUMNS).astype(HALVES[name])
    graph = f"""g (float[n, {DEPTH}] x) => (float y) {{
      h = CastLike(x, like) p = {node} y = Cast<to=1>(p) }}"""
    model = compile_onnx(graph, w=w, turned=w.T, like=w[0, 0])
    assert bits_of_a_weight(model) < 18
    x = floats(rng, 5, DEPTH).astype(w.dtype).astype("f")
    np.testing.assert_allclose(model(x=x)["y"], x @ w.astype("f"), 2**-8, 1e-4)


@pytest.mark.parametrize("name", HALVES)
def test_float32_is_narrowed_only_without_loss(compile_onnx, rng, name):
    w = floats(rng, DEPTH, COLUMNS).astype(HALVES[name]).astype("f")
    w[0, 0] = 2**-24  # The least float16.
    model = compile_onnx(PRODUCT, w=w)
    assert bits_of_a_weight(model) < 18
    identity = np.eye(DEPTH, dtype="f")
    np.testing.assert_array_equal(model(x=identity)["y"], w)
    w[-1, -1] = 1 + 2**-20
    np.testing.assert_array_equal(compile_onnx(PRODUCT, w=w)(x=identity)["y"], w)


def rounded_in_blocks(w, bits):
    """Each 32 weights of a column, to the levels that span them and 0."""
    blocks = np.pad(w.astype("d"), [(0, -DEPTH % 32), (0, 0)]).reshape(-1, 32, COLUMNS)
    low, high = blocks.min(1, keepdims=True, initial=0), blocks.max(1, keepdims=True, initial=0)
    step = np.maximum((high - low) / (2**bits - 1), 1e-30)
    zero = np.rint(-low / step)
    levels = np.clip(np.rint(blocks / step) + zero, 0, 2**bits - 1)
    return ((levels - zero) * step).reshape(-1, COLUMNS)[:DEPTH]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(("flag", "bits"), [("int4", 4), ("int8-blocks", 8), ("bf16", 16)])
def test_weights_on_request(compile_onnx, rng, monkeypatch, flag, bits, target):
    use_double(monkeypatch.setenv)
    w = floats(rng, DEPTH, COLUMNS)
    w[:64, 0], w[:, 1], w[:, 2] = 0, abs(w[:, 1]), -2
    model = compile_onnx(PRODUCT, f"--weights={flag}", f"--target={target}", w=w)
    stored = w.astype(ml_dtypes.bfloat16).astype("f") if bits == 16 else rounded_in_blocks(w, bits)
    check_product(model, rng, stored)
    assert bits_of_a_weight(model) < bits + 4
    if bits < 16:
        percent = 100 * np.linalg.norm(stored - w) / np.linalg.norm(w)
        assert re.search(f"as {flag} changes them by {percent:.2g}%.* of MatMul", model.warnings)


@pytest.mark.parametrize("flag", ["f32", "bf16", "int4", "int8-blocks"])
@pytest.mark.parametrize("special", [np.nan, np.inf, 3.4e38])
def test_weights_that_no_narrow_form_holds_are_kept(compile_onnx, rng, flag, special):
    w = rng.integers(0, 2, (DEPTH, COLUMNS)).astype("f")
    w[5, 7], w[6, 7] = special, -special
    x = floats(rng, 2, DEPTH)
    x[:, 5:7] = 1e-37, 0
    with np.errstate(invalid="ignore"):
        expected = x @ w
    got = compile_onnx(PRODUCT, f"--weights={flag}", w=w)(x=x)["y"]
    compare({"y": np.delete(got, 7, 1)}, {"y": np.delete(expected, 7, 1)})
    np.testing.assert_array_equal(np.isfinite(got), np.isfinite(expected))


@pytest.mark.parametrize(
    ("dtype", "axis", "block", "transposes"),
    [
        (ml_dtypes.int4, 0, 32, False),
        (ml_dtypes.uint4, 0, 256, True),
        (ml_dtypes.int4, 0, 48, False),
        (ml_dtypes.uint4, None, 0, False),
        (np.int8, 1, 0, True),
        (np.uint8, 0, 16, False),
        # These have no blocks of 16 along the depth.
        (np.int8, 0, 0, False),
        (np.uint8, 0, 10, True),
        (ml_dtypes.int4, 1, 16, False),
    ],
)
def test_dequantised_weights(compile_onnx, rng, dtype, axis, block, transposes):
    levels = codes(rng, dtype, DEPTH, COLUMNS)
    index, shape = ..., ()
    if axis is not None:
        index = np.arange(levels.shape[axis]) // max(block, 1)
        shape = [levels.shape[1 - axis] if block else 1] * 2
        shape[axis] = index[-1] + 1
    scale, zero = scales(rng, *shape), codes(rng, dtype, *shape)
    spread = [p.astype("f").take(index, axis) if shape else p.astype("f") for p in (scale, zero)]
    weights = {"levels": levels, "scale": scale, "zero": zero}
    weights = {name: x.T if transposes else x for name, x in weights.items()}
    if shape and not block:
        weights |= {"scale": scale.ravel(), "zero": zero.ravel()}
    graph = f"""g (float[n, {DEPTH}] x) => (float y) {{
      w = DequantizeLinear<axis={(axis or 0) ^ transposes}, block_size={block}>(levels, scale, zero)
      y = Gemm<transB={int(transposes)}>(x, w) }}"""
    model = compile_onnx(graph, **weights)
    check_product(model, rng, (levels.astype("f") - spread[1]) * spread[0])
    if (block > 0 and block % 16 == 0) if axis == 0 else block == 0:
        assert bits_of_a_weight(model) < ml_dtypes.iinfo(dtype).bits + 6


def test_a_dequantised_table_stays_narrow(compile_onnx, rng):
    graph = """g (int64[n] ids) => (float y) {
      table = DequantizeLinear<axis=0>(levels, scale) y = Gather(table, ids) }"""
    levels, scale = codes(rng, np.int8, DEPTH, COLUMNS), scales(rng, DEPTH)
    model, ids = compile_onnx(graph, levels=levels, scale=scale), np.array([7, -1, 0])
    compare(model(ids=ids), {"y": (levels * scale[:, None])[ids]})
    assert bits_of_a_weight(model) < 9


def test_four_bit_constants_are_only_cast_or_dequantised(compile_onnx):
    levels = np.array([-8, 7, -1], ml_dtypes.int4)
    model = compile_onnx("g () => (float y) { y = Cast<to=1>(levels) }", levels=levels)
    compare(model(), {"y": levels.astype("f")})
    for graph in "(int4 y) { y = Add(levels, levels) }", "(int4 levels) { y = Cast<to=1>(levels) }":
        with pytest.raises(RefusalError, match="4-bit constant"):
            compile_onnx(f"g () => {graph}", levels=levels)
    with pytest.raises(RefusalError, match="4-bit constant"):
        compile_onnx("g (float[3] x) => (int4 y) { y = QuantizeLinear(x, x, z) }", z=levels)


def convolve(x, w, stride, dilation, groups):
    """With one element of padding before, and two after."""
    reach = [(taps - 1) * dilation + 1 for taps in w.shape[2:]]
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 2), (1, 2)]), reach, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("bcyxij,fcij->bfyx", *part) for part in parts], 1)


@pytest.mark.parametrize(
    ("types", "channels", "kernel", "stride", "dilation", "groups"),
    [
        ("Bb", 3, (3, 3), 2, 1, 1),
        ("bB", 35, (3, 2), 1, 2, 1),
        ("BB", 13, (2, 3), 2, 1, 1),
        ("bb", 64, (1, 1), 1, 1, 1),
        ("Bb", 6, (3, 3), 1, 1, 6),
        ("BB", 80, (3, 3), 1, 1, 2),
    ],
)
def test_convolutions_of_bytes(
    compile_onnx, rng, types, channels, kernel, stride, dilation, groups
):
    w, w_zero = codes(rng, types[1], 18, channels // groups, *kernel), codes(rng, types[1], 18)
    x_zero, x_scale, w_scale = codes(rng, types[0]), scales(rng), scales(rng, 18)
    window = f"""<pads=[1, 1, 2, 2], strides=[{stride}, {stride}],
                  dilations=[{dilation}, {dilation}], group={groups}>"""
    graph = f"""g ({x_zero.dtype}[b, {channels}, h, v] x) => (int32 sums, float y) {{
      sums = ConvInteger{window}(x, w, x_zero, w_zero)
      real_x = DequantizeLinear(x, x_scale, x_zero)
      real_w = DequantizeLinear<axis=0>(w, w_scale, w_zero)
      y = Conv{window}(real_x, real_w, w_scale) }}"""
    model = compile_onnx(graph, w=w, w_zero=w_zero, x_zero=x_zero, x_scale=x_scale, w_scale=w_scale)
    for batch, height, width in (2, 9, 12), (1, 2, 2), (0, 4, 4):
        x = codes(rng, types[0], batch, channels, height, width)
        centred = x.astype("i") - x_zero, w.astype("i") - w_zero[:, None, None, None]
        sums = convolve(*centred, stride, dilation, groups)
        y = (sums.astype("f") * x_scale + 1) * w_scale[:, None, None]
        compare(model(x=x), {"sums": sums, "y": y})


def loop_over(step):
    """`step` makes `next` from the state `h` and the row `r`."""
    return f"""y, all = Scan<num_scan_inputs=1, body=b (float[1, 64] h, float[1, 64] r)
      => (float[1, 64] next, float[1, 64] each) {{ {step} each = Identity(next) }}>(start, rows)"""


# What the passes over products look for. `@(x)` multiplies by the weights.
SURROUNDINGS = {
    "table": "e = Gather(table, ids) y = @(e)",
    "constant": "p = @(table) y = Gather(p, ids)",
    "rectified row": "s = ReduceSum(x, zero) r = Relu(s) y = @(r)",
    "softmax": "p = Softmax(x) y = @(p)",
    "scores": "s = @(x) p = Softmax(s) y = MatMul(p, table)",
    "columns": "p = @(x) q = Mul(p, half) y = Slice(q, one, nine, one)",
    "transposed": "t = Transpose<perm=[1, 0, 2]>(rows) p = @(t) y = Transpose(p)",
    "pair": "a = @(x) t = Tanh(x) b = @(t) c = MatMul(x, table) y = Sum(a, b, c)",
    "recurrence": loop_over("a = @(h) b = @(r) s = Add(a, b) next = Tanh(s)"),
    "joined": loop_over(
        "a = Slice(h, zero, nine, one) b = Slice(r, nine, end, one) "
        "j = Concat<axis=1>(a, b) s = @(j) next = Tanh(s)"
    ),
    "greedy": loop_over(
        "s = @(h) best = ArgMax<axis=1, keepdims=0>(s) e = Gather(table, best) next = Add(e, r)"
    ),
}


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("name", SURROUNDINGS)
def test_blocks_pass_through_the_optimiser(compile_onnx, rng, name, bits):
    levels, scale = rng.integers(0, 2**bits, (64, 2, 32)), floats(rng, 64, 2) / 2**bits / 2
    w = ((levels - 2**bits // 2) * scale[..., None]).reshape(64, 64).T.astype("f")
    weights = {"w": w, "packed": pack(levels, bits), "scale": scale, "half": np.float32(0.5)}
    weights |= {"table": floats(rng, 64, 64), "start": floats(rng, 1, 64)}
    weights |= {"zero": [0], "one": [1], "nine": [9], "end": [64]}
    nodes = f"rows = Unsqueeze(x, one) {SURROUNDINGS[name]}"

    def compiled(product):
        body = re.sub(r"@\((\w+)\)", product, nodes)
        return compile_onnx(
            f"g (float[n, 64] x, int64[n] ids) => (float y) {{ {body} }}", **weights
        )

    reference = ReferenceEvaluator(compiled(r"MatMul(\1, w)").model)
    attributes = f"K=64, N=64, bits={bits}, block_size=32"
    model = compiled(rf"com.microsoft.MatMulNBits<{attributes}>(\1, packed, scale)")
    for n in 1, 11:
        inputs = {"x": floats(rng, n, 64), "ids": rng.integers(0, 64, n)}
        compare(model(**inputs), {"y": reference.run(None, inputs)[0]})
