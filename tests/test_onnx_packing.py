"""Quantised and packed codes, with no extent fixed."""

import numpy as np
import pytest
from one_node import OneNode, check
from onnx import TensorProto
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

from tools.cases import RefusalError

WITH_CODEBOOKS = ("gguf:iq1", "gguf:iq2", "gguf:iq3")


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(
    "grouping",
    [{"bits": 1}, {"bits": 5}, {"radix": 3, "group_size": 5}, {"radix": 3, "group_size": 39}],
    ids=str,
)
def test_codes_are_packed_and_unpacked(tmp_path, rng, grouping, word):
    end = grouping.get("radix") or 2 ** grouping["bits"]
    codes = [rng.integers(0, end, (count, 2), np.uint8) for count in (101, 1, 0)]
    pack = OneNode(tmp_path, "Pack", codes[0], axis=0, output_type=word, **grouping)
    for x in codes:
        pack.check(x)
    words = [pack(x)[0] for x in codes]
    unpack = OneNode(tmp_path, "Unpack", words[0], 0, axis=0, **grouping)
    for x, packed in zip(codes, words, strict=True):
        unpack.expect([packed, len(x)], [x])


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Pack", [np.uint8([1, 3])], "the code 3, but needs it below 3"),
        ("Unpack", [np.uint8([243]), 5], "the group 243, but needs it below 243"),
        ("Unpack", [np.uint8([7]), 6], "2 words for 6 codes, but has 1"),
    ],
)
def test_what_no_codes_could_be_is_an_error(tmp_path, op, inputs, message):
    with pytest.raises(RefusalError, match=message):
        OneNode(tmp_path, op, *inputs, radix=3, group_size=5)(*inputs)


@pytest.mark.parametrize("name", [f for f in GGUF_FORMATS if not f.startswith(WITH_CODEBOOKS)])
def test_blocks_are_decoded(tmp_path, rng, name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    blocks = rng.integers(0, 256, (64, size), np.uint8)
    blocks[:4, 0] = 0, 1, 127, 255  # The ends of the scales of one byte.
    model = OneNode(tmp_path, "DequantizePacked", blocks[0], format=name, shape=[32, 2 * elements])
    # The scales span so many powers that each value is held to its own size.
    np.testing.assert_allclose(model(blocks.ravel())[0], model.reference(blocks.ravel())[0], 1e-6)


def test_a_format_with_a_codebook_is_refused_by_name(tmp_path):
    with pytest.raises(RefusalError, match="'gguf:iq2_xs', which is not supported"):
        OneNode(tmp_path, "DequantizePacked", np.uint8([0]), format="gguf:iq2_xs", shape=[256])


@pytest.mark.parametrize(
    ("dtype", "attributes"), [("e", {}), ("f", {}), ("f", {"precision": TensorProto.FLOAT16})]
)
def test_quantising_divides_in_the_stated_precision(tmp_path, rng, dtype, attributes):
    x = rng.uniform(-900, 900, (3, 500)).astype(dtype)
    scales = np.array([0.3, 0.7, 1.1], dtype)
    check(tmp_path, "QuantizeLinear", x, scales, np.int16([0, 1, 2]), axis=0, **attributes)
