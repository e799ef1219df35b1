"""Nodes of ONNX Runtime's own ops, with inputs and with NumPy's results for them.

tests/test_onnx_contrib.py holds Limber to these results, and tests/peers/test_contrib_ops.py holds
ONNX Runtime to them.
"""

import math
from dataclasses import dataclass, field
from functools import partial

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from tools.cases import compare, run_tool

LOWEST = np.finfo("f").min


@dataclass
class Weight:
    """An input that is an initializer."""

    array: np.ndarray


def weight(x):
    return None if x is None else Weight(np.asarray(x))


@dataclass
class Example:
    """None leaves out an input or an output."""

    op: str
    attributes: dict
    runs: list = field(default_factory=list)

    def add(self, inputs, *outputs):
        self.runs.append((inputs, outputs))
        return self

    def model(self, is_static=False):
        inputs, outputs = self.runs[0]
        domain = "" if self.op == "SimplifiedLayerNormalization" else "com.microsoft"
        names = [
            ["" if x is None else f"{letter}{k}" for k, x in enumerate(arrays)]
            for letter, arrays in (("x", inputs), ("y", outputs))
        ]
        for some in names:
            while some and not some[-1]:
                some.pop()
        ports = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                x.shape if is_static else [None] * x.ndim,
            )
            for name, x in feeds(inputs).items()
        ]
        graph = helper.make_graph(
            [helper.make_node(self.op, *names, domain=domain, **self.attributes)],
            "g",
            ports,
            [helper.make_empty_tensor_value_info(name) for name in names[1] if name],
            [
                numpy_helper.from_array(x.array, f"x{k}")
                for k, x in enumerate(inputs)
                if isinstance(x, Weight)
            ],
        )
        imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=imports)

    def check(self, run):
        """`run` takes arrays by name, and gives a list. Bytes may round the other way at a tie."""
        for inputs, outputs in self.runs:
            expected = [y for y in outputs if y is not None]
            for got, want in zip(run(feeds(inputs)), expected, strict=True):
                if want.itemsize == 1 and np.sum(got != want) <= want.size // 100:
                    got = np.where(abs(got.astype("i") - want) == 1, want, got)
                compare({"y": got}, {"y": want})


def feeds(inputs):
    return {f"x{k}": x for k, x in enumerate(inputs) if isinstance(x, np.ndarray)}


def compile_model(model, folder, *flags):
    """Gives what Example.check takes."""
    source, executable = folder / "model.onnx", folder / "model.vmexe"
    onnx.save(model, source)
    run_tool("vmcompile", source, "-o", executable, *flags)

    def run(arrays):
        np.savez(folder / "in.npz", **arrays)
        run_tool("vmrun", executable, "-i", folder / "in.npz", "-o", folder / "out.npz")
        return list(np.load(folder / "out.npz").values())

    return run


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def codes(rng, dtype, *shape):
    info = ml_dtypes.iinfo(dtype)
    return np.asarray(rng.integers(info.min, info.max + 1, shape)).astype(dtype)


def scales(rng, *shape):
    return np.asarray(rng.uniform(0.01, 0.02, shape), "f")


def plus(x, *terms):
    return sum((term for term in terms if term is not None), x)


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


def split_heads(x, heads):
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], x.shape[1] * x.shape[3])


def scaled_scores(q, k, attributes):
    return q @ k.swapaxes(-1, -2) * np.float32(attributes.get("scale", q.shape[-1] ** -0.5))


def key_mask(rng, form, batch, queries, keys):
    """The input, and which keys it shows. Flags leave the first row with nothing to see."""
    key = np.arange(keys)
    ends = rng.integers(min(keys, 1), keys + 1, batch, "i")
    starts = rng.integers(0, np.maximum(ends, 1), batch, "i")
    flags = (rng.random((batch, queries if form == "pairs" else 1, keys)) < 0.6).astype("i")
    flags[:1, :1] = 0
    given, shown = {
        None: (None, np.ones((1, 1, keys), bool)),
        "ends": (ends, key < ends[:, None, None]),
        "bounds": (
            np.concatenate([ends, starts]),
            (key < ends[:, None, None]) & (key >= starts[:, None, None]),
        ),
        "keys": (flags[:, :1].reshape(batch, keys) if form == "keys" else None, flags > 0),
        "pairs": (flags, flags > 0),
    }[form]
    return given, shown[:, None]


