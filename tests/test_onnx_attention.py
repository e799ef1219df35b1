"""Attention and the recurrences that stand in for it, with no extent fixed."""

import numpy as np
import pytest
from one_node import OneNode, check, floats
from onnx.reference import ReferenceEvaluator

from tools.cases import RefusalError, compare


def qkv(rng, queries, keys, heads=4, key_heads=2):
    shapes = (heads, queries, 3), (key_heads, keys, 3), (key_heads, keys, 5)
    return [floats(rng, 2, *shape) for shape in shapes]


@pytest.mark.parametrize("mode", range(4))
def test_the_scores_are_capped_and_then_masked(tmp_path, rng, mode):
    bias = floats(rng, 3, 6)
    bias[1] = -np.inf
    attributes = {"softcap": 1.5, "is_causal": 1, "qk_matmul_output_mode": mode}
    model = OneNode(tmp_path, "Attention", *qkv(rng, 3, 6), bias, outputs=4, opset=23, **attributes)
    q, k, v = qkv(rng, 3, 6)
    scaled = q @ k.repeat(2, 1).swapaxes(2, 3) / np.float32(3**0.5)
    capped = np.tanh(scaled / 1.5) * 1.5
    masked = np.where(np.tri(3, 6, dtype=bool), capped + bias, -np.inf)
    weights = np.exp(masked) / np.maximum(np.exp(masked).sum(3, keepdims=True), 1e-30)
    stages = scaled, capped, masked, weights
    model.expect([q, k, v, bias], [weights @ v.repeat(2, 1), k, v, stages[mode]])


@pytest.mark.parametrize(
    "attributes",
    [
        {"is_causal": 1},
        {"is_causal": 1, "left_window_size": 2},
        {"left_window_size": 0, "right_window_size": 1},
        {"right_window_size": 0, "left_window_size": 2**63 - 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("cache", ["none", "past", "fixed"])
def test_positions_count_from_the_end_of_the_cache(tmp_path, rng, attributes, cache):
    def inputs(queries, keys):
        rest = {
            "none": [],
            "past": [None, *qkv(rng, 0, keys - 1)[1:]],
            "fixed": [None, None, None, np.array([keys, 1])],
        }
        return qkv(rng, queries, keys) + rest[cache]

    outputs = 3 if cache == "past" else 1
    model = check(tmp_path, "Attention", *inputs(3, 7), outputs=outputs, **attributes)
    model.check(*inputs(6, 2))
    model.check(*inputs(1, 1))


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_a_mask_that_stops_short_hides_the_other_keys(tmp_path, rng, dtype):
    masks = [(rng.random((4, 3, keys)) > 0.5).astype(dtype) for keys in (4, 1, 6, 7)]
    model = check(tmp_path, "Attention", *qkv(rng, 3, 6), masks[0], opset=24)
    model.check(*qkv(rng, 3, 6), masks[1])
    model.check(*qkv(rng, 3, 6), masks[2])
    with pytest.raises(RefusalError, match="mask for 7 keys, but 6"):
        model(*qkv(rng, 3, 6), masks[3])


def test_only_a_masked_row_turns_nan_to_zero(tmp_path, rng):
    q, k, v = qkv(rng, 3, 4)
    q[:, :, :2] = np.nan
    keep = np.array([[False], [True], [True]])
    (y,) = OneNode(tmp_path, "Attention", q, k, v, keep, opset=23)(q, k, v, keep)
    assert (y[:, :, 0] == 0).all() and np.isnan(y[:, :, 1]).all() and np.isfinite(y[:, :, 2]).all()


@pytest.mark.parametrize("precision", [1, 10, 11])
def test_values_and_the_softmax_have_types_of_their_own(tmp_path, rng, precision):
    q, k, v = qkv(rng, 2, 3)
    q, k = q.astype("e"), k.astype("e")
    model = OneNode(tmp_path, "Attention", q, k, v, outputs=3, softmax_precision=precision)
    weights = np.exp(q.astype("d") @ k.repeat(2, 1).swapaxes(2, 3) / 3**0.5)
    y = weights / weights.sum(3, keepdims=True) @ v.repeat(2, 1)
    model.expect([q, k, v], [y.astype("e"), k, v])


def test_a_key_length_must_fit_the_cache(tmp_path, rng):
    inputs = [*qkv(rng, 1, 4), None, None, None, np.array([2, 5])]
    with pytest.raises(RefusalError, match="key length 5, but 4 keys"):
        OneNode(tmp_path, "Attention", *inputs)(*inputs)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("heads", "value_heads"), [(4, 0), (2, 6)])
def test_linear_attention(tmp_path, rng, rule, heads, value_heads):
    states = value_heads or 2

    def inputs(time, decays, rates):
        return [
            *(floats(rng, 2, time, width) / 2 for width in (heads * 3, 2 * 3, states * 5)),
            floats(rng, 2, states, 3, 5),
            -abs(floats(rng, 2, time, decays)) if "gated" in rule else None,
            rng.random((2, time, rates), np.float32) if "delta" in rule else None,
        ]

    counts = {"q_num_heads": heads, "kv_num_heads": 2, "v_num_heads": value_heads}
    first = inputs(9, states, 1)
    model = check(tmp_path, "LinearAttention", *first, outputs=3, update_rule=rule, **counts)
    model.check(*inputs(1, states * 3, states))
    model.check(*inputs(0, states, states))


def test_linear_attention_keeps_a_wide_state_beside_narrow_tokens(tmp_path, rng):
    tokens = [floats(rng, 1, 4, 6).astype("e") for _ in "qkv"]
    attributes = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear", "scale": 0.5}
    check(tmp_path, "LinearAttention", *tokens, floats(rng, 1, 2, 3, 3), outputs=2, **attributes)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"q_num_heads": 2, "kv_num_heads": 2}, "gated_delta, which takes a decay and a beta"),
        ({"q_num_heads": 3, "kv_num_heads": 2}, "2 key heads among 3 query heads"),
        ({"q_num_heads": 2, "kv_num_heads": 0}, "kv_num_heads from 1"),
    ],
)
def test_linear_attention_names_what_does_not_fit(tmp_path, rng, attributes, message):
    with pytest.raises(RefusalError, match=message):
        OneNode(tmp_path, "LinearAttention", *[floats(rng, 1, 4, 6)] * 3, outputs=2, **attributes)


