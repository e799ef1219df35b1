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


def size_given_by(value: Any) -> int | None:
    match value.node().kind(), list(value.node().inputs()):
        case "aten::size", [tensor, axis]:
            return int(tensor.type().sizes()[constant_of(axis)])
        case "aten::numel", [tensor]:
            return math.prod(map(int, tensor.type().sizes()))
    return None


def number_of(value: Any, counter: Any, index: int) -> int | None:
    """Of a constant, a size or the counter, in the iteration with that index."""
    match value.node().kind(), list(value.node().inputs()):
        case "prim::NumToTensor", [operand]:
            return number_of(operand, counter, index)
        case kind, [operand, other, *_] if NEUTRAL.get(kind, ()) == constant_of(other):
            return number_of(operand, counter, index)
    if isinstance(constant := constant_of(value), int):
        return constant
    return index if value.unique() == counter.unique() else size_given_by(value)


class Reading:
    """What is known of a value that Python read in one iteration."""

    def __init__(self, value: Any, iteration: Iteration, index: int) -> None:
        counter = iteration.counter.value
        self.gap: int | None = None  # Between the sides of a comparison of plain numbers.
        if value.node().kind() in COMPARISONS:
            left, right = (number_of(side, counter, index) for side in value.node().inputs())
            self.gap = None if left is None or right is None else left - right
        # What it is computed from in the iteration: values by their unique numbers, and sizes.
        self.values: set[int] = set()
        self.sizes: list[int] = []
        pending = [value]
        while pending:
            value = pending.pop()
            if value.unique() >= counter.unique() and value.unique() not in self.values:
                self.values.add(value.unique())
                if (size := size_given_by(value)) is None:
                    pending += value.node().inputs()
                else:
                    self.sizes.append(size)

    def may_change(self, earlier: "Reading", varying: set[int]) -> bool:
        if self.gap is None or earlier.gap is None:
            return bool(self.values & varying) or self.sizes != earlier.sizes
        # The sides of `t == 0` only move apart.
        return self.gap != earlier.gap and self.gap * (self.gap - earlier.gap) <= 0


def varying_reads(whole: Sequence[Iteration], carried: Sequence[Path]) -> set[Line]:
    """Judges by the last two of a loop's whole iterations."""
    *_, previous, last = whole
    varying = {
        mark.value.unique() for mark in (last.counter, *map(last.start.__getitem__, carried))
    }
    earlier: dict[Line, deque[Reading]] = defaultdict(deque)
    for line, value in previous.reads:
        earlier[line].append(Reading(value, previous, len(whole) - 2))
    lines = set()
    for line, value in last.reads:
        reading = Reading(value, last, len(whole) - 1)
        if not earlier[line] or reading.may_change(earlier[line].popleft(), varying):
            lines.add(line)
    return lines
