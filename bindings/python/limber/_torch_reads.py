"""Finds where Python reads a tensor, since a trace keeps only the outcome for its example."""

import linecache
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from torch.jit._trace import _get_trace_graph
from torch.overrides import TorchFunctionMode

BRANCH = "use torch.where or torch.cond, or move the branch to a function under torch.jit.script"
NUMBER = "keep it a tensor: use x.size(0) for len(x), and torch's functions for math's and NumPy's"
SPLIT = "index the tensor in a `for` statement over a `range`, or work on it whole"

# The methods that take a value out of a trace, and what to write in their place.
HINTS = {
    "__bool__": BRANCH,
    **dict.fromkeys(["split", "unbind"], SPLIT),
    "__index__": "use a `for` statement in place of a comprehension, and index only tensors by it",
    **dict.fromkeys(["__int__", "__float__", "__len__", "item"], NUMBER),
    **dict.fromkeys(["__array__", "numpy", "tolist"], NUMBER),
}


@dataclass(frozen=True)
class Line:
    code: CodeType
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.code.co_filename, self.number).strip()
        return f"{self.code.co_filename}:{self.number}: {text}"


@dataclass(frozen=True)
class Read:
    method: str
    outcome: str
    stack: tuple[Line, ...]  # From the innermost call outwards, without PyTorch's and Limber's.


def model_stack() -> tuple[Line, ...]:
    lines = []
    for frame, number in traceback.walk_stack(sys._getframe()):
        if frame.f_code is reads_of.__code__:
            break
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("limber", "torch"):
            lines.append(Line(frame.f_code, number))
    return tuple(lines)


class ReadLog(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.reads: list[Read] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        method = getattr(function, "__name__", "")
        if method in HINTS and (stack := model_stack()):
            outcome = len(result) if HINTS[method] is SPLIT else result
            self.reads.append(Read(method, repr(outcome), stack))
        return result


def reads_of(module: Any, inputs: Sequence[Any]) -> list[Read]:
    """Traces the module, which makes tensors of sizes too."""
    with ReadLog() as log:
        _get_trace_graph(module, tuple(inputs))
    return log.reads


def first_difference(first: Sequence[Read], second: Sequence[Read]) -> Read | None:
    """The first read in either run with an outcome that the other never has at that place."""
    for reads, others in ((first, second), (second, first)):
        places = {other.stack[0] for other in others}
        seen = {(other.stack[0], other.outcome) for other in others}
        for read in reads:
            if read.stack[0] in places and (read.stack[0], read.outcome) not in seen:
                return read
    return None
