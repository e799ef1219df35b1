"""Each op is read by the rules of its file's opset. Expected values follow the specification's
text, through NumPy or ONNX's reference evaluator."""

import math
from fractions import Fraction

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tools.cases import RefusalError, compare

f16, f32, f64 = np.float16, np.float32, np.float64
INF = np.inf


@pytest.fixture
def run(compile_onnx):
    """Runs `node`, whose inputs have dynamic sizes unless they are among the `constants`."""

    def run_node(opset, node, constants=None, **inputs):
        def declare(name, x):
            kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype))
            sizes = ", ".join(f"{name}{axis}" for axis in range(x.ndim))
            return f"{kind.lower()}{f'[{sizes}]' if sizes else ''} {name}"

        given = ", ".join(declare(name, x) for name, x in inputs.items())
        results = ", ".join(f"float {name}" for name in node.split(" = ")[0].split(", "))
        graph = f"g ({given}) => ({results}) {{ {node} }}"
        model = compile_onnx(graph, opset=opset, **constants or {})
        run_node.reference = lambda: ReferenceEvaluator(model.model).run(None, inputs)
        outputs = list(model(**inputs).values())
        return outputs if len(outputs) > 1 else outputs[0]

    return run_node


def close(got, expected):
    compare({"y": got}, {"y": np.asarray(expected)})


def same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def floats(rng, *shape):
    return rng.standard_normal(shape, f32)


@pytest.mark.parametrize(
    ("op", "function", "kind"),
    [
        ("Add", np.add, f32),
        ("Div", np.divide, f32),
        ("Pow", np.power, f32),
        ("Greater", np.greater, f32),
        ("Equal", np.equal, np.int32),
        ("Xor", np.not_equal, bool),
    ],
)
def test_old_broadcasts_start_at_their_axis(run, rng, op, function, kind):
    a, b = (rng.integers(kind is f32, 3, shape).astype(kind) for shape in ((3, 3, 3), 3))
    y = run(6, f"y = {op}<broadcast=1, axis=1>(a, b)", a=a, b=b)
    close(y, function(a, b[:, None]))


def test_old_broadcasts_without_an_axis_match_the_end(run, rng):
    a, b = floats(rng, 3, 3), floats(rng, 3)
    close(run(1, "y = Sub<broadcast=1>(a, b)", a=a, b=b), a - b)
    close(run(6, "y = Gemm<broadcast=1>(a, a, b)", a=a, b=b), a @ a + b)


@pytest.mark.parametrize(("opset", "shape"), [(6, (3, 1)), (7, 3)])
def test_old_prelu_has_a_slope_for_each_channel(run, rng, opset, shape):
    x, slope = floats(rng, 2, 3, 3), floats(rng, 3)
    close(run(opset, "y = PRelu(x, s)", x=x, s=slope), np.where(x < 0, x * slope.reshape(shape), x))


@pytest.mark.parametrize(
    ("opset", "alpha", "gamma"), [(1, 1.6732, 1.0507), (6, 1.6732632, 1.050701)]
)
def test_the_defaults_of_selu(run, opset, alpha, gamma):
    y = run(opset, "y = Selu(x)", x=f32([-INF, 1]))
    np.testing.assert_allclose(y, [-alpha * gamma, gamma], 3e-7)


def test_old_clip_defaults_to_the_largest_float(run):
    same(run(6, "y = Clip<min=0.0>(x)", x=f32([-1, INF])), f32([0, np.finfo(f32).max]))


def test_old_cast_names_its_type(run):
    same(run(1, 'y = Cast<to="INT16">(x)', x=f32([-2.5, 7])), np.int16([-2, 7]))


@pytest.mark.parametrize(("fmod", "function"), [(0, np.mod), (1, np.fmod)])
def test_remainders_of_floats(run, fmod, function):
    values = f32([-INF, -7.5, -2, 0, 2, 7.5, INF, np.nan])
    with np.errstate(all="ignore"):
        expected = function(values[:, None], values)
    same(run(28, f"y = Mod<fmod={fmod}>(a, b)", a=values[:, None], b=values), expected)


