import json
import re
import struct

import numpy as np
import pytest
from conftest import Compiled

from tools.cases import ROOT, RefusalError, compare


@pytest.fixture
def relay(tmp_path):
    """Compiles Relay text. Keyword arguments become --params."""

    def compile_text(text, **params):
        (tmp_path / "model.relay").write_bytes(text.encode())
        np.savez(tmp_path / "params.npz", **params)
        return Compiled(tmp_path / "model.relay", "--params", tmp_path / "params.npz")

    return compile_text


def run_json(model, *flags, **inputs):
    arguments = []
    for name, value in inputs.items():
        path = model.path.with_name(f"{name}.json")
        path.write_text(json.dumps(value))
        arguments += ["-i", f"{name}={path}"]
    model.run(*arguments, *flags, "-o", model.path.with_name("out.json"))
    return list(json.loads(model.path.with_name("out.json").read_text()).values())


def plain(value):
    """JSON output with Cons cells as lists and tuples as tuples."""
    if not isinstance(value, dict):
        return value
    ((name, fields),) = value.items()
    fields = [plain(field) for field in fields]
    if name in ("Cons", "Nil"):
        return [fields[0], *fields[1]] if fields else []
    return tuple(fields) if name == "Tuple" else {name: fields}


def example(name):
    return (ROOT / f"examples/relay/{name}.relay").read_text()


