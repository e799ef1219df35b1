"""Tracing that keeps Python's loops, and says what else it has baked in."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch

from limber._torch_loop_graph import restore_loops
from limber._torch_loop_syntax import Obstacle, Rewrites, only_reports
from limber._torch_marks import OP, Escape, Recorder
from limber._torch_mends import Mends
from limber._torch_reads import BRANCH, HINTS, Line, Read, first_difference, reads_of
from limber._values import Error

MARK_VERSION = 1
# A size is seldom read by these.
OF_VALUES = ("item", "tolist", "__int__")


class Calling(torch.nn.Module):
    """Has a module's weights, and calls a function in its place."""

    def __init__(self, module: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = module, function
        self.training = False

    def forward(self, *inputs: Any) -> Any:
        if not torch.jit.is_tracing():
            return self.function(*inputs)
        with Mends():
            return self.function(*inputs)


class Tracing:
    def __init__(self, module: Any, examples: Sequence[Any], sizes_vary: bool) -> None:
        self.module, self.examples, self.sizes_vary = module, examples, sizes_vary
        self.obstacles: list[Obstacle] = []
        self.varying_reads: set[Line] = set()

    @functools.cached_property
    def reads(self) -> list[Read]:
        return reads_of(self.module, self.examples)

    @functools.cached_property
    def rewrites(self) -> Rewrites:
        rewrites = Rewrites(self.reads)
        self.obstacles += rewrites.obstacles
        return rewrites

    def export_with_loops(self, export: Callable[[Any], None], path: Path) -> None:
        """`export` traces a module into the file."""
        recorder = Recorder()

        def record(*inputs: Any) -> Any:
            token = Recorder.current.set(recorder)
            try:
                with self.rewrites.applied(), recorder:
                    return self.module(*inputs)
            finally:
                Recorder.current.reset(token)
                self.obstacles += recorder.obstacles
                self.varying_reads |= recorder.varying_reads

        torch.onnx.register_custom_op_symbolic(OP, recorder.translate, MARK_VERSION)
        try:
            export(Calling(self.module, record))
            model = onnx.load(path, load_external_data=False)
            restore_loops(model, recorder)
        except Escape as escape:
            self.obstacles.append(escape.obstacle)
            raise Error("a value of one iteration is used after its loop") from None
        finally:
            torch.onnx.unregister_custom_op_symbolic(OP, MARK_VERSION)
        onnx.save(model, path)

    def unrolled(self, has_loops: bool) -> list[str]:
        """Names the loops whose ends a trace has fixed, which agreeing outputs do not show."""
        loop_of = self.rewrites.loop_of
        counted = {loop_of[r] for r in loop_of if self.sizes_vary or r.method in OF_VALUES}
        hints = {obstacle.place: obstacle.hint for obstacle in self.obstacles}
        return [
            str(Obstacle(place, hints.get(place, "write it with torch.while_loop")))
            for place in sorted(self.rewrites.tested | counted)
            if place in hints or not has_loops
        ]

    def fixed_in_loops(self) -> list[str]:
        problem = "Python reads a value that changes in a loop, and the trace keeps one outcome"
        lines = (line for line in self.varying_reads if not only_reports(line))
        return sorted(f"{problem}\n  {line}\n  hint: {BRANCH}" for line in lines)

    def explain(self, other_inputs: Sequence[Any]) -> str | None:
        """Names the construct that makes a trace of the examples wrong for the other inputs."""
        obstacles = {obstacle.place: obstacle for obstacle in self.obstacles}
        loop_of = self.rewrites.loop_of
        lost = [read for read in self.reads if read not in loop_of or loop_of[read] in obstacles]
        read = first_difference(lost, reads_of(self.module, other_inputs))
        if read is None:
            return None
        if place := next(
            (loop_of[r] for r in lost if r in loop_of and r.stack == read.stack), None
        ):
            return str(obstacles[place])
        problem = "Python reads a value that changes with the inputs, and a trace fixes it"
        return f"{problem}\n  {read.stack[0]}\n  hint: {HINTS[read.method]}"
