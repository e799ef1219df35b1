"""A case for each op of the ONNX importer, at a size that a real model has."""

from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from bench.op_case import Case, Distinct, Given, Weights, op, text

# The ops that have no case, and why.
NOT_IN_PEER = "DequantizePacked Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack SwiGLU Unpack"
UNTIMED = dict.fromkeys(NOT_IN_PEER.split(), "ONNX Runtime 1.32 cannot run it")
# How far the two may differ, where they do not compute quite the same.
GAPS = {
    "ms.QLinearAveragePool": 1,  # A mean at a tie rounds either way.
    "ms.DynamicQuantizeLSTM": 0.02,  # Only ONNX Runtime rounds the activations to 8 bits.
}

TOKENS = Given("b t 768")
POSITIVE = Given("b t 768", 0.1, 4)
UNIT = Given("b t 768", -0.99, 0.99)
DOUBLES = Given("b t 768", 0.1, 4, "float64")
FLAGS = Given("b t 768", 0, 2, "bool")
INTEGERS = Given("b t 768", 1, 1000, "int32")
BYTES = Given("b t 768", 0, 256, "uint8")
ROWS = Given("t 768")
HEADS = Given("b 12 t 64")
SCORES = Given("b 12 t t")
IMAGE = Given("b 64 h w")
BYTE_IMAGE = Given("b 64 h w", 0, 256, "uint8")
LOGITS = Given("t 1000")
LABELS = Given("t", 0, 1000, "int64")
FEATURES = Given("n 32")
MATRIX = Weights("768 768")
# Seven bits, since ONNX Runtime's products saturate on some CPUs with more.
BYTE_MATRIX = Weights("768 768", -64, 64, "int8")
BYTE_FILTERS = Weights("64 64 3 3", -64, 64, "int8")
VECTOR = Weights("768", 0.5, 1.5)
CHANNELS = Weights("64", 0.5, 1.5)
ANGLES = Weights("512 32", -1, 1)
# Scales with their zero points.
U8 = (0.0213, np.uint8(128))
I8 = (0.0017, np.int8(0))
SAME: dict[str, Any] = {"kernel_shape": [3, 3], "pads": [1] * 4}
HALVING: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}


def each(names: str, *operands: Any, **attributes: Any) -> list[Case]:
    return [op(name, *operands, **attributes) for name in names.split()]


def elementwise() -> list[Case]:
    return [
        *each("Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid", TOKENS),
        *each("HardSwish Identity IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink", TOKENS),
        *each("Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh ThresholdedRelu", TOKENS),
        *each("Log Reciprocal Sqrt", POSITIVE),
        *each("Acos Asin Atanh", UNIT),
        *each("Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min", TOKENS, POSITIVE),
        *each("Mean Mul Sub Sum", TOKENS, POSITIVE),
        *each("And Or Xor", FLAGS, FLAGS),
        *each("BitwiseAnd BitwiseOr BitwiseXor Div-int32 Mod", INTEGERS, INTEGERS),
        *each("Exp-float64 Log-float64 Sigmoid-float64 Sin-float64 Tanh-float64", DOUBLES),
        op("Acosh", Given("b t 768", 1, 9)),
        op("BitCast", TOKENS, to=TensorProto.INT32, opset=26),
        op("BitShift", BYTES, np.uint8(4), direction="RIGHT"),
        op("BitwiseNot", INTEGERS),
        op("Cast-to_float16", TOKENS, to=TensorProto.FLOAT16),
        op("Cast-to_int32", TOKENS, to=TensorProto.INT32),
        op("Cast-to_int64", TOKENS, to=TensorProto.INT64),
        op("Cast-from_int32", INTEGERS, to=TensorProto.FLOAT),
        op("Cast-from_int64", Given("b t 768", 0, 1e6, "int64"), to=TensorProto.FLOAT),
        op("CastLike", BYTES, 0.0),
        op("Clip", TOKENS, -1.0, 1.0),
        op("Mod-float", TOKENS, POSITIVE, fmod=1),
        op("Not", FLAGS),
        op("Pow", POSITIVE, TOKENS),
        op("Pow-root", POSITIVE, 0.5),
        op("Pow-int32", INTEGERS, np.int32(2)),
        op("PRelu", IMAGE, Weights("64 1 1")),
        op("Swish", TOKENS, opset=24),
        op("Where", FLAGS, TOKENS, POSITIVE),
        text(
            "Round-to_uint8",
            "r = Round(x) y = Cast<to = 2>(r)",
            x=Given("b t 768", 0, 255),
        ),
    ]


