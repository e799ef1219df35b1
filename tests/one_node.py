"""Models of one ONNX node, to compare with ONNX's reference evaluator."""

import numpy as np
import onnx
from conftest import Compiled
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tools.cases import compare


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def named(arrays):
    return {f"x{k}": np.asarray(x) for k, x in enumerate(arrays) if x is not None}


class OneNode:
    """The examples give only the types and ranks of the inputs. None leaves one out."""

    def __init__(self, folder, op, *examples, outputs=1, opset=29, ml_opset=None, **attributes):
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
            )
            for name, x in named(examples).items()
        ]
        node = helper.make_node(
            op,
            ["" if x is None else f"x{k}" for k, x in enumerate(examples)],
            [f"y{k}" for k in range(outputs)],
            domain="ai.onnx.ml" if ml_opset else "",
            **attributes,
        )
        results = [helper.make_empty_tensor_value_info(name) for name in node.output]
        self.model = helper.make_model(
            helper.make_graph([node], "g", inputs, results),
            ir_version=10,
            opset_imports=[helper.make_opsetid(node.domain, ml_opset or opset)],
        )
        onnx.save(self.model, folder / "model.onnx")
        self.compiled = Compiled(folder / "model.onnx")

    def __call__(self, *inputs):
        return list(self.compiled(**named(inputs)).values())

    def expect(self, inputs, outputs):
        expected = {str(k): np.asarray(y) for k, y in enumerate(outputs)}
        compare(self.compiled(**named(inputs)), expected)

    def reference(self, *inputs):
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(self.model).run(None, named(inputs))

    def check(self, *inputs):
        self.expect(inputs, self.reference(*inputs))


def check(folder, op, *inputs, **attributes):
    model = OneNode(folder, op, *inputs, **attributes)
    model.check(*inputs)
    return model
