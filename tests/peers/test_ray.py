"""Needs Ray, so `./dev check-packages` runs it. The cluster is two nodes on loopback."""

import re
import signal

import limber
import limber.ray
import numpy as np
import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from tools.cases import ROOT

ROWS = 10_000


@pytest.fixture
def cluster():
    node = {"num_cpus": 2, "node_ip_address": "127.0.0.1", "object_store_memory": 200 << 20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    cluster.add_node(**node)
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture(scope="module")
def model():
    return limber.compile(ROOT / "examples/dates/dates.onnx")


def workers():
    children = psutil.Process().children(recursive=True)
    return [p for p in children if p.status() != "zombie" and "_Worker" in " ".join(p.cmdline())]


def test_no_row_is_lost_with_a_worker(cluster, model):
    rng = np.random.default_rng(0)
    texts = [rng.integers(32, 127, rng.integers(1, 40)) for _ in range(ROWS)]
    rows = [{"id": i, "text": text} for i, text in enumerate(texts)]
    dataset = limber.ray.infer(ray.data.from_items(rows, override_num_blocks=100), model, workers=3)
    results = []
    for row in dataset.iter_rows():
        results.append(row)
        if len(results) == ROWS // 4:
            victims = workers()
            assert len(victims) == 3  # More than one node holds.
            victims[0].send_signal(signal.SIGKILL)
    assert sorted(row["id"] for row in results) == list(range(ROWS))
    for row in results:
        np.testing.assert_array_equal(row[model.outputs[0].name], model(texts[row["id"]]))


@pytest.mark.parametrize("together", [1, 2])
def test_rows_of_any_shape_start_from_the_first_state(cluster, compile_onnx, together):
    graph = """g (float[n] x, float sum) => (float y, float total, float next) {
      y = Add(x, sum) \n total = ReduceSum<keepdims=0>(y) \n next = Identity(total) }"""
    model = limber.load(compile_onnx(graph, "--state=sum=next").path)
    # Some batches have rows of one length, and others of many.
    rows = [
        {"n": n, "x": np.ones(n, "f"), "odd": n % 2 or None} for n in [3] * 20 + list(range(1, 21))
    ]
    dataset = ray.data.from_items(rows, override_num_blocks=2)
    results = limber.ray.infer(dataset, model, together=together).take_all()
    assert sorted(row["n"] for row in results) == sorted(row["n"] for row in rows)
    for row in results:
        assert (list(row["y"]), row["total"]) == ([1] * row["n"], row["n"])
        assert repr(row["odd"]) == repr(row["n"] % 2 or None)


def test_the_manual_serves_a_state_for_each_caller(cluster, compile_onnx, tmp_path, monkeypatch):
    from ray import serve

    graph = "g (float x, float sum) => (float y, float next) { next = Add(x, sum) y = Neg(next) }"
    compile_onnx(graph, "--state=sum=next")
    monkeypatch.chdir(tmp_path)
    code = re.search(
        r"```python\n(from collections import.*?)```", (ROOT / "docs/python.md").read_text(), re.S
    )
    serve.start(proxy_location="Disabled")
    names = {}
    exec(code[1], names)
    handle = names["handle"]
    for step in 1, 2, 3:
        replies = [handle.feed.remote(caller, {"x": caller}) for caller in range(8)]
        assert [reply.result()["y"] for reply in replies] == [-step * caller for caller in range(8)]
    handle.hang_up.remote(5).result()
    assert handle.feed.remote(5, {"x": 1}).result()["y"] == -1
    serve.shutdown()