def reductions() -> list[Case]:
    return [
        *each("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean", POSITIVE, [2]),
        *each("ReduceMin ReduceSum ReduceSumSquare", TOKENS, [2]),
        *each("ReduceMax-across ReduceMean-across", IMAGE, [1]),
        *each("ArgMax ArgMin", LOGITS, axis=1),
        *each("Softmax LogSoftmax Hardmax", SCORES),
        op("ArgMax-across", IMAGE, axis=1),
        op("Softmax-across", IMAGE, axis=1),
        op("ReduceProd", Given("b t 768", 0.9, 1.1), [2]),
        op("CumSum", TOKENS, 2),
        op("CumSum-across", TOKENS, 1),
        op("CumProd", Given("b t 768", 0.9, 1.1), 2, opset=26),
        op("BatchNormalization", IMAGE, *[CHANNELS] * 4),
        op("GroupNormalization", IMAGE, CHANNELS, CHANNELS, num_groups=8),
        op("InstanceNormalization", IMAGE, CHANNELS, CHANNELS),
        op("LayerNormalization", TOKENS, VECTOR, VECTOR),
        op("RMSNormalization", TOKENS, VECTOR, opset=23),
        op("SimplifiedLayerNormalization", TOKENS, VECTOR),
        op("LpNormalization", TOKENS),
        op("LRN", IMAGE, size=5),
        op("MeanVarianceNormalization", IMAGE),
        *each("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", LOGITS, LABELS),
    ]


def layers() -> list[Case]:
    filters = Weights("64 64 3 3")
    steps = Given("t b 256")
    recurrent = [
        op(name, steps, *[Weights(f"1 {gates * 256} 256")] * 2, hidden_size=256)
        for name, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]
    ]
    return [
        *recurrent,
        op("MatMul", TOKENS, MATRIX),
        op("MatMul-batched", SCORES, HEADS),
        op("Gemm", ROWS, MATRIX, VECTOR, transB=1),
        op("Einsum", HEADS, HEADS, equation="bhqd,bhkd->bhqk"),
        op("Det", Given("n 4 4")),
        op("Det-large", Given("b 128 128", -0.25, 0.25)),
        op("Attention", HEADS, HEADS, HEADS, is_causal=1, opset=23),
        op("RotaryEmbedding", HEADS, ANGLES, ANGLES, Given("b t", 0, 512, "int64"), opset=23),
        op("CausalConvWithState", Given("b 768 t"), Weights("768 1 4"), outputs=2, opset=27),
        op(
            "LinearAttention",
            *[Given("b t 768", -0.2, 0.2)] * 3,
            q_num_heads=12,
            kv_num_heads=12,
            update_rule="linear",
            outputs=2,
            opset=27,
        ),
        op("Conv", IMAGE, filters, CHANNELS, **SAME),
        op("Conv-depthwise", IMAGE, Weights("64 1 3 3"), CHANNELS, group=64, **SAME),
        op("Conv-stem", Given("b 3 224 224"), Weights("32 3 3 3"), strides=[2, 2], **SAME),
        op("ConvTranspose", IMAGE, Weights("64 32 4 4"), strides=[2, 2], pads=[1] * 4),
        op("DeformConv", IMAGE, filters, Given("b 18 h w"), opset=22, **SAME),
        op("Col2Im", Given("b 576 3136"), [56, 56], [3, 3], pads=[1] * 4),
        *each("AveragePool LpPool MaxPool", IMAGE, **SAME),
        *each("GlobalAveragePool GlobalLpPool GlobalMaxPool", IMAGE),
        op("MaxPool-indices", IMAGE, outputs=2, **HALVING),
        op("MaxUnpool", IMAGE, 4 * np.arange(64 * 56 * 56).reshape(1, 64, 56, 56), **HALVING),
    ]