@pytest.mark.parametrize("kind", [np.int8, np.int64])
def test_signed_shifts_out_of_range_leave_the_sign(run, kind):
    width = np.iinfo(kind).bits
    x, by = kind([[-8], [8]]), kind([1, width - 1, width, -1])
    right = run(28, 'y = BitShift<direction="RIGHT">(x, by)', x=x, by=by)
    same(right, kind([[-4, -1, -1, -1], [4, 0, 0, 0]]))
    left = run(28, 'y = BitShift<direction="LEFT">(x, by)', x=x, by=by)
    same(left, kind([[-16, 0, 0, 0], [16, 0, 0, 0]]))


@pytest.mark.parametrize(("opset", "last"), [(9, 0), (11, 1)])
def test_one_hot_counts_from_the_end_since_opset_11(run, opset, last):
    y = run(opset, "y = OneHot(i, depth, v)", {"depth": 2, "v": f32([0, 1])}, i=np.int64([0, -1]))
    same(y, f32([[1, 0], [0, last]]))


@pytest.mark.parametrize("bounds", [(0, 0.1, 0.01), (0, -0.8, -0.16), (1, 3, 0.5), (1, 0, 1)])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_float_range_has_its_exact_length(run, bounds, is_constant):
    start, limit, delta = f32(bounds)
    given = {"a": start, "b": limit, "d": delta}
    node = "y = Range(a, b, d)"
    y = run(11, node, given) if is_constant else run(11, node, **given)
    close(y, np.arange(float(start), float(limit), float(delta)).astype(f32))


@pytest.mark.parametrize("stash", [1, 11])
def test_a_float16_range_does_not_stall(run, stash):
    y = run(27, f"y = Range<stash_type={stash}>(a, b, d)", a=f16(2040), b=f16(2060), d=f16(1))
    same(y, np.arange(2040, 2060).astype(f16))


@pytest.mark.parametrize("kind", [np.int32, np.int64, np.uint32, np.uint64])
def test_integer_means_truncate_and_do_not_overflow(run, kind):
    low, high = np.iinfo(kind).min, np.iinfo(kind).max
    rows = [[high] * 3, [low] * 3, [high, high, 3], [low, low + 2, 1], [low, high, 0], [1, 2, 2]]
    y = run(13, "y = ReduceMean<axes=[1], keepdims=0>(x)", x=kind(rows))
    same(y, kind([int(Fraction(sum(row), 3)) for row in rows]))


@pytest.mark.parametrize("op", ["ScatterElements", "ScatterND"])
@pytest.mark.parametrize("kind", [np.int8, np.int64, np.uint64, f16])
def test_scattered_means_round_down_and_do_not_overflow(run, op, kind):
    low, high = (-60000, 60000) if kind is f16 else (np.iinfo(kind).min, np.iinfo(kind).max)
    indices = np.int32([0, -3, 1, 1]).reshape((4, 1) if op == "ScatterND" else 4)
    x, updates = kind([high, low, 5]), kind([high, 2, low, 3])
    node = f'y = {op}<reduction="mean">(x, i, u)'
    means = [Fraction(2 * high + 2, 3), Fraction(2 * low + 3, 3), 5]
    expected = kind([float(mean) if kind is f16 else math.floor(mean) for mean in means])
    same(run(29, node, {"i": indices}, x=x, u=updates), expected)


def test_a_scatter_with_no_coordinates_updates_everything(run, rng):
    x, updates = floats(rng, 2, 3), floats(rng, 4, 2, 3)
    indices = {"i": np.zeros((4, 0), np.int64)}
    y = run(29, 'y = ScatterND<reduction="add">(x, i, u)', indices, x=x, u=updates)
    close(y, x + updates.sum(0))


@pytest.mark.parametrize(("reduction", "expected"), [("add", [1, 1, 0]), ("mul", [0, 0, 0])])
def test_scatters_combine_booleans(run, reduction, expected):
    node = f'y = ScatterElements<reduction="{reduction}">(x, i, u)'
    y = run(18, node, x=np.bool([0, 1, 0]), i=np.int64([0, 1, 1]), u=np.bool([1, 0, 1]))
    same(y, np.bool(expected))


