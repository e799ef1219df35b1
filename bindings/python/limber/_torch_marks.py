"""Marks: ops that stand for the seams of a trace's loops, until the ONNX graph is cut there."""

import contextvars
import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.onnx._internal.exporter._core import torch_dtype_to_onnx_dtype
from torch.overrides import TorchFunctionMode

from limber._torch_loop_syntax import Obstacle
from limber._torch_reads import HINTS, SPLIT, Line, model_stack

DOMAIN = "limber"
OP = f"{DOMAIN}::mark"
# It never runs.
torch.library.define(OP, "(...) -> Tensor")

# These give back the tensor itself where there is nothing to do.
CONVERSIONS = [
    *(getattr(torch.Tensor, name) for name in ("bool", "double", "float", "half", "int", "long")),
    *(getattr(torch.Tensor, n) for n in ("contiguous", "cpu", "cuda", "to", "type", "type_as")),
]
JOINS = (torch.cat, torch.concat, torch.stack)

Path = tuple[Any, ...]  # A variable's name, then the keys and attributes that lead to a tensor.


class Role(enum.Enum):
    NONE = enum.auto()  # The exporter sees through it.
    SEAM = enum.auto()  # It survives the export, and the exporter knows only its type.
    DISCARDED = enum.auto()  # It starts an iteration that the graph no longer has.


@dataclass(eq=False)
class Mark:
    number: int
    value: Any  # In the trace.
    shape: tuple[int, ...]
    role: Role = Role.NONE
    varying_axes: set[int] = field(default_factory=set)
    # The ONNX op that it becomes, unless a loop gives it another meaning.
    op_type: str = "Identity"
    attributes: dict[str, int] = field(default_factory=dict)
    place: str = ""  # Of the loop that discarded it.


@dataclass
class Exit:
    condition: Mark
    state: dict[Path, Mark]


@dataclass
class Iteration:
    counter: Mark
    before: dict[Path, Mark]
    start: dict[Path, Mark]  # Each is the mark of `before` again, but inside the iteration.
    exits: list[Exit] = field(default_factory=list)
    after: dict[Path, Mark] = field(default_factory=dict)
    is_beyond_count: Mark | None = None
    reads: list[tuple[Line, Any]] = field(default_factory=list)  # As the recorder's.


@dataclass
class KeptLoop:
    place: str
    peeled: list[Iteration]  # The first ones, which differ from the rest.
    body: Iteration
    count: Mark | None
    carried: list[Path]
    end: Mark  # It keeps all that the loop needs alive, and each result depends on it.
    results: dict[Path, Mark]


@dataclass
class GrowingList:
    """A list of tensors that a loop appends to, and the tensor that stands for it in the trace."""

    place: str
    items: list[Any]
    token: Any
    empty: Mark
    recorded: list[Any] = field(default_factory=list)  # The items that the token holds.


class Escape(Exception):
    """What a loop made is used in a way that its ONNX form cannot give."""

    def __init__(self, place: str) -> None:
        hint = "keep its state in local variables, and after it use only their last values, "
        hint += "and torch.stack or torch.cat of whole lists"
        self.obstacle = Obstacle(place, hint)


