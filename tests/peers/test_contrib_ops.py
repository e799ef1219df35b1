"""ONNX Runtime's own ops, and the models that its tools write, against ONNX Runtime itself."""

import contrib_nodes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
import transformers
from contrib_nodes import compile_model
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType, matmul_nbits_quantizer
from onnxruntime.transformers import optimizer
from torch import nn

from tools.cases import compare


def session(model, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL, saved=""):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(saved)
    loaded = ort.InferenceSession(model.SerializeToString(), options)
    return lambda arrays: loaded.run(None, arrays)


@pytest.mark.parametrize("make", contrib_nodes.EXAMPLES, ids=contrib_nodes.describe)
def test_onnx_runtime_gives_what_limber_is_tested_for(make, rng):
    example = make(rng)
    example.check(session(example.model()))


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2))
        self.depthwise = nn.Sequential(nn.Conv2d(16, 16, 3, 1, 1, groups=16), nn.ReLU6())
        self.dilated = nn.Sequential(nn.Conv2d(16, 16, 3, 1, 2, 2), nn.LeakyReLU(0.1))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Sigmoid())
        self.head = nn.Sequential(
            *(nn.Conv2d(32, 40, 1), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            *(nn.Linear(40, 48), nn.ReLU(), nn.Linear(48, 10)),
        )

    def forward(self, x):
        x = self.stem(x)
        y = x + self.dilated(self.depthwise(x)) * self.gate(x)
        return self.head(torch.cat([x, y], 1)), y


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 64, "intermediate_size": 80, "num_attention_heads": 4}
        config = transformers.BertConfig(
            vocab_size=99,
            num_hidden_layers=1,
            initializer_range=0.1,
            attn_implementation="eager",
            **sizes,
        )
        self.bert = transformers.BertModel(config)

    def forward(self, ids, mask):
        return self.bert(ids, mask, token_type_ids=ids % 2).to_tuple()


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(99, 24), nn.Linear(40, 9)
        self.lstm = nn.LSTM(24, 20, bidirectional=True)

    def forward(self, ids, mask):
        return self.head(self.lstm(self.embed(ids) * mask[..., None])[0]).softmax(2)


def samples(net, rng):
    if net is ConvNet:
        shapes = (2, 3, 24, 24), (1, 3, 33, 19), (3, 3, 16, 40)
        return [{"x": contrib_nodes.floats(rng, *shape)} for shape in shapes]
    return [
        {
            "ids": rng.integers(0, 99, (batch, length)),
            "mask": (np.arange(length) <= rng.integers(0, length, (batch, 1))).astype("l"),
        }
        for batch, length in ((2, 9), (1, 1), (3, 50))
    ]


def optimised(source, target, feeds):
    session(onnx.load(source), ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED, target)


def fused(source, target, feeds):
    optimizer.optimize_model(str(source), "bert", 4, 64, opt_level=0).save_model_to_file(
        str(target)
    )


# Weights of seven bits, since ONNX Runtime's sums of two products saturate on some CPUs.
def static(quant_format, activations, weights=QuantType.QInt8, **options):
    def write(source, target, feeds):
        class Reader(quantization.CalibrationDataReader):
            left = iter(feeds)

            def get_next(self):
                return next(self.left, None)

        types = {"activation_type": activations, "weight_type": weights, "reduce_range": True}
        quantization.quantize_static(source, target, Reader(), quant_format, **types, **options)

    return write


def dynamic(**options):
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    return lambda source, target, feeds: quantization.quantize_dynamic(
        source, target, reduce_range=True, extra_options=extra, **options
    )


def in_blocks(ops=("MatMul", "Gather"), **options):
    def write(source, target, feeds):
        config = matmul_nbits_quantizer.DefaultWeightOnlyQuantConfig(
            block_size=32, op_types_to_quantize=ops, **options
        )
        quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(str(source), algo_config=config)
        quantizer.process()
        onnx.save(quantizer.model.model, target)

    return write


QDQ, OPERATORS = QuantFormat.QDQ, QuantFormat.QOperator
# With the error allowed, as a share of the largest result. Where activations are rounded to bytes,
# one that rounds the other way moves all that follows it.
TOOLS = {
    "optimised": ([optimised], 0),
    "fused": ([fused, optimised], 0),
    "blocks": ([in_blocks(is_symmetric=True)], 0),
    "blocks with zero points": ([in_blocks(is_symmetric=False), optimised], 0),
    "blocks as QDQ": ([in_blocks(["MatMul"], quant_format=QDQ)], 0),
    "dynamic": ([dynamic(weight_type=QuantType.QUInt8)], 0.01),
    "dynamic and fused": ([fused, dynamic(per_channel=True), optimised], 0.01),
    "QDQ": ([static(QDQ, QuantType.QInt8, per_channel=True)], 0.01),
    "QDQ of uint8": ([static(QDQ, QuantType.QUInt8, QuantType.QUInt8)], 0.01),
    "QDQ of 16 and 4 bits": ([static(QDQ, QuantType.QUInt16, QuantType.QInt4)], 0.01),
    "QDQ, optimised": ([static(QDQ, QuantType.QUInt8), optimised], 0.01),
    "operators": ([static(OPERATORS, QuantType.QUInt8, per_channel=True)], 0.01),
}


@pytest.mark.parametrize("tools", TOOLS)
@pytest.mark.parametrize("net", [ConvNet, Bert, Tagger])
def test_models_as_onnx_runtimes_tools_write_them(net, tools, rng, tmp_path):
    torch.manual_seed(0)
    feeds, path = samples(net, rng), tmp_path / "exported.onnx"
    axes = {0: "batch", 2: "height", 3: "width"} if net is ConvNet else {0: "batch", 1: "length"}
    torch.onnx.export(
        net().eval(),
        tuple(map(torch.from_numpy, feeds[0].values())),
        path,
        input_names=list(feeds[0]),
        dynamic_axes=dict.fromkeys(feeds[0], axes),
        opset_version=17,
        dynamo=False,
    )
    steps, allowed = TOOLS[tools]
    for k, write in enumerate(steps):
        write(path, path := tmp_path / f"{k}.onnx", feeds)
    model = onnx.load(path)
    peer, limber = session(model), compile_model(model, tmp_path)
    for arrays in feeds:
        for got, want in zip(limber(arrays), peer(arrays), strict=True):
            if allowed:
                assert got.shape == want.shape
                assert abs(got - want).mean() <= allowed * abs(want).max()
            else:
                compare({"y": got}, {"y": want})
