"""What TVM's printer writes, and the attributes that are refused. `tests/cases/relay_operators` has
the operators' values."""

import json
import re

import numpy as np
import pytest
from conftest import Compiled

from tools.cases import ROOT, RefusalError, compare

CASES = sorted((ROOT / "tests/cases/relay_operators").glob("*/"))


@pytest.fixture
def relay(tmp_path):
    def compile_text(text):
        (tmp_path / "model.relay").write_text(text)
        return Compiled(tmp_path / "model.relay")

    return compile_text


def with_image(body, metadata=""):
    return f"def @main(%x: Tensor[(1, 2, 4, 4), float32]) {{\n  {body}\n}}\n{metadata}"


def attributes_node(class_name, fields, *nodes):
    """A metadata section with one set of attributes. The other nodes are numbered from 4."""
    key = f"relay.attrs.{class_name}"
    head = [
        {"type_key": ""},
        {"type_key": "Map", "keys": [key], "data": [2]},
        {"type_key": "Array", "data": [3]},
        {"type_key": key, "attrs": fields},
    ]
    return "#[metadata]\n" + json.dumps({"root": 1, "nodes": [*head, *nodes], "b64ndarrays": []})


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_operators_with_an_open_first_axis(relay, case):
    def opened(found):
        return found[0] if found[1] == "1" else f"Tensor[(?, {found[2]}"

    head, body = (case / "model.relay").read_text().split(" {\n", 1)
    # A size of 1 may be squeezed or broadcast, and a depthwise kernel is known by its shape.
    fixed = set(re.findall(r"conv2d\(%\w+, (%\w+)", body))
    lines = [
        line
        if fixed & set(re.findall(r"%\w+", line))
        else re.sub(r"Tensor\[\((\d+), (.*(float32|int8))", opened, line)
        for line in head.split("\n")
    ]
    model = relay("\n".join(lines) + " {\n" + body)
    assert "?" in model.inspect()
    compare(model(**np.load(case / "0.in.npz")), dict(np.load(case / "0.out.npz")))


REFUSALS = {
    "nn.relu(%x, slope=2f)": "nn.relu does not support the attribute 'slope'",
    "sum(%x, axes=[1], keep=True)": "sum does not support the attributes 'axes', 'keep'",
    "nn.max_pool2d(%x, pool_size=[2], count_include_pad=True)": "attribute 'count_include_pad'",
    "@id(%x, axis=1)": "only operators take attributes, but this call has 'axis'",
    "Some(%x, axis=1)": "only operators take attributes",
    "nn.softmax(%x, axis=1, axis=2)": "the attribute 'axis' is given twice",
    'nn.softmax(%x, axis="last")': "nn.softmax expects one integer as axis, but has 'last'",
    "nn.softmax(%x, axis=[1, 2])": r"expects one integer as axis, but has \[1, 2\]",
    "nn.softmax(%x, axis=1.5f)": "expects one integer as axis, but has 1.5",
    "reshape(%x, newshape=[2, None, -1])": "expects integers as newshape, but has 'None'",
    "nn.leaky_relu(%x, alpha=%x)": "expects one number as alpha, but has 'an expression'",
    "cast(%x, dtype=32)": "cast expects a string as dtype, but has 32",
    'take(%x, 0, mode="raise")': "take has 'raise' as mode, which is not supported; it takes",
    'scatter_elements(%x, cast(%x, dtype="int32"), %x, reduction="mean")': "'mean' as reduction",
    "nn.conv2d(%x, %x, channels=3)": r"has 3 as channels, but its arguments make that \[1\]",
    'nn.conv2d(%x, %x, data_layout="NCHW4c")': "expects data_layout to be an order of NCHW",
    "dyn.reshape(%x, shape_of(%x), newshape=[32])": "both as an argument and as an attribute",
    "%0 = add(%0, %x); %0": "'%0' is defined in terms of itself",
}


@pytest.mark.parametrize("body", REFUSALS)
def test_what_is_not_understood_is_refused(relay, body):
    with pytest.raises(RefusalError, match=REFUSALS[body]):
        relay(with_image(body))


