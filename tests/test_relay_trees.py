"""Trees whose children lie in lists, which are computed a level at a time."""

import json
import re

import numpy as np
import pytest
from conftest import Compiled

from tools.cases import RefusalError, compare

# `@absorb` takes in a child through a gate, in a way that tells the children's order.
MODULE = """
type Node { Leaf(int64), Inner(int64, Forest), Headed(int64, List[Node], Node, Forest) }
type Forest { End, More(Node, Forest) }

def @input(%id, %w) { nn.dense(take(%w.0, %id, axis=0, mode="fast"), %w.1) }
def @absorb(%sum, %x, %h, %w) { 0.5f * %sum + sigmoid(nn.dense(%h * %x, %w.2)) * %h }
def @output(%x, %sum, %w) { tanh(%x + nn.dense(%sum, %w.3)) }

def @loop(%sum, %x, %forest, %w) {
  match (%forest) {
    End => %sum,
    More(%child, %rest) => @loop(@absorb(%sum, %x, @mixed(%child, %w), %w), %x, %rest, %w),
  }
}
def @unwind(%x, %list, %w) {
  match (%list) {
    Cons(%child, %rest) => @absorb(@unwind(%x, %rest, %w), %x, @rose(%child, %w), %w),
    Nil => %x,
  }
}

def @mixed(%node, %w) {
  match (%node) {
    Leaf(%id) => { let %x = @input(%id, %w); @output(%x, %x, %w) },
    Inner(%id, %forest) => {
      let %x = @input(%id, %w);
      @output(%x, @loop(%x, %x, %forest, %w), %w)
    },
    Headed(%id, %left, %head, %right) => {
      let %x = @input(%id, %w);
      let %add = fn (%sum, %child) { @absorb(%sum, %x, @mixed(%child, %w), %w) };
      @output(%x, @loop(%add(@foldl(%add, %x, %left), %head), %x, %right, %w), %w)
    },
  }
}

def @rose(%node, %w) {
  match (%node) {
    Rose(%id, %children) => {
      let %x = @input(%id, %w);
      let %encode = fn (%child) { @rose(%child, %w) };
      let %add = fn (%sum, %child) { @absorb(%sum, %x, %encode(%child), %w) };
      @output(%x, SUM, %w)
    },
  }
}

def @main(%tree: TYPE, %embed: Tensor[(9, 5), float32], %a: Tensor[(4, 5), float32],
          %b: Tensor[(4, 4), float32], %c: Tensor[(4, 4), float32]) {
  ENTRY(%tree, (%embed, %a, %b, %c))
}
"""


class TreeModel:
    def __init__(self, folder, rng, total="%x", tree_type="Tree[int64]", entry="@rose"):
        shapes = {"embed": (9, 5), "a": (4, 5), "b": (4, 4), "c": (4, 4)}
        self.w = {name: rng.standard_normal(s, np.float32) / 2 for name, s in shapes.items()}
        text = MODULE.replace("SUM", total).replace("TYPE", tree_type).replace("ENTRY", entry)
        (folder / "model.relay").write_text(text)
        np.savez(folder / "params.npz", **self.w)
        self.compiled = Compiled(folder / "model.relay", "--params", folder / "params.npz")
        self.folder = folder

    def run(self, tree):
        """The result, and the most calls that one product took."""
        (self.folder / "tree.json").write_text(json.dumps(tree))
        out = self.folder / "out.npz"
        ran = self.compiled.run("-i", f"tree={self.folder / 'tree.json'}", "-o", out, "--profile")
        calls = re.findall(r"% +(\d+) .* k\d+ matmul", ran.stdout + ran.stderr)
        return dict(np.load(out)), max(map(int, calls))

    def expected(self, node, choose=list):
        word, children = node
        x = total = self.w["a"] @ self.w["embed"][word]
        for child in choose(children):
            h = self.expected(child, choose)["0"]
            total = total / 2 + h / (1 + np.exp(-self.w["b"] @ (h * x)))
        return {"0": np.tanh(x + self.w["c"] @ total)}


def grow(rng, size):
    nodes = [(int(rng.integers(9)), []) for _ in range(size)]
    for i in range(1, size):
        nodes[rng.integers(i)][1].append(nodes[i])
    return nodes[0]


def height(node):
    return 1 + max(map(height, node[1]), default=0)


def rose(node):
    return {"Rose": [node[0], [rose(child) for child in node[1]]]}


def mixed(node):
    def forest(trees):
        return {"More": [trees[0], forest(trees[1:])]} if trees else "End"

    word, trees = node[0], [mixed(child) for child in node[1]]
    if not trees:
        return {"Leaf": [word]} if word % 2 else {"Inner": [word, "End"]}
    if word % 2:
        return {"Inner": [word, forest(trees)]}
    head = len(trees) // 2
    return {"Headed": [word, trees[:head], trees[head], forest(trees[head + 1 :])]}


@pytest.mark.parametrize(
    ("total", "order"),
    [
        ("@foldl(%add, %x, %children)", list),
        ("@foldr(fn (%child, %s) { %add(%s, %child) }, %x, %children)", reversed),
        ("@foldl(fn (%s, %h) { @absorb(%s, %x, %h, %w) }, %x, @map(%encode, %children))", list),
        ("@unwind(%x, %children, %w)", reversed),
    ],
)
def test_each_product_runs_once_a_level(tmp_path, rng, total, order):
    model = TreeModel(tmp_path, rng, total)
    for size in (1, 2, 150):
        tree = grow(rng, size)
        got, calls = model.run(rose(tree))
        compare(got, model.expected(tree, order))
        assert calls <= height(tree)
    star = (0, [(i % 9, []) for i in range(500)])
    compare(model.run(rose(star))[0], model.expected(star, order))
    with pytest.raises(RefusalError, match=r"model.relay:\d+:\d+: take has the index 9"):
        model.run(rose((0, [(1, []), (2, [(9, [])])])))


def test_subtrees_beside_several_lists(tmp_path, rng):
    model = TreeModel(tmp_path, rng, tree_type="Node", entry="@mixed")
    for size in (1, 3, 150):
        tree = grow(rng, size)
        got, calls = model.run(mixed(tree))
        compare(got, model.expected(tree))
        assert calls <= 3 * height(tree), "once for each constructor in a level"


@pytest.mark.parametrize(
    "total",
    [
        "match (%children) { Cons(%first, _) => %add(%x, %first), Nil => %x }",
        "@foldl(fn (%s, %child) { (if (%s.1) { %add(%s.0, %child) } else { %s.0 }, False) },"
        " (%x, True), %children).0",
    ],
)
def test_a_skipped_child_cannot_fail(tmp_path, rng, total):
    model = TreeModel(tmp_path, rng, total)
    tree = (0, [(1, [(2, []), (99, [])]), (99, [])])
    compare(model.run(rose(tree))[0], model.expected(tree, lambda children: children[:1]))


def test_a_child_with_other_arguments(tmp_path, rng):
    call = "@rose(%child, (%w.0, negative(%w.1), %w.2, %w.3))"
    model = TreeModel(tmp_path, rng, f"@foldl(fn (%s, %child) {{ %s + {call} }}, %x, %children)")

    def expected(node, sign):
        x = sign * model.w["a"] @ model.w["embed"][node[0]]
        return np.tanh(x + model.w["c"] @ sum((expected(child, -sign) for child in node[1]), x))

    tree = grow(rng, 20)
    compare(model.run(rose(tree))[0], {"0": expected(tree, 1)})