class Recorder(TorchFunctionMode):
    """What is known of the loops of one trace."""

    current: contextvars.ContextVar["Recorder"] = contextvars.ContextVar("recorder")

    def __init__(self) -> None:
        super().__init__()
        self.marks: list[Mark] = []
        self.loops: list[KeptLoop] = []  # Inner ones first.
        self.obstacles: list[Obstacle] = []
        self.lists: dict[int, GrowingList] = {}
        self.branches: list[tuple[Any, bool]] = []  # Each tensor that Python took the truth of.
        # The values of the trace that Python has read, other than to end a loop.
        self.reads: list[tuple[Line, Any]] = []
        self.varying_reads: set[Line] = set()
        self.is_contrary = False

    def forget(self, tensor: Any) -> None:
        """Takes back the last read if it was of this tensor, which the ONNX loop reads too."""
        if self.reads and self.reads[-1][1].unique() == torch._C._get_value_trace(tensor).unique():
            self.reads.pop()

    def contrary(self, evaluate: Callable[[], Any]) -> Any:
        """The value if each tensor had the other truth, or None if that fails."""
        count, self.is_contrary = len(self.reads), True
        try:
            return evaluate()
        except Exception:  # The model's code did not expect it.
            return None
        finally:
            self.is_contrary = False
            del self.reads[count:]

    def decide(self, truth: Any) -> bool:
        """Whether a loop ends."""
        outcome = bool(truth)
        if torch.is_tensor(truth):
            self.forget(truth)
        return outcome

    def mark(self, like: Any, inputs: Sequence[Any] = (), **details: Any) -> Mark:
        """A new mark with the type of a tensor, and by default its value."""
        graph = torch._C._get_tracing_state().graph()
        node = graph.create(OP, list(inputs) or [torch._C._get_value_trace(like)], 1)
        graph.insertNode(node).i_("number", len(self.marks))
        node.output().inferTypeFrom(like)
        shape = tuple(node.output().type().sizes())
        self.marks.append(Mark(len(self.marks), node.output(), shape, **details))
        return self.marks[-1]

    def rebind(self, tensor: Any, inputs: Sequence[Any] = (), **details: Any) -> Mark:
        """From here on, the trace takes the tensor for a new mark."""
        mark = self.mark(tensor, inputs, **details)
        torch._C._set_value_trace(tensor, mark.value)
        return mark

    def follow(self, items: list[Any], place: str) -> None:
        if id(items) not in self.lists:
            token = torch.zeros(())
            empty = self.rebind(token, role=Role.SEAM, op_type="SequenceEmpty")
            self.lists[id(items)] = GrowingList(place, items, token, empty)

    def token_of(self, items: list[Any]) -> Any:
        growing = self.lists[id(items)]
        known = len(growing.recorded)
        if list(map(id, items[:known])) != list(map(id, growing.recorded)):
            raise Escape(growing.place)
        for item in items[known:]:
            inputs = [torch._C._get_value_trace(tensor) for tensor in (growing.token, item)]
            growing.token = item.detach()
            self.rebind(growing.token, inputs, role=Role.SEAM, op_type="SequenceInsert")
            growing.empty.attributes["dtype"] = int(torch_dtype_to_onnx_dtype(item.dtype))
        growing.recorded = list(items)
        return growing.token

    def length_of(self, items: list[Any]) -> Any:
        length, token = torch.tensor(len(items)), torch._C._get_value_trace(self.token_of(items))
        self.rebind(length, [token], role=Role.SEAM, op_type="SequenceLength")
        return length

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        original = torch._C._get_value_trace(args[0]) if function in CONVERSIONS else None
        result = function(*args, **(kwargs or {}))
        method = getattr(function, "__name__", "")
        if HINTS.get(method, SPLIT) is not SPLIT and (stack := model_stack()):
            read = args[0].size(0) if method == "__len__" else args[0]
            self.reads.append((stack[0], torch._C._get_value_trace(read)))
        if original is not None and result is args[0]:
            # The tracer would have each iteration take a weight from the one before.
            torch._C._set_value_trace(result, original)
        elif function is torch.Tensor.__bool__:
            self.branches.append((args[0], result))
            return result != self.is_contrary
        elif function in JOINS and args and id(args[0]) in self.lists:
            axis = (args[1] if len(args) > 1 else (kwargs or {}).get("dim", 0)) % result.dim()
            self.rebind(
                result,
                [torch._C._get_value_trace(self.token_of(args[0]))],
                role=Role.SEAM,
                op_type="ConcatFromSequence",
                attributes={"axis": axis, "new_axis": int(function is torch.stack)},
                varying_axes={axis},
            )
        return result

    def translate(self, g: Any, *inputs: Any, number: int) -> Any:
        """The exporter's symbolic function for a mark."""
        mark = self.marks[number]
        if mark.role is Role.NONE:
            return inputs[0]
        # The last input gives the sizes that the exporter may rely on.
        kind = inputs[-1].type()
        sizes = list(kind.varyingSizes() or []) if isinstance(kind, torch.TensorType) else []
        if mark.attributes.get("new_axis"):
            sizes.insert(mark.attributes["axis"], None)
        if len(sizes) != len(mark.shape):
            sizes = [None] * len(mark.shape)
        sizes = [None if axis in mark.varying_axes else size for axis, size in enumerate(sizes)]
        result = g.op(OP, *inputs, number_i=number)
        return result.setType(g.original_node.output().type().with_sizes(sizes))
