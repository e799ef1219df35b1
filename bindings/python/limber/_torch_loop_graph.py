"""Cuts an exported graph at its marks, and makes an ONNX Loop of each loop that was kept."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, helper

from limber._torch_marks import DOMAIN, Escape, Exit, KeptLoop, Mark, Path, Recorder, Role

Block = tuple[list[NodeProto], list[str]]  # Nodes, and the values that they give.


def inputs_of(node: NodeProto) -> set[str]:
    """With all that its graphs read."""
    inner = (n for attribute in node.attribute for n in attribute.g.node)
    return set(node.input).union(*map(inputs_of, inner))


def needed_for(names: Iterable[str], nodes: Sequence[NodeProto]) -> list[NodeProto]:
    wanted, needed = set(names), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted |= inputs_of(node)
            needed.append(node)
    return needed[::-1]


def name_of(mark: Mark) -> str:
    return f"mark #{mark.number}"  # No name of the exporter's has a space.


def untyped(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
    return [onnx.ValueInfoProto(name=name) for name in names]


class LoopBuilder:
    """Takes the nodes that depend on a loop's counters and carries, as its results need them."""

    def __init__(self, loop: KeptLoop, inside: list[NodeProto], live: list[Path]) -> None:
        self.loop, self.live = loop, live
        self.serial = itertools.count()
        parameters = {name_of(loop.body.start[path]) for path in loop.carried}
        parameters.add(name_of(loop.body.counter))
        self.pending = [node for node in inside if node.output[0] not in parameters]

    def fresh(self) -> str:
        return f"{name_of(self.loop.end)}_{next(self.serial)}"

    def node(self, op: str, inputs: Sequence[str], count: int = 1, **attributes: Any) -> Block:
        outputs = [self.fresh() for _ in range(count)]
        return [helper.make_node(op, inputs, outputs, self.loop.place, **attributes)], outputs

    def constant(self, value: bool | int) -> Block:
        kind = onnx.TensorProto.BOOL if isinstance(value, bool) else onnx.TensorProto.INT64
        return self.node("Constant", [], value=helper.make_tensor("", kind, [], [value]))

    def take(self, marks: Iterable[Mark]) -> Block:
        names = [name_of(mark) for mark in marks]
        nodes = needed_for(names, self.pending)
        taken = set(map(id, nodes))
        self.pending = [node for node in self.pending if id(node) not in taken]
        return nodes, names

    def graph(self, block: Block, inputs: Sequence[str] = ()) -> GraphProto:
        nodes, outputs = list(block[0]), []
        for name in block[1]:
            copy, (output,) = self.node("Identity", [name])
            nodes += copy
            outputs.append(output)
        return helper.make_graph(nodes, self.fresh(), untyped(inputs), untyped(outputs))

    def unless(
        self, exits: Sequence[tuple[Mark, list[Mark]]], first: Block, rest: Callable[[], Block]
    ) -> Block:
        """Gives `first` and the marks of the first exit whose condition holds, or else `rest`."""
        if not exits:
            return rest()
        condition, marks = exits[0]
        nodes, (test, *values) = self.take([condition, *marks])
        taken = self.graph(([], first[1] + values))
        other = self.graph(self.unless(exits[1:], ([], first[1]), rest))
        branch, outputs = self.node(
            "If", [test], len(taken.output), then_branch=taken, else_branch=other
        )
        return first[0] + nodes + branch, outputs

    def body(self) -> GraphProto:
        body, carried = self.loop.body, self.loop.carried
        index, goes_on = self.fresh(), self.fresh()
        # Variables that hold one tensor share a mark, which only the first of them defines.
        owners = {name_of(body.start[path]): path for path in reversed(carried)}
        names = {path: name for name, path in owners.items()}
        inputs = [index, goes_on, *(names.get(path) or self.fresh() for path in carried)]
        nodes, (peeled,) = self.constant(len(self.loop.peeled))
        nodes.append(helper.make_node("Add", [index, peeled], [name_of(body.counter)]))

        def at(exit: Exit, path: Path) -> Mark:
            return exit.state.get(path, body.start[path]) if path in self.live else body.start[path]

        def to_the_end() -> Block:
            nodes, values = self.take(body.after[path] for path in carried)
            return nodes, [goes_on, *values]

        exits = [(exit.condition, [at(exit, path) for path in carried]) for exit in body.exits]
        rest, outputs = self.unless(exits, self.constant(False), to_the_end)
        return self.graph((nodes + rest, outputs), inputs)

    def true_or_failure(self, conditions: Sequence[Mark]) -> Block:
        """ONNX has no assertion, so an index goes out of range if a condition holds."""
        nodes, (true,) = self.constant(True)
        for condition in conditions:
            needed, test = self.take([condition])
            cast, index = self.node("Cast", test, to=onnx.TensorProto.INT64)
            axes, axis = self.node("Constant", [], value_ints=[0])
            vector, choices = self.node("Unsqueeze", [true, *axis])
            gather, (true,) = self.node("Gather", choices + index)
            gather[0].name = f"a loop ended before its results were tensors, at {self.loop.place}"
            nodes += needed + cast + axes + vector + gather
        return nodes, [true]

    def repeat(self, forbidden: Sequence[Mark]) -> Block:
        loop = self.loop
        nodes, names = self.take(loop.body.before[path] for path in loop.carried + self.live)
        true, (enters,) = self.true_or_failure(forbidden)
        count = ""
        if loop.count:
            constant, (peeled,) = self.constant(len(loop.peeled))
            difference, (count,) = self.node("Sub", [name_of(loop.count), peeled])
            nodes += constant + difference
        firsts = names[: len(loop.carried)]
        node, lasts = self.node("Loop", [count, enters, *firsts], len(firsts), body=self.body())
        values = dict(zip(loop.carried + self.live, names, strict=True))
        values.update(zip(loop.carried, lasts, strict=True))
        return nodes + true + node, [values[path] for path in self.live]

    def build(self) -> Block:
        exits = []
        for iteration in self.loop.peeled:
            if iteration.is_beyond_count:
                exits.append(Exit(iteration.is_beyond_count, iteration.before))
            exits += iteration.exits
        choices, forbidden = [], []
        for exit in exits:
            if all(path in exit.state for path in self.live):
                choices.append((exit.condition, [exit.state[path] for path in self.live]))
            else:
                forbidden.append(exit.condition)
        return self.unless(choices, ([], []), lambda: self.repeat(forbidden))


