"""Follows a Python loop while it is traced, and finds the one iteration that stands for the rest.

The loop runs as it always does. Each iteration starts by marking the tensors that the function's
variables hold, however deep in lists, dicts and objects. If all iterations from some point on are
the same ops on those marks, the first of them is the body, and those before it are peeled.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

from limber._torch_loop_reads import constant_of, varying_reads
from limber._torch_loop_syntax import Obstacle
from limber._torch_marks import Exit, Iteration, KeptLoop, Mark, Path, Recorder, Role

MAX_PEELED = 2
MAX_DEPTH = 8
CONSTANT = (torch.nn.Parameter, type, FunctionType, ModuleType)
OPAQUE = (torch.nn.Module, *CONSTANT)
LIST = "<list>"
UNTRACED_CONDITION = "make each part of its condition a tensor, or count with `range`"

Truth = Any  # A bool, or a tensor of one.


class Names(NamedTuple):
    """What the source says of the function's variables."""

    assigned: Sequence[str]
    read_outside: Sequence[str]
    appended_to: Sequence[str]
    indexed: Sequence[str]
    measured: Sequence[str]  # By `len`, other than to end the loop.


@dataclass
class Steps:
    """What a `for` statement goes over, as a function of a counter."""

    count: Any
    item: Callable[[Any], Any]

    def enumerate(self) -> "Steps":
        return Steps(self.count, lambda i: (i + 0, self.item(i)))

    def reversed(self) -> "Steps":
        return Steps(self.count, lambda i: self.item(self.count - 1 - i))


class Uncarried(NamedTuple):
    """What the variables reach, in modules too. The ONNX loop may have no place for its changes."""

    numbers: dict[Path, str]  # Python's own, its strings, and the lengths of its containers.
    tensors: dict[int, tuple[Any, int]]  # By id, with their counts of writes.


@dataclass
class Observed:
    """What is compared between iterations."""

    iteration: Iteration
    layout: Any
    uncarried: Uncarried
    # Each tensor, with its value in the trace before it was marked and its count of writes.
    held: dict[Path, tuple[Any, Any, int]]
    changed: set[Path] = field(default_factory=set)

    def numbers_changed_in(self, later: Sequence["Observed"]) -> str:
        numbers = self.uncarried.numbers.items()
        paths = {path for other in later for path, _ in other.uncarried.numbers.items() ^ numbers}
        return ", ".join(sorted({f"`{'.'.join(map(str, path))}`" for path in paths})[:3])