@pytest.mark.parametrize(("kernel", "dilation"), [(4, 1), (3, 2), (1, 1)])
def test_a_causal_convolution_continues_across_chunks(tmp_path, rng, kernel, dilation):
    x, w, b = floats(rng, 2, 5, 12), floats(rng, 5, 1, kernel), floats(rng, 5)
    state = floats(rng, 2, 5, (kernel - 1) * dilation)
    attributes = {"outputs": 2, "dilation": dilation, "activation": "silu"}
    model = check(tmp_path, "CausalConvWithState", x, w, b, state, **attributes)
    whole, last = model(x, w, b, state)
    pieces = []
    for chunk in np.split(x, [1, 1, 8], 2):
        y, state = model(chunk, w, b, state)
        pieces.append(y)
    compare({"y": np.concatenate(pieces, 2), "state": state}, {"y": whole, "state": last})


def test_a_block_of_both_recurrences_streams_in_chunks(compile_onnx, tmp_path, rng):
    model = compile_onnx(
        """g (float[1, time, 8] x, float[1, 8, 2] recent, float[1, 2, 4, 4] memory)
            => (float y, float next_recent, float next_memory) {
          by_channel = Transpose<perm=[0, 2, 1]>(x)
          mixed, next_recent = CausalConvWithState<activation="silu">(by_channel, taps, , recent)
          k = Transpose<perm=[0, 2, 1]>(mixed)
          v = MatMul(k, w)
          gates = MatMul(x, u)
          beta = Sigmoid(gates)
          decay = Neg(beta)
          y, next_memory = LinearAttention<q_num_heads=2, kv_num_heads=2>(
            x, k, v, memory, decay, beta) }""",
        "--state=recent=next_recent",
        "--state=memory=next_memory",
        opset=27,
        taps=floats(rng, 8, 1, 3) / 4,
        w=floats(rng, 8, 8),
        u=floats(rng, 8, 2),
    )
    x = floats(rng, 1, 23, 8)
    zeros = {"recent": np.zeros((1, 8, 2), "f"), "memory": np.zeros((1, 2, 4, 4), "f")}
    (expected,) = ReferenceEvaluator(model.model).run(["y"], {"x": x} | zeros)
    np.savez(tmp_path / "x.npz", x=x)
    model.run("-i", tmp_path / "x.npz", "--chunk=x=5", "--chunk-axis=1", "-o", tmp_path / "y.npz")
    compare(np.load(tmp_path / "y.npz"), {"y": expected})
