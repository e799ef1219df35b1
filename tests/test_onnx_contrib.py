"""ONNX Runtime's own ops."""

from functools import partial

import contrib_nodes as nodes
import ml_dtypes
import numpy as np
import pytest
from contrib_nodes import Example, Weight, compile_model, describe, feeds

from tools.cases import RefusalError, compare, run_tool
from tools.cuda_cases import use_double

EMPTY = (0, 3, 2), (2, 0, 2), (2, 0, 0)
NO_STEPS = ([], 3, 0), ([0], 0, 0), ([2], 0, 2)

# ONNX Runtime's CPU provider does not run these.
BY_THE_SCHEMA = [
    partial(nodes.attention, mask="bounds", past=True, bias=True, unidirectional=1, sizes=EMPTY),
    partial(nodes.attention, bytes_of=("i1", ()), mask="keys", sizes=EMPTY),
    partial(nodes.multi_head_attention, mask="pairs", keys="past", sizes=EMPTY),
    partial(nodes.rotary_embedding, offset=True, sizes=EMPTY),
    partial(nodes.group_query_attention, extras=("positions",), do_rotary=1, steps=NO_STEPS),
    partial(nodes.group_query_attention, extras=("norms",), do_rotary=1),
    partial(nodes.group_query_attention, steps=[([9, 12], 3, 9)]),
    partial(nodes.matmul_n_bits, zeros="packed", extras=("g_idx",)),
    partial(nodes.matmul_n_bits, zeros="floats", bits=8),
    partial(nodes.q_linear, op="Mul", dtype="i1", zero=False),
]


@pytest.mark.parametrize("make", nodes.EXAMPLES + BY_THE_SCHEMA, ids=describe)
def test_node(make, rng, tmp_path):
    example = make(rng)
    example.check(compile_model(example.model(), tmp_path))


@pytest.mark.parametrize(
    "make",
    [
        partial(nodes.matmul_n_bits, zeros="packed", depth=150),
        partial(nodes.matmul_n_bits, bits=8, block=128, depth=256),
        partial(nodes.gather_block_quantized, kind=ml_dtypes.int4),
        partial(nodes.group_query_attention, do_rotary=1, local_window_size=3),
    ],
    ids=describe,
)
def test_node_on_cuda(make, rng, tmp_path, monkeypatch):
    use_double(monkeypatch.setenv)
    example = make(rng)
    example.check(compile_model(example.model(), tmp_path, "--target=cuda"))


@pytest.mark.parametrize("step", nodes.STEPS[1::3], ids=str)
def test_grouped_attention_at_fixed_sizes(step, rng, tmp_path):
    example = nodes.group_query_attention(rng, ("positions",), steps=[step], do_rotary=1)
    example.check(compile_model(example.model(is_static=True), tmp_path))


def test_a_first_prompt_needs_only_its_first_position(rng, tmp_path):
    example = nodes.group_query_attention(rng, ("positions",), steps=nodes.STEPS[:1], do_rotary=1)
    inputs = example.runs[0][0]
    inputs[9] = inputs[9][:1, :1]
    example.check(compile_model(example.model(), tmp_path))


def test_a_decoder_keeps_its_cache_as_state(rng, tmp_path):
    whole = nodes.group_query_attention(rng, steps=[([14, 14], 14, 0)], do_rotary=1)
    inputs, (expected, *_) = whole.runs[0]
    model = whole.model()
    for port in model.graph.input[3:5]:
        for axis, extent in (0, 2), (1, 2), (3, 32):
            port.type.tensor_type.shape.dim[axis].dim_value = extent
    compile_model(model, tmp_path, "--state=x3=y1", "--state=x4=y2")
    state = tmp_path / "state.npz"
    for start, end in (0, 9), (9, 10), (10, 13), (13, 14):
        tokens = [x[:, start:end] for x in inputs[:3]]
        lengths = np.full(2, end - 1, "i"), np.array(end, "i")
        np.savez(tmp_path / "in.npz", **feeds([*tokens, None, None, *lengths]))
        flags = ["--save-state", state, *(["--load-state", state] if start else [])]
        files = ["-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz"]
        run_tool("vmrun", tmp_path / "model.vmexe", *files, *flags)
        compare(np.load(tmp_path / "out.npz"), {"y0": expected[:, start:end]})


