"""The inline math functions and casts, against NumPy at a higher precision."""

import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAMES = {np.float32: "float", np.float64: "double"}
SPECIAL = [
    0,
    0.5,
    1,
    2,
    3,
    2.5,
    1e-40,
    88.8,
    89.4,
    89.5,
    709.7,
    745,
    2**24 - 1,
    3e38,
    np.inf,
    np.nan,
]


def arguments(rng, dtype):
    """Every magnitude, the usual ones densely, and the neighbours of 1 and of right angles."""
    size = np.dtype(dtype).itemsize
    steps = np.arange(-300, 300) * np.finfo(dtype).epsneg
    sizes = [
        np.frombuffer(rng.bytes(size * 50_000), dtype),
        *(rng.uniform(0, high, 30_000) for high in (1, 4, 100, 800, 4000, 2e8)),
        np.arange(50_000) * (np.pi / 2),
        1 + steps,
        np.pi / 2 + 10 * steps,
        SPECIAL,
    ]
    x = np.concatenate([np.asarray(part, dtype) for part in sizes])
    return np.concatenate([x, -x])


def assert_within_ulps(got, exact, ulps):
    rounded = exact.astype(got.dtype)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(got[is_special], rounded[is_special])
    is_signed = ~np.isnan(rounded)
    np.testing.assert_array_equal(np.signbit(got[is_signed]), np.signbit(rounded[is_signed]))
    errors = np.abs(got - exact) / np.spacing(np.abs(rounded))
    assert errors[~is_special].max() <= ulps


def unary(compile_onnx, op, dtype=np.float32):
    name = NAMES[dtype]
    model = compile_onnx(f"g ({name}[n] x) => ({name}[] y) {{ y = {op}(x) }}")
    return lambda x: model(x=x)["y"]


@pytest.mark.parametrize(
    "op", ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
)
def test_float32_functions_are_within_four_ulps(compile_onnx, rng, op):
    x = arguments(rng, np.float32)
    exact = getattr(np, op.lower().replace("a", "arc", op.startswith("A")))(x.astype(np.float64))
    assert_within_ulps(unary(compile_onnx, op)(x), exact, 4)


@pytest.mark.parametrize("op", ["Exp", "Log", "Tanh", "Sigmoid", "Sin", "Cos"])
def test_float64_functions_are_within_four_ulps(compile_onnx, rng, op):
    x = arguments(rng, np.float64)
    if op == "Sigmoid":
        x = x[~(x < -709)]
    wide = x.astype(np.longdouble)
    exact = 1 / (1 + np.exp(-wide)) if op == "Sigmoid" else getattr(np, op.lower())(wide)
    assert_within_ulps(unary(compile_onnx, op, np.float64)(x), exact, 4)


@pytest.mark.parametrize("op", ["Sin", "Cos"])
def test_a_wave_peaks_at_one_whatever_is_beside_it(compile_onnx, rng, op):
    wave = unary(compile_onnx, op)
    x = arguments(rng, np.float32)
    y = wave(x)
    assert np.nanmax(np.abs(y)) == 1
    assert wave(np.float32([np.pi / 2 if op == "Sin" else 0])) == 1
    order = rng.permutation(len(x))
    np.testing.assert_array_equal(wave(x[order]), y[order])


def test_pow_is_all_but_correctly_rounded(compile_onnx, rng):
    model = compile_onnx("g (float[n] x, float[n] y) => (float[] z) { z = Pow(x, y) }")
    x = arguments(rng, np.float32)
    # Results of every magnitude, whole exponents, and each pair of special values.
    y = rng.uniform(-110, 95, len(x)) / np.log(np.abs(x))
    y[::3] = y[::3].round()
    special = np.concatenate([SPECIAL, np.negative(np.float64(SPECIAL)), np.arange(4, 12)])
    x = np.append(x, np.repeat(special, len(special))).astype(np.float32)
    y = np.append(y, np.tile(special, len(special))).astype(np.float32)
    exact = np.power(x.astype(np.float64), y.astype(np.float64))
    assert_within_ulps(model(x=x, y=y)["z"], exact, 0.6)


@pytest.mark.parametrize("source", NAMES)
@pytest.mark.parametrize("target", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_casts_to_integers_saturate(compile_onnx, rng, source, target):
    model = compile_onnx(
        f"g ({NAMES[source]}[n] x) => ({target}[] y) {{ y = CastLike(x, like) }}",
        like=np.zeros((), target),
    )
    edges = source(2) ** np.arange(66, dtype=source)
    x = np.concatenate([edges, np.nextafter(edges, 0), edges - 0.5, SPECIAL]).astype(source)
    x = rng.permutation(np.append(x, -x))
    limits = np.iinfo(target)
    expected = [0 if np.isnan(v) else int(min(max(v, limits.min), limits.max)) for v in x.tolist()]
    assert model(x=x)["y"].tolist() == expected


def test_a_float_remainder_is_exact(compile_onnx, rng):
    model = compile_onnx("g (float[n] x, float[n] y) => (float[] z) { z = Mod<fmod = 1>(x, y) }")
    y = arguments(rng, np.float32)
    # Just beside a multiple is where a rounded quotient would be wrong.
    x = y * (2 ** rng.uniform(-2, 34, len(y))).round() * rng.choice([-1, 1], len(y))
    x = np.concatenate([x, rng.permutation(y), np.repeat(SPECIAL, len(SPECIAL))]).astype(np.float32)
    y = np.concatenate([y, y, np.tile(SPECIAL, len(SPECIAL))]).astype(np.float32)
    assert_within_ulps(model(x=x, y=y)["z"], np.fmod(x, y), 0)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32"])
def test_integer_division_is_exact_over_the_whole_range(compile_onnx, rng, dtype):
    model = compile_onnx(f"g ({dtype}[n] x, {dtype}[n] y) => ({dtype}[] q) {{ q = Div(x, y) }}")
    limits = np.iinfo(dtype)
    x, y = rng.integers(limits.min, limits.max + 1, (2, 20_000))
    x[::5], x[1::5] = limits.max, limits.min
    y >>= rng.integers(0, limits.bits, len(y))
    y[y == 0] = 1
    expected = np.abs(x) // np.abs(y) * np.sign(x) * np.sign(y)
    got = model(x=x.astype(dtype), y=y.astype(dtype))["q"]
    np.testing.assert_array_equal(got, expected.astype(dtype))
