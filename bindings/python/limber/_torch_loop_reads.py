"""Finds where Python reads, inside a kept loop, what may be different in another iteration.

All of the example's iterations ran the same ops, so no comparison of outputs shows such a read.
"""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import torch

from limber._torch_marks import Iteration, Path
from limber._torch_reads import Line

COMPARISONS = {f"aten::{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")}
NEUTRAL = {"aten::add": 0, "aten::mul": 1}


def constant_of(value: Any) -> Any:
    constant = value.toIValue() if value.node().kind() == "prim::Constant" else None
    return constant.tolist() if isinstance(constant, torch.Tensor) else constant


def is_past_its_limit(value: Any, counter: Any, index: int) -> bool:
    """Whether it compares the counter or a size with a constant below it, as `t == 0` soon does."""
    if value.node().kind() not in COMPARISONS:
        return False
    value, limit = value.node().inputs()
    while True:
        match value.node().kind(), list(value.node().inputs()):
            case "prim::NumToTensor", [operand]:
                value = operand
            case kind, [operand, other, *_] if NEUTRAL.get(kind, ()) == constant_of(other):
                value = operand
            case _:
                break
    number = index if value.unique() == counter.unique() else size_given_by(value)
    return number is not None and constant_of(limit) in range(number)


def size_given_by(value: Any) -> int | None:
    match value.node().kind(), list(value.node().inputs()):
        case "aten::size", [tensor, axis]:
            return int(tensor.type().sizes()[constant_of(axis)])
        case "aten::numel", [tensor]:
            return math.prod(map(int, tensor.type().sizes()))
    return None


def sources_of(value: Any, iteration: Iteration) -> tuple[set[int], list[int]]:
    """What it is computed from in the iteration: values by their unique numbers, and sizes."""
    pending, values, sizes = [value], set(), []
    while pending:
        value = pending.pop()
        if value.unique() < iteration.counter.value.unique() or value.unique() in values:
            continue
        values.add(value.unique())
        if (size := size_given_by(value)) is None:
            pending += value.node().inputs()
        else:
            sizes.append(size)
    return values, sizes


def varying_reads(whole: Sequence[Iteration], carried: Sequence[Path]) -> set[Line]:
    """Judges by the last two of a loop's whole iterations."""
    *_, previous, last = whole
    marks = [last.counter, *(last.start[path] for path in carried)]
    varying = {mark.value.unique() for mark in marks}
    earlier: dict[Line, deque[list[int]]] = defaultdict(deque)
    for line, value in previous.reads:
        earlier[line].append(sources_of(value, previous)[1])
    lines = set()
    for line, value in last.reads:
        values, sizes = sources_of(value, last)
        before = earlier[line].popleft() if earlier[line] else []
        is_settled = sizes >= before and is_past_its_limit(
            value, last.counter.value, len(whole) - 1
        )
        if (values & varying or sizes != before) and not is_settled:
            lines.add(line)
    return lines
