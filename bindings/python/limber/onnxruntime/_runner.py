"""One executable, run from any number of threads."""

import itertools
from collections import deque
from collections.abc import Mapping
from typing import Any

from limber._native import Executable, Flag, Session

MOST_IDLE_SESSIONS = 16


class Runner:
    """Lends each run a session that no other is using."""

    def __init__(self, executable: Executable, threads: int, seed: int | None) -> None:
        self.executable = executable
        self._threads = threads
        # Sessions with one seed would repeat each other's random values.
        self._seeds = itertools.repeat(None) if seed is None else itertools.count(seed % 2**63)
        self._idle: deque[Session] = deque(maxlen=MOST_IDLE_SESSIONS)

    def run(self, inputs: Mapping[str, Any], cancelled: Flag | None) -> dict[str, Any]:
        try:
            session = self._idle.pop()
        except IndexError:
            session = Session(self.executable, threads=self._threads, seed=next(self._seeds))
        try:
            return session.run(inputs, cancelled=cancelled)
        finally:
            self._idle.append(session)