def attend_with_masks(q, k, v, past, shown, bias, attributes):
    hidden = np.float32(attributes.get("mask_filter_value", -10000))
    scores = scaled_scores(q, k, attributes) + plus(np.where(shown, np.float32(0), hidden), bias)
    if attributes.get("unidirectional") and q.shape[2] > 1:
        scores = np.where(np.tri(*scores.shape[2:], past, bool), scores, LOWEST)
    return merge_heads(softmax(scores) @ v)


# Batch, length and past. The second is long enough for attention in tiles.
SIZES = (2, 3, 4), (3, 37, 5), (2, 1, 6), (1, 4, 0)


def attention(rng, mask=None, past=False, bias=False, bytes_of=None, sizes=SIZES, **attributes):
    """QAttention if `bytes_of` gives the weights' type and the shape of their scales."""
    example = Example("QAttention" if bytes_of else "Attention", {"num_heads": 2, **attributes})
    widths = attributes.get("qkv_hidden_sizes", [8, 8, 8])
    w, b = floats(rng, 6, sum(widths)) / 2, floats(rng, sum(widths))
    if bytes_of:
        dtype, shape = bytes_of
        w_codes, w_zero = codes(rng, dtype, *w.shape) // 2, codes(rng, dtype, *shape) // 2
        w_scale = scales(rng, *shape)
        w = (w_codes.astype("f") - w_zero) * w_scale
    for batch, length, seen in sizes:
        x_codes, x_zero = codes(rng, "u1", batch, length, 6), np.array(120, "u1")
        x = (x_codes.astype("f") - x_zero) / 128
        q, k, v = (split_heads(p, 2) for p in np.split(x @ w + b, np.cumsum(widths[:2]), 2))
        cache = floats(rng, 2, batch, 2, seen, 4) if past else None
        if past:
            k, v = np.concatenate([cache, [k, v]], 3)
        given, shown = key_mask(rng, mask, batch, length, k.shape[2])
        term = floats(rng, 1, 2, length, k.shape[2]) if bias else None
        inputs = [x, weight(w), weight(b), given, cache, term]
        if bytes_of:
            first = [x_codes, weight(w_codes), weight(b), np.array(1 / 128, "f"), weight(w_scale)]
            inputs = [*first, given, x_zero, weight(w_zero), cache]
        y = attend_with_masks(q, k, v, seen * past, shown, term, attributes)
        example.add(inputs, y, np.stack([k, v]) if past else None)
    return example


def multi_head_attention(rng, mask=None, keys="own", bias=False, sizes=SIZES, **attributes):
    """The keys are its "own", come after a "past", are "other" tokens or such tokens "by head"."""
    example = Example("MultiHeadAttention", {"num_heads": 2, **attributes})
    widths = [8, 8, 6 if keys in ("own", "other") else 8]
    b = floats(rng, sum(widths)) if bias else np.zeros(sum(widths), "f")
    for batch, length, seen in sizes:
        count = length if keys in ("own", "past") else seen + 2
        xs = [floats(rng, batch, n, w) for n, w in zip((length, count, count), widths, strict=True)]
        q, k, v = (split_heads(x + p, 2) for x, p in zip(xs, np.split(b, [8, 16]), strict=True))
        cache = [None, None]
        if keys == "by head":
            xs[1:] = k, v
        if keys == "past":
            cache = floats(rng, 2, batch, 2, seen, 4)
            k, v = np.concatenate([cache, [k, v]], 3)
        given, shown = key_mask(rng, mask, batch, length, k.shape[2])
        term = floats(rng, batch, 1, length, k.shape[2]) if bias else None
        y = attend_with_masks(q, k, v, seen * (keys == "past"), shown, term, attributes)
        present = (k, v) if keys == "past" else ()
        example.add([*xs, weight(b) if bias else None, given, term, *cache], y, *present)
    return example


