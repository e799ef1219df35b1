"""A Ray Data stage, for offline batches past one machine. It needs the extra `limber[ray]`."""

import itertools
from collections.abc import Iterator
from typing import Any

import ray
import ray.data
from ray.data.block import BlockAccessor

import limber

__all__ = ["infer"]

# A list of calls lasts as long as its slowest, so it holds several times those that run at once.
LIST_OVER_TOGETHER = 4

Row = dict[str, Any]


class _Worker:
    def __init__(self, shared: list[Any], threads: int, together: int) -> None:
        model: limber.Executable = ray.get(shared[0])
        self._inputs = [port.name for port in model.inputs + model.defaults]
        self._threads, self._together = threads, together
        count = LIST_OVER_TOGETHER * together
        self._sessions = [limber.Session(model, threads=threads) for _ in range(count)]

    def _run(self, rows: list[Row]) -> Iterator[Row]:
        calls = []
        for session, row in zip(self._sessions, rows, strict=False):
            session.reset_state()
            calls.append((session, {name: row[name] for name in self._inputs if name in row}))
        if self._together == 1:
            yield from (session.run(inputs) for session, inputs in calls)
            return
        for result in limber.run_together(calls, together=self._together, threads=self._threads):
            if isinstance(result, limber.Error):
                raise result
            yield result

    def __call__(self, block: Any) -> Iterator[dict[str, list[Any]]]:
        # As rows, the columns keep what NumPy's batches would lose, such as None among integers.
        rest = iter(BlockAccessor.for_block(block).iter_rows(public_row_format=True))
        while rows := list(itertools.islice(rest, len(self._sessions))):
            done = [row | outputs for row, outputs in zip(rows, self._run(rows), strict=True)]
            yield {name: [row[name] for row in done] for name in done[0]}


def infer(
    dataset: ray.data.Dataset,
    model: limber.Executable,
    *,
    workers: int = 1,
    threads: int = 1,
    together: int | None = None,
) -> ray.data.Dataset:
    """Runs the model on each row, at that row's own shape, and adds a column for each output.

    Inputs are the columns with their names. Each worker loads the model once and runs up to
    `together` rows at a time, and Ray gives the rows of one that dies to another. A worker for a
    CUDA model takes one GPU. `together` is 32 unless given, and on a GPU 1.
    """
    on_gpu = model.device == "cuda"
    together = (1 if on_gpu else 32) if together is None else together
    if together < 1:
        raise limber.Error(f"together must be at least 1, but is {together}")
    return dataset.map_batches(
        _Worker,
        batch_format=None,
        # A size would join small blocks, and leave workers idle. Ray insists on one for a GPU.
        batch_size=together if on_gpu else None,
        fn_constructor_args=([ray.put(model)], threads, together),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,
        num_gpus=int(on_gpu),
    )