def weights(rng, **shapes):
    return {name: rng.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_cell(sums, c):
    i, f, g, o = np.split(sums, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def assert_close(got, expected):
    compare({"0": np.asarray(got, np.float32)}, {"0": np.asarray(expected, np.float32)})


def test_binary_tree_lstm(relay, rng):
    w = weights(rng, embed=(50, 11), leaf_w=(21, 11), leaf_b=21, branch_w=(35, 14), branch_b=35)

    def grow(leaves):
        if leaves == 1:
            word = int(rng.integers(50))
            i, o, u = np.split(w["leaf_w"] @ w["embed"][word] + w["leaf_b"], 3)
            tree, kept = {"Word": [word]}, 0
        else:
            cut = int(rng.integers(1, leaves))
            (left, hl, cl), (right, hr, cr) = grow(cut), grow(leaves - cut)
            i, o, u, fl, fr = np.split(w["branch_w"] @ np.r_[hl, hr] + w["branch_b"], 5)
            tree, kept = {"Phrase": [left, right]}, sigmoid(fl) * cl + sigmoid(fr) * cr
        c = sigmoid(i) * np.tanh(u) + kept
        return tree, sigmoid(o) * np.tanh(c), c

    model = relay(example("tree_lstm"), **w)
    for leaves in (1, 2, 7, 500):
        tree, h, _ = grow(leaves)
        assert_close(run_json(model, tree=tree)[0], h)
    assert re.search(r"matmul<k=14>\S*\[\?x", model.inspect("--bytecode")), "phrases are batched"
    with pytest.raises(RefusalError, match=r"model.relay:12:\d+: take has the index 50"):
        run_json(model, tree={"Phrase": [{"Word": [1]}, {"Word": [50]}]})


def test_child_sum_tree_lstm(relay, rng):
    w = weights(rng, embed=(50, 9), input_w=(20, 9), input_b=20, state_w=(15, 5), forget_w=(5, 5))

    def grow(depth):
        word = int(rng.integers(50))
        children = [grow(depth - 1) for _ in range(rng.integers(depth > 2, 4) if depth else 0)]
        xi, xo, xu, xf = np.split(w["input_w"] @ w["embed"][word] + w["input_b"], 4)
        hi, ho, hu = np.split(w["state_w"] @ sum((h for _, h, _ in children), np.zeros(5)), 3)
        c = sigmoid(xi + hi) * np.tanh(xu + hu)
        c += sum(sigmoid(xf + w["forget_w"] @ h) * kept for _, h, kept in children)
        return {"Rose": [word, [tree for tree, _, _ in children]]}, sigmoid(xo + ho) * np.tanh(c), c

    model = relay(example("child_sum_tree_lstm"), **w)
    for depth in (0, 1, 5):
        tree, h, _ = grow(depth)
        assert_close(run_json(model, tree=tree)[0], h)
    products = re.findall(r"matmul<k=\d+>\S*", model.inspect("--bytecode"))
    assert products and all("[?x" in product for product in products), "all are batched"


def test_lstm_as_a_fold(relay, rng):
    w = weights(rng, embed=(50, 11), input_w=(76, 11), state_w=(76, 19), bias=76)
    model = relay(example("lstm_fold"), **w)
    for length in (0, 1, 300):
        words = rng.integers(50, size=length).tolist()
        h = c = np.zeros(19)
        for word in words:
            h, c = lstm_cell(w["input_w"] @ w["embed"][word] + w["bias"] + w["state_w"] @ h, c)
        assert_close(run_json(model, words=words)[0], h)
    assert re.search(r"matmul<k=11>\[\?x", model.inspect("--bytecode")), "inputs are batched"


def test_stacked_lstm_over_tensor_arrays(relay, rng):
    w = weights(rng, weights=(2, 32, 16), bias=(2, 32))
    model = relay(example("stacked_lstm"), **w)
    assert "x: float32[seq, batch, 8]" in model.inspect()
    for shape in ((1, 1, 8), (9, 3, 8)):
        x = rng.standard_normal(shape, np.float32)
        rows = list(x)
        for layer in range(2):
            h = c = np.zeros(shape[1:])
            for t, row in enumerate(rows):
                h, c = lstm_cell(np.c_[row, h] @ w["weights"][layer].T + w["bias"][layer], c)
                rows[t] = h
        assert_close(model(x=x)["0"], rows)


TREE = "Rose(1, Cons(Rose(2, Nil), Cons(Rose(3, Nil), Nil)))"
COUNT_DOWN = "fn (%n) { if (%n > 0) { Some((%n - 1, %n)) } else { None } }"
PROGRAMS = {
    "@map(fn (%x) { %x * %x }, %l)": [9, 1, 16],
    "@foldl(fn (%a, %x) { %a * 10 + %x }, 0, %l)": 314,
    "@foldr(fn (%x, %a) { %a * 10 + %x }, 0, %l)": 413,
    "@foldr1(fn (%x, %a) { %x - %a }, %l)": 6,
    "@nth(%l, 2) + @length(%l) * 10 + @sum(%l) * 100": 834,
    "@update(@concat(%l, @rev(%l)), 1, 7)": [3, 7, 4, 4, 1, 3],
    "@filter(fn (%x) { %x > 1 }, %l)": [3, 4],
    "@zip(%l, @tl(%l))": [(3, 1), (1, 4)],
    "@map_accuml(fn (%s, %x) { (%s + %x, %s) }, 0, %l).1": [0, 3, 4],
    "@map_accumr(fn (%s, %x) { (%s + %x, %s) }, 0, %l).1": [5, 4, 0],
    f"@unfoldr({COUNT_DOWN}, @hd(%l))": [3, 2, 1],
    f"@unfoldl({COUNT_DOWN}, @hd(%l))": [1, 2, 3],
    "@iterate(@compose(@id, fn (%x) { %x * 2 }), @hd(%l))(5)": 40,
    f'@size(@tmap(fn (%x) {{ cast(%x, dtype="float32") }}, {TREE}))': 3,
    "@map(fn (%x) { @sum(@map(fn (%y) { %x * %y }, %l)) }, %l)": [24, 8, 32],
    "match (%l) { Cons(_, Cons(%b, Cons(_, Nil))) => %b, _ => -1 }": 1,
    "let %f = if (@hd(%l) > 2) { fn (%x) { %x + @sum(%l) } } else { @id }; %f(1)": 9,
    "@map(fn (%f) { %f(2) }, Cons(@id, @map(fn (%k) { fn (%x) { %x * %k } }, %l)))": [2, 6, 2, 8],
    "@foldl(fn (%f, %k) { fn (%x) { %f(%x) * 10 + %k } }, @id, %l)(7)": 7314,
    "let %f = fn (%n) { if (%n < 2) { %n } else { %f(%n - 1) + %f(%n - 2) } }; %f(@sum(%l))": 21,
    "@even(@sum(%l) * 100001)": True,
}
PARITY = """
def @even(%n: int32) -> bool { if (%n == 0) { True } else { @odd(%n - 1) } }
def @odd(%n: int32) -> bool { if (%n == 0) { False } else { @even(%n - 1) } }
"""


@pytest.mark.parametrize("body", PROGRAMS)
def test_lists_closures_and_recursion(relay, body):
    model = relay(f"{PARITY} def @main(%l: List[int32]) {{ {body} }}")
    assert plain(run_json(model, "--recursion-limit", 100, l=[3, 1, 4])[0]) == PROGRAMS[body]


def test_a_million_cells_need_no_native_stack(relay):
    model = relay("""
      def @upto(%n: int64) -> List[int64] { if (%n == 0) { Nil } else { Cons(%n, @upto(%n - 1)) } }
      def @total(%l) { match (%l) { Cons(%x, %rest) => %x + @total(%rest), Nil => 0i64 } }
      def @main(%n: int64) { let %l = @upto(%n); (@total(%l), @length(%l)) }""")
    assert run_json(model, n=10**6) == [10**6 * (10**6 + 1) // 2, 10**6]
    with pytest.raises(RefusalError, match="deeper than its limit of 1000 calls"):
        run_json(model, "--recursion-limit", 1000, n=10**6)


def test_tensor_array_functions(relay):
    model = relay("""
      def @main(%x: Tensor[(?, 2), float32], %at: Tensor[(?), int32]) {
        let %rows = @tensor_array_unstack_float32_any_2(%x);
        let %moved = @tensor_array_scatter_float32_2(@tensor_array_float32_2(3), %at, %rows);
        (@tensor_get_data_float32_any_2(@tensor_array_stack_float32_2(%moved)),
         @tensor_array_gather_float32_2(%rows, %at), @tensor_array_concat_float32_2(%rows),
         @length(%rows))
      }""")
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    expected = [x[[1, 2, 0]], x[[2, 0, 1]], x.ravel(), 3]
    for got, want in zip(model(x=x, at=[2, 0, 1]).values(), expected, strict=True):
        np.testing.assert_array_equal(got, want)
    with pytest.raises(RefusalError, match="slot 1, which was never written"):
        model(x=x, at=[2, 0])


def windows(x, size):
    return np.lib.stride_tricks.sliding_window_view(x, size, tuple(range(2, 2 + len(size))))


OPERATORS = {
    "reshape(%x, newshape=[-3, -4, 2, -1, -2])": lambda x: x.reshape(6, 2, 2, 5),
    'strided_slice(%x, begin=[1], end=[2], strides=[1], axes=[3], slice_mode="size")': lambda x: x[
        ..., 1:3
    ],
    "take(%x, 9, axis=1)": lambda x: x[:, 2],
    "split(%x, indices_or_sections=[1, 3], axis=2).1": lambda x: x[:, :, 1:3],
    "mean(%x, axis=[1], exclude=True)": lambda x: x.mean((0, 2, 3)),
    "variance(%x, mean(%x, axis=[2], keepdims=True), axis=[2])": lambda x: x.var(2),
    "argmax(%x, axis=[1, 2])": lambda x: x.reshape(2, 12, 5).argmax(1).astype(np.int32),
    'topk(%x, k=2, ret_type="values")': lambda x: -np.sort(-x)[..., :2],
    "repeat(tile(%x, reps=[2]), repeats=2, axis=0)": lambda x: np.tile(x, 2).repeat(2, 0),
    "cumsum(%x, axis=2)": lambda x: x.cumsum(2),
    "round(%x * 0f + 2.5f)": lambda x: x * 0 + 3,
    "nn.pad(%x, 1f, pad_width=[[0, 0], [1, 0], [0, 2], [0, 0]])": lambda x: np.pad(
        x, [(0, 0), (1, 0), (0, 2), (0, 0)], constant_values=1
    ),
    "nn.max_pool2d(%x, pool_size=[2, 2], strides=[2, 1])": lambda x: windows(x, (2, 2))[
        :, :, ::2
    ].max((4, 5)),
    'nn.global_avg_pool2d(%x, layout="NHWC")': lambda x: x.mean((1, 2), keepdims=True),
    "nn.adaptive_max_pool2d(%x, output_size=[1, 2])": lambda x: np.stack(
        [x[..., :3], x[..., 2:]], 2
    ).max((3, 4))[:, :, None],
    "nn.conv2d(%x, strided_slice(%x, begin=[0], end=[2], axes=[2]), "
    "padding=[0, 1])": lambda x: np.einsum(
        "nchwij,fcij->nfhw", windows(np.pad(x, [(0, 0)] * 3 + [(1, 1)]), (2, 5)), x[:, :, :2]
    ),
    "nn.batch_matmul(%x, %x, transpose_a=True)": lambda x: x.swapaxes(2, 3) @ x,
    "nn.log_softmax(%x, axis=1)": lambda x: x - np.log(np.exp(x).sum(1, keepdims=True)),
    'dyn.zeros(shape_of(%x), dtype="int8")': lambda x: np.zeros(x.shape, np.int8),
}


def test_operators(relay, rng):
    x = rng.standard_normal((2, 3, 4, 5), np.float32)
    model = relay(f"def @main(%x: Tensor[(?, 3, 4, 5), float32]) {{ ({', '.join(OPERATORS)}) }}")
    compare(model(x=x), {str(k): expected(x) for k, expected in enumerate(OPERATORS.values())})


def test_what_the_printer_writes(relay):
    model = relay(
        "\ufefffree_var %enc.w.0: Tensor[(2), float32] /* a /* nested */ comment */;\r\n"
        "free_var %x:0: int64;\r\n%7 = (%enc.w.0, add(%x:0, 1));\r\n"
        "%9 = fn (%p {virtual_device=VirtualDevice(device_type=1)}: float32, Primitive=1) {\r\n"
        "  -2f * %p };\r\n"
        "(%7.0, %7.1, %9(1e-01f))"
    )
    outputs = model(**{"enc.w.0": np.array([1, 2], np.float32), "x:0": 2**40})
    assert [y.tolist() for y in outputs.values()] == [[1, 2], 2**40 + 1, pytest.approx(-0.2)]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_comment_ends_with_its_line(relay, ending):
    model = relay(f"// Adds one.{ending}def @main(%x: float32) {{ add(%x, 1f) }}")
    assert run_json(model, x=1) == [2]


def test_a_long_chain_of_bindings(relay):
    chain = "".join(f"%{i + 1} = add(%{i}, 1f);\n" for i in range(24_000))
    assert run_json(relay(f"def @main(%x: float32) {{ %0 = %x; {chain} %24000 }}"), x=1) == [24_001]


def test_parameters_from_safetensors(tmp_path):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    weights_file = tmp_path / "w.safetensors"
    weights_file.write_bytes(struct.pack("<Q", len(header)) + header + b"\x80\x3f\x40\xc0")
    (tmp_path / "m.relay").write_text("def @main(%w: Tensor[(2), float32]) { %w }")
    assert run_json(Compiled(tmp_path / "m.relay", "--params", weights_file)) == [[1, -3]]


ERRORS = {
    "%x +": r"model.relay:3:1: expected an expression, but found '}'",
    "add(%x, %y)": r"2:11: '%y' is not defined here\n    add\(%x, %y\)\n {12}\^",
    "%x + 1f": r"2:6: add cannot apply add to int32 and float32",
    "if (%x > 0) { 1f } else { Nil }": "expected one type from all branches",
    "Cons(1f, Cons(%x, Nil))": r"expected List\[float32\] as field 1 of Cons",
    "match (Cons(%x, Nil)) { Nil => 0, Cons(_, Nil) => 1 }": r"an arm for Cons\(_, Cons\(_, _\)\)",
    "ref(%x)": "mutable references are not supported",
    "let %f = fn (%v) { if (%x > 0) { 1 + %f((%v, 1)) } else { 0 } }; %f(1)": "polymorphic",
    "let %f = fn (%v) { if (%x > 0) { %f(Some(%v)) } else { 0 } }; %f(1)": "polymorphic recursion",
    "nn.frobnicate(%x)": "supported operator, but found 'nn.frobnicate'",
    "let %f = fn (%v: Lisst[int32]) { 1 }; 0": "expected a type, but found 'Lisst'",
    "(" * 5000: "nested more than",
}


@pytest.mark.parametrize("body", ERRORS, ids=lambda body: body[:30])
def test_compile_errors(relay, body):
    with pytest.raises(RefusalError, match=ERRORS[body]):
        relay(f"def @main(%x: int32) {{\n  {body}\n}}")


def test_a_failed_match_is_a_run_time_error(relay):
    model = relay("def @main(%l: List[int32]) {\n  match? (%l) { Cons(%x, _) => %x }\n}")
    with pytest.raises(RefusalError, match=r"model.relay:2:3: match\? has no arm"):
        run_json(model, l=[])
    with pytest.raises(RefusalError, match="'Snoc', which is no constructor of List"):
        run_json(model, l={"Snoc": []})