def angle_tables(rng, pairs):
    angles = floats(rng, 64, pairs)
    return np.cos(angles), np.sin(angles)


def rotate(x, cos, sin, interleaved):
    """Turns [batch, heads, length, depth] by [batch, length, pairs]."""
    pair = np.arange(cos.shape[-1])
    real, imaginary = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + len(pair))
    turned = (x[..., real] + 1j * x[..., imaginary]) * (cos + 1j * sin)[:, None]
    x = x.copy()
    x[..., real], x[..., imaginary] = turned.real, turned.imag
    return x


def rotary_embedding(rng, rank=3, offset=False, sizes=SIZES, **attributes):
    example = Example("RotaryEmbedding", attributes)
    cos, sin = angle_tables(rng, attributes.get("rotary_embedding_dim", 8) // 2)
    for batch, length, seen in sizes:
        x = floats(rng, batch, 3, length, 8)
        given = np.array([seen]) if offset else rng.integers(0, 64, (batch, length))
        positions = (seen + np.arange(length))[None] if offset else given
        y = rotate(x, cos[positions], sin[positions], attributes.get("interleaved"))
        x, y = (x, y) if rank == 4 else (merge_heads(x), merge_heads(y))
        example.add([x, given, weight(cos), weight(sin)], y)
    return example


# Each row's length after the call, the new tokens, and the room in the past.
STEPS = (
    ([5, 5], 5, 0),  # First prompts: full, padded, and into a buffer.
    ([37, 9, 1], 37, 0),
    ([3, 2], 3, 8),
    ([7, 7], 1, 6),  # Next tokens: after full rows, ragged ones, and a buffer with room.
    ([4, 7, 2], 1, 6),
    ([4, 6], 1, 12),
    ([41], 11, 30),  # Later prompts.
    ([9], 4, 16),
)


def group_query_attention(rng, extras=(), pairs=8, steps=STEPS, **attributes):
    """The extras are "packed", "no past", "positions", "bias", "sinks" and "norms"."""
    example = Example("GroupQueryAttention", {"num_heads": 4, "kv_num_heads": 2, **attributes})
    tables = angle_tables(rng, pairs) if attributes.get("do_rotary") else (None, None)
    norms = floats(rng, 2, 32) if "norms" in extras else (None, None)
    sinks = floats(rng, 4) if "sinks" in extras else None
    sink = np.float32(0 if attributes.get("smooth_softmax") else -np.inf)
    for lengths, length, room in steps:
        ends, batch, total = np.array(lengths, "i"), len(lengths), max(lengths, default=length)
        if room and "no past" in extras:
            continue
        starts = (ends - length) * (total != length)
        xs = [floats(rng, batch, length, heads * 32) for heads in (4, 2, 2)]
        q, k, v = (split_heads(x, x.shape[2] // 32) for x in xs)
        position = starts[:, None] + np.arange(length)
        given = None
        if "positions" in extras:
            given = rng.integers(0, 20, position.shape)
        if "norms" in extras:
            q, k = normalize(q, 1e-6, False) * norms[0], normalize(k, 1e-6, False) * norms[1]
        if attributes.get("do_rotary"):
            turns = given[:1, :1] + position if given is not None and total == length else given
            angles = [table[position if given is None else turns] for table in tables]
            q, k = (rotate(x, *angles, attributes.get("rotary_interleaved")) for x in (q, k))
        past = floats(rng, 2, batch, 2, room, 32)
        present = np.zeros((2, batch, 2, max(room, total), 32), "f")
        for row, start in enumerate(starts):
            present[:, row, :, :start] = past[:, row, :, :start]
            present[:, row, :, start : start + length] = k[row], v[row]
        k, v = present[:, :, :, :total].repeat(2, 2)
        scores = scaled_scores(q, k, attributes)
        if cap := attributes.get("softcap"):
            scores = np.tanh(scores / cap) * cap
        bias = floats(rng, 1, 4, length, total) if "bias" in extras else None
        key, query, end = np.arange(total), position[:, None, :, None], ends[:, None, None, None]
        shown = (key < end) & ((key <= query) | (attributes.get("causal") == 0))
        shown &= key > query - attributes.get("local_window_size", 1000)
        weights = np.exp(plus(scores, bias)) * shown
        total_weight = weights.sum(3, keepdims=True) + np.exp(
            sink if sinks is None else sinks[:, None, None]
        )
        y = weights @ v / np.maximum(total_weight, 1e-30)
        inputs = [
            *([np.concatenate(xs, 2), None, None] if "packed" in extras else xs),
            *([None, None] if "no past" in extras else past),
            *(ends - 1, np.array(total, "i"), *map(weight, tables), given, bias),
            *map(weight, [sinks, None, None, *norms]),
        ]
        example.add(inputs, merge_heads(y), *present)
    return example


def pack(values, bits):
    """Along the last axis, lowest bits first."""
    digits = np.unpackbits(values.astype("u1")[..., None], -1, bits, "little")
    return np.packbits(digits.reshape(*values.shape[:-1], -1), -1, "little")


def matmul_n_bits(rng, bits=4, block=32, depth=96, zeros=None, extras=(), dtype="f", columns=37):
    """The zero points are "packed" or "floats". The extras are "bias", "g_idx" and "flat"."""
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    blocks = -(-depth // block)
    levels = rng.integers(0, 2**bits, (columns, blocks, block))
    scale = (floats(rng, columns, blocks) / 2**bits).astype(dtype)
    zero = rng.integers(0, 2**bits, scale.shape) if zeros else np.full(scale.shape, 2**bits // 2)
    zero = (zero + 0.25 * (zeros == "floats")).astype(dtype)
    group = np.arange(depth, dtype="i") // block
    group = rng.permutation(group) if "g_idx" in extras else group
    w = (levels.reshape(columns, -1)[:, :depth] - zero[:, group].astype("d")) * scale[:, group]
    bias = floats(rng, columns).astype(dtype) if "bias" in extras else None
    tables = [scale, {None: None, "packed": pack(zero, bits), "floats": zero}[zeros]]
    tables = [x.ravel() if "flat" in extras and x is not None else x for x in tables]
    weights = [pack(levels, bits), *tables, group if "g_idx" in extras else None, bias]
    example = Example("MatMulNBits", attributes)
    for shape in (1, 1), (1, 3), (7, 1), (2, 25), (2, 0):
        x = floats(rng, *shape, depth).astype(dtype)
        example.add([x, *map(weight, weights)], plus(x @ w.T, bias).astype(dtype))
    return example


def gather_block_quantized(rng, kind="u1", zeros=True, dtype="f", shape=(40, 48), **attributes):
    attributes = {"block_size": 16, **attributes}
    gathered, blocked = attributes.get("gather_axis", 0), attributes.get("quantize_axis", 1)
    bits = attributes.get("bits", 4)
    block_of = np.arange(shape[blocked]) // attributes["block_size"]
    block_shape = list(shape)
    block_shape[blocked] = block_of[-1] + 1
    scale = floats(rng, *block_shape).astype(dtype)
    levels, zero = codes(rng, kind, *shape), codes(rng, kind, *block_shape)
    stored = levels, zero
    if kind == "u1":
        levels, zero = levels >> 8 - bits, zero >> 8 - bits
        stored = pack(levels, bits), pack(zero, bits)
    zero = zero.astype("f") if zeros else np.full(block_shape, 2**bits // 2 * (kind == "u1"))
    table = (levels.astype("f") - zero.take(block_of, blocked)) * scale.take(block_of, blocked)
    example = Example("GatherBlockQuantized", attributes)
    for index_shape in (2, 5), (1, 0):
        count = shape[gathered]
        indices = rng.integers(-count, count, index_shape)
        indices[0, :2] = np.array([count, -count - 1])[: index_shape[1]]
        places = np.where((indices >= -count) & (indices < count), indices % count, count)
        inputs = [weight(stored[0]), indices, weight(scale), weight(stored[1] if zeros else None)]
        example.add(
            inputs, np.insert(table, count, 0, gathered).take(places, gathered).astype(dtype)
        )
    return example


def normalize(x, epsilon, centres=True):
    x = x - x.mean(-1, keepdims=True) * centres
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(epsilon))


def skip_layer_norm(rng, simplified=False, biases=True, skip_batch=(2,), dtype="f", **attributes):
    x, skip = floats(rng, 2, 5, 19).astype(dtype), floats(rng, *skip_batch, 5, 19).astype(dtype)
    gamma, beta, bias = floats(rng, 3, 19).astype(dtype)
    beta, bias = (beta if biases and not simplified else None), (bias if biases else None)
    total = plus(x.astype("f"), skip, bias)
    epsilon = attributes.get("epsilon", 1e-12)
    y = plus(normalize(total, epsilon, not simplified) * gamma, beta)
    weights = [gamma, bias] if simplified else [gamma, beta, bias]
    mean = total.mean(2, keepdims=True) * (not simplified)
    spread = np.sqrt(((total - mean) ** 2).mean(2, keepdims=True) + epsilon)
    statistics = (mean, 1 / spread) if dtype == "f" else (None, None)
    return Example(f"Skip{'Simplified' * simplified}LayerNormalization", attributes).add(
        [x, skip, *map(weight, weights)], y.astype(dtype), *statistics, total.astype(dtype)
    )


def simplified_layer_norm(rng):
    x, gamma = floats(rng, 2, 5, 3), floats(rng, 5, 3)
    y = normalize(x.reshape(2, 15), 0.5, False).reshape(x.shape) * gamma
    attributes = {"axis": 1, "epsilon": 0.5}
    return Example("SimplifiedLayerNormalization", attributes).add([x, weight(gamma)], y)


def embed_layer_norm(rng, segments=True, mask=True, position_rows=0):
    tables, (gamma, beta) = floats(rng, 3, 9, 12), floats(rng, 2, 12)
    words, segment_ids, position_ids = rng.integers(0, 9, (3, 3, 5), "i")
    position_ids = position_ids[:position_rows] if position_rows else None
    total = tables[0][words] + tables[1][position_ids if position_rows else np.arange(5)]
    total = plus(total, tables[2][segment_ids] if segments else None)
    lengths = np.array([5, 0, 2], "i") * mask
    flags = (np.arange(5) < lengths[:, None]).astype("i") if mask else None
    weights = [*tables[:2], tables[2] if segments else None, gamma, beta]
    inputs = [words, segment_ids if segments else None, *map(weight, weights), flags, position_ids]
    y = normalize(total, 0.25) * gamma + beta
    return Example("EmbedLayerNormalization", {"epsilon": 0.25}).add(inputs, y, lengths, total)


def q_embed_layer_norm(rng):
    shapes = (9, 12), (9, 12), (2, 12), (12,), (12,)
    parts, reals = zip(*(quantized(rng, "u1", shape) for shape in shapes), strict=True)
    levels, steps, zeros = ([*map(weight, column)] for column in zip(*parts, strict=True))
    words, flags = rng.integers(0, 9, (3, 5), "i"), np.tri(3, 5, dtype="i")
    y = normalize(reals[0][words] + reals[1][:5] + reals[2][words % 2], 0.25) * reals[3] + reals[4]
    inputs = [words, words % 2, *levels, flags, *steps, *zeros]
    return Example("QEmbedLayerNormalization", {"epsilon": 0.25}).add(inputs, y, flags.sum(1, "i"))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(rng, op, bias=False, **attributes):
    x, b = 3 * floats(rng, 2, 3, 21), floats(rng, 21) if bias else None
    z = plus(x, b)
    gate = {
        "FastGelu": (1 + np.tanh((2 / math.pi) ** 0.5 * (z + 0.044715 * z**3))) / 2,
        "QuickGelu": sigmoid(attributes.get("alpha", 1.702) * z),
    }.get(op, (1 + np.vectorize(math.erf, "f")(z / 2**0.5)) / 2)
    return Example(op, attributes).add([x, weight(b)], z * gate)


ACTIVATIONS = {
    "Relu": ([], lambda x: np.maximum(x, 0)),
    "Tanh": ([], np.tanh),
    "Sigmoid": ([], sigmoid),
    "LeakyRelu": ([0.25], lambda x: np.where(x > 0, x, x / 4)),
    "HardSigmoid": ([0.25, 0.75], lambda x: np.clip(x / 4 + 0.75, 0, 1)),
    "Clip": ([-1.0, 2.0], lambda x: np.clip(x, -1, 2)),
    "HardSwish": ([], lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "Softplus": ([], lambda x: np.logaddexp(x, 0)),
    "Softsign": ([], lambda x: x / (1 + abs(x))),
    "Elu": ([0.5], lambda x: np.where(x > 0, x, np.expm1(x) / 2)),
    "ThresholdedRelu": ([0.5], lambda x: x * (x > 0.5)),
    "Selu": ([0.5, 3.0], lambda x: 3 * np.where(x > 0, x, np.expm1(x) / 2)),
}


def fused_conv(rng, activation, addend=False):
    parameters, activate = ACTIVATIONS[activation]
    x, w, b = floats(rng, 2, 3, 6, 5), floats(rng, 4, 3, 3, 2) / 2, floats(rng, 4)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 2), (2, 3))[:, :, ::2]
    y = np.einsum("bcyxij,fcij->bfyx", windows, w) + b[:, None, None]
    z = floats(rng, *y.shape) if addend else None
    attributes = {"activation": activation, "strides": [2, 1]}
    attributes |= {"activation_params": parameters} if parameters else {}
    return Example("FusedConv", attributes).add([x, weight(w), weight(b), z], activate(plus(y, z)))


def fused_gemm(rng, activation):
    parameters, activate = ACTIVATIONS[activation]
    a, b, c = floats(rng, 3, 5), floats(rng, 7, 5), floats(rng, 7)
    second = "activation_gamma" if activation == "Selu" else "activation_beta"
    attributes = dict(zip(["activation_alpha", second], parameters, strict=False))
    attributes |= {"activation": activation, "transB": 1, "alpha": 0.5, "beta": 2.0}
    y = activate(a @ b.T / 2 + 2 * c)
    return Example("FusedGemm", attributes).add([a, weight(b), weight(c)], y)


def fused_matmul(rng, **attributes):
    def stored(x, letter):
        x = x.swapaxes(-1, -2) if attributes.get(f"trans{letter}") else x
        return np.moveaxis(x, -2, 0) if attributes.get(f"transBatch{letter}") else x

    a, b = floats(rng, 2, 3, 4, 5), floats(rng, 2, 3, 5, 6)
    y = a @ b * attributes.get("alpha", 1)
    return Example("FusedMatMul", attributes).add([stored(a, "A"), stored(b, "B")], y)


def quantize(x, scale, zero):
    info = np.iinfo(zero.dtype)
    return np.clip(np.rint(x / scale) + zero, info.min, info.max).astype(zero.dtype)


def quantized(rng, dtype, shape, zero=True, scale_shape=(), shift=0):
    """Codes with their scale and zero point, and what they stand for."""
    levels, scale = codes(rng, dtype, *shape) >> shift, scales(rng, *scale_shape)
    point = np.asarray(codes(rng, dtype, *scale_shape) >> shift) if zero else None
    return [levels, scale, point], (levels.astype("f") - (point if zero else 0)) * scale


def integer_product(rng, op, dtype="i1", zero=True, scale_shape=(), to_bytes=False, **attributes):
    # Seven bits, since ONNX Runtime's sums of two products saturate on some CPUs.
    b, w = quantized(rng, dtype, (21, 9), zero or op == "QGemm", scale_shape, shift=1)
    b[0] = b[0].T if attributes.get("transB") else b[0]
    b, bias, sums = [*map(weight, b)], floats(rng, 9), rng.integers(-999, 999, 9, "i")
    example = Example(op, attributes)
    for rows in 1, 7:
        a, x = quantized(rng, "u1", (rows, 21) if op == "QGemm" else (2, rows, 21))
        if op == "DynamicQuantizeMatMul":
            real = floats(rng, *x.shape)
            scale = np.ptp(real) / 255
            point = np.rint(-real.min() / scale).astype("u1")
            x = (quantize(real, scale, point).astype("f") - point) * scale
            example.add([real, *b, weight(bias)], x @ w + bias)
        elif op == "MatMulIntegerToFloat":
            example.add([a[0], b[0], a[1], b[1], a[2], b[2], weight(bias)], x @ w + bias)
        else:
            y = (x @ w + sums.astype("f") * a[1] * b[1].array) * attributes.get("alpha", 1)
            a[0] = a[0].T if attributes.get("transA") else a[0]
            out = [np.array(0.11, "f"), np.array(100, "u1")] if to_bytes else []
            example.add([*a, *b, *map(weight, [sums, *out])], quantize(y, *out) if out else y)
    return example


def q_linear(rng, op, dtype="u1", zero=True, **attributes):
    def operand(*shape):
        (levels, *rest), real = quantized(rng, dtype, shape, zero)
        return [levels, *map(weight, rest)], real

    (a, x), (b, y), (c, z) = operand(2, 3, 4, 6), operand(2, 3, 4, 6), operand(3, 1, 1)
    scale = np.array(1 / 256 if op in ("Sigmoid", "Softmax") else 0.031, "f")
    point = np.array(np.iinfo(dtype).min + 90 * (op != "Softmax") if zero else 0, dtype)
    out = [weight(scale), weight(point) if zero else None]
    axis = attributes.get("axis", -1)
    axes = tuple(range(axis % 4, 4)) if attributes.get("opset") == 11 else axis
    is_last = attributes.get("channels_last")
    pooled = x.reshape(2, 3, 2, 2, 3, 2).mean((3, 5))
    if op == "AveragePool" and is_last:
        a[0], pooled = np.moveaxis(a[0], 1, 3), np.moveaxis(pooled, 1, 3)
    inputs, result = {
        "Add": ([*a, *c, *out], x + z),
        "Mul": ([*c, *a, *out], x * z),
        "Sigmoid": ([*a, *out], sigmoid(x)),
        "LeakyRelu": ([*a, *out], np.where(x > 0, x, x * attributes.get("alpha", 0.01))),
        "Softmax": ([*a, *out], softmax(x, axes)),
        "AveragePool": ([*a, *out], pooled),
        "GlobalAveragePool": ([*a, *out], x.mean((1, 2) if is_last else (2, 3), keepdims=True)),
        "Concat": ([*out, *a, *b], np.concatenate([x, y], axis)),
        "Where": ([y > x, *a, *c, *out], np.where(y > x, x, z)),
    }[op]
    return Example(f"QLinear{op}", attributes).add(inputs, quantize(result, scale, point))


HALVES = {"kernel_shape": [2, 2], "strides": [2, 2]}

EXAMPLES = [
    partial(attention),
    partial(attention, mask="ends", qkv_hidden_sizes=[8, 8, 12], scale=0.3),
    partial(attention, mask="bounds", bias=True, mask_filter_value=-2.0),
    partial(attention, mask="keys", past=True, unidirectional=1, mask_filter_value=-50.0),
    partial(attention, mask="pairs", past=True, mask_filter_value=-50.0),
    partial(attention, unidirectional=1),
    partial(attention, bytes_of=("i1", (24,)), mask="ends"),
    partial(attention, bytes_of=("u1", ()), past=True, unidirectional=1),
    partial(multi_head_attention, mask="ends", bias=True),
    partial(multi_head_attention, mask="keys", keys="other", mask_filter_value=-3.0, scale=0.2),
    partial(multi_head_attention, mask="pairs", keys="by head", mask_filter_value=-3.0, bias=True),
    partial(multi_head_attention, keys="past", unidirectional=1, bias=True),
    partial(multi_head_attention, keys="by head", unidirectional=1, sizes=[(2, 1, 6)]),
    partial(rotary_embedding),
    partial(rotary_embedding, rank=4, offset=True, interleaved=1),
    partial(rotary_embedding, rotary_embedding_dim=4, num_heads=3),
    partial(group_query_attention),
    partial(group_query_attention, extras=("packed",), do_rotary=1, local_window_size=3),
    partial(group_query_attention, extras=("bias", "positions"), do_rotary=1, softcap=1.5),
    partial(group_query_attention, extras=("no past",), do_rotary=1, rotary_interleaved=1),
    partial(group_query_attention, causal=0, scale=0.1, smooth_softmax=1),
    partial(group_query_attention, extras=("sinks",)),
    *(partial(matmul_n_bits, block=block, depth=300) for block in (16, 32, 64, 128, 256)),
    partial(matmul_n_bits, zeros="packed", extras=("bias", "flat")),
    partial(matmul_n_bits, zeros="floats", depth=9, columns=1),
    partial(matmul_n_bits, zeros="packed", dtype="f2", extras=("bias",)),
    partial(matmul_n_bits, zeros="floats", extras=("g_idx",)),
    partial(matmul_n_bits, bits=2, zeros="packed", depth=150),
    partial(matmul_n_bits, bits=8, zeros="packed", block=16, depth=50),
    partial(matmul_n_bits, bits=8, block=128, depth=256),
    *(partial(gather_block_quantized, bits=bits) for bits in (2, 4, 8)),
    partial(gather_block_quantized, zeros=False, dtype="f2", block_size=32),
    partial(gather_block_quantized, kind=ml_dtypes.int4, shape=(21, 3, 5), quantize_axis=0),
    partial(gather_block_quantized, kind=ml_dtypes.int4, gather_axis=-1, quantize_axis=0),
    partial(gather_block_quantized, kind=ml_dtypes.uint4, shape=(5, 35), zeros=False),
    partial(skip_layer_norm, epsilon=0.5),
    partial(skip_layer_norm, biases=False, skip_batch=()),
    partial(skip_layer_norm, simplified=True, skip_batch=(1,), dtype="f2"),
    partial(skip_layer_norm, simplified=True, biases=False),
    partial(simplified_layer_norm),
    partial(embed_layer_norm),
    partial(embed_layer_norm, segments=False, mask=False, position_rows=1),
    partial(embed_layer_norm, position_rows=3),
    partial(q_embed_layer_norm),
    partial(gelu, op="Gelu"),
    partial(gelu, op="BiasGelu", bias=True),
    partial(gelu, op="FastGelu", bias=True),
    partial(gelu, op="QuickGelu", alpha=0.7),
    partial(fused_conv, activation="Relu", addend=True),
    *(partial(fused_conv, activation=name) for name in list(ACTIVATIONS)[4:7]),
    *(partial(fused_gemm, activation=name) for name in [*ACTIVATIONS][:5] + [*ACTIVATIONS][7:]),
    partial(fused_matmul, transA=1, transBatchB=1, alpha=0.5),
    partial(fused_matmul, transB=1, transBatchA=1, transBatchB=1),
    partial(integer_product, op="DynamicQuantizeMatMul", zero=False, scale_shape=(9,)),
    partial(integer_product, op="DynamicQuantizeMatMul", dtype="u1"),
    partial(integer_product, op="MatMulIntegerToFloat", scale_shape=(9,)),
    partial(integer_product, op="QGemm", transA=1, alpha=0.5),
    partial(integer_product, op="QGemm", dtype="u1", scale_shape=(9,), to_bytes=True, transB=1),
    partial(q_linear, op="Add", dtype="i1"),
    partial(q_linear, op="Mul"),
    partial(q_linear, op="Sigmoid", dtype="i1"),
    partial(q_linear, op="LeakyRelu", alpha=0.3),
    partial(q_linear, op="Softmax", opset=13, axis=1),
    partial(q_linear, op="Softmax", opset=11, axis=2, dtype="i1"),
    partial(q_linear, op="Softmax", opset=11),
    partial(q_linear, op="AveragePool", **HALVES),
    partial(q_linear, op="AveragePool", channels_last=1, **HALVES),
    partial(q_linear, op="GlobalAveragePool"),
    partial(q_linear, op="GlobalAveragePool", channels_last=1, dtype="i1"),
    partial(q_linear, op="Concat", axis=-2),
    partial(q_linear, op="Where"),
]


def describe(example):
    options = (f"{name}={value}" for name, value in example.keywords.items())
    return " ".join([example.func.__name__, *options])
