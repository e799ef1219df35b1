"""From a PyTorch module to an executable that has been checked at a second shape."""

import contextlib
import inspect
import tempfile
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from limber._compile import compile
from limber._native import Executable
from limber._quiet import quiet
from limber._values import Error

if TYPE_CHECKING:
    from limber._torch_tracing import Tracing

Axes = Mapping[int, str]

MAX_OWN_LINES = 4
MAX_WIDTH = 200


@dataclass
class Export:
    module: Any
    flat: Any  # The module, giving a tuple of tensors.
    tracing: "Tracing"
    examples: tuple[Any, ...]
    axes: dict[str, Axes]  # For each input, in order.
    outputs: list[str]


class NothingToDo(Exception):
    """An exporter would do just what another does."""


def through_torchscript(export: Export, module: Any, path: Path) -> None:
    import torch

    torch.onnx.export(
        module,
        export.examples,
        path,
        dynamo=False,
        input_names=list(export.axes),
        output_names=export.outputs,
        dynamic_axes=export.axes,
    )


def by_scripting(export: Export, path: Path) -> None:
    # Recent versions of PyTorch no longer have this as torch.jit.script.
    from torch.jit._script import script

    through_torchscript(export, script(export.module), path)


def by_tracing_loops(export: Export, path: Path) -> None:
    if not export.tracing.rewrites.codes:
        raise NothingToDo
    export.tracing.export_with_loops(lambda module: through_torchscript(export, module, path), path)


def by_tracing(export: Export, path: Path) -> None:
    through_torchscript(export, export.flat, path)


def by_dynamo(export: Export, path: Path) -> None:
    import torch

    from limber._while_loop import translations

    with translations() as table:
        torch.onnx.export(
            export.flat,
            export.examples,
            path,
            dynamo=True,
            input_names=list(export.axes),
            output_names=export.outputs,
            dynamic_shapes=(tuple(dict(axes) or None for axes in export.axes.values()),),
            custom_translation_table=table,
            # Its optimiser trusts the shapes that are declared inside loops.
            optimize=False,
            verbose=False,
        )


# Scripting keeps Python's loops and branches, but reads only a part of the language. Tracing keeps
# the length of a library RNN open, which dynamo does not. Dynamo alone knows torch.while_loop and
# torch.cond.
EXPORTERS: dict[str, Callable[[Export, Path], None]] = {
    "scripting": by_scripting,
    "tracing with loops": by_tracing_loops,
    "tracing": by_tracing,
    "dynamo": by_dynamo,
}


def leaves(result: Any) -> Iterator[Any]:
    """The tensors and numbers of a result. Other objects, such as a cache, are left out."""
    if isinstance(result, Mapping | list | tuple):
        for part in result.values() if isinstance(result, Mapping) else result:
            yield from leaves(part)
    elif isinstance(result, int | float) or hasattr(result, "dtype"):
        yield result


def flatten(result: Any) -> list[np.ndarray]:
    return [np.asarray(leaf.cpu() if hasattr(leaf, "cpu") else leaf) for leaf in leaves(result)]


def resized(
    examples: Sequence[Any], axes: Sequence[Axes], changes: Mapping[str, int]
) -> tuple[Any, ...]:
    """The examples with the named axes cut or repeated, so that their values stay valid."""
    import torch

    result = []
    for tensor, dynamic in zip(examples, axes, strict=True):
        for axis, name in dynamic.items():
            size = tensor.shape[axis]
            positions = (
                torch.arange(max(size + changes.get(name, 0), 1), device=tensor.device) % size
            )
            tensor = tensor.index_select(axis, positions)
        result.append(tensor)
    return tuple(result)


def second_shape(module: Any, examples: Sequence[Any], axes: Sequence[Axes]) -> tuple[Any, ...]:
    """Each named axis gets longer if the module takes that, and else shorter."""
    names = dict.fromkeys(name for dynamic in axes for name in dynamic.values())

    def is_taken(changes: Mapping[str, int]) -> bool:
        try:
            module(*resized(examples, axes, changes))
        except (IndexError, RuntimeError, ValueError):
            return False
        return True

    changes = dict.fromkeys(names, 3)
    if not is_taken(changes):
        changes = {name: 3 if is_taken({name: 3}) else -1 for name in names}
    if not is_taken(changes):
        changes = dict.fromkeys(names, -1)
    return resized(examples, axes, changes)


def require_device(target: Literal["cpu", "cuda"], folder: str) -> None:
    """Raises now what would otherwise be blamed on each exporter."""
    if target != "cpu":
        Path(folder, "probe.relay").write_text("def @main(%x: float32) { %x }")
        compile(Path(folder, "probe.relay"), target=target)


