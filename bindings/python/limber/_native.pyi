import os
from collections.abc import Mapping
from typing import Any, Literal

from limber._values import Port

__version__: str

class Executable:
    """A compiled model. It is immutable, and it pickles with its weights."""

    @property
    def inputs(self) -> tuple[Port, ...]: ...
    @property
    def outputs(self) -> tuple[Port, ...]: ...
    @property
    def states(self) -> tuple[Port, ...]: ...
    @property
    def defaults(self) -> tuple[Port, ...]:
        """The inputs that have values of their own. They are given only by name."""

    @property
    def device(self) -> Literal["cpu", "cuda"]: ...
    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Calls a session of its own, on all cores. A model with state needs a Session."""

    def save(self, path: str | os.PathLike[str]) -> None: ...

class Session:
    """The memory, threads and state for running a model. Threads that share one take turns."""

    def __init__(
        self,
        executable: Executable,
        *,
        threads: int = 0,
        memory_limit: int | None = None,
        recursion_limit: int = 10_000_000,
        seed: int | None = None,
    ) -> None: ...
    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Gives the model's one output, or else a tuple of its outputs."""

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        timeout: float | None = None,
        check_nan: bool = False,
        keep_on_device: bool = False,
        cuda_stream: int = 0,
    ) -> dict[str, Any]:
        """Gives the outputs by name. Those that are kept on a GPU are DLPack objects."""

    def set_seed(self, seed: int) -> None:
        """Starts the sequence of random values for this seed."""

    def reset_state(self) -> None: ...
    def get_state(self) -> dict[str, Any]:
        """A copy of each state by its name, or nothing before the first run."""

    def set_state(self, state: Mapping[str, Any]) -> None: ...

def load(path: str | os.PathLike[str]) -> Executable:
    """Maps a .vmexe file and compiles its kernels."""