def parts_of(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    return list((value if isinstance(value, dict) else getattr(value, "__dict__", {})).items())


def ops_of(iteration: Iteration) -> list[Any]:
    """The ops that an iteration's results need, in a form that equal iterations share."""
    names: dict[int, Any] = {mark.value.unique(): path for path, mark in iteration.start.items()}
    first = iteration.counter.value.unique()
    names[first] = "counter"
    roots = [exit.condition for exit in iteration.exits] + list(iteration.after.values())
    pending, values = [mark.value for mark in roots], {}
    while pending:
        value = pending.pop()
        if value.unique() > first and value.unique() not in names and value.unique() not in values:
            values[value.unique()] = value
            pending += value.node().inputs()
    ops: list[Any] = []
    for unique, value in sorted(values.items()):
        node, names[unique] = value.node(), (len(ops),)
        inputs = [names.get(operand.unique(), operand.unique()) for operand in node.inputs()]
        ops.append((node.kind(), value.offset(), repr(constant_of(value)), inputs))
    return ops


class TracedLoop:
    """The code of _torch_loop_syntax.py makes one each time that it comes to a loop."""

    def __init__(self, place: str, names: Names) -> None:
        self.place, self.names = place, names
        self.recorder = Recorder.current.get()
        self.frame = sys._getframe(1)
        # What an enclosing loop's temporaries still hold from its last iteration is as if unbound.
        around = [x for x in self.frame.f_locals.values() if isinstance(x, TracedLoop)]
        self.stale = {name: x for loop in around for name, x in loop.leftovers.items()}
        self.leftovers: dict[str, Any] = {}
        self.temporaries = {*names.assigned} - {*names.read_outside, *self.variables()}
        self.observed: list[Observed] = []
        self.lifted: set[str] = set()  # The variables that held Python's numbers.
        self.first_read = 0  # Of the iteration that is running.
        self.count: Mark | None = None
        self.obstacle: str | None = None
        for name in names.appended_to:
            if isinstance(items := self.frame.f_locals.get(name), list):
                self.recorder.follow(items, place)

    def variables(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.frame.f_locals.items()
            if not isinstance(value, TracedLoop) and self.stale.get(name, self) is not value
        }

    # Python's numbers, as tensors that the trace follows.

    def holds(self, name: str, kind: str) -> bool:
        return type(self.frame.f_locals.get(name)).__name__ == kind

    def take(self, name: str) -> Any:
        self.lifted.add(name)
        return self.lift(self.frame.f_locals[name])

    def lift(self, number: Any) -> Any:
        return number.reshape(()) if torch.is_tensor(number) else torch.tensor(number)

    def as_bool(self, x: Any) -> Any:
        return x.bool() if torch.is_tensor(x) else bool(x)

    def as_float(self, x: Any) -> Any:
        return x.double() if torch.is_tensor(x) else float(x)

    def as_int(self, x: Any) -> Any:
        return x.long() if torch.is_tensor(x) else int(x)

    def as_len(self, x: Any) -> Any:
        if id(x) in self.recorder.lists and all(map(torch.is_tensor, x)):
            return self.recorder.length_of(x)
        return x.size(0) if torch.is_tensor(x) else len(x)

    # What a `for` statement can go over.

    def range(self, *bounds: Any) -> Steps:
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        span = self.lift(stop) - start
        count = span if isinstance(step, int) and step == 1 else -(-span // step)
        return Steps(count, lambda i: i * step + start)

    def unbind(self, tensor: Any, dim: int = 0) -> Steps:
        return Steps(tensor.size(dim), lambda i: tensor.select(dim, i))

    def zip(self, *parts: Any) -> Steps:
        steps = [self.steps(part) for part in parts]
        count = torch.stack([part.count for part in steps]).min()
        return Steps(count, lambda i: tuple(part.item(i) for part in steps))

    def steps(self, items: Any) -> Steps:
        if isinstance(items, Steps):
            return items
        if torch.is_tensor(items):
            return self.unbind(items)
        self.obstacle = "loop over a `range` or a tensor"
        items = list(items)
        return Steps(torch.tensor(len(items)), items.__getitem__)

    # Conditions.

    def flag(self, evaluate: Callable[[], Any]) -> Any:
        """The value, but if that is a bool which came from one tensor's truth, a tensor again."""
        branches = self.recorder.branches
        branches.clear()
        result = evaluate()
        if not isinstance(result, bool) or len(branches) != 1:
            return result
        tensor, truth = branches[0]
        # In `bool(a) and b`, the one tensor that was read does not decide alone.
        if self.recorder.contrary(evaluate) is not (not result) or len(branches) != 2:
            return result
        self.recorder.forget(tensor)
        return tensor.reshape(()).bool() if truth == result else ~tensor.reshape(()).bool()

    def test(self, evaluate: Callable[[], Any], may_vary: bool) -> Truth:
        result = self.flag(evaluate)
        if torch.is_tensor(result):
            return result.reshape(()).bool()
        if self.recorder.branches or may_vary:
            self.obstacle = UNTRACED_CONDITION
        return bool(result)

    def negate(self, truth: Truth) -> Truth:
        return ~truth if torch.is_tensor(truth) else not truth

    def all(self, *parts: Callable[[], Truth]) -> Truth:
        result: Truth = True
        for part in parts:
            if (truth := part()) is False:
                return False
            if truth is not True:
                result = truth if result is True else result & truth
        return result

    # The iterations.

    def over(self, items: Any) -> Iterator[Any]:
        steps = None if items is None else self.steps(items)
        if steps:
            self.count = self.recorder.mark(steps.count)
        for index in range(sys.maxsize):
            is_beyond_count = steps.count <= index if steps else None
            counter = self.begin(index, is_beyond_count)
            if self.recorder.decide(is_beyond_count):
                return
            yield steps.item(counter) if steps else None

    def ends(self, truth: Truth) -> bool:
        if torch.is_tensor(truth):
            exit = Exit(self.recorder.mark(truth), self.read(self.state()))
            self.observed[-1].iteration.exits.append(exit)
        elif truth:
            self.obstacle = self.obstacle or UNTRACED_CONDITION
        return self.recorder.decide(truth)

    def state(self) -> dict[Path, Any]:
        tensors: dict[Path, Any] = {}

        def visit(path: Path, value: Any, owners: tuple[int, ...]) -> None:
            if isinstance(value, OPAQUE) or id(value) in owners or len(owners) > MAX_DEPTH:
                return
            parts: list[tuple[Any, Any]] = []
            if torch.is_tensor(value):
                tensors[path] = value
            elif id(value) in self.recorder.lists:
                if all(map(torch.is_tensor, value)):
                    tensors[(*path, LIST)] = self.recorder.token_of(value)
                    parts = [(-1, value[-1])] if value and path[0] in self.names.indexed else []
                else:
                    self.obstacle = f"append only tensors to `{path[0]}`"
            else:
                parts = parts_of(value)
            for key, part in parts:
                visit((*path, key), part, (*owners, id(value)))

        for name, value in self.variables().items():
            if name not in self.temporaries:
                visit((name,), value, ())
        return tensors

    def read(self, state: dict[Path, Any]) -> dict[Path, Mark]:
        """Marks the state as it is now, and notes what the iteration has changed."""
        for last in self.observed[-1:]:
            for path, (tensor, _, version) in last.held.items():
                if state.get(path) is not tensor or tensor._version != version:
                    last.changed.add(path)
            last.changed |= state.keys() - last.held.keys()
        marks = {id(tensor): self.recorder.mark(tensor) for tensor in state.values()}
        return {path: marks[id(tensor)] for path, tensor in state.items()}

    def release(self) -> None:
        """Whoever else holds a tensor of the last iteration's start must not see its mark."""
        for last in self.observed[-1:]:
            for tensor, value, version in last.held.values():
                if tensor._version == version:
                    torch._C._set_value_trace(tensor, value)

    def uncarried(self) -> Uncarried:
        found = Uncarried({}, {})
        seen: set[int] = set()

        def visit(path: Path, value: Any) -> None:
            if isinstance(value, int | float | str):
                found.numbers[path] = repr(value)  # NaN must equal itself.
            elif isinstance(value, CONSTANT) or id(value) in seen or len(path) > MAX_DEPTH:
                return
            elif torch.is_tensor(value):
                found.tensors[id(value)] = value, value._version
            elif id(value) in self.recorder.lists and path[0] not in self.names.measured:
                return
            else:
                seen.add(id(value))
                if isinstance(value, list | tuple | deque | dict | set):
                    found.numbers[path] = repr(len(value))
                for key, part in parts_of(value):
                    visit((*path, key), part)

        for name, value in self.variables().items():
            if name not in self.temporaries:
                visit((name,), value)
        return found

    def begin(self, index: int, is_beyond_count: Any) -> Any:
        self.leftovers = {
            name: value
            for name, value in self.variables().items()
            if name in self.temporaries and isinstance(value, torch.Tensor | list)
        }
        state = self.state()
        before = self.read(state)
        if self.observed:
            self.observed[-1].iteration.after = before
            self.observed[-1].iteration.reads = self.recorder.reads[self.first_read :]
        self.first_read = len(self.recorder.reads)
        self.release()
        held = {path: (t, torch._C._get_value_trace(t), t._version) for path, t in state.items()}
        beyond = None if is_beyond_count is None else self.recorder.mark(is_beyond_count)
        counter = torch.tensor(index)
        iteration = Iteration(self.recorder.rebind(counter), before, {}, is_beyond_count=beyond)
        first_paths: dict[int, Path] = {}
        layout = {}
        for path, tensor in state.items():
            first = first_paths.setdefault(id(tensor), path)
            iteration.start[path] = iteration.start.get(first) or self.recorder.rebind(
                tensor, [before[path].value]
            )
            layout[path] = first, LIST in path or (tensor.dtype, tensor.dim())
        self.observed.append(Observed(iteration, layout, self.uncarried(), held))
        return counter

    def find_body(self) -> int | None:
        """The first iteration that all later ones repeat. The last is not whole."""
        whole = self.observed[:-1]
        ops = [ops_of(observed.iteration) for observed in whole]
        for index, body in enumerate(whole[: min(MAX_PEELED + 1, len(whole) - 1)]):
            later = self.observed[index:]
            if any(other != ops[index] for other in ops[index:]):
                self.obstacle = "make its iterations alike: none may index a list by the counter, "
                self.obstacle += "branch on a tensor, or use a Python number that changes"
            elif any(other.layout != body.layout for other in later):
                self.obstacle = "keep the number, types and ranks of the tensors that it carries"
            elif names := body.numbers_changed_in(later):
                self.obstacle = f"keep in a tensor the number or length that changes in {names}"
            else:
                return index
        if len(whole) < MAX_PEELED + 2:
            self.obstacle = f"give an example on which it runs {MAX_PEELED + 2} times or more"
        return None

    def shares(self, name: str) -> bool:
        """Whether another variable holds its tensor, which another way out might not leave so."""
        state = self.state()
        return sum(tensor is state.get((name,)) for tensor in state.values()) > 1

    def parts_ways(self, state: dict[Path, Any]) -> bool:
        """Whether two holders of one tensor would have two, had the loop ended elsewhere."""
        firsts: dict[int, Path] = {}
        pairs = [(path, firsts.setdefault(id(tensor), path)) for path, tensor in state.items()]
        return any(
            a in marks and b in marks and marks[a] is not marks[b]
            for marks in self.states(0)
            for a, b in pairs
        )

    def states(self, first: int) -> list[dict[Path, Mark]]:
        """Wherever the loop could end, from an iteration on."""
        iterations = [observed.iteration for observed in self.observed[first:]]
        return [s for i in iterations for s in (i.before, *(exit.state for exit in i.exits))]

    def finish(self) -> None:
        self.leftovers = {}
        state = self.state()
        self.read(state)
        self.release()
        if self.parts_ways(state):
            self.obstacle = "do not end with one tensor in two places: store a `.clone()`"
        index = None if self.obstacle else self.find_body()
        if index is None:
            self.recorder.obstacles.append(Obstacle(self.place, str(self.obstacle)))
        else:
            self.keep(index, state)

    def keep(self, index: int, state: dict[Path, Any]) -> None:
        *peeled, body = kept = [observed.iteration for observed in self.observed[: index + 1]]
        changed = set().union(*(observed.changed for observed in self.observed))
        repeating = set().union(*(observed.changed for observed in self.observed[index:]))
        carried = [path for path in body.start if path in repeating]
        needed = [body.after[path] for path in carried] + ([self.count] if self.count else [])
        for iteration in kept:
            needed += [iteration.counter, *(exit.condition for exit in iteration.exits)]
            needed += [iteration.is_beyond_count] if iteration.is_beyond_count else []
            for marks in (iteration.before, *(exit.state for exit in iteration.exits)):
                needed += [mark for path, mark in marks.items() if path in changed]
        needed += [body.start[path] for path in carried]
        for mark in needed:
            mark.role = Role.SEAM
        for observed in self.observed[index + 1 :]:
            iteration = observed.iteration
            for mark in (iteration.counter, *(iteration.start[path] for path in carried)):
                mark.role, mark.place = Role.DISCARDED, self.place
        for path in carried:
            body.start[path].varying_axes = self.varying_axes(path, index)

        end = self.recorder.mark(torch.zeros(()), [mark.value for mark in needed], role=Role.SEAM)
        results, seen = {}, set()
        for path, tensor in state.items():
            if path in changed and path in body.start and id(tensor) not in seen:
                seen.add(id(tensor))
                like = body.after[path] if path in carried else body.before[path]
                results[path] = self.recorder.rebind(
                    tensor,
                    [end.value, like.value],
                    role=Role.SEAM,
                    varying_axes=self.varying_axes(path, 0),
                )
        loop = KeptLoop(self.place, peeled, body, self.count, carried, end, results)
        self.recorder.loops.append(loop)
        self.discard_others(state)
        whole = [observed.iteration for observed in self.observed[:-1]]
        self.recorder.varying_reads |= varying_reads(whole, carried)

    def discard_others(self, state: dict[Path, Any]) -> None:
        """What the last iteration left in a module or a list is not one of the loop's results."""
        last, carried = self.observed[-2], set(map(id, state.values()))
        versions = {key: version for key, (_, version) in last.uncarried.tensors.items()}
        left = [t for t, now in self.uncarried().tensors.values() if versions.get(id(t)) != now]
        first = last.iteration.counter.value.unique()
        items = (item for growing in self.recorder.lists.values() for item in growing.recorded)
        left += [item for item in items if torch._C._get_value_trace(item).unique() > first]
        for tensor in left:
            if id(tensor) not in carried:
                self.recorder.rebind(tensor, role=Role.DISCARDED, place=self.place)

    def varying_axes(self, path: Path, first: int) -> set[int]:
        shapes = [state[path].shape for state in self.states(first) if path in state]
        shapes = [shape for shape in shapes if len(shape) == len(shapes[-1])]
        return {axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len({*sizes}) > 1}
