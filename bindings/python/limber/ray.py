"""A Ray Data stage, for offline batches past one machine. It needs the extra `limber[ray]`."""

from typing import Any

import ray
import ray.data

import limber

__all__ = ["infer"]


class _Worker:
    def __init__(self, shared: list[Any], threads: int) -> None:
        model: limber.Executable = ray.get(shared[0])
        self._inputs = [port.name for port in model.inputs + model.defaults]
        self._session = limber.Session(model, threads=threads)

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        self._session.reset_state()
        return row | self._session.run({name: row[name] for name in self._inputs if name in row})


def infer(
    dataset: ray.data.Dataset, model: limber.Executable, *, workers: int = 1, threads: int = 1
) -> ray.data.Dataset:
    """Runs the model on each row, at that row's own shape, and adds a column for each output.

    Inputs are the columns with their names. Each worker loads the model once, and Ray gives the
    rows of one that dies to another. A worker for a CUDA model takes one GPU.
    """
    return dataset.map(
        _Worker,
        fn_constructor_args=([ray.put(model)], threads),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,
        num_gpus=int(model.device == "cuda"),
    )
