"""Loops that passes take apart: what they compute, and how many products that takes."""

import re

import numpy as np
import pytest

from tools.cases import RefusalError, compare


def calls_of_products(model):
    """In the last run, by the kernel's summary."""
    profile = model.run("-i", model.path.with_name("in.npz"), "--profile").stdout
    return {name: int(n) for n, name in re.findall(r"% +(\d+) .* k\d+ (\S*matmul\S*)", profile)}


STACK = """g (float[t, 1, 16] x, int64 n, float[1, 16] zero) => (float[] y) {
  last, top, y = Loop(n, , zero, zero) <body = step (int64 i, bool go, float h, float g)
      => (bool go, float h1, float g1, float out) {
    row = Gather(x, i)
    first = Concat<axis=1>(row, h)
    p = MatMul(first, lower)
    h1 = Tanh(p)
    second = Concat<axis=1>(h1, g)
    q = MatMul(second, upper)
    g1 = Tanh(q)
    out = MatMul(g1, head) }> }"""


def test_cells_stacked_in_one_loop_multiply_only_their_states_step_by_step(compile_onnx, rng):
    lower, upper = rng.standard_normal((2, 32, 16), np.float32) / 8
    head = rng.standard_normal((16, 5), np.float32)
    model = compile_onnx(STACK, lower=lower, upper=upper, head=head)
    x = rng.standard_normal((400, 1, 16), np.float32)
    h = g = zero = np.zeros((1, 16), np.float32)
    y = []
    for row in x:
        h = np.tanh(np.hstack([row, h]) @ lower)
        g = np.tanh(np.hstack([h, g]) @ upper)
        y.append(g @ head)
    for steps in 1, 192, 193, 400:
        compare(model(x=x, n=steps, zero=zero), {"y": np.array(y[:steps])})
    # Three products for each of three chunks, and two for each step.
    assert sum(calls_of_products(model).values()) == 3 * 3 + 2 * 400
    with pytest.raises(RefusalError, match=r"index 400(.|\n)*in iteration 400 of Loop"):
        model(x=x, n=1000, zero=zero)


def test_a_prompt_is_read_as_a_batch(compile_onnx, rng):
    w = rng.standard_normal((8, 8), np.float32) / 4
    model = compile_onnx(
        """g (float[p, 8] prompt, int64 n, float[8] zero) => (float[] y) {
          shape = Shape(prompt)
          length = Gather(shape, front)
          last, y = Loop(n, , zero) <body = step (int64 i, bool go, float said)
              => (bool go, float next, float out) {
            is_given = Less(i, length)
            x = If(is_given) <
              then_branch = a () => (float row) { row = Gather(prompt, i) },
              else_branch = b () => (float own) { own = Identity(said) }>
            p = MatMul(x, w)
            next = Tanh(p)
            out = Identity(next) }> }""",
        w=w,
        front=np.int64(0),
    )
    for length, steps in (0, 3), (5, 2), (5, 5), (100, 110):
        prompt, y = rng.standard_normal((length, 8), np.float32), [np.zeros(8, np.float32)]
        for t in range(steps):
            y.append(np.tanh((prompt[t] if t < length else y[-1]) @ w))
        compare(model(prompt=prompt, n=steps, zero=y[0]), {"y": np.array(y[1:])})
    assert sum(calls_of_products(model).values()) == 1 + 10


def test_a_graph_is_walked_a_level_at_a_time(compile_onnx, rng):
    w = rng.standard_normal((8, 4), np.float32) / 4
    model = compile_onnx(
        """g (float[n, 4] start, int64[n, 2] children, int64 count) => (float[] table) {
          table = Loop(count, , start) <body = step (int64 i, bool go, float rows)
              => (bool go, float next) {
            pair = Gather(children, i)
            states = Gather(rows, pair)
            flat = Flatten<axis=0>(states)
            p = MatMul(flat, w)
            h = Tanh(p)
            own = Reshape(i, one_by_one)
            next = ScatterND(rows, own, h) }> }""",
        w=w,
        one_by_one=[1, 1],
    )
    # Any rows at all, later ones too. And then a full tree, whose leaves read themselves.
    tree = np.vstack([np.arange(256).repeat(2).reshape(-1, 2), np.arange(510).reshape(-1, 2)])
    for children in *(rng.integers(-n, n, (n, 2)) for n in (1, 9, 30)), tree:
        start = rng.standard_normal((len(children), 4), np.float32)
        table = start.copy()
        for node, pair in enumerate(children):
            table[node] = np.tanh(table[pair].ravel() @ w)
        compare(model(start=start, children=children, count=len(children)), {"table": table})
    assert sum(calls_of_products(model).values()) == 10  # Nine levels, the lowest in two parts.


def test_an_argmax_through_narrow_weights_is_that_of_the_float32_product(compile_onnx, rng):
    # Small whole numbers sum exactly in any order, so ties are real and there is one answer.
    w = rng.integers(-300, 300, (64, 1024)).astype(np.float32)
    w[:, 700:740] = w[:, [3]] + rng.integers(-1, 2, (64, 40))  # 8 bits cannot tell these apart.
    w[:, 900] = w[:, 5]
    model = compile_onnx(
        """g (float[t, 1, 64] x, float[t, 1024] bias, int64 n) => (int64[] y) {
          y = Loop(n, ) <body = step (int64 i, bool go) => (bool more, int64 token) {
            row = Gather(x, i)
            p = MatMul(row, w)
            b = Gather(bias, i)
            scores = Add(p, b)
            token = ArgMax<axis=1, keepdims=0>(scores)
            more = GreaterOrEqual(token, zero) }> }""",
        "--disable-pass=batch",
        w=w,
        zero=np.int64(0),
    )
    assert "int8" in model.inspect("--kernels")
    x = rng.integers(-300, 300, (300, 1, 64)).astype(np.float32)
    bias = rng.integers(-9, 9, (300, 1024)).astype(np.float32)
    x[0], x[1], x[2], bias[1] = w[:, 3], w[:, 5], 0, 0
    x[3, 0, 7], x[4, 0, 7], bias[5, 77], bias[6, 88], bias[7] = (
        np.nan,
        np.inf,
        np.nan,
        np.inf,
        -np.inf,
    )
    x[8:20] *= 2.0 ** np.arange(-140, 100, 20)[:, None, None]
    bias[8:20] = 0
    with np.errstate(invalid="ignore"):
        expected = (x @ w + bias[:, None]).argmax(2)
    compare(model(x=x, bias=bias, n=300), {"y": expected})


def test_the_end_of_a_growing_buffer_is_read_where_it_lies(compile_onnx, rng):
    model = compile_onnx(
        """g (float[b, t, 4] first, int64 n) => (float[] all) {
          all = Loop(n, , first) <body = step (int64 i, bool go, float past)
              => (bool go, float longer) {
            samples = Reshape(past, flat)
            recent = Slice(samples, start, end, time)
            next = Tanh(recent)
            frame = Unsqueeze(next, time)
            longer = Concat<axis=1>(past, frame) }> }""",
        **{"flat": [0, -1], "start": [-6], "end": [-2], "time": [1]},
    )
    first = frames = rng.standard_normal((3, 2, 4), np.float32)
    for _ in range(5):
        frames = np.hstack([frames, np.tanh(frames.reshape(3, -1)[:, None, -6:-2])])
    compare(model(first=first, n=5), {"all": frames})
    assert "Reshape" not in "".join(re.findall(r"; .*", model.inspect("--bytecode")))
