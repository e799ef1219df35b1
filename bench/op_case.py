"""A short way to write a model of one op, with inputs for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

# What the named extents are in a run. The models leave them open.
EXTENTS = {"b": 1, "t": 128, "h": 56, "w": 56, "n": 1000, "m": 100_000}


@dataclass(frozen=True)
class Given:
    """An input of the model: uniform random values, of a shape such as "b 64 h w"."""

    shape: str
    low: float = -2
    high: float = 2
    dtype: str = "float32"

    def dims(self) -> list[int | str]:
        return [dim if dim in EXTENTS else int(dim) for dim in self.shape.split()]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        shape = [EXTENTS[dim] if isinstance(dim, str) else dim for dim in self.dims()]
        values = np.asarray(rng.uniform(self.low, self.high, shape))
        return np.asarray(values if "float" in self.dtype else np.floor(values), self.dtype)


@dataclass(frozen=True)
class Distinct(Given):
    """Indices of which none repeats along the last axis that is longer than 1."""

    dtype: str = "int64"

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        values = np.squeeze(drawn := super().draw(rng))
        for row in values.reshape(-1, values.shape[-1]):
            row[:] = rng.permutation(int(self.high))[: len(row)]
        return drawn


@dataclass(frozen=True)
class Weights(Given):
    """Like Given, but stored in the model."""

    low: float = -0.1
    high: float = 0.1


def constant(value: Any) -> np.ndarray:
    """Python's floats become float32."""
    array = np.asarray(value)
    is_python = not isinstance(value, np.ndarray | np.generic)
    return array.astype(np.float32) if is_python and array.dtype == np.float64 else array


def walk(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from walk(attribute.g)


@dataclass(frozen=True)
class Case:
    name: str
    graph: onnx.GraphProto  # Its nodes and the names of its outputs.
    operands: dict[str, Any]  # Each is a Given or a constant.
    opset: int

    def ops(self) -> set[str]:
        """As `vmcompile --list-ops` spells them."""
        return {f"{n.domain}::{n.op_type}".removeprefix("::") for n in walk(self.graph)}

    def build(self) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
        rng = np.random.default_rng(0)
        versions = {"": self.opset, "ai.onnx.ml": 3, "com.microsoft": 1}
        if "ai.onnx.ml::TreeEnsemble" in self.ops():
            versions["ai.onnx.ml"] = 5
        imports = [helper.make_opsetid(*version) for version in versions.items()]
        model = helper.make_model(self.graph, ir_version=10, opset_imports=imports)
        inputs = {}
        for name, operand in self.operands.items():
            value = operand.draw(rng) if isinstance(operand, Given) else constant(operand)
            if isinstance(operand, Given) and not isinstance(operand, Weights):
                inputs[name] = value
                kind = helper.np_dtype_to_tensor_dtype(value.dtype)
                model.graph.input.append(helper.make_tensor_value_info(name, kind, operand.dims()))
            else:
                model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model, inputs


def op(name: str, *operands: Any, outputs: int = 1, opset: int = 21, **attributes: Any) -> Case:
    """One node. Its name is the op, after "ms." or "ml." for those domains, and then maybe "-" and
    a variant. An operand that is None is left out."""
    prefix, _, op_type = name.partition("-")[0].rpartition(".")
    domain = {"": None, "ms": "com.microsoft", "ml": "ai.onnx.ml"}[prefix]
    named = {f"x{i}": operand for i, operand in enumerate(operands) if operand is not None}
    inputs = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, inputs, results, domain=domain, **attributes)
    ends = [helper.make_empty_tensor_value_info(result) for result in results]
    return Case(name, helper.make_graph([node], "g", [], ends), named, opset)


def text(name: str, nodes: str, opset: int = 21, **operands: Any) -> Case:
    """Nodes in ONNX's text syntax, which compute `y`."""
    graph = onnx.parser.parse_graph(f"g () => (float y) {{ {nodes} }}")
    graph.output[0].ClearField("type")
    return Case(name, graph, operands, opset)
