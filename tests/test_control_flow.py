"""Loops, sequences and ranks as exporters write them, against NumPy."""

import numpy as np
import pytest

from tools.cases import RefusalError, compare

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "yes": np.True_}
AXES = {"axis0": np.int64([0]), "axis1": np.int64([1])}


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.fixture
def build(compile_onnx):
    """Compiles with a few constants at hand, and has the IR verified after each pass."""

    def compile_verified(graph, *flags, **weights):
        return compile_onnx(graph, "--dump-ir", *flags, **NUMBERS, **AXES, **weights)

    return compile_verified


def test_the_body_stops_a_loop_that_is_given_no_condition(build):
    model = build("""g (int64 most) => (int64[n] seen) {
      seen = Loop(most, ) <body = b (int64 i, bool go) => (bool more, int64 same) {
        more = Less(i, two) \n same = Identity(i) }> }""")
    assert [model(most=most)["seen"].tolist() for most in (2, 9)] == [[0, 1], [0, 1, 2]]


@pytest.mark.parametrize(("declared", "shape"), [("", (3,)), ("[1]", (3, 1)), ("[k]", (3, 1))])
def test_the_counter_and_condition_have_their_declared_rank(build, declared, shape):
    model = build(f"""g (int64 n) => (int64[] seen, bool[] flags) {{
      seen, flags = Loop(n, yes) <body = b (int64{declared} i, bool{declared} go)
        => (bool more, int64[] same, bool[] flag) {{
          more = Identity(go) \n same = Identity(i) \n flag = Identity(go) }}> }}""")
    compare(model(n=3), {"seen": np.arange(3).reshape(shape), "flags": np.ones(shape, bool)})


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 2), (1, 1, 1)])
def test_a_carry_starts_as_a_placeholder(build, rng, shape):
    dummy, x = floats(rng, *shape), floats(rng, 2, 3)
    model = build(
        """g (float[b, 3] x, int64 n) => (float[] last, float[] h) {
          last, h = Loop(n, yes, dummy, x) <body = b (int64 i, bool go, float[] unread, float[] old)
            => (bool more, float[] copy, float[] new) {
              more = Identity(go) \n new = Add(old, x) \n copy = Neg(new) }> }""",
        dummy=dummy,
    )
    for n in (0, 1, 4):
        compare(model(x=x, n=n), {"last": -(n + 1) * x if n else dummy, "h": (n + 1) * x})


def test_a_failure_after_a_placeholder_says_how_iterations_are_counted(build):
    model = build("""g (float[n, 2] x) => (float[] y) {
      start = ReduceSum<keepdims=0>(x)
      y = Loop(, yes, start) <body = b (int64 i, bool go, float[] old) => (bool more, float[] new) {
        more = Identity(go) \n row = Gather(x, i) \n new = Add(old, row) }> }""")
    with pytest.raises(RefusalError, match=r"(?s)index 3.*iteration 2 .*not counting its first"):
        model(x=np.ones((3, 2), np.float32))


def test_a_carry_gains_an_axis_in_each_iteration(build, rng):
    model = build("""g (float[2] x, int64 n) => (float[] y, int64[] shape) {
      y = Loop(n, yes, x) <body = b (int64 i, bool go, float[] old) => (bool more, float[] new) {
        more = Identity(go) \n new = Unsqueeze(old, axis0) }>
      shape = Shape(y) }""")
    x = floats(rng, 2)
    for n in (0, 1, 2, 15):
        y = x.reshape([1] * n + [2])
        compare(model(x=x, n=n), {"y": y, "shape": np.array(y.shape)})
    with pytest.raises(RefusalError, match="rank 17, over the limit"):
        model(x=x, n=16)


STEPS = {
    "ReduceSum<keepdims=0>(old)": np.sum,
    "Squeeze(old)": np.squeeze,
    "Flatten<axis=0>(old)": lambda x: x.reshape(1, -1),
    "Transpose(old)": np.transpose,
    "Add(old, old)": lambda x: x + x,
    "Identity(x)": None,
    "Unsqueeze(old, axis0)": lambda x: x[None],
}