def compare(model: Executable, inputs: Sequence[Any], expected: list[np.ndarray]) -> None:
    shapes = [list(tensor.shape) for tensor in inputs]
    got = flatten(model(*(tensor.cpu() for tensor in inputs)))
    if [array.shape for array in got] != [array.shape for array in expected]:
        raise Error(
            f"for inputs of {shapes} it gives {[list(array.shape) for array in got]}, "
            f"and PyTorch {[list(array.shape) for array in expected]}"
        )
    for index, (have, want) in enumerate(zip(got, expected, strict=True)):
        agrees = have == want
        if want.dtype.kind == "f":
            relative = 1e-2 if want.dtype == np.float16 else 1e-3
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            agrees = np.isclose(have, want, relative, relative / 10 * largest, equal_nan=True)
        if not np.all(agrees):
            raise Error(f"for inputs of {shapes}, output {index} differs from PyTorch's")


def input_names(module: Any, count: int) -> list[str]:
    if schema := getattr(module.forward, "schema", None):
        names = [argument.name for argument in schema.arguments[1:]]
    else:
        parameters = inspect.signature(module.forward).parameters.values()
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
    return [*names, *(f"input_{i}" for i in range(len(names), count))][:count]


def summarize(error: BaseException) -> str:
    """An exporter's error can run to hundreds of lines, of which the first says most."""
    lines = str(error.__cause__ or error).strip().splitlines() or [type(error).__name__]
    shown = lines[: MAX_OWN_LINES if isinstance(error, Error) else 1]
    return "\n    ".join(textwrap.shorten(line, MAX_WIDTH) for line in shown)


def first_that_agrees(
    export: Export,
    trials: Sequence[tuple[Any, ...]],
    expected: Sequence[list[np.ndarray]],
    target: Literal["cpu", "cuda"],
    folder: str,
) -> tuple[Executable, list[str]]:
    """Gives the executable, and what its user should be warned of."""
    failures = []
    for name, write in EXPORTERS.items():
        path = Path(folder, "model.onnx")
        try:
            write(export, path)
            with warnings.catch_warnings(record=True) as reports:
                warnings.simplefilter("always")
                model = compile(path, target=target)
            # An exporter leaves out the inputs that are not used.
            used = [list(export.axes).index(port.name) for port in model.inputs]
            for inputs, outputs in zip(trials, expected, strict=True):
                compare(model, [inputs[i] for i in used], outputs)
        except NothingToDo:
            continue
        except Exception as error:  # Exporters raise errors of every type.
            failures.append(f"\n  by {name}: {summarize(error)}")
            continue
        notes = [str(report.message) for report in reports]
        if write in (by_tracing_loops, by_tracing):
            notes += export.tracing.unrolled(has_loops=write is by_tracing_loops)
        if write is by_tracing_loops:
            notes += export.tracing.fixed_in_loops()
        return model, notes
    summary = "no exporter gives a model that agrees with PyTorch at both shapes:"
    with contextlib.suppress(Exception):  # A module that cannot be traced has no such cause.
        if cause := export.tracing.explain(trials[-1]):
            summary = f"{cause}\n{summary}"
    raise Error(summary + "".join(failures))


def from_torch(
    module: Any,
    examples: Any,
    *,
    dynamic: Mapping[str, Axes] | None = None,
    check: Any = None,
    target: Literal["cpu", "cuda"] = "cpu",
) -> Executable:
    """Exports and compiles a module, with the first exporter whose result agrees with PyTorch.

    `examples` are the tensors that `forward` takes. `dynamic` gives, by argument name, the axes
    that vary: {"text": {0: "batch", 1: "seq"}}. The comparison is made on the examples, and on
    `check`, which by default is the examples with each of those axes resized.
    """
    import torch

    def as_tuple(tensors: Any) -> tuple[Any, ...]:
        return (tensors,) if isinstance(tensors, torch.Tensor) else tuple(tensors)

    def as_tensor(leaf: Any) -> Any:
        return leaf if isinstance(leaf, torch.Tensor) else torch.as_tensor(leaf)

    examples = as_tuple(examples)
    if not all(isinstance(example, torch.Tensor) for example in examples):
        raise Error("each example must be a tensor; wrap the module to fix its other arguments")
    axes = {name: (dynamic or {}).get(name, {}) for name in input_names(module, len(examples))}
    if unknown := sorted(set(dynamic or {}) - set(axes)):
        raise Error(f"`dynamic` names {unknown}, but the examples are for {list(axes)}")
    if module.training:
        raise Error("the module is in training mode\n  hint: pass module.eval()")

    with quiet(), torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        from limber._torch_tracing import Calling, Tracing

        require_device(target, folder)
        if check is None:
            check = second_shape(module, examples, list(axes.values()))
        trials = [examples, as_tuple(check)]
        expected = [flatten(module(*inputs)) for inputs in trials]
        if not expected[0]:
            raise Error(
                "the module's result has no tensor\n  hint: return a tuple, list or dict of them"
            )
        outputs = [f"output_{i}" for i in range(len(expected[0]))]
        flat = Calling(module, lambda *inputs: tuple(map(as_tensor, leaves(module(*inputs)))))
        tracing = Tracing(flat, examples, sizes_vary=any(axes.values()))
        export = Export(module, flat, tracing, examples, axes, outputs)
        model, reports = first_that_agrees(export, trials, expected, target, folder)
    for report in reports:
        warnings.warn(report, stacklevel=2)
    return model