def rearranging() -> list[Case]:
    picks = Distinct("t 256", high=768)
    return [
        *each("Flatten NonZero Shape Size", TOKENS),
        op("CenterCropPad", IMAGE, [48, 64], axes=[2, 3]),
        op("Compress", TOKENS, Given("t", 0, 2, "bool"), axis=1),
        op("Concat", IMAGE, IMAGE, axis=1),
        op("Concat-last", HEADS, HEADS, axis=3),
        op("ConstantOfShape", Given("2", 300, 400, "int64")),
        op("DepthToSpace", IMAGE, blocksize=2, mode="CRD"),
        op("Expand", Given("b 1 t t"), [1, 12, 1, 1]),
        op("EyeLike", ROWS),
        op("Gather", Weights("8000 768"), Given("b t", 0, 8000, "int64")),
        op("Gather-last", TOKENS, Given("256", 0, 768, "int64"), axis=2),
        op("GatherElements", ROWS, picks, axis=1),
        op("GatherND", Given("h w 64"), Given("n 2", 0, 56, "int64")),
        op("NonZero-sparse", Given("b t 768", 0, 1.01, "bool")),
        op("OneHot", LABELS, 1000, [0.0, 1.0]),
        op("Pad", IMAGE, [0, 0, 1, 1] * 2),
        op("Pad-reflect", IMAGE, [0, 0, 3, 3] * 2, mode="reflect"),
        op("Range", 0, Given("", 50_000, 50_001, "int64"), 1),
        op("Reshape", TOKENS, [0, 0, 12, 64]),
        op("ReverseSequence", Given("t 8 256"), Given("8", 64, 128, "int64")),
        op("Scatter", ROWS, picks, Given("t 256"), axis=1, opset=10),
        op("ScatterElements", ROWS, picks, Given("t 256"), axis=1, reduction="add"),
        op("ScatterND", Given("n 768"), Distinct("t 1", high=1000), ROWS),
        op("Slice", TOKENS, [256], [512], [2]),
        op("Slice-strided", IMAGE, [0, 0], [9999, 9999], [2, 3], [2, 2]),
        op("SpaceToDepth", IMAGE, blocksize=2),
        op("Split", TOKENS, axis=2, num_outputs=3, outputs=3),
        op("Squeeze", TOKENS, [0]),
        op("TensorScatter", HEADS, Given("b 12 1 64"), Given("b", 0, 128, "int64"), opset=24),
        op("Tile", HEADS, [1, 1, 2, 2]),
        op("TopK", Given("b m"), [50], outputs=2),
        op("TopK-rows", Given("n 64"), [4], outputs=2),
        op("Transpose", IMAGE, perm=[0, 2, 3, 1]),
        op("Transpose-heads", HEADS, perm=[0, 2, 1, 3]),
        op("Trilu", SCORES),
        op("Unique", Given("m", 0, 5000, "int64"), outputs=4),
        op("Unsqueeze", TOKENS, [1]),
    ]


def media() -> list[Case]:
    doubled = [1.0, 1.0, 2.0, 2.0]
    size = Given("", 2048, 2049, "int64")
    boxes, scores = Given("b n 4", 10, 200), Given("b 80 n", 0, 0.52)
    return [
        *each("BlackmanWindow HammingWindow HannWindow", size),
        op("DFT", Given("t 512 2")),
        op("DFT-prime", Given("8 1009 1"), onesided=1),
        op("STFT", Given("b m 1"), 160, Weights("400", 0, 1)),
        op("MelWeightMatrix", 80, size, 16_000, 0.0, 8000.0),
        op("Resize", IMAGE, None, doubled),
        op("Resize-linear", IMAGE, None, doubled, mode="linear"),
        op("Resize-cubic", Given("b 3 224 224"), None, doubled, mode="cubic"),
        op(
            "Resize-antialias",
            Given("b 3 480 640"),
            None,
            None,
            [1, 3, 224, 224],
            mode="linear",
            antialias=1,
        ),
        op("Upsample", IMAGE, doubled, opset=9),
        op("AffineGrid", Given("1 2 3"), [1, 3, 224, 224]),
        op("GridSample", IMAGE, Given("b h w 2", -1, 1)),
        op("NonMaxSuppression", boxes, scores, [100], [0.5], [0.5], center_point_box=1),
        text(
            "RoiAlign",
            "r = Add(regions, sizes) y = RoiAlign<output_height = 7, output_width = 7,"
            " sampling_ratio = 2>(x, r, images)",
            x=IMAGE,
            regions=Given("100 4", 0, 15),
            sizes=[0.0, 0.0, 35.0, 35.0],
            images=np.zeros(100, np.int64),
        ),
    ]