@pytest.mark.parametrize("seed", range(8))
def test_the_data_chooses_each_change_of_rank(build, seed):
    rng = np.random.default_rng(seed)
    steps = [str(step) for step in rng.choice(list(STEPS), 2, replace=False)]
    model = build(f"""g (float[a, b] x, bool[n] flags) => (float[] y, int64[n] sizes) {{
      n = Size(flags)
      y, sizes = Loop(n, yes, x) <body = b (int64 i, bool go, float[] old)
        => (bool more, float[] new, int64 size) {{
          more = Identity(go)
          flag = Gather(flags, i)
          new = If(flag) <else_branch = e () => (float[] r) {{ r = {steps[0]} }},
                          then_branch = t () => (float[] r) {{ r = {steps[1]} }}>
          size = Size(new) }}> }}""")
    for count in (0, 1, 2, 5, 6):
        y = x = floats(rng, *rng.integers(1, 3, 2))
        flags, sizes = rng.random(count) < 0.5, []
        for flag in flags:
            step = STEPS[steps[int(flag)]]
            y = np.asarray(step(y)) if step else x
            sizes.append(y.size)
        compare(model(x=x, flags=flags), {"y": y, "sizes": np.array(sizes, np.int64)})


SQUEEZED_ROWS = """g (float[t, b, 1] x, int64[t] widths) => (float[] y) {{
  t = Size(widths)
  y = Loop(t, yes) <body = b (int64 i, bool go) => (bool more, float[] out) {{
    more = Identity(go)
    whole = Gather(x, i)
    width = Gather(widths, i)
    end = Unsqueeze(width, axis0)
    part = Slice(whole, axis0, end)
    out = Squeeze({}) }}> }}"""


def test_a_rank_that_no_iteration_changes_gets_a_loop_of_its_own(build, rng):
    model = build(SQUEEZED_ROWS.format("whole"))
    for b in (1, 3):
        x = floats(rng, 4, b, 1)
        compare(model(x=x, widths=np.ones(4, np.int64)), {"y": x.squeeze()})
    assert " insert " not in model.inspect("--bytecode")


def test_collected_values_may_have_any_one_rank(build, rng):
    model, x = build(SQUEEZED_ROWS.format("part")), floats(rng, 3, 2, 1)
    compare(model(x=x, widths=[1, 1, 1]), {"y": x[:, 0, 0]})
    compare(model(x=x, widths=[2, 2, 2]), {"y": x[..., 0]})
    with pytest.raises(RefusalError, match="cannot join tensors of ranks 1 and 0"):
        model(x=x, widths=[2, 1, 2])


SQUEEZE_IF_ONE = """If(is_one) <then_branch = t () => (float[] r) { r = Squeeze(x, axis0) },
                               else_branch = e () => (float[] r) { r = Identity(x) }>"""


@pytest.mark.parametrize("squeeze", ["Squeeze(x)", SQUEEZE_IF_ONE], ids=["Squeeze", "If"])
def test_the_shape_of_a_tensor_of_varying_rank_is_still_a_shape(build, squeeze):
    model = build(f"""g (float[a, 3] x) => (float[] y) {{
      a = Shape<end=1>(x) \n is_one = Equal(a, one) \n s = {squeeze}
      shape = Shape(s) \n y = ConstantOfShape(shape) }}""")
    for rows in (1, 2):
        x = np.zeros((rows, 3), np.float32)
        compare(model(x=x), {"y": x.squeeze()})


def test_many_ranks_vary_at_once(build, rng):
    count = 9
    inputs = ", ".join(f"float[n{k}] x{k}" for k in range(count))
    outputs = ", ".join(f"float[] y{k}" for k in range(count))
    nodes = [f"s{k} = Squeeze(x{k})" for k in range(count)]
    nodes += [f"y{k} = Add(s{k}, s{k - 1 if k else 0})" for k in range(count)]
    model = build(f"g ({inputs}) => ({outputs}) {{ {' '.join(nodes)} }}")
    for _ in range(4):
        xs = [floats(rng, rng.integers(1, 3)) for _ in range(count)]
        sums = [xs[k].squeeze() + xs[max(k - 1, 0)].squeeze() for k in range(count)]
        expected = {f"y{k}": np.asarray(y) for k, y in enumerate(sums)}
        compare(model(**{f"x{k}": x for k, x in enumerate(xs)}), expected)


def test_each_position_of_a_carried_sequence_keeps_its_rank(build, rng):
    model = build("""g (float[b, 3] x, int64 n) => (seq(float[]) last) {
      total = ReduceSum<keepdims=0>(x)
      empty = SequenceEmpty()
      single = SequenceInsert(empty, x)
      first = SequenceInsert(single, total)
      last = Loop(n, yes, first) <body = b (int64 i, bool go, seq(float[]) old)
        => (bool more, seq(float[]) new) {
          more = Identity(go)
          h = SequenceAt(old, zero) \n s = SequenceAt(old, one)
          sum = Add(h, s)
          rest = SequenceErase(old, zero)
          new = SequenceInsert(rest, sum, zero) }> }""")
    x = floats(rng, 2, 3)
    for n in (0, 3):
        compare(model(x=x, n=n), {"last.0": x + n * x.sum(), "last.1": np.asarray(x.sum())})
    assert " tag " not in model.inspect("--bytecode")


