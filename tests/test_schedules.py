"""What the passes make of models, as seen in their bytecode."""

import re
import shutil

import numpy as np
import pytest
from conftest import Compiled
from numpy.lib.stride_tricks import sliding_window_view

from tools.cases import ROOT, compare


@pytest.fixture
def bytecode(tmp_path):
    def of(case):
        shutil.copy(ROOT / "tests/cases" / case / "model.onnx", tmp_path)
        return Compiled(tmp_path / "model.onnx").inspect("--bytecode")

    return of


@pytest.mark.parametrize("case", ["lstm_op", "lstm_loop"])
def test_an_lstm_step_is_one_kernel_and_its_inputs_are_batched(bytecode, case):
    kernels = re.findall(r"; (\S*matmul\S*)", bytecode(f"recurrent/{case}"))
    assert kernels.count("4*matmul<k=19>+sigmoid+tanh[?x19]") == 2
    assert "matmul<k=11>[?x?x76]" in kernels


def test_attention_caches_grow_in_place(bytecode):
    # Four caches and the tokens. The loops over the prompt have the caches again, and one stack.
    assert bytecode("models/gpt_generate").count(" append ") == 5 + 5


def test_grouped_heads_are_read_where_they_lie(bytecode):
    products = re.findall(r"; (\S*matmul\S*)", bytecode("models/llama_generate"))
    assert "matmul<k=8>+softmax_matmul[?x2x2x?x?]" in products


def test_a_transducer_does_not_project_an_unchanged_state_again(bytecode):
    assert " same " in bytecode("recurrent/rnnt_greedy")


def test_scatters_take_over_their_tensors(bytecode):
    in_place = r"move (r\d+), r\d+!\n +\d+ +own \1\n(?:.*\n)?.*kernel k\d+, \(\1 .*ScatterND"
    assert len(re.findall(in_place, bytecode("recurrent/tree_lstm"))) == 2


@pytest.mark.parametrize("exporter", ["scripted", "traced", "dynamo", "tensorflow"])
def test_idioms_are_found_in_each_exporters_spelling(tmp_path, exporter):
    shutil.copy(ROOT / "tests/cases/spellings" / exporter / "model.onnx", tmp_path)
    model = Compiled(tmp_path / "model.onnx")
    assert products_of(model)[:5] == [
        *["matmul<k=16>[?x16]"] * 2,  # Half the depth of the Fourier basis.
        "matmul<k=32>[48]",
        "matmul<k=6>[2x2x?]",  # The keys, by groups.
        "matmul<k=?>+div[2x2x6]",
    ]
    assert model.inspect("--kernels").count("skipping zeros") == 1


def products_of(model):
    return re.findall(r"; (\S*matmul\S*)", model.inspect("--bytecode"))


@pytest.mark.parametrize("window", [np.hamming(64), np.hamming(65)[:-1], np.hanning(63)])
def test_a_fourier_basis_is_folded_in_half(compile_onnx, rng, window):
    size = len(window)
    steps = np.arange(size) - (size - (window[0] == window[-1])) / 2
    angles = 2 * np.pi * np.outer(np.arange(33), steps) / size
    basis = (np.concatenate([np.cos(angles), -np.sin(angles)]) * window).astype("f")
    model = compile_onnx(
        """g (float[1, 1, n] x) => (float y) {
          padded = Pad<mode="reflect">(x, pads)
          y = Conv<strides=[24]>(padded, w) }""",
        w=basis[:, None],
        pads=[0, 0, 32, 0, 0, 32],
    )
    assert products_of(model) == ["matmul<k=32>[?x33]"] * 2
    for length in (5, 200):
        x = rng.standard_normal((1, 1, length), np.float32)
        frames = sliding_window_view(np.pad(x[0, 0], 32, "reflect"), size)[::24]
        compare(model(x=x), {"y": (basis @ frames.T)[None]})


def test_projections_of_one_input_are_one_kernel(compile_onnx, rng):
    wq, wk, wv = rng.standard_normal((3, 8, 20), np.float32)
    model = compile_onnx(
        """g (float[n, 8] x) => (float y) {
          q = MatMul(x, wq)
          k = MatMul(x, wk)
          v = MatMul(x, wv)
          turned = Transpose(k)
          scaled = Mul(turned, scale)
          scores = MatMul(q, scaled)
          weights = Softmax(scores)
          y = MatMul(weights, v) }""",
        **{"wq": wq, "wk": wk, "wv": wv, "scale": np.float32(0.02)},
    )
    assert products_of(model) == ["3*matmul<k=8>[?x20]", "matmul<k=20>+softmax_matmul[?x?]"]
    x = rng.standard_normal((9, 8), np.float32)
    weights = np.exp(x @ wq @ (x @ wk).T * 0.02)
    compare(model(x=x), {"y": weights / weights.sum(1, keepdims=True) @ (x @ wv)})


