"""Sorting, suppression and the FFT, at sizes that reach each of their paths."""

import numpy as np
import pytest

NAMES = {np.float32: "float", np.float64: "double", np.int64: "int64", np.uint64: "uint64"}


def awkward_rows(rng, dtype, n):
    """Spread out, full of ties, sorted, and with the best at a regular step."""
    if np.issubdtype(dtype, np.floating):
        spread = rng.standard_normal(n) * 10.0 ** rng.integers(-20, 20, n)
        ties = rng.choice([-np.inf, -1, -0.0, 0, 2, np.inf, np.nan, -np.nan], n)
    else:
        limits = np.iinfo(dtype)
        spread = rng.integers(limits.min, limits.max, n, dtype)
        ties = rng.choice(np.array([limits.min, 0, 1, limits.max], dtype), n)
    rows = [spread, ties, np.sort(spread), (np.arange(n) % 16 == 0) * np.arange(n), np.ones(n)]
    return np.stack([row.astype(dtype) for row in rows])


@pytest.mark.parametrize("dtype", NAMES)
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_a_stable_sort_cut_short(compile_onnx, rng, dtype, largest):
    model = compile_onnx(
        f"""g ({NAMES[dtype]}[r, n] x, int64[1] k) => ({NAMES[dtype]}[] y, int64[] i) {{
          y, i = TopK<largest = {largest}>(x, k)
        }}"""
    )
    for n, k in [(40, 40), (300, 17), (300, 300), (9001, 5), (9001, 100), (9001, 3000)]:
        x = awkward_rows(rng, dtype, n)
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
        got = model(x=x, k=[k])
        np.testing.assert_array_equal(got["i"], order)
        np.testing.assert_array_equal(got["y"], np.take_along_axis(x, order, 1))


def suppress(boxes, scores, most, overlap, least):
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(1)
    left = np.argsort(-scores, kind="stable")
    left = left[scores[left] > least]
    kept = []
    while len(left) and len(kept) < most:
        box, left = left[0], left[1:]
        kept.append(box)
        sides = np.minimum(high[box], high[left]) - np.maximum(low[box], low[left])
        shared = sides.clip(0).prod(1)
        left = left[~(shared > overlap * (areas[box] + areas[left] - shared))]
    return kept


@pytest.mark.parametrize(
    ("n", "most", "least"),
    [(7, 9, -1), (3000, 5, 0.5), (3000, 60, 0), (3000, 3000, -np.inf), (3000, 9, np.inf)],
)
def test_suppression_keeps_what_a_greedy_search_does(compile_onnx, rng, n, most, least):
    model = compile_onnx(
        """g (float[b, n, 4] boxes, float[b, c, n] scores) => (int64[] y) {
          y = NonMaxSuppression(boxes, scores, most, overlap, least)
        }""",
        most=[most],
        overlap=np.float32([0.25]),
        least=np.float32([least]),
    )
    # Whole coordinates make the areas exact. Some boxes are flipped, and some empty.
    boxes = rng.integers(0, 20, (2, n, 4)).astype(np.float32)
    scores = rng.standard_normal((2, 2, n)).astype(np.float32)
    scores[:, 1] = rng.choice([np.nan, -np.inf, 0, 0.5, 1, np.inf], (2, n))
    expected = [
        [b, c, box]
        for b, c in np.ndindex(2, 2)
        for box in suppress(boxes[b], scores[b, c], most, 0.25, least)
    ]
    assert model(boxes=boxes, scores=scores)["y"].tolist() == expected


LENGTHS = [1, 2, 3, 4, 6, 11, 12, 14, 18, 22, 35, 54, 64, 400, 441, 1009, 2018, 4096, 100_003]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("parts", "inverse"), [(1, 0), (1, 1), (2, 0), (2, 1)])
def test_a_transform_of_any_length_is_accurate(compile_onnx, rng, dtype, parts, inverse):
    # One call takes them all, so that plans are reused and evicted.
    lengths = LENGTHS + LENGTHS[::-3]
    name = NAMES[dtype]
    inputs = ", ".join(f"{name}[2, s{i}, {parts}] x{i}, int64 n{i}" for i in range(len(lengths)))
    outputs = ", ".join(f"{name}[] y{i}" for i in range(len(lengths)))
    nodes = " ".join(f"y{i} = DFT<inverse = {inverse}>(x{i}, n{i})" for i in range(len(lengths)))
    model = compile_onnx(f"g ({inputs}) => ({outputs}) {{ {nodes} }}")
    given = {}
    for i, n in enumerate(lengths):
        samples = max(1, n + rng.integers(-3, 2))
        given |= {f"x{i}": rng.standard_normal((2, samples, parts)).astype(dtype), f"n{i}": n}
    got = model(**given)
    for i, n in enumerate(lengths):
        signal = given[f"x{i}"] @ np.array([1, 1j])[:parts]
        expected = (np.fft.ifft if inverse else np.fft.fft)(signal, n)
        error = np.linalg.norm(got[f"y{i}"] @ np.array([1, 1j]) - expected)
        assert error <= 8 * np.finfo(dtype).eps * np.linalg.norm(expected), n
