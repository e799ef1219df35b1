"""Cells so wide that a step does half of the next one's product."""

import numpy as np
import pytest

from tools.cases import compare

# Between the steps, the state is kept, skips the cell, or has one element overwritten in place.
CELL = """g (float[t, b, {n}] x, int64[t] events, int64[t, 1, 1] places, float[b, {n}] start)
    => (float[] last) {{
  count = Size(events)
  last = Loop(count, , start) <body = step (int64 i, bool go, float h) => (bool go, float next) {{
    event = Gather(events, i)
    skips = Equal(event, skip)
    stepped = If(skips) <
      then_branch = a () => (float same) {{ same = Identity(h) }},
      else_branch = b () => (float mixed) {{
        row = Gather(x, i)
        p = MatMul(h, update)
        q = MatMul(h, gate)
        sum = Add(p, row)
        candidate = Tanh(sum)
        open = Sigmoid(q)
        mixed = Mul(open, candidate) }}>
    overwrites = Equal(event, overwrite)
    next = If(overwrites) <
      then_branch = c () => (float changed) {{
        place = Gather(places, i)
        changed = ScatterElements<axis=1>(stepped, place, large) }},
      else_branch = d () => (float kept) {{ kept = Identity(stepped) }}> }}> }}"""
SKIP, OVERWRITE, LARGE = 1, 2, 9.0


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("width", [96, 103, 150, 400, 531])
def test_a_wide_cell_gives_the_same_bits_however_it_is_run(compile_onnx, rng, width, dtype):
    update, gate = (rng.standard_normal((2, width, width)) / width**0.5).astype(dtype).astype("f")
    model = compile_onnx(
        CELL.format(n=width),
        update=update,
        gate=gate,
        skip=np.int64(SKIP),
        overwrite=np.int64(OVERWRITE),
        large=np.float32([[LARGE]]),
    )
    for steps, batch in (1, 1), (4, 1), (5, 2), (41, 1), (80, 1):
        x = rng.standard_normal((steps + 1, batch, width), np.float32)
        events = rng.choice([0, 0, 0, SKIP, OVERWRITE], steps)
        events[-4:] = [0, OVERWRITE, 0, 0][-steps:]
        places = rng.integers(width, size=(steps, 1, 1))
        h = x[-1].astype(np.float64)
        for row, event, place in zip(x, events, places.flat, strict=False):
            if event != SKIP:
                h = np.tanh(h @ update + row) / (1 + np.exp(-h @ gate))
            if event == OVERWRITE:
                h[0, place] = LARGE
        got = model(x=x[:-1], events=events, places=places, start=x[-1])
        compare(got, {"last": h.astype("f")})
        arrays = "-i", model.path.with_name("in.npz"), "-o", model.path.with_name("again.npz")
        for flags in ["--no-regions"], ["--threads", 1], ["--threads", 2], ["--threads", 3]:
            model.run(*arrays, *flags)
            np.testing.assert_array_equal(np.load(arrays[-1])["last"], got["last"])
