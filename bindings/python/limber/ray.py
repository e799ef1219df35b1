"""A Ray Data stage, for offline batches past one machine. It needs the extra `limber[ray]`."""

from typing import Any

import ray
import ray.data
from ray.data.block import BlockAccessor

import limber

__all__ = ["infer"]

# A batch outlasts its slowest rows, so it holds several times those that run at once.
BATCH_OVER_TOGETHER = 4


class _Worker:
    def __init__(self, shared: list[Any], threads: int, together: int) -> None:
        self._model: limber.Executable = ray.get(shared[0])
        self._inputs = [port.name for port in self._model.inputs + self._model.defaults]
        self._threads, self._together = threads, together

    def _call_for(self, row: dict[str, Any]) -> tuple[limber.Session, dict[str, Any]]:
        return limber.Session(self._model), {
            name: row[name] for name in self._inputs if name in row
        }

    def __call__(self, block: Any) -> dict[str, list[Any]]:
        # As rows, the columns keep what NumPy's batches would lose, such as None among integers.
        rows = list(BlockAccessor.for_block(block).iter_rows(public_row_format=True))
        calls = map(self._call_for, rows)
        results = limber.run_together(calls, together=self._together, threads=self._threads)
        columns: dict[str, list[Any]] = {}
        for row, result in zip(rows, results, strict=True):
            if isinstance(result, limber.Error):
                raise result
            for name, value in (row | result).items():
                columns.setdefault(name, []).append(value)
        return columns


def infer(
    dataset: ray.data.Dataset,
    model: limber.Executable,
    *,
    workers: int = 1,
    threads: int = 1,
    together: int = 32,
) -> ray.data.Dataset:
    """Runs the model on each row, at that row's own shape, and adds a column for each output.

    Inputs are the columns with their names. Each worker loads the model once and runs up to
    `together` rows at a time, and Ray gives the rows of one that dies to another. A worker for a
    CUDA model takes one GPU.
    """
    return dataset.map_batches(
        _Worker,
        batch_format=None,
        batch_size=BATCH_OVER_TOGETHER * together,
        fn_constructor_args=([ray.put(model)], threads, together),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,
        num_gpus=int(model.device == "cuda"),
    )
