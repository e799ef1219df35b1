"""Long chains of ops whose sizes are all different symbols compile to code in proportion."""

import numpy as np
import pytest

from tools.cases import compare


def lines(template, count):
    return " ".join(template.format(j=k - 1, k=k) for k in range(1, count + 1))


def broadcasts(count):
    inputs = lines(", float[a{k}, b{k}] x{k}", count)
    graph = f"g (float[a, b] y0 {inputs}) => (float[] y{count}) {{ %s }}"
    given = {f"x{k}": np.full((1 + k % 2, 3 - k % 2 * 2), k, "f") for k in range(1, count + 1)}
    given["y0"] = np.zeros((1, 1), "f")
    return graph % lines("y{k} = Add(y{j}, x{k})", count), given, sum(given.values())


def concats(count):
    inputs = lines(", float[a{k}, b{k}] x{k}", count)
    graph = f"g (float[a, b] x0 {inputs}) => (float[] y{count}) {{ %s }}"
    given = {f"x{k}": np.full((2, k % 3), k, "f") for k in range(count + 1)}
    node = f"y{count} = Concat<axis=1>(x0 {lines(', x{k}', count)})"
    return graph % node, given, np.hstack(list(given.values()))


def delays(count):
    graph = (
        f"g (float[n] y0, int64[2] pads) => (float[] y{count}) <int64[1] start = {{0}}> {{ %s }}"
    )
    step = "n{k} = Shape(y{j}) p{k} = Pad(y{j}, pads) d{k} = Slice(p{k}, start, n{k})"
    y = first = np.array([1, 0, 0], "f")
    for _ in range(count):
        y = y + np.pad(y, (1, 0))[:3]
    return graph % lines(step + " y{k} = Add(d{k}, y{j})", count), {"y0": first, "pads": [1, 0]}, y


@pytest.mark.parametrize("chain", [broadcasts, concats, delays])
def test_a_long_chain_has_code_in_proportion(compile_onnx, chain):
    graph, inputs, expected = chain(12)
    compare(compile_onnx(graph)(**inputs), {"y12": expected})
    short, long = (compile_onnx(chain(n)[0]).inspect("--bytecode").count("\n") for n in (50, 200))
    assert long < 5 * short
