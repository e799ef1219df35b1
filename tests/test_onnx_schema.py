"""Nothing in an ONNX file is ignored, and each node is held to the rules of its opset."""

import onnx
import pytest
from conftest import Compiled

from tools import onnx_schemas
from tools.cases import RefusalError


def graph(node):
    return f'g (float[2, 3, 4, 4] x) => (float y) {{ ["the node"] {node} }}'


def test_the_table_is_that_of_the_installed_onnx():
    assert onnx_schemas.TABLE.read_text() == onnx_schemas.table()


@pytest.mark.parametrize(
    ("opset", "node", "message"),
    [
        (18, "y = LeakyRelu<negative_slope=0.2>(x)", "'negative_slope'.*\n.*are alpha"),
        (18, "y = Relu<alpha=0.2>(x)", "'alpha'.*\n.*no attributes"),
        (24, "y = Attention<left_window_size=2>(x, x, x)", "'left_window_size'.*\n.*opset 25 on"),
        (13, "y = ReduceSum<axes=[1]>(x)", "'axes', which is not known in opset 13"),
        (60, "y = Softmax<temperature=0.5>(x)", "'temperature'"),
        (18, "y = LeakyRelu<alpha=1>(x)", "'alpha' as int, but needs it as float"),
        (18, "y = Softmax<axis=[1]>(x)", "'axis' as ints, but needs it as int"),
        (18, "y = LeakyRelu<alpha=0.1, alpha=0.2>(x)", "'alpha' twice"),
        (18, "y = Concat(x, x)", "lacks its attribute 'axis'"),
        (12, "y = ReduceSum(x, x)", "2 inputs, but at most 1 in opset 12"),
        (18, "y = Add(x, x, x)", "3 inputs, but at most 2"),
        (7, "y, i = MaxPool<kernel_shape=[2, 2]>(x)", "2 outputs, but at most 1"),
        (17, "y = Gelu(x)", "from opset 20 on"),
        (18, "y = Constant<value_int=1, value_float=1.0>()", "'value_float'"),
    ],
)
def test_a_node_that_breaks_its_schema_is_named(compile_onnx, opset, node, message):
    with pytest.raises(RefusalError, match=f"'the node' .*{message}"):
        compile_onnx(graph(node), opset=opset)


def test_a_branch_that_never_runs_is_checked_too(compile_onnx):
    with pytest.raises(RefusalError, match="'slope'"):
        compile_onnx(
            """g (float[2] x) => (float y) { y = If(yes) <
                 then_branch = a () => (float r) { r = Relu(x) },
                 else_branch = b () => (float r) { r = Relu<slope=0.5>(x) }> }""",
            yes=True,
        )


def test_a_call_may_give_only_what_its_function_declares(compile_onnx):
    with pytest.raises(RefusalError, match="'slop', which its function lacks"):
        compile_onnx("""
          g (float[n] x) => (float y) { y = local.leak<slop=0.5>(x) }
          <domain: "local", opset_import: ["" : 21]>
          leak <slope: float = 0.25> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }""")


def test_an_attribute_must_hold_what_its_type_says(compile_onnx, tmp_path):
    model = compile_onnx(graph("y = LeakyRelu<alpha=0.5>(x)")).model
    model.graph.node[0].attribute[0].i = 1
    onnx.save(model, tmp_path / "mixed.onnx")
    with pytest.raises(RefusalError, match=r"'alpha' of .* is not of its type"):
        Compiled(tmp_path / "mixed.onnx")


def test_a_newer_opset_is_read_with_a_warning(compile_onnx):
    model = compile_onnx("g (float[2] x) => (float y) { y = LeakyRelu<alpha=0.5>(x) }", opset=60)
    assert "opset 60, and is read as the newest known, 29" in model.warnings
    assert model(x=[-2, 2])["y"].tolist() == [-1, 2]