@pytest.mark.parametrize(
    "make",
    [
        partial(nodes.matmul_n_bits, depth=512, columns=512, zeros="packed"),
        partial(nodes.matmul_n_bits, depth=512, columns=512, bits=8, dtype="f2"),
        partial(nodes.gather_block_quantized, shape=(512, 512), block_size=32),
        partial(nodes.gather_block_quantized, shape=(512, 511), block_size=32, kind=ml_dtypes.int4),
    ],
    ids=describe,
)
def test_blocks_stay_narrow(make, rng, tmp_path):
    example = make(rng)
    example.check(compile_model(example.model(), tmp_path))
    assert (tmp_path / "model.vmexe").stat().st_size < 1.3 * example.model().ByteSize()


def changed(make, inputs=None, **attributes):
    """The first run of an example, with other inputs by their places, or other attributes."""
    example = make(np.random.default_rng(0))
    arrays, outputs = example.runs[0]
    arrays = dict(enumerate(arrays)) | (inputs or {})
    arrays = [arrays.get(k) for k in range(max(arrays) + 1)]
    return Example(example.op, example.attributes | attributes).add(arrays, *outputs)


OTHER_KEYS = partial(nodes.multi_head_attention, keys="other")
NEXT_TOKENS = partial(nodes.group_query_attention, steps=[([7, 7], 1, 6)], do_rotary=1)
REFUSALS = {
    "is unidirectional, but has 6 new keys for 3 queries": changed(OTHER_KEYS, unidirectional=1),
    "packed queries": changed(OTHER_KEYS, {1: None, 2: None}),
    "8 mask indices for a batch of 2": changed(OTHER_KEYS, {4: np.ones(8, "i")}),
    "do_rotary = 1": changed(nodes.attention, do_rotary=1),
    "a width of 8 among 3 heads": changed(nodes.attention, num_heads=3),
    "input k_scale": changed(NEXT_TOKENS, {12: np.ones(1, "f")}),
    "a row of length 8, but a total length of 7": changed(NEXT_TOKENS, {5: np.array([6, 7], "i")}),
    "from position 7 on, but a past of length 6": changed(
        NEXT_TOKENS, {5: np.array([6, 7], "i"), 6: np.array(8, "i")}
    ),
    "position 64, but angles for 64": changed(NEXT_TOKENS, {9: np.array([[0], [64]])}),
    "needs positions of shape": changed(NEXT_TOKENS, {9: np.array([[0]])}),
    "codes of 3 bits": changed(nodes.matmul_n_bits, bits=3),
    "power of two": changed(nodes.matmul_n_bits, block_size=48),
    "weight_prepacked": changed(nodes.matmul_n_bits, weight_prepacked=1),
    "integers as indices": changed(nodes.gather_block_quantized, {1: np.zeros(2, "f")}),
    "index 9 for a table of 9 rows": changed(nodes.embed_layer_norm, {0: np.full((3, 5), 9, "i")}),
    "activation 'Mish'": changed(partial(nodes.fused_gemm, activation="Relu"), activation="Mish"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message, tmp_path):
    example = REFUSALS[message]
    with pytest.raises(RefusalError, match=message):
        compile_model(example.model(), tmp_path)(feeds(example.runs[0][0]))


def damaged(rng, x):
    array = np.zeros((2, 3), "f") if x is None else x.array if isinstance(x, Weight) else x
    options = [
        array[None],
        np.ones(array.shape[1:], array.dtype),
        np.ones((*array.shape[:-1], rng.integers(3)), array.dtype),
        np.ones(array.shape, rng.choice(list("?bBilefd"))),
    ]
    array = options[rng.integers(len(options))]
    return [None, array, array, Weight(array), Weight(array)][rng.integers(5)]


def test_a_damaged_node_is_compiled_or_refused(rng, tmp_path):
    refusals = []
    for make in nodes.EXAMPLES:
        inputs = make(np.random.default_rng(0)).runs[0][0]
        for k in rng.integers(len(inputs), size=2):
            model = changed(make, {k: damaged(rng, inputs[k])}).model(rng.random() < 0.5)
            try:
                compile_model(model, tmp_path)
            except RefusalError as refusal:
                refusals.append(str(refusal))
    assert len(refusals) > len(nodes.EXAMPLES) / 2
    assert [message for message in refusals if "internal error" in message] == []