def random() -> list[Case]:
    """Their values cannot be compared, only their means and spreads."""
    chances = Given("b t 768", 0, 1)
    return [
        *each("RandomNormal RandomUniform", shape=[128, 768]),
        *each("Bernoulli RandomNormalLike RandomUniformLike", chances),
        op("Dropout", TOKENS, 0.1, True),
        op("Multinomial", LOGITS, sample_size=16),
    ]


def quantized() -> list[Case]:
    coarse = (0.731, np.uint8(128))
    scales = Weights("768 24", 0.01, 0.02)
    gates = Weights("1 256 1024", -64, 64, "int8")
    table, vector = Weights("512 768", 0, 256, "uint8"), Weights("768", 0, 256, "uint8")
    per_direction = ([0.001], np.zeros(1, np.int8))
    return [
        *each("QuantizeLinear ms.QuantizeLinear", TOKENS, *U8),
        *each("DequantizeLinear ms.DequantizeLinear", BYTES, *U8),
        op("DynamicQuantizeLinear", TOKENS, outputs=3),
        op("MatMulInteger", BYTES, BYTE_MATRIX, U8[1]),
        op("QLinearMatMul", BYTES, *U8, BYTE_MATRIX, *I8, *coarse),
        op("ConvInteger", BYTE_IMAGE, Weights("64 64 3 3", 0, 128, "uint8"), U8[1], **SAME),
        op("QLinearConv", BYTE_IMAGE, *U8, BYTE_FILTERS, *I8, *coarse, **SAME),
        op("ms.DynamicQuantizeMatMul", TOKENS, BYTE_MATRIX, *I8),
        op("ms.MatMulIntegerToFloat", BYTES, BYTE_MATRIX, U8[0], I8[0], U8[1], I8[1]),
        op("ms.QGemm", Given("t 768", 0, 256, "uint8"), *U8, BYTE_MATRIX, *I8),
        *each("ms.QLinearAdd ms.QLinearMul", BYTES, *U8, BYTES, *U8, *coarse),
        *each("ms.QLinearLeakyRelu ms.QLinearSigmoid", BYTES, *U8, *U8),
        op("ms.QLinearAveragePool", BYTE_IMAGE, *U8, *U8, **SAME),
        op("ms.QLinearGlobalAveragePool", BYTE_IMAGE, *U8, *U8),
        op("ms.QLinearConcat", *coarse, BYTE_IMAGE, *U8, BYTE_IMAGE, *coarse, axis=1),
        text(
            "ms.QLinearSoftmax",
            "y = com.microsoft.QLinearSoftmax<axis = -1, opset = 13>(x, s, z, step, zero)",
            x=BYTES,
            s=U8[0],
            z=U8[1],
            step=1 / 256,
            zero=np.uint8(0),
        ),
        op(
            "ms.QEmbedLayerNormalization",
            *(Given("b t", 0, 512, "int32"), None, table, table, None, vector, vector, None),
            *(part for number in U8 for part in (number, number, None, number, number)),
            outputs=2,
        ),
        op("ms.QLinearWhere", FLAGS, BYTES, *U8, BYTES, *coarse, *coarse),
        op(
            "ms.DynamicQuantizeLSTM",
            *(Given("t b 256"), gates, gates, *[None] * 5, *per_direction, *per_direction),
            hidden_size=256,
        ),
        op(
            "ms.MatMulNBits",
            *(TOKENS, Weights("768 24 16", 0, 256, "uint8"), scales),
            K=768,
            N=768,
            block_size=32,
        ),
        op(
            "ms.GatherBlockQuantized",
            *(Weights("768 384", 0, 256, "uint8"), Given("b t", 0, 768, "int64"), scales),
            block_size=32,
        ),
        op(
            "ms.QAttention",
            *(BYTES, Weights("768 2304", -64, 64, "int8"), Weights("2304"), U8[0], I8[0]),
            *(None, U8[1], I8[1]),
            num_heads=12,
        ),
    ]