def test_a_sequence_of_mixed_ranks_grows_and_is_read_anywhere(build, rng):
    model = build("""g (float[a, b] x, int64 n, int64 at) => (float[] y, seq(float[]) negated) {
      total = ReduceSum<keepdims=0>(x)
      empty = SequenceEmpty()
      all = Loop(n, yes, empty) <body = b (int64 i, bool go, seq(float[]) old)
        => (bool more, seq(float[]) new) {
          more = Identity(go)
          row = Gather(x, i)
          longer = SequenceInsert(old, row)
          new = SequenceInsert(longer, total, zero) }>
      whole = SequenceInsert(all, x)
      found = SequenceAt(whole, at)
      y = Transpose(found)
      negated = SequenceMap(whole) <body = m (float[] v) => (float[] w) { w = Neg(v) }> }""")
    x = floats(rng, 2, 3)
    elements = [np.asarray(x.sum())] * 2 + [x[0], x[1], x]
    negated = {f"negated.{k}": np.asarray(-element) for k, element in enumerate(elements)}
    for at in (0, 3, -1):
        compare(model(x=x, n=2, at=at), {"y": elements[at].T, **negated})


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((0,), 0), ((0,), 1), ((0, 0), 0), ((0, 0), -1), ((0, 0, 0), 1), ((0, 1), 0), ((1, 0), 1)],
)
def test_a_loop_concatenates_onto_an_empty_placeholder(build, rng, shape, axis):
    empty, x = np.zeros(shape, np.float32), floats(rng, 3, 2, 4)
    model = build(
        f"""g (float[t, b, d] x, int64 n) => (float[] y) {{
          y = Loop(n, yes, empty) <body = b (int64 i, bool go, float[] old)
            => (bool more, float[] new) {{
              more = Identity(go) \n row = Gather(x, i) \n new = Concat<axis={axis}>(old, row) }}>
        }}""",
        empty=empty,
    )
    for n in (0, 1, 3):
        compare(model(x=x, n=n), {"y": np.concatenate(x[:n], axis) if n else empty})
    assert " append " in model.inspect("--bytecode")


@pytest.mark.parametrize("types", [("n, m", "k, l"), ("n, m", "k, 3"), ("n, 1", "k, 3")])
def test_an_input_that_turns_out_empty_need_not_agree(build, rng, types):
    model = build(f"""g (float[{types[0]}] a, float[{types[1]}] b) => (float[] y, float[] z) {{
      y = Concat<axis=0>(a, b) \n z = Concat<axis=0>(b, a, b) }}""")
    b = floats(rng, 2, 3)
    compare(model(a=floats(rng, 0, 1), b=b), {"y": b, "z": np.concatenate([b, b])})
    with pytest.raises(RefusalError, match="sizes on axis 1 to agree"):
        model(a=floats(rng, 1, 1), b=b)


def test_an_input_without_a_shape_takes_any_rank_that_works(build, rng):
    w = floats(rng, 2, 4)
    model = build("g (float[] x) => (float[] y) { p = MatMul(x, w) \n y = Relu(p) }", w=w)
    for rank in range(5):
        x = floats(rng, *[3] * rank, 2)
        compare(model(x=x), {"y": np.maximum(x @ w, 0)})
    with pytest.raises(RefusalError, match="MatMul"):
        model(x=np.float32(1))
    with pytest.raises(RefusalError, match=r"input 'x' has rank 6, .* at most 5"):
        model(x=floats(rng, *[2] * 6))


def test_inputs_without_shapes_broadcast(build, rng):
    model = build("""g (float[] a, float[] b, float[] c) => (float[] y) {
      sum = Add(a, b) \n y = Mul(sum, c) }""")
    for _ in range(6):
        a, b, c = (floats(rng, *[2] * rng.integers(0, 6)) for _ in range(3))
        compare(model(a=a, b=b, c=c), {"y": np.asarray((a + b) * c)})


def test_the_only_rank_that_works_is_declared(build, rng):
    model = build(
        "g (float[] x, float[] h0) => (float[] h) { y, h = RNN<hidden_size=2>(x, w, r, , , h0) }",
        w=floats(rng, 1, 2, 3),
        r=floats(rng, 1, 2, 2),
    )
    assert "x: float32[?, ?, ?]\n  h0: float32[?, ?, ?]" in model.inspect()


