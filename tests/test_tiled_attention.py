"""Attention in tiles, whose blocks have 256 keys and whose bands have 384 queries."""

import numpy as np
import pytest
from conftest import Compiled
from contrib_nodes import LOWEST, softmax
from one_node import floats

from tools.cases import RefusalError, compare

LENGTHS = (1, 1), (8, 33), (13, 255), (50, 256), (7, 257), (383, 40), (385, 513), (790, 300)


def tiled(compile_onnx, ports, nodes, **weights):
    ports = f"float[b, h, n, d] q, float[b, h, d, m] k, float[b, h, m, w] v{ports}"
    graph = f"g ({ports}) => (float y) {{ s = MatMul(q, k) {nodes} y = MatMul(p, v) }}"
    return is_tiled(compile_onnx(graph, **weights))


def is_tiled(model):
    assert "softmax_matmul" in model.inspect("--bytecode")
    return model


def qkv(rng, queries, keys, depth=5, width=7, heads=2):
    shapes = {"q": (queries, depth), "k": (depth, keys), "v": (keys, width)}
    return {name: floats(rng, 2, heads, *shape) for name, shape in shapes.items()}


def attend(scores, values):
    with np.errstate(invalid="ignore"):
        return (softmax(scores.astype("d")) @ values).astype("f")


def test_any_lengths_and_widths(compile_onnx, rng):
    model = tiled(compile_onnx, "", "p = Softmax(s)")
    widths = (1, 1), (16, 16), (17, 33), (64, 15), (130, 100), (3, 48), (0, 3), (3, 0)
    cases = [*zip(LENGTHS, widths, strict=True), ((0, 9), (4, 4)), ((9, 0), (4, 4))]
    for lengths, sizes in [*cases, ((385, 513), (20, 24)), ((790, 300), (33, 17))]:
        x = qkv(rng, *lengths, *sizes)
        compare(model(**x), {"y": attend(x["q"] @ x["k"], x["v"])})


def test_scores_far_apart(compile_onnx, rng):
    model = tiled(compile_onnx, "", "p = Softmax(s)")
    x = qkv(rng, 20, 700, depth=1)
    x["k"][:] = np.linspace(-300, 300, 700)
    compare(model(**x), {"y": attend(x["q"] @ x["k"], x["v"])})


def masks(rng, queries, keys):
    """Causal, a window, scattered, and whole rows and blocks hidden."""
    distance = np.arange(queries)[:, None] + keys - queries - np.arange(keys)
    rows = np.arange(queries)[:, None] % 40 > 20
    yield distance >= 0
    yield abs(distance) < 20
    yield rng.random(distance.shape) < 0.02
    yield rows & (np.arange(keys) >= 256)


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST])
@pytest.mark.parametrize("kind", ["bool", "float"])
def test_masks(compile_onnx, rng, kind, hidden):
    """A row that sees nothing is NaN, or the mean of the values if the mask is finite."""
    nodes = "t = Where(mask, s, low)" if kind == "bool" else "t = Add(s, mask)"
    low = np.float32(hidden)
    model = tiled(compile_onnx, f", {kind}[n, m] mask", f"{nodes} p = Softmax(t)", low=low)
    for lengths in LENGTHS[1::2] + LENGTHS[-2:-1]:
        x = qkv(rng, *lengths, heads=1)
        for shown in masks(rng, *lengths):
            mask = shown if kind == "bool" else np.where(shown, np.float32(0), low)
            expected = attend(np.where(shown, x["q"] @ x["k"], low), x["v"])
            compare(model(**x, mask=mask), {"y": expected})


@pytest.mark.parametrize("zeroes_nan", [False, True])
def test_nan_spreads_only_where_it_is_seen(compile_onnx, rng, zeroes_nan):
    weigh = "u = Softmax(t) bad = IsNaN(u) p = Where(bad, zero, u)"
    nodes = f"t = Where(mask, s, low) {weigh if zeroes_nan else 'p = Softmax(t)'}"
    numbers = {"low": np.float32(-np.inf), "zero": np.float32(0)}
    model = tiled(compile_onnx, ", bool[n, m] mask", nodes, **numbers)
    x, mask = qkv(rng, 600, 600), np.tri(600, k=-1, dtype=bool)
    x["q"][0, 0, 100] = x["k"][0, 1, 0, 3] = x["k"][1, 0, 2, 400] = np.nan
    x["k"][1, 1, 0, 300] = np.inf
    expected = attend(np.where(mask, x["q"] @ x["k"], -np.inf), x["v"])
    assert 0.3 < np.isnan(expected).mean() < 0.5
    compare(model(**x, mask=mask), {"y": np.nan_to_num(expected) if zeroes_nan else expected})