def with_loop(loop: KeptLoop, nodes: list[NodeProto]) -> list[NodeProto]:
    defined = {node.output[0]: node for node in nodes}
    if (end := defined.get(name_of(loop.end))) is None:
        return nodes
    live = [path for path, mark in loop.results.items() if name_of(mark) in defined]
    tainted = {name_of(iteration.counter) for iteration in (*loop.peeled, loop.body)}
    tainted |= {name_of(loop.body.start[path]) for path in loop.carried}
    inside, outside = [], []
    for node in nodes:
        if node is not end and (node.output[0] in tainted or tainted & inputs_of(node)):
            tainted.update(node.output)
            inside.append(node)
        else:
            outside.append(node)
    if len(needed_for(end.input, inside)) < len(inside):
        raise Escape(loop.place)
    built, values = LoopBuilder(loop, inside, live).build()
    for path, value in zip(live, values, strict=True):
        defined[name_of(loop.results[path])].input[:] = [value]
    position = next(i for i, node in enumerate(outside) if node is end)
    return [*outside[:position], *built, *outside[position + 1 :]]


def plain_nodes(graph: GraphProto, recorder: Recorder) -> list[NodeProto]:
    """The graph's nodes, with each mark as an ONNX op that gives the value `name_of(mark)`."""
    results = {mark for loop in recorder.loops for mark in loop.results.values()}
    names: dict[str, str] = {}
    nodes = []
    for node in graph.node:
        if node.domain != DOMAIN:
            nodes.append(node)
            continue
        mark = recorder.marks[node.attribute[0].i]
        if mark.role is Role.DISCARDED:
            raise Escape(mark.place)
        inputs = [names.get(name, name) for name in node.input]
        inputs = inputs[: 0 if mark.op_type == "SequenceEmpty" else 1 if mark in results else None]
        names[node.output[0]] = name_of(mark)
        nodes.append(helper.make_node(mark.op_type, inputs, [name_of(mark)], **mark.attributes))
        nodes.append(helper.make_node("Identity", [name_of(mark)], node.output))
    return nodes


def restore_loops(model: onnx.ModelProto, recorder: Recorder) -> None:
    graph = model.graph
    outputs = [output.name for output in graph.output]
    nodes = needed_for(outputs, plain_nodes(graph, recorder))
    for loop in recorder.loops:
        nodes = needed_for(outputs, with_loop(loop, nodes))
    rolled = GraphProto(node=nodes)
    del graph.node[:], graph.value_info[:]
    graph.node.extend(rolled.node)
    opsets = [opset for opset in model.opset_import if opset.domain != DOMAIN]
    del model.opset_import[:]
    model.opset_import.extend(opsets)