@pytest.mark.parametrize("shape", [(3,), (2, 3, 4)])
def test_gemm_takes_any_rank_since_opset_29(run, rng, shape):
    a, b, c = floats(rng, *shape), floats(rng, 3, 5), floats(rng, 5)
    y = run(29, "y = Gemm<transA=1, beta=2.0>(a, b, c)", a=a, b=b, c=c)
    close(y, (a.mT if a.ndim > 1 else a) @ b + 2 * c)


@pytest.mark.parametrize(("factor", "a"), [(0.5, 3), (-2.0, 2**60 + 1)])
def test_integer_gemm_rounds_once(run, factor, a):
    node = f"y = Gemm<alpha={factor}, beta={factor}>(a, b, b)"
    y = run(13, node, a=np.int64([[a]]), b=np.int64([[1]]))
    same(y, np.int64([[int(Fraction(factor) * (a + 1))]]))


def standardized(x, axes):
    x = f64(x)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize("kind", [f16, f64])
def test_layer_statistics_have_the_stash_type(run, rng, kind):
    x = kind(floats(rng, 3, 8))
    y, mean, inverse = run(17, "y, m, i = LayerNormalization(x, s)", x=x, s=np.ones(8, kind))
    close(y, kind(standardized(x, 1)))
    close(mean, f32(f64(x).mean(1, keepdims=True)))
    close(inverse, f32((f64(x).var(1, keepdims=True) + 1e-5) ** -0.5))


def test_a_stash_type_of_float64_is_honoured(run):
    x, node = f32([[1e30, -1e30]]), "y = GroupNormalization<num_groups=1, stash_type=11>(x, s, b)"
    close(run(21, node, x=x, s=f32([1, 1]), b=f32([0, 0])), f32([[1, -1]]))


@pytest.mark.parametrize(("kind", "scale_kind"), [(f16, f32), (f32, f16)])
def test_rms_normalization_gives_the_type_of_its_scale(run, kind, scale_kind):
    y = run(23, "y = RMSNormalization(x, s)", x=kind([[3, -3]]), s=scale_kind([2, 4]))
    close(y, scale_kind([[2, -4]]))


@pytest.mark.parametrize(
    ("opset", "attributes", "shape", "given", "laid_out"),
    [
        (6, "<is_test=1>", (2, 3, 3), 3, (3, 1)),
        (6, "<is_test=1, spatial=0>", (2, 3, 3), 3, (3, 1)),
        (7, "<spatial=0>", (2, 3, 3), (3, 3), (3, 3)),
        (9, "", (4,), 1, 1),
    ],
)
def test_batch_normalization_for_inference(run, rng, opset, attributes, shape, given, laid_out):
    x, p = floats(rng, *shape), rng.random(given, f32) + 1
    y = run(opset, f"y = BatchNormalization{attributes}(x, p, p, p, p)", x=x, p=p)
    p = p.reshape(laid_out)
    close(y, (x - p) / np.sqrt(p + 1e-5) * p + p)


@pytest.mark.parametrize(("opset", "mode"), [(6, ""), (9, ""), (15, ", training_mode=1")])
def test_batch_normalization_for_training(run, rng, opset, mode):
    x, p = floats(rng, 4, 3, 5), rng.random(3, f32)
    node = f"y, m, v = BatchNormalization<momentum=0.75{mode}>(x, p, p, p, p)"
    y, mean, variance = run(opset, node, x=x, p=p)
    close(y, f32(standardized(x, (0, 2)) * p[:, None] + p[:, None]))
    close(mean, 0.75 * p + 0.25 * x.mean((0, 2)))
    close(variance, 0.75 * p + 0.25 * x.var((0, 2)))


def test_mean_variance_normalization_over_all_axes(run, rng):
    x = floats(rng, 2, 3)
    y = run(29, "y = MeanVarianceNormalization<axes: ints = [], epsilon=0.5>(x)", x=x)
    close(y, (x - x.mean()) / (x.std() + 0.5))


@pytest.mark.parametrize(("opset", "axes"), [(11, (1, 2)), (13, 1)])
def test_old_softmax_flattens(run, rng, opset, axes):
    x = floats(rng, 2, 3, 4)
    close(run(opset, "y = Softmax<axis=1>(x)", x=x), np.exp(x) / np.exp(x).sum(axes, keepdims=True))