def test_attention_to_nothing_gives_zeros(compile_onnx):
    model = compile_onnx("""g (float[2, n] scores, float[n, 3] v) => (float y) {
      weights = Softmax(scores)
      y = MatMul(weights, v) }""")
    got = model(scores=np.ones((2, 0), "f"), v=np.ones((0, 3), "f"))
    compare(got, {"y": np.zeros((2, 3), "f")})


def test_a_product_after_a_relu_skips_zeros(compile_onnx, rng):
    w = rng.standard_normal((100, 200), np.float32)
    model = compile_onnx("g (float[100] x) => (float y) { r = Relu(x) y = MatMul(r, w) }", w=w)
    assert "skipping zeros" in model.inspect("--kernels")
    for shift in (-9, -1, 9):
        x = rng.standard_normal(100, np.float32) + shift
        compare(model(x=x), {"y": np.maximum(x, 0) @ w})


@pytest.mark.parametrize(("period", "calls"), [(1, 8), (5, 51)])
def test_a_product_under_a_branch_is_batched_while_it_is_taken(compile_onnx, rng, period, calls):
    w = rng.standard_normal((6, 4), np.float32)
    model = compile_onnx(
        """g (int64 n, float[t, 6] x, bool[t] wanted, float[4] start) => (float y) {
          y = Loop(n, , start) <body = step (int64 i, bool go, float h) => (bool go, float next) {
            is_wanted = Gather(wanted, i)
            next = If(is_wanted) <
              then_branch = a () => (float sum) {
                row = Gather(x, i)
                p = MatMul(row, w)
                sum = Add(h, p) },
              else_branch = b () => (float same) { same = Identity(h) }> }> }""",
        w=w,
    )
    x, wanted = rng.standard_normal((255, 6), np.float32), np.arange(255) % period == 0
    got = model(n=255, x=x, wanted=wanted, start=np.zeros(4, "f"))
    compare(got, {"y": (x[wanted] @ w).sum(0)})
    profile = model.run("-i", model.path.with_name("in.npz"), "--profile").stdout
    assert re.findall(r"% +(\d+) .* k\d+ matmul", profile) == [str(calls)]


def test_grouped_keys_are_not_copied_as_dynamo_spells_them(compile_onnx, rng):
    model = compile_onnx(
        """g (float[b, 6, 1, 8] q, float[b, 2, n, 8] past, float[b, 2, 1, 8] new)
             => (float y, float keys) {
          keys = Concat<axis=2>(past, new)
          batch = Shape<end=1>(q)
          length = Shape<start=2, end=3>(keys)
          grouped = Unsqueeze(keys, two)
          repeated = Expand(grouped, copies)
          flat_shape = Concat<axis=0>(rest, length, depth)
          flat = Reshape(repeated, flat_shape)
          turned = Transpose<perm=[0, 2, 1]>(flat)
          split_shape = Concat<axis=0>(batch, heads, depth, length)
          split = Reshape(turned, split_shape)
          y = MatMul(q, split) }""",
        "--state=past=keys",
        **{"two": [2], "copies": [1, 1, 3, 1, 1], "rest": [-1], "depth": [8], "heads": [6]},
    )
    state = model.path.with_name("state.npz")
    keys = np.zeros((2, 2, 0, 8), "f")
    for step in range(3):
        q, new = (rng.standard_normal((2, heads, 1, 8), np.float32) for heads in (6, 2))
        keys = np.concatenate([keys, new], 2)
        np.savez(model.path.with_name("in.npz"), q=q, new=new)
        flags = ["-i", model.path.with_name("in.npz"), *(["--load-state", state] if step else [])]
        profile = model.run(*flags, "--profile").stdout
        model.run(*flags, "--save-state", state, "-o", model.path.with_name("out.npz"))
        got = dict(np.load(model.path.with_name("out.npz")))
        compare(got, {"y": q @ np.repeat(keys, 3, 1).swapaxes(2, 3)})
    assert re.findall(r" k\d+ (\S+)", profile) == ["matmul<k=8>[?x2x3x?]"]


@pytest.mark.parametrize("huge", [np.s_[0, 0], np.s_[16], np.s_[[0, 31]]])
def test_huge_weights_do_not_make_the_rest_look_mirrored(compile_onnx, rng, huge):
    w, x = rng.standard_normal((2, 32, 32), np.float32)
    w[huge], x[:, [0, 16, 31]] = -1e30, 0
    model = compile_onnx("g (float[n, 32] x) => (float y) { y = MatMul(x, w) }", w=w)
    compare(model(x=x), {"y": x @ w})


def test_the_directions_of_a_layer_run_side_by_side(bytecode):
    assert bytecode("recurrent/bilstm_tagger").count(" fork") == 2