@pytest.mark.parametrize("window", [-1, 0, 100])
def test_grouped_heads_under_a_causal_mask(compile_onnx, rng, window):
    graph = f"""g (float[b, 6, n, 12] q, float[b, 2, n, 12] k, float[b, 2, n, 20] v) => (float y) {{
      y = Attention<is_causal=1, left_window_size={window}, softcap=2.0, scale=0.5>(q, k, v) }}"""
    model = is_tiled(compile_onnx(graph, opset=25))
    for n in 1, 9, 130, 530:
        q, k, v = floats(rng, 1, 6, n, 12), floats(rng, 1, 2, n, 12), floats(rng, 1, 2, n, 20)
        scores = 2 * np.tanh(q @ k.repeat(3, 1).swapaxes(2, 3) / 4)
        shown = np.tri(n, dtype=bool) & ~np.tri(n, k=-1 - window % 1000, dtype=bool)
        expected = attend(np.where(shown, scores, -np.inf), v.repeat(3, 1))
        compare(model(q=q, k=k, v=v), {"y": expected})


def test_heads_merged_for_the_products_and_split_for_the_mask(compile_onnx, rng):
    graph = """g (float[6, n, 5] q, float[6, 5, n] k, float[6, n, 7] v, float[2, 1, 1, n] mask)
        => (float y) {
      s = MatMul(q, k)
      sides = Shape<start=1>(s)
      by_head = Concat<axis=0>(heads, sides)
      split = Reshape<allowzero=1>(s, by_head)
      masked = Add(split, mask)
      new_sides = Shape<start=2>(masked)
      whole = Concat<axis=0>(all, new_sides)
      merged = Reshape<allowzero=1>(masked, whole)
      p = Softmax(merged)
      y = MatMul(p, v) }"""
    model = is_tiled(compile_onnx(graph, heads=[2, 3], all=[6]))
    for n in 1, 20, 300:
        x = {name: a.reshape(6, *a.shape[2:]) for name, a in qkv(rng, n, n, heads=3).items()}
        mask = 3 * floats(rng, 2, 1, 1, n)
        expected = attend(x["q"] @ x["k"] + mask[:, 0].repeat(3, 0), x["v"])
        compare(model(**x, mask=mask), {"y": expected})


def test_threads_do_not_change_a_bit(compile_onnx, rng, tmp_path):
    nodes = "t = Where(mask, s, low) p = Softmax(t)"
    model = tiled(compile_onnx, ", bool[n, m] mask", nodes, low=np.float32(-np.inf))
    for lengths in LENGTHS[-3:]:
        for mask in masks(rng, *lengths):
            np.savez(tmp_path / "in.npz", **qkv(rng, *lengths, 24, 24, heads=1), mask=mask)
            for threads in 1, 2:
                out = tmp_path / f"{threads}.npy"
                model.run("-i", tmp_path / "in.npz", "-o", out, "--threads", threads)
            assert (tmp_path / "1.npy").read_bytes() == (tmp_path / "2.npy").read_bytes()


def test_the_scores_are_never_all_in_memory(compile_onnx, rng, tmp_path):
    model = tiled(compile_onnx, "", "p = Softmax(s)")
    np.savez(tmp_path / "in.npz", **qkv(rng, 1500, 1500, heads=1))
    run = ["-i", tmp_path / "in.npz", "-o", tmp_path / "y.npy", "--memory-limit", "2MB"]
    model.run(*run)
    plain = Compiled(tmp_path / "model.onnx", "--disable-pass=recognize_attention")
    with pytest.raises(RefusalError, match="memory"):
        plain.run(*run)