def test_if_no_rank_works_the_error_is_from_the_one_that_came_furthest(build):
    with pytest.raises(RefusalError, match="Squeeze making 'y' has the axis 7"):
        build(
            """g (float[] x) => (float[] y) {
              t = Transpose<perm=[1, 0, 2]>(x) \n y = Squeeze(t, far) }""",
            far=np.int64([7]),
        )


def test_a_sequence_input_needs_no_shape(build, rng):
    model = build("g (seq(float[]) s) => (float[] y) { y = ConcatFromSequence<axis=-1>(s) }")
    for shape in [(2,), (2, 1, 3)]:
        a, b = floats(rng, *shape), floats(rng, *shape)
        compare(model(**{"s.0": a, "s.1": b}), {"y": np.concatenate([a, b], -1)})


@pytest.mark.parametrize("is_constant", [True, False])
def test_a_split_has_any_number_of_pieces(compile_onnx, rng, is_constant):
    lengths = rng.integers(0, 3, 150)
    names = [f"y{k}" for k in range(len(lengths))]
    model = compile_onnx(
        f"""g (float[n] x{"" if is_constant else ", int64[k] lengths"})
          => ({", ".join(f"float[] {name}" for name in names)}) {{
          {", ".join(names)} = Split(x, lengths) }}""",
        **({"lengths": lengths} if is_constant else {}),
    )
    x = floats(rng, lengths.sum())
    got = model(x=x, **({} if is_constant else {"lengths": lengths}))
    compare(got, dict(zip(names, np.split(x, lengths.cumsum()[:-1]), strict=True)))


@pytest.mark.parametrize("direction", [0, 1])
def test_the_first_scan_takes_a_length_for_each_of_its_batch(compile_onnx, rng, direction):
    model = compile_onnx(
        f"""g (int64[b] lengths, float[b, 2] h0, float[b, t, 2] x) => (float[] h, float[] sums) {{
          h, sums = Scan(lengths, h0, x) <num_scan_inputs=1, directions=[{direction}],
            body = b (float[2] old, float[2] row) => (float[2] new, float[2] copy) {{
              new = Add(old, row) \n copy = Identity(new) }}> }}""",
        opset=8,
    )
    lengths, h0, x = np.array([4, 2, 1]), floats(rng, 3, 2), floats(rng, 3, 4, 2)
    sums = np.zeros_like(x)
    for row, n in enumerate(lengths):
        sums[row, :n] = h0[row] + x[row, :n][:: 1 - 2 * direction].cumsum(0)
    compare(model(lengths=lengths, h0=h0, x=x), {"h": sums[range(3), lengths - 1], "sums": sums})
    with pytest.raises(RefusalError, match="sequence length 5"):
        model(lengths=lengths + 1, h0=h0, x=x)


def test_edges_of_squeeze_and_slice(compile_onnx):
    model = compile_onnx(
        """g (float[1, n] x) => (float[] same, float[] reversed) {
          same = Squeeze(x, none) \n reversed = Slice(x, back, far, back, back) }""",
        none=np.int64([]),
        back=np.int64([-1]),
        far=np.int64([-(2**63)]),
    )
    for n in (0, 1, 3):
        x = np.arange(n, dtype=np.float32)[None]
        compare(model(x=x), {"same": x, "reversed": x[:, ::-1]})


SCAN = """y = Scan(x) <num_scan_inputs=1, {},
  body = b (float[] row) => (float[] copy) {{ copy = Identity(row) }}>"""


@pytest.mark.parametrize(
    ("node", "complaint"),
    [
        (SCAN.format("scan_input_axes=[0, 1]"), "needs 1 value in scan_input_axes"),
        (SCAN.format("scan_output_directions=[2]"), "takes only 0 and 1"),
        ("y = Slice(x, axis0, pair)", "has 1 start, 2 ends and 1 step"),
        ("y = Split(x, pair)", "one for each output"),
        ("y = CenterCropPad(x, axis1)", "a size for each of 2 dimensions"),
        ("y = CenterCropPad<axes=[0]>(x, minus)", "negative size -1"),
        ("s = SplitToSequence(x, square) \n y = SequenceAt(s, zero)", "needs rank 0 to 1"),
    ],
)
def test_what_the_specification_forbids_is_refused(build, node, complaint):
    with pytest.raises(RefusalError, match=complaint):
        build(
            f"g (float[2, 2] x) => (float[] y) {{ {node} }}",
            pair=np.int64([1, 1]),
            minus=np.int64([-1]),
            square=np.int64([[1], [1]]),
        )