def fused() -> list[Case]:
    ids, keys = Given("b t", 0, 512, "int32"), Given("b t 256")
    table = Weights("512 768")
    return [
        *each("ms.BiasGelu ms.FastGelu", TOKENS, VECTOR),
        *each("ms.Gelu ms.QuickGelu", TOKENS),
        *each(
            "ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization", *[TOKENS] * 2, VECTOR
        ),
        op("ms.EmbedLayerNormalization", ids, None, table, table, None, VECTOR, VECTOR, outputs=2),
        op("ms.FusedConv", IMAGE, Weights("64 64 1 1"), CHANNELS, activation="Relu"),
        op("ms.FusedGemm", ROWS, MATRIX, VECTOR, activation="Relu"),
        op("ms.FusedMatMul", HEADS, HEADS, transB=1, alpha=0.125),
        op("ms.Attention", TOKENS, Weights("768 2304"), Weights("2304"), num_heads=12),
        op("ms.MultiHeadAttention", TOKENS, TOKENS, TOKENS, num_heads=12),
        op(
            "ms.GroupQueryAttention",
            *(TOKENS, keys, keys, None, None, Given("b", 127, 128, "int32"), np.int32(128)),
            num_heads=12,
            kv_num_heads=4,
            outputs=3,
        ),
        op("ms.RotaryEmbedding", HEADS, Given("b t", 0, 512, "int64"), ANGLES, ANGLES),
    ]


def forest(trees: int = 100, depth: int = 6) -> dict[str, dict[str, Any]]:
    """The attributes of full binary trees, for each of the three ops."""
    rng = np.random.default_rng(0)
    inner = 2**depth - 1
    tree, node = np.divmod(np.arange(trees * (2 * inner + 1)), 2 * inner + 1)
    is_leaf = node >= inner
    features, splits = rng.integers(0, 32, len(node)), rng.uniform(-2, 2, len(node))
    weights = rng.uniform(0, 0.01, is_leaf.sum())
    nodes = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": features,
        "nodes_values": splits,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
    }
    leaves = {"treeids": tree[is_leaf], "nodeids": node[is_leaf], "weights": weights}
    leaves["ids"] = leaves["treeids"] % 4
    flat: dict[str, Any] = {
        "tree_roots": np.arange(trees) * inner,
        "nodes_featureids": features[~is_leaf],
        "nodes_splits": numpy_helper.from_array(splits[~is_leaf].astype(np.float32)),
        "nodes_modes": numpy_helper.from_array(np.zeros(trees * inner, np.uint8)),
        "leaf_targetids": leaves["ids"],
        "leaf_weights": numpy_helper.from_array(weights.astype(np.float32)),
    }
    for side, step in [("true", 1), ("false", 2)]:
        child, owner = 2 * node[~is_leaf] + step, tree[~is_leaf]
        flat[f"nodes_{side}leafs"] = (child >= inner).astype(int)
        flat[f"nodes_{side}nodeids"] = owner * inner + child + (child >= inner) * (owner - inner)
    return {
        "TreeEnsemble": flat | {"n_targets": 4},
        "TreeEnsembleRegressor": nodes
        | {f"target_{key}": value for key, value in leaves.items()}
        | {"n_targets": 4},
        "TreeEnsembleClassifier": nodes
        | {f"class_{key}": value for key, value in leaves.items()}
        | {"classlabels_int64s": range(4), "outputs": 2},
    }