@pytest.mark.parametrize(
    ("fields", "nodes", "message"),
    [
        ({"axis": "0", "reverse": "1"}, [], "cumsum does not support the attribute 'reverse'"),
        ({"axis": "4"}, [{"type_key": "tir.Any"}], "axis, but has 'a node of the type 'tir.Any'"),
        ({"exclusive": "9"}, [], "expects one integer as exclusive"),
        ({"axis": 1}, [], r"ScanopAttrs\]\[0\] has a value for 'axis' that is no string"),
    ],
)
def test_attributes_in_metadata_are_checked_too(relay, fields, nodes, message):
    metadata = attributes_node("ScanopAttrs", fields, *nodes)
    with pytest.raises(RefusalError, match=message):
        relay(with_image("cumsum(%x, meta[relay.attrs.ScanopAttrs][0])", metadata))


def test_a_batch_matmul_from_before_its_flags_transposes(relay, rng):
    metadata = attributes_node("BatchMatmulAttrs", {"out_dtype": ""})
    model = relay(
        with_image("nn.batch_matmul(%x, %x, meta[relay.attrs.BatchMatmulAttrs][0])", metadata)
    )
    x = rng.standard_normal((1, 2, 4, 4), np.float32)
    compare(model(x=x), {"0": x @ x.swapaxes(2, 3)})


def test_all_unknown_operators_are_named_at_once(relay):
    text = """
      def @unused(%x) { never.called(%x) }
      def @used(%x) { first.one(%x) }
      def @main(%x: float32) {
        let %f = fn (%y) { second(first.one(%y)) };
        third(@used(%f(%x + 1)))
      }"""
    with pytest.raises(RefusalError, match=r":3:\d+: .* found 'first.one', 'second', 'third'\n"):
        relay(text)


@pytest.mark.parametrize(
    ("suffix", "dtype"), [("", "f4"), ("f", "f4"), ("f16", "f2"), ("f64", "f8")]
)
def test_nans_and_infinities(relay, suffix, dtype):
    words = ["nan", "-nan", "inf", "-inf"]
    literals = ", ".join(word + suffix for word in words)
    clipped = f"clip(%x, a_min=-inf{suffix}, a_max=1e+300f)"
    *values, y = relay(f"def @main(%x: float64) {{ ({literals}, {clipped}) }}")(x=1e308).values()
    np.testing.assert_array_equal(values, np.array(words).astype(dtype), strict=True)
    assert y == 1e300


def test_a_constructor_may_be_called_inf(relay):
    text = "type B { inf, at(int32) } def @main(%x: int32) { match (inf) { inf => %x, _ => 0 } }"
    assert relay(text)(x=3)["0"] == 3


def test_names_from_other_frameworks(relay):
    names = ["a b;c[0]:0", "a b", "vé/x@GRAD"]
    parameters = ", ".join(f"%{name}: int32 /* ty=int32 */" for name in names)
    model = relay(f"def @main({parameters}) {{ subtract(%{names[0]}, add(%a b, %{names[2]})) }}")
    assert model(**dict(zip(names, [100, 20, 3], strict=True)))["0"] == 77


def test_nodes_are_used_outside_and_before_their_block(relay):
    # Each link uses the last one twice, so the chain must stay shared.
    chain = "".join(f"%{i + 1} = maximum(%{i}, add(%{i}, 1));\n" for i in range(1000))
    model = relay(f"""
      def @main(%n: int32) {{
        %2000 = multiply(%1000, 2);
        %2001 = (
          let %f = fn (%k: int32) {{
            if (%k > 0) {{ %0 = negative(%n); {chain} add(%1000, %k) }} else {{ %3 }}
          }};
          %f
        );
        (%2000, %2001(%n), %2001(0), %7)
      }}""")
    assert list(model(n=5).values()) == [1990, 1000, -2, 2]


def test_a_tree_of_convolutions_is_batched(relay):
    model = relay("""
      type T { Leaf(Tensor[(1, 16, 3), float32]), Pair(T, T) }
      def @fold(%t: T, %w: Tensor[(16, 16, 3), float32]) -> Tensor[(1, 16, 3), float32] {
        match (%t) {
          Leaf(%x) => %x,
          Pair(%a, %b) => nn.conv1d(@fold(%a, %w) - @fold(%b, %w), %w, padding=[1]),
        }
      }
      def @main(%t: T, %w: Tensor[(16, 16, 3), float32]) { @fold(%t, %w) }""")
    assert "top_k" in model.inspect("--bytecode"), "the nodes are sorted by height"