def test_logarithms_of_sums_keep_small_terms(run):
    x = f32([[0, -30, -31], [5, 5, -INF], [-INF, 0, -INF]])
    exact = np.logaddexp.reduce(f64(x), 1, keepdims=True)
    np.testing.assert_allclose(run(13, "y = LogSoftmax(x)", x=x), x - exact, 1e-5)
    x = np.vstack([x, f32([[-INF] * 3, [INF, 0, INF], [np.nan, 0, 0]])])
    y = run(13, "y = ReduceLogSumExp<axes=[1]>(x)", x=x)
    np.testing.assert_allclose(y, np.vstack([exact, [[-INF], [INF], [np.nan]]]), 1e-5)


@pytest.mark.parametrize("op", ["Hardmax", "Softmax", "LogSoftmax"])
def test_an_empty_axis_normalizes_to_nothing(run, op):
    x = np.zeros((2, 0), f32)
    same(run(13, f"y = {op}(x)", x=x), x)


def test_an_old_rnn_with_a_threshold(run):
    node = 'y = RNN<output_sequence=1, hidden_size=1, activations=["ThresholdedRelu"]>(x, w, r)'
    y = run(1, node, {"w": f32([[[1]]]), "r": f32([[[0]]])}, x=f32([[[0.5], [1], [2]]]))
    same(y.ravel(), f32([0, 1, 2]))


@pytest.mark.parametrize(
    ("opset", "attributes", "alpha", "beta"),
    [(17, "", 25 / 46, 21 / 46), (29, "", 0.54, 0.46), (29, "<alpha=0.75, beta=0.25>", 0.75, 0.25)],
)
def test_the_coefficients_of_a_hamming_window(run, opset, attributes, alpha, beta):
    y = run(opset, f"y = HammingWindow{attributes}(n)", n=np.int64(8))
    close(y, f32(alpha - beta * np.cos(np.arange(8) * np.pi / 4)))


@pytest.mark.parametrize("size", [(5, 5), (4, 7)])
def test_unpooling_indices_count_through_the_output_shape(run, rng, size):
    x, window = floats(rng, 2, 2, *size), "<kernel_shape=[2, 2], strides=[2, 2]>"
    peaks, places = run(22, f"y, i = MaxPool{window}(x)", x=x)
    y = run(22, f"y = MaxUnpool{window}(p, i, s)", {"s": x.shape}, p=peaks, i=places)
    same(y, np.where(np.isin(x, peaks), x, 0))


@pytest.mark.parametrize("op", ["GlobalLpPool<p=1.5>", "LpPool<p=1.5, kernel_shape=[2]>"])
def test_the_first_lp_pools_had_a_float_exponent(run, op):
    close(run(1, f"y = {op}(x)", x=f32([[[4, -9]]])), f32([[[35 ** (1 / 1.5)]]]))


def test_valid_means_no_padding(run):
    node = 'y = MaxPool<kernel_shape=[2], auto_pad="VALID", pads=[1, 1]>(x)'
    same(run(12, node, x=f32([[[1, 2, 3]]])), f32([[[2, 3]]]))


def test_the_first_upsample_had_a_scale_for_each_side(run, rng):
    x = floats(rng, 1, 2, 2, 2)
    y = run(1, "y = Upsample<height_scale=2.0, width_scale=3.0>(x)", x=x)
    same(y, x.repeat(2, 2).repeat(3, 3))


def test_the_first_resize_rounds_up_where_it_shrinks(run):
    y = run(10, "y = Resize(x, s)", {"s": f32([1.5, 0.6])}, x=f32([[1, 2, 3, 4], [5, 6, 7, 8]]))
    same(y, f32([[1, 3], [1, 3], [5, 7]]))


@pytest.mark.parametrize(("before", "after"), [(14, 16), (20, 12), (26, 64)])
@pytest.mark.parametrize("mapping", ["asymmetric", "half_pixel"])
def test_resizing_to_a_size_finds_the_exact_neighbour(run, before, after, mapping):
    node = f'y = Resize<coordinate_transformation_mode="{mapping}", nearest_mode="floor">(x, , , s)'
    half = Fraction(mapping == "half_pixel", 2)
    expected = [max(math.floor((i + half) * before / after - half), 0) for i in range(after)]
    same(run(19, node, {"s": [after]}, x=np.arange(before)), np.int64(expected))