def classical() -> list[Case]:
    def numbers(count: int) -> np.ndarray:
        return np.random.default_rng(count).uniform(-1, 1, count)

    categories = Given("n 8", 0, 100, "int64")
    kernel: dict[str, Any] = {
        "kernel_type": "RBF",
        "kernel_params": [0.03, 0.0, 3.0],
        "support_vectors": numbers(200 * 32),
        "coefficients": numbers(200),
        "rho": [0.1],
    }
    linear: dict[str, Any] = {"coefficients": numbers(320), "intercepts": numbers(10)}
    return [
        *(op(f"ml.{name}", FEATURES, **attributes) for name, attributes in forest().items()),
        *each("ml.Binarizer ml.Normalizer", FEATURES),
        op("ml.ArrayFeatureExtractor", FEATURES, np.arange(0, 32, 2)),
        op("ml.FeatureVectorizer", FEATURES, FEATURES, inputdimensions=[32, 32]),
        op("ml.Imputer", FEATURES, imputed_value_floats=numbers(32), replaced_value_float=np.nan),
        op("ml.Scaler", FEATURES, offset=numbers(32), scale=numbers(32)),
        op("ml.LabelEncoder", categories, keys_int64s=range(100), values_floats=numbers(100)),
        op("ml.OneHotEncoder", categories, cats_int64s=range(100)),
        op("ml.LinearClassifier", FEATURES, classlabels_ints=range(10), outputs=2, **linear),
        op("ml.LinearRegressor", FEATURES, targets=10, **linear),
        op("ml.SVMRegressor", FEATURES, n_supports=200, **kernel),
        op(
            "ml.SVMClassifier",
            FEATURES,
            classlabels_ints=[0, 1],
            vectors_per_class=[100, 100],
            outputs=2,
            **kernel,
        ),
        op(
            "TfIdfVectorizer",
            Given("32 t", 0, 1000, "int64"),
            mode="TF",
            min_gram_length=1,
            max_gram_length=2,
            max_skip_count=0,
            ngram_counts=[0, 1000],
            ngram_indexes=range(1500),
            pool_int64s=[*range(1000)] * 2,
        ),
    ]


def control() -> list[Case]:
    split = "s = SplitToSequence<keepdims = 0>(x)"
    join = "y = ConcatFromSequence<axis = 0, new_axis = 1>"
    body = "g (float[768] a, float[768] row) => (float[768] b, float[768] c)"
    return [
        text("Constant", "c = Constant<value_float = 2.0>() y = Mul(x, c)", x=TOKENS),
        text(
            "If",
            """y = If(c) <then_branch = t () => (float[b, t, 768] p) { p = Relu(x) },
                          else_branch = e () => (float[b, t, 768] q) { q = Neg(x) }>""",
            x=TOKENS,
            c=Given("", 0, 2, "bool"),
        ),
        text(
            "Loop",
            """y = Loop(n, , x) <body = g (int64 i, bool go, float[768] a)
                 => (bool more, float[768] b) { more = Identity(go) b = Tanh(a) }>""",
            x=Given("768"),
            n=Given("", 128, 129, "int64"),
        ),
        text(
            "Scan",
            f"last, y = Scan<num_scan_inputs = 1, body = {body} {{ b = Add(a, row) c = Tanh(b) }}>"
            "(start, x)",
            x=ROWS,
            start=Given("768"),
        ),
        text(
            "SequenceMap",
            f"{split} r = SequenceMap<body = g (float[768] a) => (float[768] b) "
            f"{{ b = Tanh(a) }}>(s) {join}(r)",
            x=ROWS,
        ),
        text("SplitToSequence", f"{split} {join}(s)", x=ROWS),
        text("SequenceErase", f"{split} r = SequenceErase(s, at) {join}(r)", x=ROWS, at=5),
        text("SequenceAt", f"{split} y = SequenceAt(s, at)", x=ROWS, at=5),
        text("SequenceLength", f"{split} y = SequenceLength(s)", x=ROWS),
        text("SequenceConstruct", f"s = SequenceConstruct(x, z) {join}(s)", x=ROWS, z=ROWS),
        text("SequenceInsert", f"e = SequenceEmpty() s = SequenceInsert(e, x) {join}(s)", x=ROWS),
        text("OptionalGetElement", "o = Optional(x) y = OptionalGetElement(o)", x=TOKENS),
        text("OptionalHasElement", "o = Optional(x) y = OptionalHasElement(o)", x=TOKENS),
    ]


FAMILIES = [
    elementwise,
    reductions,
    layers,
    rearranging,
    media,
    random,
    quantized,
    fused,
    classical,
    control,
]
