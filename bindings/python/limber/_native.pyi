import os
from collections.abc import Mapping
from mmap import mmap
from pathlib import Path
from typing import Any, Literal

from limber._values import Error, Port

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
    @property
    def _metadata(self) -> dict[str, Any] | None:
        """The fields of vm/metadata.h, and `compiled_outputs` in the form of its `outputs`."""

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Calls a session of its own, on all cores. A model with state needs a Session."""

    def save(self, path: str | os.PathLike[str]) -> None: ...

class Session:
    """One stream of runs of a model, with its state. Threads that share one take turns."""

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
        cancelled: Flag | None = None,
    ) -> dict[str, Any]:
        """Gives the outputs by name. Those that are kept on a GPU are DLPack objects."""

    def set_seed(self, seed: int) -> None:
        """Starts the sequence of random values for this seed."""

    def reset_state(self) -> None: ...
    def get_state(self) -> dict[str, Any]:
        """A copy of each state by its name, or nothing before the first run."""

    def set_state(self, state: Mapping[str, Any]) -> None: ...

class Flag:
    """Any thread may set it, to cancel the runs that were given it."""

    is_set: bool

class Ticket:
    """Only one of its two methods can ever give True."""

    def withdraw(self) -> bool: ...
    def claim(self) -> bool: ...

class Server:
    """The part of a limber.Batcher that runs without the GIL."""

    def __init__(self, together: int, threads: int, capacity: int) -> None: ...
    def submit(
        self,
        session: Session,
        inputs: Mapping[str, Any],
        timeout: float | None,
        ticket: Ticket,
        future: Any,
    ) -> None: ...
    def take_ended(self) -> list[tuple[Any, dict[str, Any] | Error]] | None: ...
    def close(self, abandons: bool) -> None: ...

def run_all(
    calls: list[tuple[Session, Mapping[str, Any]]],
    together: int,
    threads: int,
    timeout: float | None,
) -> list[dict[str, Any] | Error]: ...
def load(path: str | os.PathLike[str]) -> Executable:
    """Maps a .vmexe file and compiles its kernels."""

def digest(content: bytes | mmap, /) -> str:
    """The 128 bits of XXH3, in hexadecimal."""

def cache_folder() -> Path | None:
    """The folder of compiled kernels, which it makes if need be, unless the cache is off."""