def test_a_symmetric_resize_finds_the_exact_neighbour(run):
    mode = 'coordinate_transformation_mode="half_pixel_symmetric", nearest_mode="floor"'
    y = run(19, f"y = Resize<{mode}>(x, , s)", {"s": f32([2.5])}, x=np.arange(7))
    same(y, np.maximum((4 * np.arange(17) - 2) // 10, 0))


def test_interpolation_keeps_large_integers(run):
    x = np.int32([2**30 + 1, 2**30 + 5])
    node = 'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , s)'
    same(run(19, node, {"s": [3]}, x=x), np.int32([x[0], x[0] + 2, x[1]]))
    node = 'y = GridSample<mode="nearest", align_corners=1>(x, g)'
    same(run(20, node, x=x[None, None], g=f32([[[-1], [1]]])), x[None, None])


def test_the_largest_sample_of_a_small_region_beside_a_large_one(run, rng):
    x, regions = -1 - rng.random((1, 1, 8, 8), f32), f32([[1.2, 1.2, 2.1, 2.1], [1, 1, 6.5, 6.5]])
    y = run(16, 'y = RoiAlign<mode="max">(x, r, b)', x=x, r=regions, b=np.int64([0, 0]))
    assert (y < 0).all()
    close(y, run.reference()[0])


def test_a_backward_slice_of_nothing(run):
    x, bounds = np.zeros(0, f32), {"back": [-1], "end": [-(2**63)], "axes": [0]}
    same(run(13, "y = Slice(x, back, end, axes, back)", bounds, x=x), x)


@pytest.mark.parametrize(
    ("opset", "node", "constants", "message"),
    [
        (6, "y = Add<axis=0>(x, k)", {"k": f32([1, 2])}, "without broadcast"),
        (6, "y = Add<broadcast=1, axis=2>(x, x)", {}, "from axis 2"),
        (13, "y = Gemm(x, k)", {"k": f32([[1], [1]])}, "needs rank 2"),
        (22, "y = LpNormalization<p=3>(x)", {}, "p = 3"),
        (22, "y = GlobalLpPool<p=0>(x)", {}, "p = 0"),
        (9, "y, m, v, s = BatchNormalization(x, k, k, k, k)", {"k": f32([1, 1])}, "saved"),
        (15, "y, m, v = BatchNormalization(x, k, k, k, k)", {"k": f32([1, 1])}, "not in training"),
        (13, "y = NegativeLogLikelihoodLoss(x, k)", {"k": [[0, -1], [0, 0]]}, "target -1"),
        (13, "y = NegativeLogLikelihoodLoss(x, k)", {"k": [[0], [0]]}, "its targets"),
        (24, "y = TensorScatter<axis=0>(x, x)", {}, "batch axis"),
        (24, "y = TensorScatter(x, k)", {"k": f32([[[1, 1]]])}, "leading sizes"),
        (17, "y = STFT(x, k, w, k)", {"k": 1, "w": f32([1, 1])}, "frame_length"),
        (19, "y = Resize(x, , s, k)", {"s": f32([1, 1, 1]), "k": [2, 2, 2]}, "both scales and"),
        (20, "y = AffineGrid(x, k)", {"k": [3, 1, 2, 2]}, "batch size"),
        (22, "y = MaxUnpool<kernel_shape=[1]>(x, k)", {"k": np.full((2, 2, 2), -1)}, "index -1"),
    ],
)
def test_what_the_specification_rules_out_is_refused(run, opset, node, constants, message):
    with pytest.raises(RefusalError, match=message):
        run(opset, node, constants, x=np.ones((2, 2, 2), f32))


def test_a_range_too_long_for_int64_is_refused(compile_onnx):
    model = compile_onnx("g (int64 a, int64 b, int64 c) => (int64[] y) { y = Range(a, b, c) }")
    assert model(a=2**63 - 3, b=2**63 - 1, c=1)["y"].tolist() == [2**63 - 3, 2**63 - 2]
    with pytest.raises(RefusalError, match="further than int64 holds"):
        model(a=-(2**62) - 9, b=2**62 + 9, c=2**61)
